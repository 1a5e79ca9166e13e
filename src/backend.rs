use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::device::cuda::{self, Cuda};
#[cfg(feature = "emulator")]
use crate::device::emulator::{Call, Emulator, Observer};
use crate::device::{Allocator, Driver, Gpu, PinnedBlock, Profile, Stage, Stream};
use crate::process::Process;
use crate::registry::Registry;
use crate::{Error, Limits, Place, Result};

/// Where to decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU if it can be used, else the CPU.
    #[default]
    Auto,
    /// The CPU. Results are in host memory.
    Cpu,
    /// The GPU with this CUDA ordinal. It is an error if that cannot be used.
    Cuda(usize),
    /// The kernels, run slowly on the CPU. It is an error without the `emulator` feature.
    Emulator,
}

impl FromStr for Device {
    type Err = Error;

    /// Parses `auto`, `cpu`, `cuda`, `cuda:N` or `emulator`.
    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            ("emulator", _) => Ok(Self::Emulator),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal)),
            _ => Err(Error::InvalidArgument(format!(
                "{text:?} is not auto, cpu, cuda, cuda:N or emulator"
            ))),
        }
    }
}

/// A GPU that the driver offers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The product's name.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// Its total memory.
    pub memory_bytes: usize,
    /// Why it cannot be used, if it cannot.
    pub problem: Option<&'static str>,
}

/// The newest CUDA version that the installed driver supports, as major and minor.
pub fn cuda_version() -> Result<(u32, u32)> {
    cuda::start()
}

/// The GPUs that this process can see, by CUDA ordinal.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    cuda::gpus()
}

/// A device, a registry and limits. Clones share streams, memory pools and threads, so make one
/// and keep it.
///
/// ```
/// use gpudecode::{Backend, Device};
///
/// let backend = Backend::new(Device::Auto)?;
/// println!("decoding on {}", backend.device_name());
/// # Ok::<(), gpudecode::Error>(())
/// ```
#[derive(Clone)]
pub struct Backend(Arc<Shared>);

struct Shared {
    gpu: Option<Arc<Gpu>>,
    registry: Registry,
    limits: Limits,
    threads: Arc<ThreadPool>,
    process: Process,
    warning: Option<String>,
}

impl Backend {
    /// A backend with the built-in decoders and the default limits.
    pub fn new(device: Device) -> Result<Self> {
        Self::builder().with_device(device).build()
    }

    /// Starts a backend with other settings.
    pub fn builder() -> BackendBuilder {
        BackendBuilder::default()
    }

    /// Whether kernels run, on a GPU or on the emulator.
    pub fn has_gpu(&self) -> bool {
        self.0.gpu.is_some()
    }

    /// The GPU's name, `emulator` or `CPU`.
    pub fn device_name(&self) -> String {
        self.gpu().map_or_else(|| "CPU".to_owned(), |gpu| gpu.driver().description())
    }

    /// Why [`Device::Auto`] chose the CPU on a machine with an NVIDIA GPU, such as an old driver.
    pub fn warning(&self) -> Option<&str> {
        self.0.warning.as_deref()
    }

    /// Gives idle device, pinned and host memory back to the system, so that other libraries can have
    /// it. Results and running reads keep theirs. This may wait for all work on the device.
    pub fn release_memory(&self) -> Result<()> {
        #[cfg(feature = "object-store")]
        crate::store::release_memory();
        self.gpu().map_or(Ok(()), |gpu| gpu.release_memory())
    }

    /// Runs `work`, and records all that this backend and its clones do meanwhile. That slows them by a
    /// few microseconds for each copy and kernel. Without a GPU there are no spans.
    ///
    /// ```no_run
    /// use gpudecode::{Backend, Device, ParquetReaderBuilder, Stage};
    ///
    /// let backend = Backend::new(Device::Auto)?;
    /// let read = || ParquetReaderBuilder::try_new("trips.parquet", &backend)?.read_all();
    /// let (table, profile) = backend.profile(read)?;
    /// println!("{} rows; link busy for {:?}", table?.num_rows(), profile.busy(&[Stage::Upload]));
    /// # Ok::<(), gpudecode::Error>(())
    /// ```
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Profile)> {
        let Some(gpu) = self.gpu() else {
            let (start, result) = (Instant::now(), work());
            return Ok((result, Profile { wall: start.elapsed(), spans: Vec::new() }));
        };
        gpu.profile(work)
    }

    pub(crate) fn scheduling<T>(&self, step: &'static str, work: impl FnOnce() -> T) -> T {
        match self.gpu() {
            Some(gpu) => gpu.timed_on_host(Stage::Schedule, step, work),
            None => work(),
        }
    }

    /// The ordinal of the CUDA GPU in use, if there is one.
    pub fn cuda_ordinal(&self) -> Option<usize> {
        self.gpu()?.driver().cuda_ordinal()
    }

    /// The decoders that this backend chooses from.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// This backend's limits.
    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// Reads `len` bytes into pinned memory, from which a reader uploads them without staging.
    /// Without a GPU the memory is ordinary.
    pub fn read_pinned(&self, mut source: impl Read, len: usize) -> Result<Bytes> {
        fn filled(
            mut memory: impl AsRef<[u8]> + std::ops::DerefMut<Target = [u8]> + Send + 'static,
            source: &mut impl Read,
        ) -> io::Result<Bytes> {
            source.read_exact(&mut memory)?;
            Ok(Bytes::from_owner(memory))
        }
        self.process().check()?;
        match self.gpu() {
            Some(gpu) => filled(PinnedBlock::zeroed(gpu.driver(), len)?, &mut source),
            None => filled(self.limits().zeroed(len)?, &mut source),
        }
        .map_err(|error| Place::default().io(error))
    }

    pub(crate) fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.0.gpu.as_ref()
    }

    pub(crate) fn process(&self) -> Process {
        self.0.process
    }

    /// Whoever waits for them checks the [process](Self::process) first.
    pub(crate) fn threads(&self) -> &Arc<ThreadPool> {
        &self.0.threads
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backend({})", self.device_name())
    }
}

/// The calling thread keeps the GPU fed, and a busy machine would stall it behind the others.
fn default_threads(has_gpu: bool) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if has_gpu && cores > 2 { cores - 1 } else { cores }
}

/// Settings for a [`Backend`].
#[derive(Default)]
#[must_use]
pub struct BackendBuilder {
    device: Device,
    streams: Vec<Stream>,
    registry: Registry,
    limits: Limits,
    allocator: Option<Arc<dyn Allocator>>,
    keeps_scratch: Option<bool>,
    threads: Option<Arc<ThreadPool>>,
    isolate_buffers: Option<bool>,
    #[cfg(feature = "emulator")]
    observer: Option<Observer>,
}

impl BackendBuilder {
    /// Chooses the device. The default is [`Device::Auto`].
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Works only on these CUDA streams, in their context, whatever the device. Nine streams allow
    /// full overlap; fewer are shared.
    ///
    /// # Safety
    ///
    /// They are explicitly created streams of one context, and they outlive the backend and every
    /// buffer that it returns.
    pub unsafe fn with_cuda_streams(self, streams: Vec<Stream>) -> Self {
        Self { streams, ..self }
    }

    /// Replaces the built-in decoders.
    pub fn with_registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Replaces the default limits.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Takes all device memory from `allocator`, instead of from a CUDA pool of the backend's own.
    pub fn with_allocator(self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// Whether working memory is kept between waves, up to [`Limits::working_bytes`] and until
    /// [`Backend::release_memory`]. By default it is, unless there is an allocator.
    pub fn with_kept_working_memory(self, keep: bool) -> Self {
        Self { keeps_scratch: Some(keep), ..self }
    }

    /// Reads, and decodes on the CPU, with these threads instead of about one new thread per core.
    pub fn with_thread_pool(self, threads: Arc<ThreadPool>) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Gives every buffer its own exact allocation, filled with junk, so that sanitizers see
    /// overruns and tests see unwritten output. This is slow. It is the default on the emulator.
    pub fn with_isolated_buffers(self, isolate_buffers: bool) -> Self {
        Self { isolate_buffers: Some(isolate_buffers), ..self }
    }

    /// Chooses the emulator, and shows `allows` each call to it. One that it does not allow fails.
    #[cfg(feature = "emulator")]
    pub fn with_observed_emulator(
        self,
        allows: impl Fn(Call) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { device: Device::Emulator, observer: Some(Arc::new(allows)), ..self }
    }

    /// Opens the device.
    pub fn build(self) -> Result<Backend> {
        let (driver, warning) = match self.open() {
            Err(error @ Error::NoDevice(_))
                if self.device == Device::Auto && self.streams.is_empty() =>
            {
                let warning = format!("decoding on the CPU: {error}");
                tracing::warn!("{warning}");
                (None, cuda::may_have_gpu().then_some(warning))
            }
            driver => (driver?, None),
        };
        let threads = match self.threads {
            Some(threads) => threads,
            None => Arc::new(
                ThreadPoolBuilder::new()
                    .num_threads(default_threads(driver.is_some()))
                    .thread_name(|number| format!("gpudecode-{number}"))
                    .build()
                    .map_err(|error| Error::Device(format!("cannot start threads: {error}")))?,
            ),
        };
        let isolate_buffers = self.isolate_buffers.unwrap_or(self.device == Device::Emulator);
        let keeps_scratch = self.keeps_scratch.unwrap_or(self.allocator.is_none());
        let gpu = driver.map(|driver| {
            Arc::new(Gpu::new(
                driver,
                self.allocator,
                keeps_scratch,
                isolate_buffers,
                threads.clone(),
                self.limits,
            ))
        });
        let (registry, limits, process) = (self.registry, self.limits, Process::current());
        Ok(Backend(Arc::new(Shared { gpu, registry, limits, threads, process, warning })))
    }

    fn open(&self) -> Result<Option<Arc<dyn Driver>>> {
        if !self.streams.is_empty() {
            // SAFETY: the caller of `with_cuda_streams` vouched for them.
            return Ok(Some(Arc::new(unsafe { Cuda::on_streams(self.streams.clone())? })));
        }
        match self.device {
            Device::Cpu => Ok(None),
            Device::Cuda(ordinal) => Ok(Some(Arc::new(Cuda::open(ordinal)?))),
            Device::Auto => Ok(Some(Arc::new(Cuda::open(0)?))),
            #[cfg(feature = "emulator")]
            Device::Emulator => Ok(Some(Arc::new(Emulator::new(self.observer.clone())))),
            #[cfg(not(feature = "emulator"))]
            Device::Emulator => {
                Err(Error::NoDevice("this build lacks the `emulator` feature".to_owned()))
            }
        }
    }
}
