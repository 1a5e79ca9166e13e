//! Many files as one table.

use std::assert_matches;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch, StringArray};
use arrow_select::concat::concat_batches;
use gpudecode::{
    Backend, Comparison, Dataset, DatasetReaderBuilder, Error, Predicate, Route, Routing,
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::reader::sample;
use crate::support::*;

pub fn put(folder: &Path, name: &str, batch: &RecordBatch, row_group_rows: usize) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, write(batch, snappy().set_max_row_group_row_count(Some(row_group_rows))))
        .unwrap();
}

pub fn named<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn numbers(values: impl IntoIterator<Item: Into<Option<i64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn open_dataset(path: impl AsRef<Path>, backend: &Backend) -> DatasetReaderBuilder {
    let builder = DatasetReaderBuilder::try_new(&Dataset::find([path]).unwrap(), backend);
    builder.unwrap().with_routing(Routing::Gpu)
}

/// What kernels and the CPU both give, whole and in streams.
fn read(
    path: &Path,
    options: impl Fn(DatasetReaderBuilder) -> DatasetReaderBuilder,
) -> RecordBatch {
    let table = options(open_dataset(path, backend())).with_fallback(false).read_all().unwrap();
    assert!(table.report().columns.iter().all(|column| column.route == Route::Gpu));
    let whole = downloaded(&table);
    for backend in [backend(), cpu()].into_iter().chain(splitting()) {
        let builder = options(open_dataset(path, backend));
        assert_same(&downloaded(&builder.clone().read_all().unwrap()), &whole);
        assert_same(&collect(builder.build().unwrap()), &whole);
    }
    whole
}

fn ids(batch: &RecordBatch) -> Vec<i64> {
    batch["id"].as_primitive::<Int64Type>().values().to_vec()
}

#[test]
fn files_share_one_pipeline_and_one_array() {
    let (folder, all) = (TempDir::new().unwrap(), sample(2000).0);
    let mut parts = (0..20).map(|file| all.slice(file * 100, 100)).collect_vec();
    parts.insert(7, all.slice(0, 0));
    for (file, part) in parts.iter().enumerate() {
        put(folder.path(), &format!("{file:02}.parquet"), part, 70);
    }
    assert_same(&read(folder.path(), |all| all), &concat_batches(&all.schema(), &parts).unwrap());
    let [many, one] = [folder.path(), &folder.path().join("00.parquet")]
        .map(|path| open_dataset(path, backend()).read_all().unwrap());
    assert_eq!(many.batches().len(), 1);
    assert!((1..10 * one.report().kernel_launches).contains(&many.report().kernel_launches));
}

#[test]
fn folders_and_globs_skip_what_is_no_data() {
    let folder = TempDir::new().unwrap();
    let data = ["a.parquet", "b/c.parquet", "b/d/e", "x[1].parquet"];
    for name in data.into_iter().chain(["_SUCCESS", ".hidden", "a.crc", "_temporary/f", "b/.g/h"]) {
        put(folder.path(), name, &named([("id", numbers([1]))]), 1);
    }
    let found = |paths: &[&str]| {
        let dataset = Dataset::find(paths.iter().map(|path| folder.path().join(path)))?;
        let mut names = dataset.paths().map(|path| path.strip_prefix(&folder).unwrap().display());
        Ok::<_, Error>(names.join(" "))
    };
    assert_eq!(found(&[""]).unwrap(), data.join(" "));
    assert_eq!(found(&["*.parquet"]).unwrap(), "a.parquet x[1].parquet");
    assert_eq!(found(&["**/?.parquet"]).unwrap(), "a.parquet b/c.parquet");
    assert_eq!(found(&["[b]/d"]).unwrap(), "b/d/e");
    assert_eq!(found(&["x[1].parquet", ".hidden"]).unwrap(), "x[1].parquet .hidden");
    for missing in ["*.csv", "nowhere"] {
        assert!(found(&["a.parquet", missing]).unwrap_err().to_string().contains(missing));
    }
    assert_matches!(found(&[]), Err(Error::InvalidArgument(_)));
}

#[test]
fn columns_are_matched_by_name() {
    let folder = TempDir::new().unwrap();
    let short = Arc::new(StringArray::from(vec!["a", "b"]));
    let long = Arc::new(LargeStringArray::from(vec!["c"]));
    put(folder.path(), "1", &named([("id", numbers([1, 2])), ("text", short)]), 1);
    put(
        folder.path(),
        "2",
        &named([("new", numbers([9])), ("text", long), ("id", numbers([3]))]),
        1,
    );
    put(folder.path(), "3", &named([("id", numbers([4]))]), 1);
    let text = Arc::new(LargeStringArray::from(vec![Some("a"), Some("b"), Some("c"), None]));
    let new = numbers([None, None, Some(9), None]);
    let expected = named([("id", numbers(1..5)), ("text", text), ("new", new.clone())]);
    assert_same(&read(folder.path(), |all| all), &expected);
    assert_same(
        &read(folder.path(), |all| all.with_columns(["new"]).unwrap()),
        &named([("new", new)]),
    );
    let filtered = read(folder.path(), |all| all.with_predicate(Predicate::is_null("new")));
    assert_eq!(ids(&filtered), [1, 2, 4]);
}

#[test]
fn a_conflict_of_types_names_both_files() {
    let (folder, text) = (TempDir::new().unwrap(), Arc::new(StringArray::from(vec!["a"])));
    put(folder.path(), "one.parquet", &named([("id", numbers([1])), ("x", numbers([1]))]), 1);
    put(folder.path(), "two.parquet", &named([("id", numbers([2])), ("x", text)]), 1);
    let error = open_dataset(&folder, backend()).read_all().unwrap_err().to_string();
    assert!(
        ["\"x\"", "one.parquet", "two.parquet"].iter().all(|part| error.contains(part)),
        "{error}"
    );
    assert_eq!(ids(&read(folder.path(), |all| all.with_columns(["id"]).unwrap())), [1, 2]);
}

#[test]
fn partitions_are_columns_that_prune_files() {
    let folder = TempDir::new().unwrap();
    let names =
        ["year=2020/city=A%2FB%20c/0", "year=2021/city=007/0", "year=__HIVE_DEFAULT_PARTITION__/0"];
    for (id, name) in (0..).zip(names) {
        put(folder.path(), name, &named([("id", numbers([id]))]), 1);
    }
    let (years, cities) = ([Some(2020), Some(2021), None], vec![Some("A/B c"), Some("007"), None]);
    let cities = Arc::new(StringArray::from(cities));
    let expected = named([("id", numbers(0..3)), ("year", numbers(years)), ("city", cities)]);
    assert_same(&read(folder.path(), |all| all), &expected);

    let builder = open_dataset(&folder, backend());
    fs::remove_file(folder.path().join(names[0])).unwrap();
    let later =
        builder.clone().with_predicate(Predicate::compare("year", Comparison::Greater, 2020));
    assert_same(&downloaded(&later.read_all().unwrap()), &expected.slice(1, 1));
    assert!(builder.read_all().unwrap_err().to_string().contains(names[0]));
}

#[test]
fn shards_are_disjoint_and_balanced() {
    let folder = TempDir::new().unwrap();
    for (file, rows) in [0..500, 500..530, 530..1000].into_iter().enumerate() {
        put(folder.path(), &file.to_string(), &named([("id", numbers(rows))]), 100 - 30 * file);
    }
    for world_size in [1, 3, 25] {
        let shard = |rank| read(folder.path(), |all| all.with_shard(rank, world_size).unwrap());
        let shards = (0..world_size).map(|rank| ids(&shard(rank))).collect_vec();
        let (least, most) = shards.iter().map(Vec::len).minmax().into_option().unwrap();
        assert!(most - least <= 100 && shards.iter().all(|shard| shard.is_sorted()));
        assert!(shards.concat().into_iter().sorted().eq(0..1000));
    }
    assert!(open_dataset(&folder, backend()).with_shard(2, 2).is_err());
}

#[test]
fn errors_name_the_file_that_is_damaged_or_has_changed() {
    let folder = TempDir::new().unwrap();
    for name in ["first", "second"] {
        put(folder.path(), name, &named([("id", numbers(0..100))]), 100);
    }
    let builders = [backend(), cpu()].map(|backend| open_dataset(&folder, backend));
    put(folder.path(), "_new", &named([("id", numbers(1..101))]), 100);
    fs::rename(folder.path().join("_new"), folder.path().join("second")).unwrap();
    for builder in builders {
        let error = builder.read_all().unwrap_err().to_string();
        assert!(error.contains("second") && error.contains("changed"), "{error}");
    }
    fs::write(folder.path().join("third"), "no Parquet at all").unwrap();
    let opened = DatasetReaderBuilder::try_new(&Dataset::find([&folder]).unwrap(), backend());
    assert!(opened.err().unwrap().to_string().contains("third"));
}
