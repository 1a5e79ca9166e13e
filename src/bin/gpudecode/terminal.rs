//! Output for people, and files that are written whole.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Text from a file, with its control characters escaped so that it cannot steer the terminal.
pub fn inert(text: &str) -> String {
    let mut inert = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => inert.push(character),
            _ if character.is_alphanumeric() => inert.push(character),
            _ => inert.extend(character.escape_debug()),
        }
    }
    inert
}

/// Prints a line. Unlike `println!`, it does not panic on a closed pipe.
pub fn say(line: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(line.as_ref()))
}

/// A bar on standard error, if that is a terminal.
pub fn progress(total: usize, unit: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!(
        "{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left"
    ))?;
    Ok(ProgressBar::new(total as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Lets `write` fill a temporary file, which replaces `path` only if all went well. A pipe or a device is
/// written as it is, and a link is followed.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let failed = || format!("cannot write {}", path.display());
    if path.metadata().is_ok_and(|target| !target.is_file()) {
        return write(&mut File::options().write(true).open(path).with_context(failed)?);
    }
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .with_context(failed)?;
    let result = write(file.as_file_mut())?;
    file.as_file().sync_all().with_context(failed)?;
    file.persist(path).map_err(|error| error.error).with_context(failed)?;
    Ok(result)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, |file| Ok(writeln!(file, "{}", serde_json::to_string_pretty(value)?)?))
}
