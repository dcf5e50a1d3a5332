//! Finding, loading and swapping plugins.
//!
//! | file | job |
//! |---|---|
//! | `sources`, `builtin` | from arguments to components; those that the library carries |
//! | `python_files` | which of a folder's Python files are plugins |
//! | `loader`, `error` | from a component and its settings to a loaded plugin |
//! | `set`, `native` | the loaded plugins; rewards that are the embedding program's own code |
//! | `columns` | the columns that a plugin reads |
//! | `groupwise` | keeping one bad completion from costing a group its scores |
//! | `models` | the embedding, entailment and judge models that plugins may be granted |
//! | `http` | the client and the keys behind the `http` grant; `no_http` stands in without the `http` feature |
//! | `swap` | new versions, during a run |

pub(crate) mod builtin;
pub(crate) mod columns;
mod error;
mod groupwise;
#[cfg_attr(not(feature = "http"), path = "no_http.rs")]
mod http;
mod loader;
pub(crate) mod models;
mod native;
mod python_files;
mod set;
pub(crate) mod sources;
#[cfg(feature = "train")]
pub(crate) mod swap;

pub(crate) use error::PluginError;
pub(crate) use loader::{load_plugins, worker_pool};
pub(crate) use native::NativeCode;
#[cfg(feature = "train")]
pub(crate) use native::NativeEnvironment;
pub(crate) use native::NativeReward;
pub(crate) use set::{LoadedPlugin, LoadedReward, Plugins};
#[cfg(feature = "train")]
pub(crate) use {
    loader::{Loader, python_options},
    native::{catch_panic, check_finite},
};
