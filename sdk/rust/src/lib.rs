//! Write a reward or an environment for rollout-engine in Rust.
//!
//! The smallest plugin is one function:
//!
//! ```
//! use rollout_plugin::{Result, Rollout, Score, Task};
//!
//! fn reward(task: &Task, rollout: &Rollout) -> Result<Score> {
//!     let Some(answer) = task.column::<String>("answer")? else {
//!         return Ok(Score::not_applicable());
//!     };
//!     Ok(Score::new(f64::from(rollout.reply().trim() == answer)))
//! }
//!
//! rollout_plugin::export!(fn reward);
//!
//! // It is plain Rust, so its tests need no engine.
//! let task = Task::new("1", "What is 2 + 2?").with_column("answer", "4");
//! assert_eq!(reward(&task, &Rollout::new("4")).unwrap().value, Some(1.0));
//! ```
//!
//! Implement [`Plugin`] to have settings, to score a group at once, or to bring tasks, and [`Environment`] for
//! episodes of several turns. [`log`], [`files`], [`models`] and [`http`] reach the host; in `cargo test`, a
//! `FakeHost` answers. [`python`] runs the model's code.
//! Either role may also `demonstrate` an expert's replies, which the module `testing` plays.

mod environment;
mod export;
mod failure;
#[cfg(not(target_arch = "wasm32"))]
mod fake;
pub mod files;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
pub mod http;
mod info;
pub mod log;
mod message;
mod metrics;
pub mod models;
mod plugin;
pub mod python;
mod rollout;
mod score;
mod task;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod turn;

pub use environment::Environment;
pub use failure::{Failure, FailureKind, Result};
#[cfg(not(target_arch = "wasm32"))]
pub use fake::FakeHost;
#[cfg(not(target_arch = "wasm32"))]
use fake::imports;
#[cfg(target_arch = "wasm32")]
use guest::imports;
pub use info::Info;
pub use message::{Message, ToolCall};
pub use plugin::{NoConfig, Plugin};
pub use rollout::Rollout;
pub use score::{IntoScore, Score};
pub use serde_json::{Map, Value, json};
pub use task::{Prompt, Split, Task};
pub use turn::{Opening, Outcome, Turn};
