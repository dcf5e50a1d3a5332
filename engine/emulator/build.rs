fn main() {
    println!("cargo::rerun-if-changed=host");
    println!("cargo::rerun-if-changed=../kernels/cuda");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(3)
        // The kernels read one buffer as several types, as CUDA allows.
        .flag("-fno-strict-aliasing")
        // The checked `_longjmp` refuses to change stacks.
        .flag("-U_FORTIFY_SOURCE")
        .warnings_into_errors(true)
        .include("../kernels/cuda")
        .file("host/launch.cpp")
        .compile("emulated_kernels");
}
