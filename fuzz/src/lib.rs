//! What the fuzz targets share with the tests: generators, and the properties to check.

#[path = "../../tests/suite/support/mod.rs"]
pub mod support;

use std::ffi::c_char;

pub use support::checks;
pub use support::dice::Dice;

/// CUDA maps memory where the sanitizer keeps a gap, and keeps some until the process ends. The
/// emulator switches stacks without telling the sanitizer.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"protect_shadow_gap=0:detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1".as_ptr()
}

/// libFuzzer's hook would abort on the panics of arrow-rs that the library turns into errors. A
/// panic that nothing catches still ends the run.
pub fn start() {
    std::panic::set_hook(Box::new(|panic| {
        if panic.location().is_none_or(|location| !location.file().contains("/registry/src/")) {
            eprintln!("{panic}");
        }
    }));
    eprintln!("fuzzing on {}", support::backend().device_name());
}

/// A stream gives what the reference crate gives, and another declared size is refused.
pub fn codec(id: &'static str, stream: &[u8], size_error: u8) {
    let size = checks::reference_output(id, stream).0.len();
    checks::codec_stream(
        id,
        stream,
        if size_error < 200 { size } else { (size + usize::from(size_error)).saturating_sub(228) },
    );
}
