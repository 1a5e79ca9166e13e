//! Walks one column's tree, and chooses each node's route.

use std::any::Any;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use itertools::Itertools;

use crate::batch::trimmed;
use crate::describe::types::{offset_width, plain_type};
use crate::device::{DeviceBuffer, DevicePtr, Gpu, Queue};
use crate::encodings::arrays::keep_dictionary;
use crate::registry::{ArrayEncoding, Tally, out_of_range_error};
use crate::report::{Fallback, extend_unique};
use crate::{
    Backend, ColumnReport, DecodeOptions, DeviceArray, Dictionaries, Encoded, Error, Node,
    OutOfRange, Place, Reason, Report, Result,
};

/// What an [`ArrayEncoding`] decodes its children with, and gets memory and a queue from.
pub struct Decoder<'a> {
    backend: &'a Backend,
    /// Absent while the CPU decodes.
    gpu: Option<&'a Arc<Gpu>>,
    options: DecodeOptions,
    fallback: &'a Fallback,
    report: &'a mut Report,
    column: usize,
    out_of_range: usize,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(
        backend: &'a Backend,
        gpu: Option<&'a Arc<Gpu>>,
        options: DecodeOptions,
        fallback: &'a Fallback,
        report: &'a mut Report,
        column: usize,
    ) -> Self {
        Self { backend, gpu, options, fallback, report, column, out_of_range: 0 }
    }

    pub(crate) fn decode_column(mut self, column: &Encoded) -> Result<DeviceArray> {
        let array = match column {
            Encoded::Array(array) if self.options.dictionaries != Dictionaries::Decode => {
                self.keep(array)?
            }
            _ => self.decode(column)?,
        };
        if self.out_of_range > 0 && self.options.out_of_range == OutOfRange::Error {
            return Err(out_of_range_error(self.out_of_range, self.place()));
        }
        self.report.out_of_range_codes += self.out_of_range;
        Ok(array)
    }

    /// A child's plain form: on the GPU within `decode_on_gpu`, whichever route it takes.
    pub fn decode(&mut self, encoded: &Encoded) -> Result<DeviceArray> {
        let array = match encoded {
            Encoded::Node(node) => return self.decode_node(node),
            Encoded::Array(array) => array,
        };
        match array.data_type() {
            DataType::Dictionary(..) => {
                self.decode(&Encoded::dictionary(array.keys(), array.children[0].clone()))
            }
            DataType::RunEndEncoded(..) => self.decode(&Encoded::run_end(
                array.children[0].clone(),
                array.children[1].clone(),
                array.offset,
                array.len,
            )),
            other => self.map_children(array, plain_type(other), |decoder, child| {
                decoder.decode(&child.clone().into())
            }),
        }
    }

    /// A child's plain form, decoded by the CPU.
    pub fn decode_on_host(&mut self, encoded: &Encoded) -> Result<ArrayRef> {
        self.on_host(|decoder| decoder.decode(encoded))?.to_host()
    }

    /// An Arrow array that stays encoded, with its dictionary codes made safe to follow.
    fn keep(&mut self, array: &DeviceArray) -> Result<DeviceArray> {
        match array.data_type() {
            DataType::Dictionary(..) => {
                let values = self.keep(&array.children[0])?;
                keep_dictionary(self, array.data_type(), &array.keys().placed(self.gpu)?, values)
            }
            other => self.map_children(array, other.clone(), Self::keep),
        }
    }

    fn map_children(
        &mut self,
        array: &DeviceArray,
        data_type: DataType,
        mut change: impl FnMut(&mut Self, &DeviceArray) -> Result<DeviceArray>,
    ) -> Result<DeviceArray> {
        if plain_type(array.data_type()) == *array.data_type() {
            return array.placed(self.gpu);
        }
        // Child rows outside a slice must be neither decoded nor counted.
        let mut array = if spans_children(array)? { array.clone() } else { trimmed(array)? };
        array.children = array.children.iter().map(|child| change(self, child)).try_collect()?;
        DeviceArray { data_type, ..array }.placed(self.gpu)
    }

    fn decode_node(&mut self, node: &Node) -> Result<DeviceArray> {
        let encoding = self.checked(node)?;
        let array = match self.gpu.map(|_| encoding.serves(node)) {
            Some(Ok(())) => encoding.decode_on_gpu(node, self)?,
            verdict => {
                if let Some(Err(reason)) = verdict {
                    self.fall_back(reason)?;
                }
                self.on_host(|decoder| encoding.decode_on_host(node, decoder))?.as_ref().into()
            }
        };
        if (array.data_type(), array.len()) != (&node.data_type, node.len) {
            return Err(Error::InvalidArgument(format!(
                "the encoding {:?} returned another type or length",
                node.encoding
            )));
        }
        array.placed(self.gpu)
    }

    fn checked(&mut self, node: &Node) -> Result<&'a dyn ArrayEncoding> {
        let id = &node.encoding;
        let encoding = self.backend.registry().array_encoding(id);
        let encoding = encoding.ok_or_else(|| {
            self.place().unsupported(format!("no encoding is registered as {id:?}"))
        })?;
        encoding.check(node).map_err(|problem| self.place().corrupt(format!("{id}: {problem}")))?;
        extend_unique(&mut self.column_report().encodings, [id.clone()]);
        Ok(encoding.as_ref())
    }

    /// The child's node, checked, if `E` is what is registered for it. A parent may then read it
    /// without decoding it.
    pub fn fusable<'e, E: ArrayEncoding>(
        &mut self,
        child: &'e Encoded,
    ) -> Result<Option<&'e Node>> {
        let Encoded::Node(node) = child else { return Ok(None) };
        Ok((self.checked(node)? as &dyn Any).is::<E>().then_some(node))
    }

    pub(crate) fn on_host<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let gpu = self.gpu.take();
        let result = work(self);
        self.gpu = gpu;
        result
    }

    pub(crate) fn require_gpu(&self) -> Result<&'a Arc<Gpu>> {
        self.gpu.ok_or_else(|| {
            Error::InvalidArgument("a decoder on the CPU asked for the GPU".to_owned())
        })
    }

    /// The buffer on the GPU. It may be unaligned, and is readable 16 bytes past its end.
    pub fn upload(&self, buffer: &DeviceBuffer) -> Result<DeviceBuffer> {
        self.require_gpu()?.adopt(buffer)
    }

    /// Memory for a result on the GPU, aligned to 16 bytes.
    ///
    /// # Safety
    ///
    /// It is uninitialised: kernels must write it before anything reads it.
    pub unsafe fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.require_gpu()?.allocate_result(bytes)
    }

    /// Runs the launches that `enqueue` adds, and waits for them. So they may use any buffer that
    /// outlives this call.
    pub fn run(&mut self, enqueue: impl FnOnce(&mut Queue) -> Result<()>) -> Result<()> {
        self.run_with(|_, queue| enqueue(queue))
    }

    /// As [`run`](Self::run), for launches that need the decoder or make something.
    pub(crate) fn run_with<T>(
        &mut self,
        enqueue: impl FnOnce(&Self, &mut Queue) -> Result<T>,
    ) -> Result<T> {
        let mut queue = Queue::new(self.require_gpu()?);
        queue.after_allocations()?;
        let made = enqueue(self, &mut queue)?;
        queue.submit()?.wait()?;
        self.report.kernel_launches += queue.launches();
        Ok(made)
    }

    /// As [`run`](Self::run), with a tally for the kernels.
    pub(crate) fn run_tallied(
        &mut self,
        enqueue: impl FnOnce(&mut Queue, DevicePtr) -> Result<()>,
    ) -> Result<Tally> {
        let mut queue = Queue::new(self.require_gpu()?);
        let address = queue.table(&[Tally::default()])?;
        queue.after_allocations()?;
        enqueue(&mut queue, address)?;
        // SAFETY: the table above has one tally.
        let tally = unsafe { queue.read_back::<Tally>(address, 1)? };
        queue.submit()?;
        self.report.kernel_launches += queue.launches();
        Ok(queue.answer(&tally)?[0])
    }

    /// The column, for an error.
    pub fn place(&self) -> Place {
        let (file, name) = (self.fallback.file.clone(), &self.report.columns[self.column].name);
        if name.is_empty() { file } else { file.in_column(name) }
    }

    pub(crate) fn backend(&self) -> &'a Backend {
        self.backend
    }

    pub(crate) fn gpu(&self) -> Option<&'a Arc<Gpu>> {
        self.gpu
    }

    pub(crate) fn refuses_out_of_range(&self) -> bool {
        self.options.out_of_range == OutOfRange::Error
    }

    pub(crate) fn count_out_of_range(&mut self, codes: usize) {
        self.out_of_range += codes;
    }

    pub(crate) fn column_report(&mut self) -> &mut ColumnReport {
        &mut self.report.columns[self.column]
    }

    pub(crate) fn fall_back(&mut self, reason: Reason) -> Result<()> {
        self.fallback.decode(self.column_report(), reason)
    }

    pub(crate) fn decompress_on_host(&mut self, reason: Reason) -> Result<()> {
        self.fallback.decompress(self.column_report(), reason)
    }
}

/// Whether a nested array's rows use all rows of its children.
fn spans_children(array: &DeviceArray) -> Result<bool> {
    let child_rows = array.children[0].len;
    let Some(width) = offset_width(array.data_type()).filter(|_| array.len > 0) else {
        let factor = if let DataType::FixedSizeList(_, size) = array.data_type() {
            *size as usize
        } else {
            1
        };
        return Ok(array.offset == 0 && array.len * factor == child_rows);
    };
    let is = |row: usize, expected: usize| -> Result<bool> {
        Ok(*array.buffers[0].slice((array.offset + row) * width, width).to_host()?
            == expected.to_le_bytes()[..width])
    };
    Ok(is(0, 0)? && is(array.len, child_rows)?)
}
