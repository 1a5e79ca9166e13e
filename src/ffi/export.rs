use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowArray;
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use itertools::Itertools;

use super::{ArrowDeviceArray, DeviceType};
use crate::device::{DeviceBuffer, Event, Gpu, Stream};
use crate::{Backend, DeviceArray, DeviceBatch, Result};

/// Hands results to a consumer. What is not yet on the exporter's device is copied there.
///
/// Memory stays valid for all work that the consumer has queued when it releases an array, and
/// releasing never waits. A helper thread frees the memory once all that the CUDA context had queued
/// has run, or, after [`released_on`](Self::released_on), all on one stream.
#[derive(Clone)]
#[must_use]
pub struct Exporter {
    pub(super) gpu: Option<Arc<Gpu>>,
    consumer: Option<Stream>,
}

impl Exporter {
    /// Exports arrays on the backend's device.
    pub fn new(backend: &Backend) -> Self {
        Self { gpu: backend.gpu().cloned(), consumer: None }
    }

    /// Exports CPU arrays.
    pub fn to_host() -> Self {
        Self { gpu: None, consumer: None }
    }

    /// Names the one stream on which the consumer works, so that memory comes back sooner.
    ///
    /// # Safety
    ///
    /// The stream is of the backend's context and outlives every export. It is not the per-thread
    /// default stream. No other stream uses an export after its release.
    pub unsafe fn released_on(self, stream: Stream) -> Self {
        Self { consumer: Some(stream), ..self }
    }

    /// Exports an array. Its schema is that of its type.
    pub fn array(&self, array: &DeviceArray) -> Result<ArrowDeviceArray> {
        let (array, ready) = match &self.gpu {
            Some(gpu) => (array.placed(Some(gpu))?, Some(gpu.after_allocations()?)),
            None => (array.on_host()?, None),
        };
        let (device_type, device_id) = DeviceType::of(self.gpu.as_deref());
        let mut root = self.node(&array)?;
        let sync_event =
            ready.filter(|_| device_type == DeviceType::CUDA).map_or(ptr::null_mut(), |ready| {
                ptr::from_mut(&mut root.ready.insert(Box::new((ready.raw(), ready))).0).cast()
            });
        Ok(ArrowDeviceArray {
            array: root.into_ffi(),
            device_id,
            device_type,
            sync_event,
            reserved: [0; 3],
        })
    }

    /// Exports a batch as a struct array. Its schema is the batch's.
    pub fn batch(&self, batch: &DeviceBatch) -> Result<ArrowDeviceArray> {
        self.array(&batch.clone().into())
    }

    fn node(&self, array: &DeviceArray) -> Result<Node> {
        let layout = arrow_data::layout(array.data_type());
        let validity = layout.can_contain_null_mask.then(|| array.validity.clone());
        let mut buffers =
            validity.into_iter().chain(array.buffers.iter().cloned().map(Some)).collect_vec();
        if layout.variadic {
            let sizes = array.buffers[1..].iter().map(|data| data.len() as i64).collect_vec();
            // Some consumers read these on the device, and others on the host.
            buffers.push(Some(match &self.gpu {
                Some(gpu) => gpu.share_with_host(bytemuck::cast_slice(&sizes))?,
                None => Buffer::from_vec(sizes).into(),
            }));
        }
        if self.consumer.is_none() {
            buffers.iter().flatten().for_each(DeviceBuffer::lend);
        }
        let children = array.children.iter().map(|child| Ok(self.node(child)?.into_ffi()));
        Ok(Node {
            counts: [array.len, array.count_nulls()?, array.offset],
            is_dictionary: matches!(array.data_type(), DataType::Dictionary(..)),
            addresses: buffers
                .iter()
                .map(|buffer| buffer.as_ref().map_or(0, |buffer| buffer.address().0))
                .collect(),
            buffers: buffers.into_iter().flatten().collect(),
            children: children.collect::<Result<_>>()?,
            child_addresses: Vec::new(),
            ready: None,
            release_on: self.gpu.clone().zip(self.consumer),
        })
    }
}

/// `struct ArrowArray`, whose fields arrow-rs keeps private.
#[repr(C)]
struct ArrowArray {
    /// Length, nulls and offset.
    counts: [i64; 3],
    n_buffers: i64,
    n_children: i64,
    buffers: *mut u64,
    children: *mut *mut FFI_ArrowArray,
    dictionary: *mut FFI_ArrowArray,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

/// What one exported array owns. Each child has its own, and so may outlive its parent.
struct Node {
    counts: [usize; 3],
    is_dictionary: bool,
    addresses: Vec<u64>,
    buffers: Vec<DeviceBuffer>,
    children: Vec<FFI_ArrowArray>,
    child_addresses: Vec<*mut FFI_ArrowArray>,
    /// An event's handle, and what keeps that valid.
    ready: Option<Box<(u64, Event)>>,
    release_on: Option<(Arc<Gpu>, Stream)>,
}

impl Node {
    fn into_ffi(mut self) -> FFI_ArrowArray {
        self.child_addresses = self.children.iter_mut().map(ptr::from_mut).collect();
        let dictionary = self.child_addresses.pop_if(|_| self.is_dictionary).unwrap_or_default();
        let array = ArrowArray {
            counts: self.counts.map(|count| count as i64),
            n_buffers: self.addresses.len() as i64,
            n_children: self.child_addresses.len() as i64,
            buffers: self.addresses.as_mut_ptr(),
            children: self.child_addresses.as_mut_ptr(),
            dictionary,
            release: Some(release),
            private_data: Box::into_raw(Box::new(self)).cast(),
        };
        // SAFETY: both are the interface's struct.
        unsafe { std::mem::transmute::<ArrowArray, FFI_ArrowArray>(array) }
    }
}

unsafe extern "C" fn release(array: *mut ArrowArray) {
    // SAFETY: the consumer releases each array once, and it came from `into_ffi`.
    let node = unsafe {
        (*array).release = None;
        Box::from_raw((*array).private_data.cast::<Node>())
    };
    if let Some((gpu, stream)) = node.release_on.filter(|_| !node.buffers.is_empty()) {
        gpu.drop_after(stream, node.buffers);
    }
}
