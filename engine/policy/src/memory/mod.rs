//! How much work is done at once, and how much memory a run will need.

mod estimate;
mod limits;
mod sizes;

pub use estimate::{MemoryEstimate, Workload};
pub(crate) use limits::BatchLimits;
pub(crate) use sizes::cache_capacity;
