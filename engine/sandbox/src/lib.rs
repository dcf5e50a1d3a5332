//! Runs plugins, which are WASM components, so that none can hang or crash its host.
//! Internal to `rollout-engine`: this API may change in any release, apart from the types that it re-exports.
//!
//! | file | job |
//! |---|---|
//! | `contract`, `columns` | the contract's records as plain Rust; column names with dots |
//! | `bindings` | generated bindings, and the checks on what a guest returns |
//! | `sandbox`, `outline` | from bytes to a plugin, or only to its description |
//! | `runtime` | what all plugins share: the compiler, the pool of instances and the watchdog |
//! | `compiler` | machine code at a bounded cost, and its cache |
//! | `template` | a linked component, in the pool and outside it |
//! | `plugin`, `episode` | one loaded plugin and its calls |
//! | `guest`, `exports` | what a plugin's code is to those; the same for a component |
//! | `python_file` | a Python file as a plugin, with no build |
//! | `worker` | a Python file outside the sandbox, in worker processes |
//! | `instance` | one instance, and how its failures are told apart |
//! | `host` | what an instance can reach: its log, files, models, interpreters and WASI |
//! | `python` | untrusted Python, in instances of its own |
//! | `limits` | the limits on size, on time and on how many guests compute at once |
//! | `printable` | text made safe for a terminal |

mod bindings;
mod columns;
mod compiler;
mod contract;
mod episode;
mod error;
mod exports;
mod guest;
mod host;
mod instance;
mod limits;
mod outline;
mod plugin;
mod printable;
mod python;
mod python_file;
mod runtime;
mod sandbox;
mod template;
mod turn;
#[cfg(unix)]
mod worker;

pub use columns::column;
pub use compiler::isolate_compiler;
pub use contract::{
    Failure, FailureKind, Info, JsonObject, LogLine, Message, Outcome, Prompt, Rollout, Score, Split, StopReason, Task,
};
pub use episode::Episode;
pub use error::{LoadError, StartError};
pub use host::Grants;
pub use host::caller::Caller;
pub use host::http::{AllowedHost, HttpClient, HttpError, HttpGrant, HttpRequest, HttpResponse};
pub use host::models::{Claim, Entailment, Models, NoModels};
pub use limits::cpu_time::Stopwatch;
pub use limits::semaphore::{Permit, Semaphore};
pub use limits::{Limits, MAX_COMPONENT_BYTES};
pub use outline::Outline;
pub use plugin::Plugin;
pub use printable::{printable, printable_lines};
pub use python_file::{PythonOptions, is_python_source, read_python_source};
pub use sandbox::{Sandbox, componentize};
pub use turn::{Ending, Opening, Turn};
