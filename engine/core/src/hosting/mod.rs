//! Plugins and environments outside a run, for a person, a test or another trainer.
//!
//! | file | job |
//! |---|---|
//! | `host`, `tasks` | an environment with the tasks that a run would give it |
//! | `episode` | one of its episodes, which the caller steps |
//! | `plugin`, `cases` | one plugin on its own, and the rows to try it on |
//! | `stream`, `stream_monitor` | rewards for rows as they come, and what is said of their failures |

pub(crate) mod cases;
pub(crate) mod episode;
pub(crate) mod host;
pub(crate) mod plugin;
pub(crate) mod stream;
mod stream_monitor;
mod tasks;
