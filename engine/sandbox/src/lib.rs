//! Runs plugins, which are WASM components, so that none can hang or crash its host.
//! Internal to `rollout-engine`: this API may change in any release.
//!
//! | file | job |
//! |---|---|
//! | `contract` | the contract's records as plain Rust |
//! | `bindings` | generated bindings, and the checks on what a guest returns |
//! | `sandbox` | what all plugins share: the compiler, its cache and the imports |
//! | `plugin` | one loaded component and its calls |
//! | `instance` | one fresh instance, and how its failures are told apart |
//! | `host`, `wasi` | what an instance can reach |
//! | `limits`, `watchdog` | the memory limit, and the time limit |

#![forbid(unsafe_code)]

mod bindings;
mod contract;
mod error;
mod host;
mod instance;
mod limits;
mod plugin;
mod sandbox;
mod wasi;
mod watchdog;

pub use contract::{
    Failure, FailureKind, Info, JsonObject, LogLine, Message, Outcome, Prompt, Rollout, Score, Split, StopReason, Task,
    printable,
};
pub use error::{LoadError, StartError};
pub use limits::Limits;
pub use plugin::Plugin;
pub use sandbox::Sandbox;
