//! The `gpudecode` command.

mod bench;
mod builder;
mod decode;
mod doctor;
mod explain;
mod inputs;
mod terminal;
mod verify;

use std::panic;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand};
use parking_lot::Mutex;

use inputs::ReadOptions;

/// Decodes Parquet and Arrow IPC on NVIDIA GPUs.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ReadOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Decode files, and print the rows, the time and each fallback
    Decode(decode::Arguments),
    /// Show each column's encodings, codec, route and reason
    Explain {
        /// A file, folder or glob
        path: PathBuf,
    },
    /// Compare with the stock arrow-rs readers, and exit with 1 on a difference
    Verify {
        /// Files, folders or globs
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Time whole reads from a file and from pinned memory
    Bench(bench::Arguments),
    /// Show the driver and the GPUs, and what to do if none can be used
    Doctor,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // arrow-rs panics on some corrupt input, which the library turns into errors. Only a panic that
    // gets this far is worth showing.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    panic::set_hook(Box::new(|panic| *LAST_PANIC.lock() = panic.to_string()));
    let result = panic::catch_unwind(|| run(arguments));
    match result.unwrap_or_else(|_| Err(anyhow!("{}", LAST_PANIC.lock()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", terminal::inert(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { command, options }: Arguments) -> Result<()> {
    match command {
        Command::Decode(arguments) => decode::run(arguments, &options),
        Command::Explain { path } => explain::run(path, &options),
        Command::Verify { paths } => verify::run(&paths, &options),
        Command::Bench(arguments) => bench::run(arguments, &options),
        Command::Doctor => doctor::run(),
    }
}
