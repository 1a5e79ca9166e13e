//! The C interface. include/gpudecode.h has each function's contract.
#![expect(clippy::missing_safety_doc, reason = "the header states the contracts")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;

use gpudecode::device::Stream;
use gpudecode::ffi::{self, ArrowDeviceArray, ArrowDeviceArrayStream, Exporter, FFI_ArrowSchema};
use gpudecode::{
    AnyReaderBuilder, Backend, DecodeOptions, Dictionaries, Error, OutOfRange, Result,
};

/// `gpudecode_options`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Options {
    columns: *const *const c_char,
    column_count: usize,
    batch_size: usize,
    stream: usize,
    dictionaries: c_int,
    out_of_range: c_int,
    forbid_fallback: c_int,
}

impl Options {
    fn dictionaries(&self, default: Dictionaries) -> Result<Dictionaries> {
        use Dictionaries::*;
        choice("dictionaries", self.dictionaries, &[default, Stored, Decode, Preserve])
    }

    fn out_of_range(&self, default: OutOfRange) -> Result<OutOfRange> {
        choice("out_of_range", self.out_of_range, &[default, OutOfRange::Error, OutOfRange::Zero])
    }

    unsafe fn exporter(&self, backend: &Backend) -> Exporter {
        match self.stream {
            0 => Exporter::new(backend),
            // SAFETY: the header asks this of the caller.
            stream => unsafe { Exporter::new(backend).released_on(Stream(stream)) },
        }
    }
}

fn choice<T: Copy>(name: &str, number: c_int, choices: &[T]) -> Result<T> {
    choices
        .get(number as usize)
        .copied()
        .ok_or_else(|| Error::InvalidArgument(format!("{name} cannot be {number}")))
}

fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::InvalidArgument(format!("{name} is null")))
}

/// # Safety
///
/// The pointer is null, or to a string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: passed on to the caller.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    let Err((code, message)) = ffi::guarded(work) else { return 0 };
    // A thread that is ending has no place for the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    code
}

/// See the header.
#[unsafe(no_mangle)]
pub extern "C" fn gpudecode_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpudecode_backend_new(
    device: *const c_char,
    out: Option<&mut MaybeUninit<Box<Backend>>>,
) -> c_int {
    // SAFETY: the header asks this of the caller.
    unsafe { gpudecode_backend_new_with_limits(device, std::ptr::null(), out) }
}

/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpudecode_backend_new_with_limits(
    device: *const c_char,
    limits: *const c_char,
    out: Option<&mut MaybeUninit<Box<Backend>>>,
) -> c_int {
    status(|| {
        // SAFETY: the header asks this of the caller.
        let (device, limits) =
            unsafe { (text(device).unwrap_or(c"auto"), text(limits).unwrap_or_default()) };
        let builder = Backend::builder().with_device(device.to_string_lossy().parse()?);
        let builder = builder.with_limits(limits.to_string_lossy().parse()?);
        required("out", out)?.write(Box::new(builder.build()?));
        Ok(())
    })
}

/// See the header.
#[unsafe(no_mangle)]
pub extern "C" fn gpudecode_backend_release_memory(backend: Option<&Backend>) -> c_int {
    status(|| required("backend", backend)?.release_memory())
}

/// See the header.
#[unsafe(no_mangle)]
pub extern "C" fn gpudecode_backend_free(backend: Option<Box<Backend>>) {
    status(|| {
        drop(backend);
        Ok(())
    });
}

/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpudecode_open(
    backend: Option<&Backend>,
    path: *const c_char,
    options: Option<&Options>,
    out: Option<&mut MaybeUninit<ArrowDeviceArrayStream>>,
) -> c_int {
    // SAFETY: the header asks this of the caller.
    status(|| unsafe {
        let (backend, out, options) = (
            required("backend", backend)?,
            required("out", out)?,
            options.copied().unwrap_or_default(),
        );
        let path = OsStr::from_bytes(required("path", text(path))?.to_bytes());
        let mut builder = AnyReaderBuilder::try_new(path, backend)?
            .with_dictionaries(options.dictionaries(Dictionaries::Stored)?)
            .with_out_of_range(options.out_of_range(OutOfRange::Error)?)?
            .with_fallback(options.forbid_fallback == 0);
        if !options.columns.is_null() {
            let names = std::slice::from_raw_parts(options.columns, options.column_count);
            let names = names
                .iter()
                .map(|&name| Ok(required("a column's name", text(name))?.to_string_lossy()));
            builder = builder.with_columns(names.collect::<Result<Vec<_>>>()?)?;
        }
        let exporter = options.exporter(backend);
        out.write(if options.batch_size == 0 {
            let table = builder.read_all()?;
            exporter.stream(table.schema().clone(), table.into_batches().into_iter().map(Ok))
        } else {
            let reader = builder.with_batch_size(options.batch_size).build_on_device()?;
            exporter.stream(reader.schema(), reader)
        });
        Ok(())
    })
}

/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpudecode_decode(
    backend: Option<&Backend>,
    array: *mut ArrowDeviceArray,
    schema: Option<&FFI_ArrowSchema>,
    options: Option<&Options>,
    out: *mut ArrowDeviceArray,
    out_schema: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
    out_of_range_codes: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    // SAFETY: the header asks this of the caller.
    status(|| unsafe {
        let array = ArrowDeviceArray::from_raw(required("array", NonNull::new(array))?.as_ptr());
        let (backend, options) =
            (required("backend", backend)?, options.copied().unwrap_or_default());
        let (out, out_schema) =
            (required("out", NonNull::new(out))?, required("out_schema", out_schema)?);
        let field = ffi::field(required("schema", schema)?)?;
        let how = DecodeOptions::default()
            .with_dictionaries(options.dictionaries(Dictionaries::Decode)?)
            .with_out_of_range(options.out_of_range(OutOfRange::Zero)?)
            .with_fallback(options.forbid_fallback == 0);
        let decoded = backend.decode_with(&backend.import(array, field.data_type())?, how)?;
        let schema = ffi::schema(how.field(&field.into()).as_ref())?;
        out.write(options.exporter(backend).array(&decoded.data)?);
        out_schema.write(schema);
        out_of_range_codes.map(|count| count.write(decoded.report.out_of_range_codes as u64));
        Ok(())
    })
}
