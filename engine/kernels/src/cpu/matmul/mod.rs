//! Matrix multiplication: the GEMM of one thread, and the forms in which weights and activations reach it.

#[cfg(target_arch = "x86_64")]
pub(super) mod amx;
pub(super) mod banded;
pub(super) mod dense;
pub(super) mod gemm;
pub(super) mod operand;
mod outer;
pub(super) mod packed;
