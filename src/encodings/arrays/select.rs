//! Rows that select entries by codes, on the GPU. Mirrors kernels/select.cu.

use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::bit_packed::{Packed, Validity};
use crate::describe::layout::VIEW_WIDTH;
use crate::describe::types::{offset_width, value_width, values_bytes};
use crate::device::{DeviceBuffer, DevicePtr, Queue, kernels};
use crate::encodings::bytes;
use crate::error::OFFSET_OVERFLOW;
use crate::registry::{
    ByteTasks, Conversion, Outcome, Page, Pages, Sink, TASK_THREADS, WINDOW_BYTES, tile_count,
};
use crate::{Decoder, DeviceArray, Encoded, Node, Reason, Result};

kernels!("select";
    VALIDITY = select_validity(TASK_THREADS),
    SPANS_1 = select_spans_1(TASK_THREADS),
    SPANS_2 = select_spans_2(TASK_THREADS),
    SPANS_4 = select_spans_4(TASK_THREADS),
    SPANS_8 = select_spans_8(TASK_THREADS),
    SPANS_16 = select_spans_16(TASK_THREADS),
    VALUES = select_values(TASK_THREADS),
    KEYS = select_keys(TASK_THREADS),
    MEASURE_BYTES = select_measure_bytes(TASK_THREADS),
    WRITE_BYTES = select_write_bytes(32),
    MEASURE_NARROW = select_measure_narrow(TASK_THREADS),
    WRITE_NARROW = select_write_narrow(32),
);

/// Rows that one warp writes as vectors; see kernels/include/vectors.cuh.
pub(super) const SPAN_ROWS: usize = 1024;
/// Rows of byte arrays that one warp adds up.
const PAGE_ROWS: usize = 1 << 19;
/// Kernels address the bytes of values with 31 bits.
pub(crate) const MOST_VALUE_BYTES: usize = i32::MAX as usize;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Selection {
    codes: u64,
    code_bits: u64,
    runs: u64,
    first_row: u64,
    rows: u64,
    spanned: u64,
    entries: u64,
    values: u64,
    width: u64,
    data: DevicePtr,
    code_validity: u64,
    value_validity: u64,
    validity: DevicePtr,
    output: DevicePtr,
    tally: DevicePtr,
}

pub(super) enum Codes<'a> {
    /// With the first code that cannot be an index.
    Packed(&'a Packed, u64),
    /// The run ends must have been validated.
    Runs {
        ends: DevicePtr,
        width: usize,
        count: usize,
        first_row: usize,
    },
    Zero,
}

/// A flat result's buffers, while kernels write them.
pub(super) struct Output {
    rows: usize,
    pub values: DeviceBuffer,
    pub validity: Option<DeviceBuffer>,
}

impl Output {
    pub fn allocate(decoder: &Decoder, rows: usize, bytes: usize, nullable: bool) -> Result<Self> {
        let gpu = decoder.gpu().expect("kernels are decoding");
        let validity = nullable.then(|| gpu.allocate_result(rows.div_ceil(8))).transpose()?;
        Ok(Self { rows, values: gpu.allocate_result(bytes)?, validity })
    }

    pub fn finish(self, data_type: DataType, nulls: u64) -> DeviceArray {
        let (validity, buffers) = (self.validity.filter(|_| nulls > 0), vec![self.values]);
        DeviceArray {
            data_type,
            len: self.rows,
            offset: 0,
            null_count: Some(nulls as usize),
            validity,
            buffers,
            children: Vec::new(),
        }
    }
}

/// Bytes per value, view or offset, and whether they are offsets.
fn width(data_type: &DataType) -> Option<(usize, bool)> {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => Some((VIEW_WIDTH, false)),
        nested if nested.is_nested() => None,
        other => value_width(other)
            .map(|width| (width, false))
            .or(offset_width(other).map(|width| (width, true))),
    }
}

/// For a node whose last child holds the entries.
pub(super) fn serves(node: &Node) -> Result<(), Reason> {
    let (_, has_offsets) =
        width(&node.data_type).ok_or_else(|| Reason::Type(node.data_type.clone()))?;
    match node.children.last() {
        Some(Encoded::Array(values))
            if has_offsets
                && values.buffers.get(1).is_some_and(|data| data.len() > MOST_VALUE_BYTES) =>
        {
            Err(Reason::ValuesTooLarge)
        }
        _ => Ok(()),
    }
}

/// A selection, and the bitmap that becomes its validity if no entry is null.
struct Prepared<'a> {
    selection: Selection,
    code_validity: Option<&'a Validity>,
    output: Output,
}

impl<'a> Prepared<'a> {
    fn new(
        decoder: &Decoder,
        codes: &Codes<'a>,
        mut selection: Selection,
        bytes: usize,
    ) -> Result<Self> {
        let mut code_validity = None;
        match *codes {
            Codes::Packed(packed, limit) => {
                (selection.codes, selection.code_bits) = (packed.origin(), packed.bits as u64);
                selection.entries = selection.entries.min(limit);
                code_validity = packed.validity.as_ref();
            }
            Codes::Runs { ends, width, count, first_row } => {
                (selection.codes, selection.code_bits) = (ends.0, 8 * width as u64);
                (selection.runs, selection.first_row) = (count as u64, first_row as u64);
            }
            Codes::Zero => {}
        }
        let output = Output::allocate(
            decoder,
            selection.rows as usize,
            bytes,
            code_validity.is_some() || selection.value_validity != 0,
        )?;
        selection.code_validity = Validity::address(code_validity);
        selection.validity =
            output.validity.as_ref().map(DeviceBuffer::address).unwrap_or_default();
        selection.output = output.values.address();
        Ok(Self { selection, code_validity, output })
    }

    fn tiles(&self) -> usize {
        tile_count(0, self.output.rows)
    }

    /// Writes the validity, and returns the kernels' argument.
    ///
    /// # Safety
    ///
    /// The selection's buffers outlive the queue's work.
    unsafe fn begin(&self, queue: &mut Queue, tally: DevicePtr) -> Result<Selection> {
        let mut selection = Selection { tally, ..self.selection };
        if selection.code_bits == 0 {
            // Codes without bits are still loaded, from anywhere readable.
            selection.codes = tally.bit(0);
        }
        // SAFETY: passed on to the caller.
        unsafe {
            if selection.value_validity != 0 {
                queue.launch_warps(&VALIDITY, self.tiles(), selection)?;
            } else if let Some((validity, target)) =
                self.code_validity.zip(self.output.validity.as_ref())
            {
                validity.copy(queue, target, self.output.rows, tally)?;
            }
        }
        Ok(selection)
    }
}

/// The entries of `values`, which are on the GPU, that `rows` codes select.
pub(super) fn values(
    decoder: &mut Decoder,
    codes: Codes,
    values: &DeviceArray,
    rows: usize,
) -> Result<DeviceArray> {
    let (width, has_offsets) = width(values.data_type()).expect("the type is served");
    let first = values.buffers[0].address();
    let selection = Selection {
        rows: rows as u64,
        entries: values.len() as u64,
        values: if width == 0 {
            first.bit(values.offset)
        } else {
            first.offset(values.offset * width).0
        },
        width: width as u64,
        data: values.buffers.get(1).map(DeviceBuffer::address).unwrap_or_default(),
        value_validity: Validity::address(Validity::of(values).as_ref()),
        ..Selection::default()
    };
    if has_offsets {
        return byte_arrays(decoder, &codes, selection, values);
    }
    let prepared = Prepared::new(decoder, &codes, selection, values_bytes(width, rows))?;
    let fits_vectors = width.is_power_of_two()
        && width <= 32
        && selection.values.is_multiple_of(width.min(16) as u64);
    let spans = if fits_vectors { rows / SPAN_ROWS } else { 0 };
    // SAFETY: codes, values and output have these sizes, and outlive the call.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        let selection =
            Selection { spanned: (spans * SPAN_ROWS) as u64, ..prepared.begin(queue, tally)? };
        let by_width = [&SPANS_1, &SPANS_2, &SPANS_4, &SPANS_8, &SPANS_16];
        queue.launch_warps(by_width[width.clamp(1, 16).ilog2() as usize], spans, selection)?;
        queue.launch_warps(&VALUES, tile_count(0, rows - spans * SPAN_ROWS), selection)
    })?;
    decoder.count_out_of_range(tally.out_of_range as usize);
    let mut array = prepared.output.finish(values.data_type().clone(), tally.nulls);
    // Views still point into the values' own data.
    array.buffers.extend_from_slice(&values.buffers[1..]);
    Ok(array)
}

/// `keys` with zeros under nulls and in place of those without an entry, and the number of those.
pub(super) fn keys(
    decoder: &mut Decoder,
    keys: &DeviceArray,
    entries: u64,
) -> Result<(DeviceArray, usize)> {
    let packed = Packed::of_array(keys);
    let selection = Selection {
        rows: keys.len() as u64,
        entries,
        width: packed.bits as u64 / 8,
        ..Selection::default()
    };
    let prepared = Prepared::new(
        decoder,
        &Codes::Packed(&packed, entries),
        selection,
        keys.len() * packed.bits / 8,
    )?;
    // SAFETY: keys and output have the same size, and outlive the call.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        let selection = prepared.begin(queue, tally)?;
        queue.launch_warps(&KEYS, prepared.tiles(), selection)
    })?;
    Ok((prepared.output.finish(keys.data_type().clone(), tally.nulls), tally.out_of_range as usize))
}

/// Divides the rows into pages, so that the kernels for Parquet's byte arrays serve.
fn byte_arrays(
    decoder: &mut Decoder,
    codes: &Codes,
    selection: Selection,
    values: &DeviceArray,
) -> Result<DeviceArray> {
    let (rows, width, place) = (selection.rows as usize, selection.width as usize, decoder.place());
    if values.buffers[1].len() > MOST_VALUE_BYTES {
        return Err(place.unsupported("encoded values that decode to 2 GiB or more must be views"));
    }
    let gpu = decoder.gpu().expect("kernels are decoding");
    if rows == 0 {
        return DeviceArray::from(arrow_array::new_empty_array(values.data_type()).as_ref())
            .placed(Some(gpu));
    }
    let prepared =
        Prepared::new(decoder, codes, selection, rows.saturating_add(1).saturating_mul(width))?;
    let (measure, write) = match codes {
        Codes::Packed(packed, _) if packed.bits <= 32 => (&MEASURE_NARROW, &WRITE_NARROW),
        _ => (&MEASURE_BYTES, &WRITE_BYTES),
    };
    let mut data = None;
    // SAFETY: the pages cover the output's rows, and each sink has room for its page's bytes. All
    // buffers outlive the call.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        let selection = prepared.begin(queue, tally)?;
        let (pages, outcomes) = describe_pages(queue, selection)?;
        let table = queue.table(&pages)?;
        let tiles = Pages::new(queue, table, pages.iter().map(|page| page.tiles.into()))?;
        queue.launch_warps(measure, tiles.tasks(), tiles)?;
        bytes::scan(queue, tiles)?;
        let outcomes = queue.read_back::<Outcome>(outcomes, pages.len())?;
        queue.submit()?;
        let sizes = queue.answer(&outcomes)?.iter().map(|outcome| outcome.bytes).collect_vec();

        let total: u64 = sizes.iter().sum();
        if width == size_of::<i32>() && i32::try_from(total).is_err() {
            return Err(place.unsupported(OFFSET_OVERFLOW));
        }
        let data = data.insert(gpu.allocate_result(total as usize)?).address();
        queue.after_allocations()?;
        let sinks = sizes
            .iter()
            .scan(0, |end, size| Some(Sink { data, start: std::mem::replace(end, *end + size) }));
        let tasks = pages
            .iter()
            .zip(&sizes)
            .map(|(page, size)| u64::from(page.tiles) + size.div_ceil(WINDOW_BYTES));
        let tasks = ByteTasks {
            pages: Pages::new(queue, table, tasks)?,
            sinks: queue.table(&sinks.collect_vec())?,
        };
        queue.launch_warps(write, tasks.tasks(), tasks)
    })?;
    decoder.count_out_of_range(tally.out_of_range as usize);
    let mut array = prepared.output.finish(values.data_type().clone(), tally.nulls);
    array.buffers.extend(data);
    Ok(array)
}

/// The pages, and the table of their outcomes.
fn describe_pages(queue: &mut Queue, selection: Selection) -> Result<(Vec<Page>, DevicePtr)> {
    let all_rows = selection.rows as usize;
    let index = queue.table(&[selection])?;
    let outcomes = queue.table(&vec![Outcome::default(); all_rows.div_ceil(PAGE_ROWS)])?;
    let pages = (0..all_rows).step_by(PAGE_ROWS).enumerate().map(|(number, first_row)| {
        let rows = PAGE_ROWS.min(all_rows - first_row);
        let tiles = tile_count(first_row, rows);
        Ok(Page {
            output: selection.output,
            outcome: outcomes.offset(number * size_of::<Outcome>()),
            index,
            tile_bytes: queue.scratch((tiles + 1) * size_of::<u64>())?,
            first_row: first_row as u64,
            rows: rows as u32,
            count: rows as u32,
            width: selection.width as u32,
            conversion: Conversion::Binary as u32,
            tiles: tiles as u32,
            ..Page::default()
        })
    });
    Ok((pages.collect::<Result<_>>()?, outcomes))
}
