//! What arrow-rs reads: dictionary batches, and the columns that kernels do not serve.
//!
//! It reads keys as plain integers, so that codes without an entry follow our rule on every route.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;

use super::Read;
use crate::describe::ipc::Message;
use crate::describe::types::{children, keys_only};
use crate::error::without_panic;
use crate::pipeline::concatenated;
use crate::{Decoder, DeviceArray, Place, Report, Result};

fn read_batch(
    read: &Read,
    message: &Message,
    schema: &SchemaRef,
    columns: &[usize],
    place: impl Fn() -> Place,
) -> Result<RecordBatch> {
    let body = Buffer::from(
        read.context.source.read(message.body.clone()).map_err(|error| place().io(error))?,
    );
    let (batch, version) =
        (message.batch().map_err(|problem| place().corrupt(problem))?, message.root().version());
    let decode = || {
        arrow_ipc::reader::read_record_batch(
            &body,
            batch,
            schema.clone(),
            &HashMap::new(),
            Some(columns),
            &version,
        )
    };
    without_panic(decode).map_err(|error| place().arrow(error))
}

fn keys_only_schema(read: &Read) -> SchemaRef {
    Arc::new(Schema::new(read.file.schema.fields().iter().map(keys_only).collect::<Fields>()))
}

/// Each column as one array, unless its offsets or run ends would overflow.
pub(super) fn read_columns(
    read: &Read,
    columns: &[usize],
    batches: Range<usize>,
) -> Result<Vec<Vec<DeviceArray>>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let schema = keys_only_schema(read);
    let indices = columns.iter().map(|&column| read.columns[column].index).collect_vec();
    let decode = |batch: usize| {
        let message = &read.file.messages[read.batches[batch].message];
        read_batch(read, message, &schema, &indices, || read.batch_place(batch)).map_err(|error| {
            // arrow-rs does not say which column is bad.
            let alone = |&column: &usize| {
                let column = &read.columns[column];
                read_batch(read, message, &schema, &[column.index], || {
                    read.batch_place(batch).in_column(column.field.name())
                })
                .err()
            };
            columns.iter().find_map(alone).unwrap_or(error)
        })
    };
    read.context.backend.threads().install(|| {
        let batches = batches
            .into_par_iter()
            .map(decode)
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let column =
            |index| concatenated(batches.iter().map(|batch| batch.column(index).clone()).collect());
        Ok((0..columns.len())
            .into_par_iter()
            .map(|index| column(index).iter().map(|array| array.as_ref().into()).collect())
            .collect())
    })
}

#[expect(deprecated, reason = "arrow-rs has no other way to tell a field's dictionary")]
fn dictionary_id(field: &Field) -> Option<i64> {
    field.dict_id()
}

fn values_field(values: &DataType) -> FieldRef {
    Arc::new(Field::new("values", values.clone(), true))
}

/// The ids and value types of the dictionaries in a field, and in their values.
pub(super) fn dictionary_ids(field: &Field) -> Vec<(i64, DataType)> {
    match (field.data_type(), dictionary_id(field)) {
        (DataType::Dictionary(_, values), Some(id)) => {
            [vec![(id, values.as_ref().clone())], dictionary_ids(&values_field(values))].concat()
        }
        (other, _) => children(other).iter().flat_map(|child| dictionary_ids(child)).collect(),
    }
}

/// The dictionaries after some of the file's messages.
#[derive(Clone, Default)]
pub(crate) struct Dictionaries {
    pub(super) applied: usize,
    by_id: HashMap<i64, ArrayRef>,
}

/// A dictionary batch, and the first column that uses it.
struct Entries {
    column: usize,
    id: i64,
    is_delta: bool,
    field: FieldRef,
    keys_only: ArrayRef,
}

fn entries(read: &Read, message: &Message) -> Result<Option<Entries>> {
    let Some(header) = message.root().header_as_dictionary_batch() else { return Ok(None) };
    let mut users = read.columns.iter().enumerate().flat_map(|(index, column)| {
        dictionary_ids(&column.field).into_iter().map(move |used| (index, used))
    });
    let Some((column, (id, values))) = users.find(|(_, (id, _))| *id == header.id()) else {
        return Ok(None);
    };
    let field = values_field(&values);
    let schema = Arc::new(Schema::new([keys_only(&field)]));
    let batch = read_batch(read, message, &schema, &[0], || read.column_place(column))?;
    Ok(Some(Entries {
        column,
        id,
        is_delta: header.isDelta(),
        field,
        keys_only: batch.column(0).clone(),
    }))
}

/// Checks the messages that no row follows. Damage to them may be all that shows of lost rows.
pub(super) fn check_last_messages(read: &Read) -> Result<()> {
    let unused = read.batches.last().map_or(0, |batch| batch.message + 1);
    let schema = LazyCell::new(|| keys_only_schema(read));
    let columns = read.columns.iter().map(|column| column.index).collect_vec();
    read.file.messages[unused..].iter().try_for_each(|message| match message.is_dictionary() {
        true => entries(read, message).map(drop),
        false => {
            read_batch(read, message, &schema, &columns, || read.context.source.place()).map(drop)
        }
    })
}

/// The dictionaries after the first `messages` messages. Passes ask in order.
pub(super) fn dictionaries(
    read: &Read,
    messages: usize,
    report: &mut Report,
) -> Result<Dictionaries> {
    let (context, mut state) = (&read.context, read.dictionaries.lock());
    for (index, message) in read.file.messages[..messages].iter().enumerate().skip(state.applied) {
        let Some(Entries { column, id, is_delta, field, keys_only }) = entries(read, message)?
        else {
            continue;
        };
        let place = || read.column_place(column);
        let stored = with_dictionaries(&field, keys_only.as_ref().into(), &state);
        let options = read.options.with_dictionaries(crate::Dictionaries::Stored);
        let mut entries =
            Decoder::new(&context.backend, None, options, &context.fallback, report, column)
                .decode_column(&stored.into())?
                .to_host()?;
        if is_delta {
            let earlier = state
                .by_id
                .get(&id)
                .ok_or_else(|| place().corrupt("a dictionary delta comes before its dictionary"))?;
            entries = without_panic(|| arrow_select::concat::concat(&[earlier, &entries]))
                .map_err(|error| place().arrow(error))?;
        }
        state.by_id.insert(id, entries);
        state.applied = index + 1;
    }
    state.applied = messages;
    Ok(state.clone())
}

/// Turns the keys in an array into dictionary arrays, whose codes are not yet checked.
pub(super) fn with_dictionaries(
    field: &Field,
    keys_only: DeviceArray,
    dictionaries: &Dictionaries,
) -> DeviceArray {
    let children = match field.data_type() {
        DataType::Dictionary(_, values) => {
            // A column of nulls may come before its dictionary, or have none.
            let known = dictionary_id(field)
                .and_then(|id| dictionaries.by_id.get(&id))
                .filter(|known| known.data_type() == values.as_ref());
            vec![known.cloned().unwrap_or_else(|| new_empty_array(values)).as_ref().into()]
        }
        other => children(other)
            .iter()
            .zip(&keys_only.children)
            .map(|(field, child)| with_dictionaries(field, child.clone(), dictionaries))
            .collect(),
    };
    DeviceArray { data_type: field.data_type().clone(), children, ..keys_only }
}
