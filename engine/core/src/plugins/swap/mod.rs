//! Hot swap. A thread watches the plugins and prepares new versions, and the run adopts them between steps.
//!
//! | file | job |
//! |---|---|
//! | `watcher` | the thread, and how the run and an embedding app talk to it |
//! | `reloader` | which plugins there should be now |
//! | `slot` | one plugin's newest good version |
//! | `watched_file`, `watched_settings` | noticing that a component, or the settings file, has changed |
//! | `trial` | the check on recent rollouts |
//! | `change` | what differs between two sets of plugins |

mod change;
mod reloader;
mod slot;
mod trial;
mod watched_file;
mod watched_settings;
mod watcher;

pub(crate) use change::{Version, changes};
pub(crate) use reloader::{Pinned, Reloader};
pub(crate) use trial::{RECENT_CALLS, Recent, trial_reply};
pub use watcher::Swapper;
pub(crate) use watcher::Watcher;
