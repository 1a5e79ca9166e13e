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
    if cfg!(feature = "emulator-asan") {
        build.flag("-fsanitize=address").debug(true);
        println!("cargo::rustc-link-lib=asan");
    }
    build.files(sources).compile("gpudecode_kernels");
}
