//! Columns as tensors, on the device and on the host.

use arrow_array::types::Int16Type;
use arrow_array::{
    Array, BooleanArray, FixedSizeListArray, Float64Array, LargeListArray, ListArray, StringArray,
};
use gpudecode::{DeviceArray, Tensor};

use crate::support::*;

fn on_both(array: &dyn Array, offset: usize, check: impl Fn(DeviceArray)) {
    for backend in [backend(), cpu()] {
        check(backend.upload(array).unwrap().slice(offset, array.len() - offset));
    }
}

fn contents<T: arrow_buffer::ArrowNativeType>(
    tensor: gpudecode::Result<Tensor>,
) -> (Vec<usize>, Vec<T>) {
    let tensor = tensor.unwrap();
    (tensor.shape, tensor.buffer.to_host().unwrap().typed_data().to_vec())
}

#[test]
fn nulls_need_a_fill_value() {
    on_both(&Float64Array::from(vec![None, Some(1.5), None, Some(2.5)]), 1, |column| {
        assert!(column.to_tensor(None, None).unwrap_err().to_string().contains("nulls"));
        assert_eq!(
            contents(column.to_tensor(None, Some((-1f64).to_bits()))),
            (vec![3], vec![1.5, -1.0, 2.5])
        );
        assert_eq!(contents(column.to_mask(None)), (vec![3], vec![1u8, 0, 1]));
        let shared = column.slice(2, 1).to_tensor(None, None).unwrap();
        assert_eq!(shared.buffer.address(), column.buffers()[0].address().offset(24));
        assert!(column.to_tensor(Some(1), Some(0)).is_err());
    });
    on_both(&BooleanArray::from(vec![true, false, true]), 1, |column| {
        assert_eq!(contents(column.to_tensor(None, None)), (vec![2], vec![0u8, 1]));
    });
}

#[test]
fn lists_are_padded_or_cut() {
    let rows = [
        Some(vec![Some(9)]),
        Some(vec![Some(1), Some(2), None]),
        None,
        Some(vec![Some(3), Some(4)]),
    ];
    let check = |column: DeviceArray| {
        assert!(column.to_tensor(None, None).is_err() && column.to_tensor(Some(2), None).is_err());
        assert_eq!(
            contents(column.to_tensor(None, Some(7))),
            (vec![3, 3], vec![1i16, 2, 7, 7, 7, 7, 3, 4, 7])
        );
        assert_eq!(contents(column.to_mask(Some(1))), (vec![3, 1], vec![1u8, 0, 1]));
        assert_eq!(
            contents(column.slice(0, 1).to_tensor(Some(2), None)),
            (vec![1, 2], vec![1i16, 2])
        );
        assert_eq!(contents::<i16>(column.slice(1, 0).to_tensor(None, None)), (vec![0, 0], vec![]));
        assert!(column.to_tensor(Some(usize::MAX), Some(0)).is_err());
    };
    on_both(&ListArray::from_iter_primitive::<Int16Type, _, _>(rows.clone()), 1, check);
    on_both(&LargeListArray::from_iter_primitive::<Int16Type, _, _>(rows), 1, check);
}

#[test]
fn even_lists_share_their_items() {
    let rows = || (0..3000).map(|row| Some([Some(row), Some(-row)]));
    let check = |column: DeviceArray| {
        let tensor = column.to_tensor(None, None).unwrap();
        assert_eq!(tensor.buffer.address(), column.children()[0].buffers()[0].address().offset(4));
        assert_eq!(
            contents(Ok(tensor)),
            (vec![2999, 2], (1..3000i16).flat_map(|row| [row, -row]).collect())
        );
        assert_eq!(
            contents(column.to_tensor(Some(1), None)),
            (vec![2999, 1], (1..3000i16).collect())
        );
    };
    on_both(&ListArray::from_iter_primitive::<Int16Type, _, _>(rows()), 1, check);
    on_both(&FixedSizeListArray::from_iter_primitive::<Int16Type, _, _>(rows(), 2), 1, check);
}

#[test]
fn strings_give_offsets_and_bytes() {
    on_both(&StringArray::from(vec!["a", "bc", "d"]), 1, |column| {
        assert!(column.to_tensor(None, Some(0)).is_err());
        assert_eq!(contents(column.offsets()), (vec![3], vec![1, 3, 4]));
        assert_eq!(
            contents(column.values().unwrap().to_tensor(None, None)),
            (vec![4], b"abcd".to_vec())
        );
    });
}
