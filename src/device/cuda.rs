//! A GPU, through the CUDA driver API.
//!
//! Every call makes our context current and then restores the caller's, which cudarc's safe layer
//! does not do. Hence its raw bindings.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::io::Read;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUevent_flags::{CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use flate2::read::GzDecoder;
use parking_lot::Mutex;

use super::driver::{RawEvent, Stamp};
use super::{Allocator, DevicePtr, Driver, Kernel, Module, STREAMS, Stream};
use crate::process::Process;
use crate::{Error, GpuInfo, Result};

const LIBRARY: &str = "libcuda.so.1";
/// What tools/build_ptx.py compiles with, and for.
const OLDEST_CUDA: (u32, u32) = (12, 0);
const OLDEST_GPU: (u32, u32) = (7, 5);

fn check(result: CUresult) -> Result<()> {
    result.result().map_err(|error: DriverError| {
        let text = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
        Error::Device(format!("{text} ({result:?})"))
    })
}

fn allocated(bytes: usize, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { bytes }),
        result => check(result),
    }
}

/// Calls a function that returns its result through a pointer.
///
/// # Safety
///
/// `call` initialises the value if it succeeds.
unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { value.assume_init() })
}

fn library() -> Result<libloading::Library> {
    // SAFETY: the driver is meant to be loaded. cudarc would panic if it were missing.
    unsafe { libloading::Library::new(LIBRARY) }
        .map_err(|_| Error::NoDevice(format!("the NVIDIA driver ({LIBRARY}) is not installed")))
}

/// False without a driver, or if that sees no GPU.
pub(crate) fn may_have_gpu() -> bool {
    // SAFETY: the call may be repeated.
    library().is_ok_and(|_loaded| unsafe { sys::cuInit(0) } != CUresult::CUDA_ERROR_NO_DEVICE)
}

/// Starts the driver, and returns the newest CUDA version that it supports.
pub(crate) fn start() -> Result<(u32, u32)> {
    static STARTED: OnceLock<Process> = OnceLock::new();
    STARTED.get().map_or(Ok(()), |process| process.check())?;
    let _loaded = library()?;
    // SAFETY: these calls only fill in their arguments.
    let version =
        unsafe { check(sys::cuInit(0)).and_then(|()| output(|out| sys::cuDriverGetVersion(out))) };
    let version = version.map_err(unusable)? as u32;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if (major, minor) < OLDEST_CUDA {
        return Err(Error::NoDevice(format!(
            "the driver is too old: it supports CUDA {major}.{minor}, and 12.0 is needed"
        )));
    }
    STARTED.get_or_init(Process::current);
    Ok((major, minor))
}

fn unusable(error: Error) -> Error {
    match error {
        Error::Device(text) => Error::NoDevice(text),
        other => other,
    }
}

pub(crate) fn gpus() -> Result<Vec<GpuInfo>> {
    start()?;
    // SAFETY: the driver is started, and these calls only fill in their arguments.
    unsafe {
        let count = output(|out| sys::cuDeviceGetCount(out))?;
        (0..count).map(|ordinal| describe(output(|out| sys::cuDeviceGet(out, ordinal))?)).collect()
    }
}

fn describe(device: sys::CUdevice) -> Result<GpuInfo> {
    // SAFETY: a device comes from a started driver, and these calls only fill in their arguments.
    unsafe {
        let attribute = |which| {
            output(|out| sys::cuDeviceGetAttribute(out, which, device)).map(|value| value as u32)
        };
        let mut name = [0u8; 256];
        check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        let capability = (
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        let problem = if capability < OLDEST_GPU {
            Some("it is too old: its compute capability is below 7.5")
        } else if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            Some("it has no stream-ordered memory pools")
        } else {
            None
        };
        Ok(GpuInfo {
            name: CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            compute_capability: capability,
            memory_bytes: output(|out| sys::cuDeviceTotalMem_v2(out, device))?,
            problem,
        })
    }
}

pub(crate) struct Cuda {
    context: sys::CUcontext,
    /// A forked child shares the driver's files with its parent, and must not use them.
    process: Process,
    /// The device whose primary context we retain. Without it, context and streams are the caller's.
    primary: Option<sys::CUdevice>,
    name: String,
    ordinal: usize,
    streams: Vec<Stream>,
    pool: sys::CUmemoryPool,
    idle_events: Mutex<Vec<RawEvent>>,
    idle_stamps: Mutex<Vec<RawEvent>>,
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    modules: HashMap<*const Module, sys::CUmodule>,
    functions: HashMap<*const Kernel, sys::CUfunction>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Cuda {}
// SAFETY: as for `Send`.
unsafe impl Sync for Cuda {}

impl Cuda {
    /// Uses a device's primary context, which the CUDA runtime and PyTorch use too.
    pub fn open(ordinal: usize) -> Result<Self> {
        start()?;
        let ordinal = i32::try_from(ordinal).unwrap_or(i32::MAX);
        // SAFETY: the driver is started, and `Drop` releases what is made here.
        let open = || unsafe {
            let device = output(|out| sys::cuDeviceGet(out, ordinal))?;
            let context = output(|out| sys::cuDevicePrimaryCtxRetain(out, device))?;
            let mut cuda = Self::new(context, Some(device), Vec::new())?;
            for _ in 0..STREAMS {
                let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
                let stream = cuda.call(|| output(|out| sys::cuStreamCreate(out, flags)))?;
                cuda.streams.push(Stream(stream as usize));
            }
            Ok(cuda)
        };
        open().map_err(unusable)
    }

    /// # Safety
    ///
    /// The streams, at least one, are of one context and outlive the result.
    pub unsafe fn on_streams(streams: Vec<Stream>) -> Result<Self> {
        start()?;
        // SAFETY: passed on to the caller.
        let context = unsafe { output(|out| sys::cuStreamGetCtx(streams[0].0 as _, out))? };
        Self::new(context, None, streams)
    }

    fn new(
        context: sys::CUcontext,
        primary: Option<sys::CUdevice>,
        streams: Vec<Stream>,
    ) -> Result<Self> {
        let mut cuda = Self {
            context,
            process: Process::current(),
            primary,
            name: String::new(),
            ordinal: 0,
            streams,
            pool: ptr::null_mut(),
            idle_events: Mutex::default(),
            idle_stamps: Mutex::default(),
            loaded: Mutex::default(),
        };
        // SAFETY: a context is current.
        let device = cuda.call(|| unsafe { output(|out| sys::cuCtxGetDevice(out)) })?;
        let info = describe(device)?;
        if let Some(problem) = info.problem {
            return Err(Error::NoDevice(format!("{}: {problem}", info.name)));
        }
        cuda.name = info.name;
        // SAFETY: the call only fills in its argument, and fails past the last device.
        let devices =
            (0..).map_while(|ordinal| unsafe { output(|out| sys::cuDeviceGet(out, ordinal)) }.ok());
        cuda.ordinal = devices.take_while(|&other| other != device).count();
        cuda.make_pool(device)?;
        Ok(cuda)
    }

    /// A pool of our own, since its settings would affect everyone who shares the default one.
    fn make_pool(&mut self, device: sys::CUdevice) -> Result<()> {
        use sys::CUmemPool_attribute::*;
        // SAFETY: zero is valid for every field, and each attribute gets a value of its type.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            self.pool = self.call(|| output(|out| sys::cuMemPoolCreate(out, &properties)))?;
            let set = |which, value: *mut c_void| {
                self.call(|| check(sys::cuMemPoolSetAttribute(self.pool, which, value)))
            };
            // Else the pool returns its memory at every wait, and makes streams wait for each other.
            set(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, ptr::from_mut(&mut { u64::MAX }).cast())?;
            set(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, ptr::from_mut(&mut 0i32).cast())
        }
    }

    fn call<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.process.check()?;
        // SAFETY: the context lives as long as `self`, and the pop matches the push.
        unsafe {
            check(sys::cuCtxPushCurrent_v2(self.context))?;
            let result = work();
            output(|out| sys::cuCtxPopCurrent_v2(out))?;
            result
        }
    }

    /// `idle` has events of these flags.
    fn record_from(
        &self,
        idle: &Mutex<Vec<RawEvent>>,
        flags: sys::CUevent_flags,
        stream: Stream,
    ) -> Result<RawEvent> {
        let reused = idle.lock().pop();
        // SAFETY: the stream is one of ours, and nobody else has this event.
        self.call(|| unsafe {
            let event = match reused {
                Some(event) => event,
                None => RawEvent(output(|out| sys::cuEventCreate(out, flags as u32))? as u64),
            };
            check(sys::cuEventRecord(event.0 as _, stream.0 as _))
                .inspect_err(|_| idle.lock().push(event))?;
            Ok(event)
        })
    }

    fn function(&self, kernel: &'static Kernel) -> Result<sys::CUfunction> {
        let Loaded { modules, functions } = &mut *self.loaded.lock();
        let vacant = match functions.entry(kernel) {
            Entry::Occupied(known) => return Ok(*known.get()),
            Entry::Vacant(vacant) => vacant,
        };
        let malformed =
            |error: std::io::Error| Error::Device(format!("the PTX of {}: {error}", kernel.name));
        let module = match modules.entry(kernel.module) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(vacant) => {
                let mut ptx = Vec::new();
                GzDecoder::new(kernel.module.gzipped_ptx)
                    .read_to_end(&mut ptx)
                    .map_err(malformed)?;
                ptx.push(0);
                // SAFETY: the text ends with a zero.
                *vacant.insert(unsafe {
                    output(|out| sys::cuModuleLoadData(out, ptx.as_ptr().cast()))?
                })
            }
        };
        let name = CString::new(kernel.name).map_err(|error| malformed(error.into()))?;
        // SAFETY: the module is loaded.
        Ok(*vacant
            .insert(unsafe { output(|out| sys::cuModuleGetFunction(out, module, name.as_ptr()))? }))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: buffers and events keep the driver alive, so nothing uses these handles any more.
        unsafe {
            let _ = self.call(|| {
                // Frees may still be queued, and refer to the pool.
                for stream in self.streams.iter().filter(|_| self.primary.is_some()) {
                    sys::cuStreamSynchronize(stream.0 as _);
                }
                for event in
                    self.idle_events.lock().drain(..).chain(self.idle_stamps.lock().drain(..))
                {
                    sys::cuEventDestroy_v2(event.0 as _);
                }
                for &module in self.loaded.lock().modules.values() {
                    sys::cuModuleUnload(module);
                }
                for stream in self.streams.iter().filter(|_| self.primary.is_some()) {
                    sys::cuStreamDestroy_v2(stream.0 as _);
                }
                if !self.pool.is_null() {
                    sys::cuMemPoolDestroy(self.pool);
                }
                Ok(())
            });
            if let (Some(device), Ok(())) = (self.primary, self.process.check()) {
                sys::cuDevicePrimaryCtxRelease_v2(device);
            }
        }
    }
}

// SAFETY: CUDA's pools are stream-ordered, and align to 256 bytes or more.
unsafe impl Allocator for Cuda {
    fn allocate(&self, bytes: usize, stream: Stream) -> Result<DevicePtr> {
        let mut address = 0;
        // SAFETY: pool and stream are alive.
        self.call(|| unsafe {
            allocated(
                bytes,
                sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, stream.0 as _),
            )
        })?;
        Ok(DevicePtr(address))
    }

    unsafe fn deallocate(&self, address: DevicePtr, _bytes: usize, stream: Stream) {
        // SAFETY: passed on to the caller.
        let _ = self.call(|| check(unsafe { sys::cuMemFreeAsync(address.0, stream.0 as _) }));
    }
}

impl Driver for Cuda {
    fn description(&self) -> String {
        self.name.clone()
    }

    fn cuda_ordinal(&self) -> Option<usize> {
        Some(self.ordinal)
    }

    fn streams(&self) -> &[Stream] {
        &self.streams
    }

    fn trim(&self) -> Result<()> {
        // SAFETY: the pool is alive, and keeps what is in use.
        self.call(|| check(unsafe { sys::cuMemPoolTrimTo(self.pool, 0) }))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut address = ptr::null_mut();
        // SAFETY: the call only fills in its argument. Not write-combined: we parse this memory.
        self.call(|| allocated(bytes, unsafe { sys::cuMemHostAlloc(&mut address, bytes, 0) }))?;
        NonNull::new(address.cast()).ok_or(Error::OutOfMemory { bytes })
    }

    unsafe fn free_pinned(&self, address: NonNull<u8>, _bytes: usize) {
        // SAFETY: passed on to the caller.
        let _ = self.call(|| check(unsafe { sys::cuMemFreeHost(address.as_ptr().cast()) }));
    }

    fn is_pinned(&self, DevicePtr(address): DevicePtr, bytes: usize) -> bool {
        use sys::CUpointer_attribute::*;
        let (mut start, mut len) = (0u64, 0usize);
        let mut which = [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE];
        let mut values: [*mut c_void; 2] =
            [ptr::from_mut(&mut start).cast(), ptr::from_mut(&mut len).cast()];

        // SAFETY: each attribute gets a place of its type. They stay zero for ordinary memory.
        let found = self.call(|| unsafe {
            check(sys::cuPointerGetAttributes(2, which.as_mut_ptr(), values.as_mut_ptr(), address))
        });
        found.is_ok() && start <= address && address + bytes as u64 <= start + len as u64
    }

    unsafe fn copy(&self, to: DevicePtr, from: DevicePtr, bytes: usize, on: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.call(|| check(unsafe { sys::cuMemcpyAsync(to.0, from.0, bytes, on.0 as _) }))
    }

    unsafe fn fill(&self, to: DevicePtr, byte: u8, bytes: usize, on: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.call(|| check(unsafe { sys::cuMemsetD8Async(to.0, byte, bytes, on.0 as _) }))
    }

    unsafe fn launch(
        &self,
        kernel: &'static Kernel,
        blocks: u32,
        args: &[u8],
        on: Stream,
    ) -> Result<()> {
        self.call(|| {
            let (function, threads) = (self.function(kernel)?, kernel.threads);
            let mut parameters = [args.as_ptr().cast_mut().cast()];
            let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
            // SAFETY: passed on to the caller. The driver copies the parameter before it returns.
            check(unsafe {
                sys::cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, on.0 as _, parameters, extra,
                )
            })
        })
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the stream is one of ours.
        self.call(|| check(unsafe { sys::cuStreamSynchronize(stream.0 as _) }))
    }

    fn synchronize_context(&self) -> Result<()> {
        use CUresult::*;
        // SAFETY: a context is current.
        self.call(|| match unsafe { sys::cuCtxSynchronize() } {
            result @ (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
            | CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) => check(result),
            // After any other error the context is dead, and runs nothing.
            _ => Ok(()),
        })
    }

    fn record(&self, stream: Stream) -> Result<RawEvent> {
        self.record_from(&self.idle_events, CU_EVENT_DISABLE_TIMING, stream)
    }

    fn has_happened(&self, event: RawEvent) -> Result<bool> {
        // SAFETY: events are destroyed only with the driver.
        self.call(|| match unsafe { sys::cuEventQuery(event.0 as _) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check(result).map(|()| true),
        })
    }

    fn wait_on_host(&self, event: RawEvent) -> Result<()> {
        // SAFETY: events are destroyed only with the driver.
        self.call(|| check(unsafe { sys::cuEventSynchronize(event.0 as _) }))
    }

    fn wait_on_stream(&self, event: RawEvent, stream: Stream) -> Result<()> {
        // SAFETY: the event and the stream are ours.
        self.call(|| check(unsafe { sys::cuStreamWaitEvent(stream.0 as _, event.0 as _, 0) }))
    }

    fn release(&self, event: RawEvent) {
        self.idle_events.lock().push(event);
    }

    fn stamp(self: Arc<Self>, stream: Stream) -> Result<Box<dyn Stamp>> {
        let event = self.record_from(&self.idle_stamps, CU_EVENT_DEFAULT, stream)?;
        Ok(Box::new(TimedEvent(self, event)))
    }
}

struct TimedEvent(Arc<Cuda>, RawEvent);

impl Stamp for TimedEvent {
    fn since(&self, origin: &dyn Stamp) -> Result<Duration> {
        let (Self(cuda, event), Self(_, origin)) = (self, origin.as_own());
        cuda.wait_on_host(*event)?;
        // SAFETY: both events are alive, and have happened.
        let milliseconds = cuda.call(|| unsafe {
            output(|out| sys::cuEventElapsedTime(out, origin.0 as _, event.0 as _))
        })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for TimedEvent {
    fn drop(&mut self) {
        self.0.idle_stamps.lock().push(self.1);
    }
}
