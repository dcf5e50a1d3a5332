//! A Python file that the user trusts, in worker processes of their own interpreter.
//!
//! | file | job |
//! |---|---|
//! | `pool` | the workers of one version, which are started as they are needed |
//! | `exports` | the contract's calls, on a worker |
//! | `process` | one worker, and a request to it under a time limit |
//! | `imports` | what a worker may ask of the engine meanwhile |
//!
//! The other side is `guest/_worker` in `rollout-python`. Each message is a line of JSON, with the WIT's own records.

mod exports;
mod imports;
mod pool;
mod process;

pub(crate) use pool::Pool;
