//! The fuzz targets' properties, on fixed seeds.

use crate::support::dice::Dice;
use crate::support::{assert_mixed, checks, sampled};

fn seeded<T>(seeds: u32, check: fn(&mut Dice) -> T) -> Vec<T> {
    let run = |seed: u32| {
        println!("seed {seed}");
        check(&mut Dice::new(&seed.to_le_bytes()))
    };
    sampled(0..seeds).map(run).collect()
}

#[test]
fn encoded_trees_decode_as_on_the_cpu() {
    seeded(3000, checks::encoded_tree);
}

#[test]
fn parquet_files_with_any_writer_settings() {
    seeded(600, checks::parquet_file);
}

#[test]
fn parquet_selections_and_predicates() {
    seeded(1000, checks::parquet_selection);
}

#[test]
fn ipc_files_with_any_writer_settings() {
    seeded(1000, checks::ipc_file);
}

#[test]
fn damaged_files_give_an_error_or_the_stock_readers_result() {
    for check in [checks::damaged_parquet, checks::damaged_ipc] {
        assert_mixed(seeded(1500, check));
    }
}
