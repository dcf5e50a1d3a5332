//! The binary under a real `mpirun`. It is built with `--features mpi`.

mod agreement;
mod failures;
mod job;
#[cfg(target_os = "linux")]
mod machines;
#[allow(dead_code)]
#[path = "../cli/support.rs"]
mod support;
