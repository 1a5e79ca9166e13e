//! Kernels, as PTX and as entries for the emulator.

/// Compiled kernels, loaded onto a GPU when the first of them is launched.
#[derive(Debug)]
pub struct Module {
    /// The module's PTX, compressed with gzip.
    pub gzipped_ptx: &'static [u8],
}

/// Runs one thread of a kernel that was compiled for the host, given its parameter's bytes.
pub type EmulatorEntry = unsafe extern "C" fn(args: *const u8);

/// A kernel that takes one parameter, by value.
#[derive(Debug)]
pub struct Kernel {
    /// The module that defines it.
    pub module: &'static Module,
    /// Its `extern "C"` name.
    pub name: &'static str,
    /// Threads per block: a multiple of 32.
    pub threads: u32,
    /// Without this, launching it on the emulator is an error.
    pub emulated: Option<EmulatorEntry>,
}

/// Declares the kernels of one file in `kernels/`, as `STATIC = name(threads per block)`.
macro_rules! kernels {
    ($file:literal; $($static:ident = $name:ident($threads:expr)),+ $(,)?) => {
        static MODULE: $crate::device::Module = $crate::device::Module {
            gzipped_ptx: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", $file, ".ptx.gz")),
        };
        $(static $static: $crate::device::Kernel = $crate::device::Kernel {
            module: &MODULE,
            name: stringify!($name),
            threads: $threads,
            #[cfg(not(feature = "emulator"))]
            emulated: None,
            #[cfg(feature = "emulator")]
            emulated: {
                unsafe extern "C" {
                    #[link_name = concat!("gpudecode_", stringify!($name))]
                    fn $name(args: *const u8);
                }
                Some($name)
            },
        };)+
    };
}
pub(crate) use kernels;
