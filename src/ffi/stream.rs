use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use arrow_schema::SchemaRef;

use super::{ArrowDeviceArray, DeviceType, Exporter, FFI_ArrowSchema, schema};
use crate::error::panic_text;
use crate::{DeviceBatch, Error, Result};

const EIO: c_int = 5;
const ENOMEM: c_int = 12;
const ENODEV: c_int = 19;
const EINVAL: c_int = 22;
const ENOTSUP: c_int = 95;

fn errno(error: &Error) -> c_int {
    match error {
        Error::Io { error, .. } => error.raw_os_error().unwrap_or(EIO),
        Error::Corrupt { .. } | Error::InvalidArgument(_) => EINVAL,
        Error::Unsupported { .. } | Error::FallbackForbidden { .. } => ENOTSUP,
        Error::OutOfMemory { .. } | Error::TooLarge { .. } => ENOMEM,
        Error::NoDevice(_) | Error::Forked => ENODEV,
        Error::Device(_) => EIO,
    }
}

/// Runs work for a C caller. An error or a panic becomes an `errno` value and a message.
pub fn guarded(work: impl FnOnce() -> Result<()>) -> Result<(), (c_int, CString)> {
    let (code, text) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => (errno(&error), error.to_string()),
        Err(panic) => (EIO, format!("internal error: {}", panic_text(&panic))),
    };
    Err((code, CString::new(text.replace('\0', "\\0")).unwrap_or_default()))
}

/// `struct ArrowDeviceArrayStream`.
#[derive(Debug)]
#[repr(C)]
pub struct ArrowDeviceArrayStream {
    device_type: DeviceType,
    get_schema: Option<unsafe extern "C" fn(*mut Self, *mut FFI_ArrowSchema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut Self, *mut ArrowDeviceArray) -> c_int>,
    get_last_error: Option<unsafe extern "C" fn(*mut Self) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

// SAFETY: the producer behind it is `Send`.
unsafe impl Send for ArrowDeviceArrayStream {}

impl Drop for ArrowDeviceArrayStream {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the stream has not been released or moved.
            unsafe { release(self) }
        }
    }
}

struct Producer {
    exporter: Exporter,
    schema: SchemaRef,
    batches: Box<dyn Iterator<Item = Result<DeviceBatch>> + Send>,
    /// It repeats, so that a stream which failed never seems to have ended.
    failure: Option<(c_int, CString)>,
}

impl Exporter {
    /// Exports batches of one schema, such as those of a [`DeviceReader`](crate::DeviceReader). They
    /// may outlive the stream.
    pub fn stream(
        &self,
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<DeviceBatch>> + Send + 'static,
    ) -> ArrowDeviceArrayStream {
        let producer =
            Producer { exporter: self.clone(), schema, batches: Box::new(batches), failure: None };
        ArrowDeviceArrayStream {
            device_type: DeviceType::of(self.gpu.as_deref()).0,
            get_schema: Some(get_schema),
            get_next: Some(get_next),
            get_last_error: Some(get_last_error),
            release: Some(release),
            private_data: Box::into_raw(Box::new(producer)).cast(),
        }
    }
}

/// # Safety
///
/// The stream came from [`Exporter::stream`], and `out` is writable.
unsafe fn answer<T>(
    stream: *mut ArrowDeviceArrayStream,
    out: *mut T,
    make: impl FnOnce(&mut Producer) -> Result<T>,
) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe {
        let producer = &mut *(*stream).private_data.cast::<Producer>();
        if producer.failure.is_none() {
            producer.failure = guarded(|| make(producer).map(|made| out.write(made))).err();
        }
        producer.failure.as_ref().map_or(0, |&(code, _)| code)
    }
}

unsafe extern "C" fn get_schema(
    stream: *mut ArrowDeviceArrayStream,
    out: *mut FFI_ArrowSchema,
) -> c_int {
    // SAFETY: the interface requires this of the consumer.
    unsafe { answer(stream, out, |producer| schema(producer.schema.as_ref())) }
}

unsafe extern "C" fn get_next(
    stream: *mut ArrowDeviceArrayStream,
    out: *mut ArrowDeviceArray,
) -> c_int {
    let next = |producer: &mut Producer| match producer.batches.next().transpose()? {
        Some(batch) if batch.schema().fields() == producer.schema.fields() => {
            producer.exporter.batch(&batch)
        }
        Some(_) => {
            Err(Error::InvalidArgument("a batch does not have its stream's schema".to_owned()))
        }
        None => Ok(ArrowDeviceArray::empty()),
    };
    // SAFETY: the interface requires this of the consumer.
    unsafe { answer(stream, out, next) }
}

unsafe extern "C" fn get_last_error(stream: *mut ArrowDeviceArrayStream) -> *const c_char {
    // SAFETY: the stream came from `Exporter::stream`.
    let producer = unsafe { &*(*stream).private_data.cast::<Producer>() };
    producer.failure.as_ref().map_or(ptr::null(), |(_, text)| text.as_ptr())
}

unsafe extern "C" fn release(stream: *mut ArrowDeviceArrayStream) {
    // SAFETY: the consumer releases a stream once, and it came from `Exporter::stream`.
    let producer = unsafe {
        (*stream).release = None;
        Box::from_raw((*stream).private_data.cast::<Producer>())
    };
    // There is nobody to tell if a caller's iterator panics here.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(producer)));
}
