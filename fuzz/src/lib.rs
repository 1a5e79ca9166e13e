//! What the fuzz targets share with the tests: generators, and the properties to check.

#[path = "../../tests/suite/support/mod.rs"]
pub mod support;

use std::ffi::c_char;

pub use support::checks;
pub use support::dice::Dice;
use support::streams;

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

/// The input steers a reference compressor and the damage to its result, or is itself a stream once
/// it is framed.
pub fn codec(id: &str, input: &[u8], frame: impl FnOnce(&[u8]) -> Vec<u8>) {
    match input {
        [0..64, choices @ ..] => {
            streams::valid_then_damaged(&mut Dice::new(choices), id);
        }
        [mode, size_error, bytes @ ..] => {
            let stream = frame(bytes);
            let size =
                streams::reference_output(id, &stream, 1 << 17).map_or(2000, |output| output.len());
            let size = if *size_error < 200 {
                size
            } else {
                (size + usize::from(*size_error)).saturating_sub(228)
            };
            streams::refused_or_as_reference(id, &stream, size, mode % 2 == 1);
        }
        _ => {}
    }
}
