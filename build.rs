//! Compiles the kernels for the host when the `emulator` feature is on.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "emulator")]
    compile_kernels_for_host();
}

#[cfg(feature = "emulator")]
fn compile_kernels_for_host() {
    println!("cargo::rerun-if-changed=kernels");
    let sources = std::fs::read_dir("kernels")
        .expect("the kernels folder is readable")
        .map(|entry| entry.expect("the kernels folder is readable").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "cu"));
    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .flags(["-xc++", "-include", "kernels/emulator/cuda.h"])
        .flags(["-fno-strict-aliasing", "-Wno-unknown-pragmas"])
        // A misaligned access is a fault on a GPU.
        .flags(["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]);
    // Under `cargo fuzz`, Rust brings the sanitizer's runtime.
    let rust_has_asan =
        std::env::var("CARGO_CFG_SANITIZE").is_ok_and(|kinds| kinds.contains("address"));
    if rust_has_asan || cfg!(feature = "emulator-asan") {
        build.flag("-fsanitize=address").debug(true);
    }
    if cfg!(feature = "emulator-asan") && !rust_has_asan {
        println!("cargo::rustc-link-lib=asan");
    }
    if std::env::var_os("CARGO_CFG_FUZZING").is_some() {
        build.flag("-fsanitize-coverage=trace-pc").define("GPUDECODE_TRACE", None);
        build.objects(
            cc::Build::new()
                .cpp(true)
                .opt_level(2)
                .file("kernels/emulator/coverage.cpp")
                .compile_intermediates(),
        );
    }
    build.files(sources).compile("gpudecode_kernels");
}
