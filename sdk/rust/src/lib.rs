//! Write a reward for rollout-engine in Rust.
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
//! Implement [`Plugin`] to have settings, to score a group at once, or to bring tasks.

mod failure;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
mod plugin;
mod rollout;
mod score;
mod task;

pub use failure::{Failure, FailureKind, Result};
pub use plugin::{Info, NoConfig, Plugin};
pub use rollout::Rollout;
pub use score::Score;
pub use task::{Message, Prompt, Split, Task};

/// Makes this crate a plugin. Call it once, as `export!(Type)` with a type that implements [`Plugin`], or as
/// `export!(fn name)` with a `fn(&Task, &Rollout) -> Result<Score>`.
///
/// The crate needs `crate-type = ["cdylib"]`. On targets other than WASM this only checks the types.
#[macro_export]
macro_rules! export {
    (fn $function:path) => {
        const _: () = {
            struct ExportedFunction;

            impl $crate::Plugin for ExportedFunction {
                type Config = $crate::NoConfig;

                fn new(_: $crate::NoConfig) -> $crate::Result<Self> {
                    Ok(Self)
                }

                fn score(&self, task: &$crate::Task, rollout: &$crate::Rollout) -> $crate::Result<$crate::Score> {
                    $function(task, rollout)
                }
            }

            $crate::export!(ExportedFunction);
        };
    };
    ($plugin:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct ExportedPackage;

            impl $crate::guest::Package for ExportedPackage {
                type Plugin = $plugin;
                const NAME: &'static str = env!("CARGO_PKG_NAME");
                const VERSION: &'static str = env!("CARGO_PKG_VERSION");
            }

            type ExportedComponent = $crate::guest::Component<ExportedPackage>;
    $crate::guest::bindings::export_component!(ExportedComponent with_types_in $crate::guest::bindings);
        };
        // Also keeps a native build from calling the plugin dead code.
        const _: fn(<$plugin as $crate::Plugin>::Config) -> $crate::Result<$plugin> = <$plugin as $crate::Plugin>::new;
    };
}
