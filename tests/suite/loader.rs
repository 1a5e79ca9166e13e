//! Shuffled batches of tensors.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ListArray, StringArray};
use gpudecode::{Backend, LoadedColumn, Loader, LoaderOptions, Padding, Remainder, Tensor};
use itertools::Itertools;
use tempfile::TempDir;

use crate::datasets::{named, numbers, open_dataset, put};
use crate::support::*;

const ROWS: i64 = 500;

/// Row `id` has `id % 5` copies of its id as tokens, and its id as text.
fn shards() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (file, rows) in [0..200, 200..203, 203..ROWS].into_iter().enumerate() {
        let lists = rows.clone().map(|id| Some(vec![Some(id); id as usize % 5]));
        let batch = named([
            ("id", numbers(rows.clone())),
            ("tokens", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
            ("text", Arc::new(StringArray::from_iter_values(rows.map(|id| id.to_string())))),
        ]);
        put(folder.path(), &file.to_string(), &batch, 37);
    }
    folder
}

fn shuffled(batch_size: usize) -> LoaderOptions {
    let mut options = LoaderOptions::new(batch_size);
    (options.seed, options.buffer_rows) = (Some(7), Some(60));
    options
        .padding
        .insert("tokens".into(), Padding { fill: Some(u64::MAX), length: None, mask: true });
    options
}

fn loader(
    folder: &TempDir,
    backend: &Backend,
    options: LoaderOptions,
) -> gpudecode::Result<Loader> {
    open_dataset(folder, backend).with_host_columns(["text"])?.build_loader(options)
}

fn contents<T: arrow_buffer::ArrowNativeType>(tensor: &Tensor) -> Vec<T> {
    tensor.buffer.to_host().unwrap().typed_data().to_vec()
}

/// Each batch's ids, with which its other columns must agree.
fn epoch(loader: &Loader, number: u64, first_batch: usize) -> Vec<Vec<i64>> {
    let batches = loader.epoch(number, first_batch).unwrap().map(|batch| {
        use LoadedColumn::{Host, Tensor};
        let [Tensor { values: ids, mask: None }, Tensor { values, mask: Some(mask) }, Host(text)] =
            &batch.unwrap()[..]
        else {
            panic!("the batch has other columns")
        };
        let ids = contents::<i64>(ids);
        let longest = ids.iter().map(|id| id % 5).max().unwrap();
        let padded = ids
            .iter()
            .flat_map(|&id| (0..longest).map(move |at| if at < id % 5 { id } else { -1 }));
        assert_eq!(values.shape, [ids.len(), longest as usize]);
        assert_eq!(contents::<i64>(values), padded.clone().collect_vec());
        assert_eq!(contents::<u8>(mask), padded.map(|id| u8::from(id >= 0)).collect_vec());
        assert!(text.as_string::<i32>().iter().flatten().eq(ids.iter().map(i64::to_string)));
        ids
    });
    batches.collect()
}

#[test]
fn each_row_arrives_once_over_all_ranks_but_for_the_remainder() {
    let folder = shards();
    for (world_size, remainder, batches) in [
        (1, Remainder::Drop, 31),
        (3, Remainder::Drop, 10),
        (3, Remainder::Pad, 11),
        (40, Remainder::Drop, 0),
        (40, Remainder::Pad, 1),
    ] {
        let ranks = (0..world_size).map(|rank| {
            let mut options = shuffled(16);
            (options.rank, options.world_size, options.remainder) = (rank, world_size, remainder);
            let loader = loader(&folder, backend(), options).unwrap();
            let own = epoch(&loader, 3, 0);
            assert_eq!((own.len(), loader.batches()), (batches, batches));
            assert!(own.iter().all(|batch| batch.len() == 16));
            own.concat()
        });
        let all = ranks.concat();
        assert_eq!(all.iter().unique().count(), all.len().min(ROWS as usize));
    }
}

#[test]
fn a_resumed_epoch_continues_exactly() {
    let folder = shards();
    let fresh = || loader(&folder, backend(), shuffled(16)).unwrap();
    let whole = epoch(&fresh(), 2, 0);
    for first in [1, 4, 13, 30, 31] {
        assert_eq!(epoch(&fresh(), 2, first), whole[first..]);
    }
    assert!(fresh().epoch(2, 32).is_err());
}

#[test]
fn the_order_depends_on_seed_and_epoch_but_not_on_the_device() {
    let folder = shards();
    let ours = loader(&folder, backend(), shuffled(8)).unwrap();
    let first = epoch(&ours, 0, 0);
    // Saved runs resume by this order.
    assert_eq!(
        [&first[0][..], &first[61]],
        [[151, 388, 170, 394, 310, 400, 176, 393], [290, 286, 293, 138, 299, 143, 296, 137]]
    );
    for backend in [cpu()].into_iter().chain(splitting()) {
        assert_eq!(epoch(&loader(&folder, backend, shuffled(8)).unwrap(), 0, 0), first);
    }
    assert_ne!(epoch(&ours, 1, 0), first);
    let with_seed = |seed| {
        let mut options = shuffled(8);
        options.seed = seed;
        epoch(&loader(&folder, backend(), options).unwrap(), 0, 0)
    };
    assert_ne!(with_seed(Some(8)), first);
    assert!(with_seed(None).concat().into_iter().eq(0..496));
}

#[test]
fn kernels_decode_and_shuffle() {
    let folder = shards();
    let builder = open_dataset(&folder, backend()).with_columns(["id", "tokens"]).unwrap();
    let mut epoch =
        builder.with_fallback(false).build_loader(shuffled(8)).unwrap().epoch(0, 0).unwrap();
    for column in epoch.next().unwrap().unwrap() {
        assert!(
            matches!(column, LoadedColumn::Tensor { values, .. } if !values.buffer.is_on_host())
        );
    }
    assert!(epoch.report().kernel_launches > 0);
}

#[test]
fn what_makes_no_tensor_is_an_error_that_names_its_column() {
    let folder = shards();
    let text = open_dataset(&folder, backend()).build_loader(shuffled(8));
    assert!(text.err().unwrap().to_string().contains("\"text\""));
    let mut ragged =
        loader(&folder, backend(), LoaderOptions::new(8)).unwrap().epoch(0, 0).unwrap();
    assert!(ragged.next().unwrap().unwrap_err().to_string().contains("\"tokens\""));
    assert!(ragged.next().is_none());
    let mut options = shuffled(8);
    options.padding.insert("typo".into(), Padding::default());
    assert!(loader(&folder, backend(), options).err().unwrap().to_string().contains("typo"));
    assert!(loader(&folder, backend(), shuffled(0)).is_err());
}
