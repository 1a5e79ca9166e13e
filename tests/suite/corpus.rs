//! Damaged copies of a folder's files, by seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::thread;

use arrow_array::RecordBatch;
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::{AnyReaderBuilder, Backend, Error, IpcReaderBuilder, ParquetReaderBuilder};
use itertools::Itertools;

use crate::reader::sample;
use crate::support::checks::{assert_agrees, stock_ipc};
use crate::support::*;

/// Files that decode to more are left out.
const LARGEST_OUTPUT: usize = 256 << 20;

fn paths(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { paths(&path) } else { vec![path] }).collect()
}

fn open_as(
    is_parquet: bool,
    file: &Bytes,
    backend: &Backend,
) -> gpudecode::Result<AnyReaderBuilder> {
    match is_parquet {
        true => ParquetReaderBuilder::try_new(file.clone(), backend).map(Into::into),
        false => IpcReaderBuilder::try_new(file.clone(), backend).map(Into::into),
    }
}

/// The start of a column chunk has headers, levels and codes, and the end of a file its footer.
fn damaged(random: &mut Rng, file: &[u8], starts: &[usize]) -> Bytes {
    let mut file = file.to_vec();

    let at = match random.u8(..4) {
        0 => file.len() - 1 - random.usize(..file.len().min(600)),
        1 => starts[random.usize(..starts.len())] + random.usize(..64),
        _ => random.usize(..file.len()),
    }
    .min(file.len() - 1);
    match random.u8(..16) {
        0 => file.truncate(at + 1),
        1 => _ = file.drain(at / 2..at),
        2 => file[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
        3..6 => file[at] = random.u8(..),
        6..8 => file[at] = file[at].wrapping_add(1),
        _ => file[at] ^= 1 << random.u8(..8),
    }
    file.into()
}

fn by_stock(is_parquet: bool, file: &Bytes) -> Option<RecordBatch> {
    let read = || if is_parquet { stock(file) } else { stock_ipc(file) };
    catch_unwind(AssertUnwindSafe(read)).ok()
}

struct Original {
    path: PathBuf,
    is_parquet: bool,
    file: Bytes,
    starts: Vec<usize>,
    rows: Option<RecordBatch>,
}

impl Original {
    fn new(path: PathBuf) -> Option<Self> {
        let (file, is_parquet) =
            (Bytes::from(std::fs::read(&path).unwrap()), path.extension()? == "parquet");
        if open_as(is_parquet, &file, cpu()).ok()?.plan().unwrap().output_bytes > LARGEST_OUTPUT {
            return None;
        }
        let footer = is_parquet.then(|| open(&file).metadata().clone());
        let chunks =
            footer.iter().flat_map(|footer| footer.row_groups()).flat_map(|group| group.columns());
        let starts = chunks
            .flat_map(|chunk| [chunk.byte_range().0 as usize, chunk.data_page_offset() as usize]);
        Some(Self {
            starts: starts.chain([0]).collect(),
            rows: by_stock(is_parquet, &file),
            path,
            is_parquet,
            file,
        })
    }

    /// Where only the stock reader minds the damage, it must be to something that no row uses.
    fn check(&self, damaged: &Bytes, backend: &Backend) -> &'static str {
        let table =
            match open_as(self.is_parquet, damaged, backend).and_then(AnyReaderBuilder::read_all) {
                Err(Error::Corrupt { .. } | Error::Unsupported { .. } | Error::TooLarge { .. }) => {
                    return "refused";
                }
                Err(Error::OutOfMemory { .. }) => return "out of memory",
                result => result.unwrap(),
            };
        let stock = by_stock(self.is_parquet, damaged).map(|rows| (rows, "equal to arrow-rs"));
        let known = stock.or(self.rows.clone().map(|rows| (rows, "unharmed")));
        // arrow-rs returns no rows if the footer's total is zero.
        let known = known
            .filter(|(rows, _)| !self.is_parquet || rows.num_rows() > 0 || table.num_rows() == 0);
        assert_agrees(&table, known.as_ref().map(|(rows, _)| rows));
        known.map_or("valid, and unknown to arrow-rs", |(_, outcome)| outcome)
    }
}

#[test]
#[ignore = "needs GPUDECODE_CORPUS, a folder of files"]
fn corpus_damaged_gives_an_error_or_the_stock_readers_result() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("GPUDECODE_FIRST_SEED", 0), number("GPUDECODE_COPIES", 2000));
    let paths = paths(std::env::var("GPUDECODE_CORPUS").unwrap().as_ref());
    let originals = paths.into_iter().sorted().filter_map(Original::new).collect_vec();
    let (expected, good) = sample(20);
    for backend in [backend(), cpu()] {
        let check = |seed: u64| {
            let original = &originals[seed as usize % originals.len()];
            println!("seed {seed}: {}", original.path.display());
            let file = damaged(&mut Rng::with_seed(seed), &original.file, &original.starts);
            let outcome = catch_unwind(AssertUnwindSafe(|| original.check(&file, backend)));
            assert_same(&downloaded(&open_on(&good, backend).read_all().unwrap()), &expected);
            outcome.map_err(|_| seed)
        };
        let threads = thread::available_parallelism().unwrap().get();
        let share =
            |own| (first..first + count).skip(own).step_by(threads).map(check).collect_vec();
        let (outcomes, failed): (Vec<_>, Vec<_>) = thread::scope(|scope| {
            let running = (0..threads).map(|own| scope.spawn(move || share(own))).collect_vec();
            running.into_iter().flat_map(|thread| thread.join().unwrap()).partition_result()
        });
        let counts = outcomes.into_iter().counts();
        println!("{backend:?}, {count} copies of {} files: {counts:?}", originals.len());
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
        assert!(counts["refused"].min(counts["equal to arrow-rs"]) as u64 > count / 10);
    }
}
