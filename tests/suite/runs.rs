//! Hybrid runs: dictionary codes, levels and booleans.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use fastrand::Rng;
use parquet::basic::Encoding::{PLAIN, RLE, RLE_DICTIONARY};

use crate::support::handmade::*;
use crate::support::*;

fn with_width(width: usize, runs: &[Vec<u8>]) -> Vec<u8> {
    [vec![width as u8], runs.concat()].concat()
}

fn numbers(entries: i32) -> Handmade {
    Handmade::new("required int32 a").dictionary(entries as usize, plain_i32(100..100 + entries))
}

#[test]
fn codes_of_every_width_in_runs_of_every_length() {
    for width in 0..=32 {
        let mut random = Rng::with_seed(width as u64);
        let entries = 1u32 << width.min(10);
        let (mut runs, mut codes) = (Vec::new(), Vec::new());
        while codes.len() < 30_000 {
            let groups = [0, 1, 2, 9, 63, 63, 64, 300][random.usize(..8)];
            for _ in 0..random.usize(1..40 / (1 + groups / 20)) {
                let packed: Vec<u32> = (0..8 * groups).map(|_| random.u32(..entries)).collect();
                runs.push(packed_run(&packed, width));
                codes.extend(packed);
            }
            let (count, code) = ([1, 7, 300][random.usize(..3)], random.u32(..entries));
            runs.push(repeated_run(count, code, width));
            codes.extend(vec![code; count]);
        }
        let file = numbers(entries as i32)
            .page(codes.len(), RLE_DICTIONARY, with_width(width, &runs))
            .finish();
        let expected: Vec<i32> = codes.iter().map(|&code| 100 + code as i32).collect();
        assert!(
            by_kernels(open(&file)).column(0).as_primitive::<Int32Type>().values() == &expected[..],
            "width {width}"
        );
    }
}

#[test]
fn code_without_an_entry_is_counted_and_refused() {
    let dictionaries = [
        ("required int32 a", plain_i32([7, 8])),
        ("required binary a", [prefixed(b"x"), prefixed(b"yz")].concat()),
        ("required fixed_len_byte_array(3) a", b"abcdef".to_vec()),
        ("required boolean a", vec![2]),
    ];
    for ((field, entries), code) in itertools::iproduct!(dictionaries, [2, 3_960_089_894, u32::MAX])
    {
        let body = with_width(
            32,
            &[packed_run(&[0, code, 1, 1, 0, 0, 0, code], 32), repeated_run(600, code, 32)],
        );
        let file =
            Handmade::new(field).dictionary(2, entries).page(608, RLE_DICTIONARY, body).finish();
        let (place, problem) = corruption(open(&file));
        assert_eq!(
            (place.column.as_deref(), place.row_group, place.page),
            (Some("a"), Some(0), Some(1))
        );
        assert_eq!(problem, "602 dictionary codes are out of range");
        assert_eq!(corruption(open_on(&file, cpu())).0, place);
    }
}

#[test]
fn codes_after_the_last_value_are_not_followed() {
    let padded = packed_run(&[1, 0, 1, 255, 255, 255, 255, 255], 8);
    for run in [padded[..4].to_vec(), padded] {
        let file = numbers(2).page(3, RLE_DICTIONARY, with_width(8, &[run])).finish();
        assert_eq!(
            by_kernels(open(&file)).column(0).as_primitive::<Int32Type>().values(),
            &[101, 100, 101]
        );
    }
}

#[test]
fn all_null_pages_with_an_empty_dictionary() {
    for (field, codes) in itertools::iproduct!(
        ["optional int64 a", "optional binary a"],
        [vec![], vec![0], vec![255; 9]]
    ) {
        let body = [prefixed(&repeated_run(700, 0, 1)), codes].concat();
        let file =
            Handmade::new(field).dictionary(0, vec![]).page(700, RLE_DICTIONARY, body).finish();
        assert_eq!(by_kernels(open(&file)).column(0).null_count(), 700);
    }
}

#[test]
fn empty_pages_among_others() {
    let values =
        |rows: usize| [prefixed(&repeated_run(rows, 1, 1)), plain_i32(0..rows as i32)].concat();
    let file = Handmade::new("optional int32 a")
        .page(0, PLAIN, vec![])
        .page(2, PLAIN, values(2))
        .page(0, PLAIN, prefixed(&[]))
        .page(1, PLAIN, values(1));
    assert_eq!(
        by_kernels(open(&file.finish())).column(0).as_primitive::<Int32Type>().values(),
        &[0, 1, 0]
    );
}

#[test]
fn bad_runs_are_refused() {
    let bodies = [
        vec![],
        with_width(1, &[]),
        with_width(33, &[vec![20, 0, 0, 0, 0, 0]]),
        with_width(1, &[repeated_run(9, 0, 1)]),
        with_width(1, &[repeated_run(10, 2, 8)]),
        with_width(1, &[vec![0, 0], repeated_run(10, 0, 1)]),
        with_width(8, &[packed_run(&[0; 16], 8)[..10].to_vec()]),
        with_width(32, &[vec![255; 12]]),
        with_width(1, &[repeated_run(1 << 31 | 10, 0, 1)]),
        with_width(0, &[varint(1 << 29 | 1)]),
    ];
    for body in bodies {
        let file = numbers(4).page(10, RLE_DICTIONARY, body.clone()).finish();
        assert!(corruption(open(&file)).1.contains("run-length"), "{body:?}");
    }
    for body in [vec![1], vec![200, 0, 0, 0, 20, 1], prefixed(&repeated_run(9, 1, 1))] {
        let booleans = Handmade::new("required boolean a").page(10, RLE, body.clone()).finish();
        assert!(corruption(open(&booleans)).1.contains("run-length"), "{body:?}");
        let levels = Handmade::new("optional int32 a").page(10, PLAIN, body.clone()).finish();
        assert!(corruption(open(&levels)).1.contains("levels"), "{body:?}");
    }
    let cut_short = prefixed(&packed_run(&[0; 24], 1)[..3]);
    let levels = Handmade::new("optional int32 a").page(10, PLAIN, cut_short).finish();
    assert!(corruption(open(&levels)).1.contains("levels"));
}
