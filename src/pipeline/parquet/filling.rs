//! Columns of a dataset that its files do not store.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, UInt64Array, new_null_array};
use arrow_data::{BufferSpec, layout};
use arrow_schema::DataType;
use itertools::Itertools;

use super::rows::wanted_rows;
use super::{Column, Part, Read};
use crate::describe::types::{children, least_row_bytes};
use crate::device::Gpu;
use crate::{DeviceArray, Encoded, Result};

#[derive(Clone)]
pub(crate) enum Filling {
    Nulls,
    /// A value for each file.
    ByFile(ArrayRef),
}

impl Filling {
    /// An array of the one value that a part has.
    pub(super) fn value(&self, read: &Read, data_type: &DataType, part: &Part) -> ArrayRef {
        match self {
            Self::Nulls => new_null_array(data_type, 1),
            Self::ByFile(all) => all.slice(read.sequence.row_groups[part.row_group].file, 1),
        }
    }

    pub(super) fn fill(&self, read: &Read, column: &Column, parts: &[Part]) -> Result<DeviceArray> {
        let (context, data_type, rows) =
            (&read.context, column.field.data_type(), wanted_rows(parts));
        // Kernels filter only the nested types that they write.
        let is_for_host = read.condition.is_some() && data_type.is_nested();
        let gpu = context.result_gpu(&column.field).filter(|_| !is_for_host);
        let (limits, bytes) =
            (context.backend.limits(), rows.saturating_mul(least_row_bytes(data_type)));
        limits.check_buffer(bytes).map_err(|error| error.at(read.column_place(column)))?;
        match (self, gpu) {
            (Self::Nulls, Some(gpu)) => {
                let nulls = nulls(gpu, data_type, rows)?;
                gpu.after_allocations()?.wait().map(|()| nulls)
            }
            (Self::Nulls, None) => {
                limits.check_available(bytes)?;
                Ok(new_null_array(data_type, rows).as_ref().into())
            }
            (Self::ByFile(all), _) => {
                let files =
                    parts.iter().map(|part| read.sequence.row_groups[part.row_group].file as u64);
                let values =
                    arrow_select::take::take(all, &UInt64Array::from_iter_values(files), None)
                        .map_err(|error| read.column_place(column).arrow(error))?;
                let ends = Int64Array::from_iter_values(parts.iter().scan(0, |end, part| {
                    *end += part.rows.count() as i64;
                    Some(*end)
                }));
                let [ends, values] = [&ends as &dyn Array, &values].map(DeviceArray::from);
                let runs = Encoded::run_end(ends, values, 0, rows);
                context.on_gpu(column.field.name(), |decoder| match gpu {
                    Some(_) => decoder.decode(&runs),
                    None => decoder.on_host(|decoder| decoder.decode(&runs)),
                })
            }
        }
    }
}

/// Zeros are valid in every buffer of the types that Parquet has.
fn nulls(gpu: &Arc<Gpu>, data_type: &DataType, len: usize) -> Result<DeviceArray> {
    let layout = layout(data_type);
    let zeros = |buffer: &BufferSpec| {
        let bytes = match *buffer {
            BufferSpec::FixedWidth { byte_width, .. } => byte_width.saturating_mul(len + 1),
            BufferSpec::BitMap => len.div_ceil(8),
            BufferSpec::VariableWidth | BufferSpec::AlwaysNull => 0,
        };
        gpu.allocate_filled(bytes, 0)
    };
    let mut array = DeviceArray::of_buffers(
        data_type.clone(),
        len,
        layout.buffers.iter().map(zeros).try_collect()?,
    );
    if layout.can_contain_null_mask && len > 0 {
        (array.validity, array.null_count) = (Some(zeros(&BufferSpec::BitMap)?), Some(len));
    }
    let items = match data_type {
        DataType::Struct(_) => len,
        &DataType::FixedSizeList(_, size) => len.saturating_mul(size as usize),
        _ => 0,
    };
    for field in children(data_type) {
        array.children.push(nulls(gpu, field.data_type(), items)?);
    }
    if let DataType::Dictionary(_, values) = data_type {
        // The keys under nulls name an entry.
        array.children.push(nulls(gpu, values, 1)?);
    }
    Ok(array)
}
