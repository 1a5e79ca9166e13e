//! Describes and checks every batch before any of it is loaded, and chooses each column's route.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{FieldRef, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::IpcFile;
use super::host::{Dictionaries, check_last_messages, dictionary_ids};
use crate::describe::compression::{IMPOSSIBLE_SIZE, can_expand};
use crate::describe::ipc::{Array, Kind, Message, StoredArray};
use crate::describe::layout::VIEW_WIDTH;
use crate::describe::types::{children, keys_only, values_bytes};
use crate::pipeline::{Context, Destination, Format, PassSize, Planned, Settings, total};

use crate::report::extend_unique;
use crate::source::size;
use crate::{ColumnReport, DecodeOptions, Error, OutOfRange, Place, Reason, Result, Route};

/// What the caller asked for.
#[derive(Clone)]
pub struct Request {
    pub(crate) file: Arc<IpcFile>,
    pub(crate) projection: Option<Vec<usize>>,
    pub(crate) out_of_range: OutOfRange,
    /// Where reads of one stream's successive parts keep its dictionaries.
    pub(crate) dictionaries: Option<Arc<Mutex<Dictionaries>>>,
}

/// All that is fixed about a read.
pub(crate) struct Read {
    pub(super) schema: SchemaRef,
    pub(super) context: Arc<Context>,
    pub(super) file: Arc<IpcFile>,
    pub(super) options: DecodeOptions,
    /// Of all the file's fields.
    pub(super) arrays: Vec<Array>,
    pub(super) columns: Vec<Column>,
    /// Those that have rows.
    pub(super) batches: Vec<Batch>,
    pub(super) dictionaries: Arc<Mutex<Dictionaries>>,
}

pub(super) struct Column {
    pub field: FieldRef,
    /// The field's index in the file.
    pub index: usize,
    pub arrays: Range<usize>,
    report: ColumnReport,
}

impl Column {
    pub fn is_on_gpu(&self) -> bool {
        self.report.route == Route::Gpu
    }
}

pub(super) struct Batch {
    number: usize,
    pub message: usize,
    pub rows: usize,
    pub codec: Option<&'static str>,
    /// How many of the file's messages to apply for this batch's dictionaries.
    pub dictionaries: usize,
    /// Per column, its arrays. Empty for a column whose type kernels do not serve.
    pub columns: Vec<SmallVec<Part, 1>>,
    /// An estimate, before dictionaries and runs are expanded.
    output_bytes: usize,
}

/// One array of one batch, whose buffers are long enough for its rows.
pub(super) struct Part {
    pub len: usize,
    /// As the batch declares.
    pub nulls: usize,
    pub has_validity: bool,
    /// The validity first, if there is one.
    pub buffers: SmallVec<Stored, 2>,
}

impl Part {
    /// The buffers other than the validity.
    pub fn data(&self) -> &[Stored] {
        &self.buffers[self.has_validity.into()..]
    }
}

pub(super) struct Stored {
    pub bytes: Range<u64>,
    /// Once decompressed.
    pub size: usize,
    pub is_compressed: bool,
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        &self.file.schema
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        self.projection = Some(columns);
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        let (file, place) = (self.file, settings.source.place());
        let projection =
            self.projection.unwrap_or_else(|| (0..file.schema.fields().len()).collect());
        let stored = file
            .schema
            .project(&projection)
            .map_err(|error| Error::InvalidArgument(format!("{place}: {error}")))?;
        let (mut arrays, mut ranges) = (Vec::new(), Vec::new());
        for field in file.schema.fields() {
            let start = arrays.len();
            Array::flatten(&keys_only(field), None, &mut arrays);
            ranges.push(start..arrays.len());
        }
        let columns = projection.iter().zip(stored.fields()).map(|(&index, field)| Column {
            field: field.clone(),
            index,
            arrays: ranges[index].clone(),
            report: ColumnReport::new(field.name()),
        });
        let options = DecodeOptions::default()
            .with_dictionaries(settings.dictionaries)
            .with_out_of_range(self.out_of_range);
        let mut read = Read {
            schema: options.schema(&stored),
            context: Context::new(settings, destination)?,
            options,
            arrays,
            columns: columns.collect(),
            batches: Vec::new(),
            dictionaries: self.dictionaries.unwrap_or_default(),
            file,
        };
        read.dictionaries.lock().applied = 0;
        read.batches = read.describe_batches()?;
        check_last_messages(&read)?;
        let too_small = read.context.is_too_small(|| read.output_bytes(0..read.batches.len()));
        for column in 0..read.columns.len() {
            read.columns[column].report = read.route(column, too_small)?;
        }
        Ok(Box::new(read))
    }
}

impl Read {
    fn describe_batches(&self) -> Result<Vec<Batch>> {
        let ids = |field: &FieldRef| dictionary_ids(field).into_iter().map(|(id, _)| id);
        let wanted: HashSet<i64> =
            self.columns.iter().flat_map(|column| ids(&column.field)).collect();
        let known: HashSet<i64> = self.file.schema.fields().iter().flat_map(ids).collect();
        let (mut found, mut dictionaries) = (Vec::new(), 0);
        for (index, message) in self.file.messages.iter().enumerate() {
            match message.root().header_as_dictionary_batch() {
                Some(batch) if wanted.contains(&batch.id()) => dictionaries = index + 1,
                Some(batch) if known.contains(&batch.id()) => {}
                Some(_) => {
                    return Err(self
                        .context
                        .source
                        .place()
                        .corrupt("no field has a dictionary batch's id"));
                }
                None => found.push((index, dictionaries)),
            }
        }
        let describe =
            |(number, &(message, dictionaries))| self.describe_batch(number, message, dictionaries);
        let batches: Vec<_> = self
            .context
            .backend
            .threads()
            .install(|| found.par_iter().enumerate().with_min_len(4).map(describe).collect());
        let mut batches = batches.into_iter().collect::<Result<Vec<_>>>()?;
        batches.retain(|batch| batch.rows > 0);
        if isize::try_from(total(batches.iter().map(|batch| batch.rows))).is_err() {
            return Err(self.context.source.place().corrupt("impossible row count"));
        }
        Ok(batches)
    }

    fn describe_batch(&self, number: usize, index: usize, dictionaries: usize) -> Result<Batch> {
        let message = &self.file.messages[index];
        let place = || Place { batch: Some(number), ..self.context.source.place() };
        let header = || {
            Ok::<_, &str>((
                message.batch()?.length() as usize,
                message.codec()?,
                message.arrays(&self.arrays)?,
            ))
        };
        let (rows, codec, stored) = header().map_err(|problem| place().corrupt(problem))?;
        self.context.backend.limits().check_buffer(rows).map_err(|error| error.at(place()))?;
        let columns = self.columns.iter().map(|column| {
            let (arrays, stored) =
                (&self.arrays[column.arrays.clone()], &stored[column.arrays.clone()]);
            let place = || place().in_column(column.field.name());
            if stored[0].len != rows {
                return Err(place().corrupt("the column is not as long as its batch"));
            }
            if self.unserved(column).is_some() {
                return Ok(SmallVec::new());
            }
            let parts = stored
                .iter()
                .map(|array| self.describe_part(array, codec, &place))
                .collect::<Result<SmallVec<_, _>>>()?;
            let fits = (0..parts.len()).all(|index| is_complete(&arrays[index], &parts[index..]));
            if fits { Ok(parts) } else { Err(place().corrupt("an array or a buffer is too short")) }
        });
        let columns: Vec<SmallVec<Part, 1>> = columns.collect::<Result<_>>()?;
        let known = total(
            columns.iter().flatten().flat_map(|part| &part.buffers).map(|stored| stored.size),
        );
        let unknown = if columns.iter().any(SmallVec::is_empty) { size(&message.body) } else { 0 };
        Ok(Batch {
            number,
            message: index,
            rows,
            codec,
            dictionaries,
            columns,
            output_bytes: known.max(unknown),
        })
    }

    fn describe_part(
        &self,
        array: &StoredArray,
        codec: Option<&str>,
        place: &impl Fn() -> Place,
    ) -> Result<Part> {
        let describe = |bytes: &Range<u64>| {
            let raw = |bytes: Range<u64>| Stored {
                size: (bytes.end - bytes.start) as usize,
                bytes,
                is_compressed: false,
            };
            if codec.is_none() || bytes.is_empty() {
                return Ok(raw(bytes.clone()));
            }
            if bytes.end - bytes.start < 8 {
                return Err(place().corrupt("a compressed buffer lacks its length"));
            }
            let size =
                self.context.source.read_i64(bytes.start).map_err(|error| place().io(error))?;
            let bytes = bytes.start + 8..bytes.end;
            let size = match size {
                -1 => return Ok(raw(bytes)),
                0 => return Ok(raw(bytes.end..bytes.end)),
                ..0 => return Err(place().corrupt("a compressed buffer has a negative length")),
                size => self
                    .context
                    .backend
                    .limits()
                    .check_buffer(size as usize)
                    .map_err(|error| error.at(place()))?,
            };
            let stored = Stored { bytes, size, is_compressed: true };
            if codec.is_some_and(|codec| !can_expand(codec, stored.len(), size)) {
                return Err(place().corrupt(IMPOSSIBLE_SIZE));
            }
            Ok(stored)
        };
        let buffers =
            array.validity.iter().chain(&array.buffers).map(describe).collect::<Result<_>>()?;
        Ok(Part {
            len: array.len,
            nulls: array.nulls,
            has_validity: array.validity.is_some(),
            buffers,
        })
    }

    fn unserved(&self, column: &Column) -> Option<&Reason> {
        self.arrays[column.arrays.clone()].iter().find_map(|array| array.kind.as_ref().err())
    }

    fn route(&self, index: usize, too_small: bool) -> Result<ColumnReport> {
        let (column, context) = (&self.columns[index], &self.context);
        let mut report = column.report.clone();
        extend_unique(
            &mut report.codecs,
            self.batches.iter().filter_map(|batch| batch.codec).dedup(),
        );
        let has_masked_nulls = |at: usize| {
            !self.arrays[column.arrays.start + at].field.is_nullable()
                && self
                    .batches
                    .iter()
                    .any(|batch| batch.columns[index].get(at).is_some_and(|part| part.has_validity))
        };
        let missing_codec =
            report.codecs.iter().find(|id| context.backend.registry().codec(id).is_none());
        let reasons = [
            context.keeps_on_host(&column.field).then_some(Reason::KeptOnHost),
            (!context.backend.has_gpu()).then_some(Reason::NoGpu),
            self.unserved(column).cloned(),
            missing_codec.map(|id| Reason::Codec(id.to_string())),
            (0..column.arrays.len()).any(has_masked_nulls).then_some(Reason::MaskedNulls),
            too_small.then_some(Reason::TooSmall),
        ];
        if let Some(reason) = reasons.into_iter().flatten().next() {
            return context.fallback.read(&mut report, reason).map(|()| report);
        }
        let is_compressed = |batch: &Batch| {
            batch.columns[index]
                .iter()
                .flat_map(|part| &part.buffers)
                .any(|stored| stored.is_compressed)
        };
        for id in report.codecs.clone() {
            if self.batches.iter().any(|batch| batch.codec == Some(&id) && is_compressed(batch)) {
                context.fallback.plan_codec(&mut report, context.backend.registry(), &id)?;
            }
        }
        let ids = dictionary_ids(&column.field);
        let is_own = |message: &&Message| {
            message
                .root()
                .header_as_dictionary_batch()
                .is_some_and(|batch| ids.iter().any(|&(id, _)| id == batch.id()))
        };
        if !ids.is_empty()
            && self.file.messages.iter().filter(is_own).any(|message| message.codec() != Ok(None))
        {
            context.fallback.decompress(&mut report, Reason::DictionaryBatch)?;
        }
        Ok(report)
    }

    pub(super) fn column_reports(&self) -> Vec<ColumnReport> {
        self.columns.iter().map(|column| column.report.clone()).collect()
    }

    /// Groups the batches into passes. One also ends where a dictionary changes, and before offsets
    /// or run ends could overflow.
    pub(super) fn passes(&self, size: PassSize) -> Vec<Range<usize>> {
        let mut passes: Vec<Range<usize>> = Vec::new();
        let mut room: Vec<usize> = Vec::new();
        for (index, batch) in self.batches.iter().enumerate() {
            let mut needs =
                vec![(batch.rows, size.rows), (self.output_bytes(index..index + 1), size.bytes)];
            for (column, parts) in self.columns.iter().zip(&batch.columns) {
                let arrays = self.arrays[column.arrays.clone()].iter().take(parts.len());
                needs.extend(
                    arrays.enumerate().filter_map(|(at, array)| narrow_total(array, &parts[at..])),
                );
            }
            let fits = needs.iter().zip(&room).all(|((need, _), room)| need <= room);
            match passes
                .last_mut()
                .filter(|pass| fits && self.batches[pass.start].dictionaries == batch.dictionaries)
            {
                Some(pass) => pass.end += 1,
                None => {
                    passes.push(index..index + 1);
                    room = needs.iter().map(|&(_, limit)| limit).collect();
                }
            }
            room.iter_mut()
                .zip(needs)
                .for_each(|(room, (need, _))| *room = room.saturating_sub(need));
        }
        passes
    }

    pub(super) fn rows(&self, batches: Range<usize>) -> usize {
        self.batches[batches].iter().map(|batch| batch.rows).sum()
    }

    /// An estimate of the result's size, before dictionaries and runs are expanded.
    pub(super) fn output_bytes(&self, batches: Range<usize>) -> usize {
        total(self.batches[batches].iter().map(|batch| batch.output_bytes))
    }

    pub(super) fn column_place(&self, column: usize) -> Place {
        self.context.source.place().in_column(self.columns[column].field.name())
    }

    pub(super) fn batch_place(&self, batch: usize) -> Place {
        Place { batch: Some(self.batches[batch].number), ..self.context.source.place() }
    }
}

/// Whether an array's buffers and children are long enough. `parts` start with its own.
fn is_complete(array: &Array, parts: &[Part]) -> bool {
    let part = &parts[0];
    let holds = |width: usize, items: usize| part.data()[0].size >= values_bytes(width, items);
    let mut children = array.children.iter().map(|&child| parts[child].len);
    let has_data = match array.kind.as_ref().expect("the type is served") {
        &(Kind::Values(width) | Kind::RunEnds(width)) => holds(width, part.len),
        &(Kind::Bytes(width) | Kind::List(width)) => part.len == 0 || holds(width, part.len + 1),
        Kind::Views => holds(VIEW_WIDTH, part.len),
        &Kind::Repeat(factor) => children.all(|len| len >= part.len.saturating_mul(factor)),
        Kind::Runs => children.next() <= children.next(),
    };
    has_data && (!part.has_validity || part.buffers[0].size >= part.len.div_ceil(8))
}

/// What a batch adds to a total that must fit in a narrow integer, and that integer's limit.
fn narrow_total(array: &Array, parts: &[Part]) -> Option<(usize, usize)> {
    let limit = |width: usize| usize::MAX >> (usize::BITS as usize + 1 - 8 * width);
    match array.kind {
        Ok(Kind::Bytes(width)) => Some((parts[0].data()[1].size, limit(width))),
        Ok(Kind::List(width)) => Some((parts[1].len, limit(width))),
        Ok(Kind::Runs) => Some((
            parts[0].len,
            limit(children(array.field.data_type())[0].data_type().primitive_width()?),
        )),
        _ => None,
    }
}
