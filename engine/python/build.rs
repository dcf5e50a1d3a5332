//! Runs `build.py`, which makes the interpreter.
//!
//! Rust and a C compiler are all that the engine needs to build. So where `build.py` cannot run, the interpreter is
//! left out with a warning, and a plugin that asks for it is told why. `ROLLOUT_REQUIRE_PYTHON` makes that an error.

use std::{env, fs, io, path::PathBuf, process::Command};

fn main() -> io::Result<()> {
    let own = ["build.py", "requirements.txt", "interpreter.wit", "loader.wit", "stack.wat", "guest"];
    for input in own.into_iter().chain(["sdk/_rollout_guest", "sdk/rollout_plugin", "sdk/wit"]) {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("stack.wasm"), wat::parse_file("stack.wat").map_err(io::Error::other)?)?;

    let problem = match Command::new("python3").arg("build.py").arg(&out).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => format!("python3 did not start: {error}"),
    };
    let level = if env::var_os("ROLLOUT_REQUIRE_PYTHON").is_some() { "error" } else { "warning" };
    println!(
        "cargo::{level}=the sandbox has no Python interpreter, which .py plugins, builtin:code and builtin:python need. \
         Making it takes `python3`, 3.9 or later, with pip and a package index:"
    );
    for line in problem.lines() {
        println!("cargo::{level}={line}");
    }
    // There is no such file, so the next build tries again.
    println!("cargo::rerun-if-changed={}", out.join("missing").display());
    let outputs = ["interpreter.sha256", "interpreter.wasm.gz", "loader.sha256", "loader.wasm.gz", "worker.txt"];
    outputs.into_iter().try_for_each(|name| fs::write(out.join(name), ""))
}
