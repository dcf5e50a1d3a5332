//! Data files, and their rows as tasks.
//!
//! | file | job |
//! |---|---|
//! | `source` | from a setting to its files, and from a file to its tasks |
//! | `rows`, `json`, `table`, `parquet` | from a file to rows |
//! | `task`, `template` | from a row to a task, for every command; `prompt_template` |
//! | `examples` | from a row to a supervised example |
//! | `packed` | the compact form in which tasks wait in memory |
//! | `chat`, `text_only` | messages and tools, as data sets write them |
//! | `prompt` | what the settings add to any task's prompt, and its prefill |
//! | `v1` | the rules of runs that began in run folder format 1 |

pub(crate) mod chat;
#[cfg(feature = "train")]
mod examples;
mod json;
mod packed;
#[cfg_attr(not(feature = "parquet"), path = "no_parquet.rs")]
mod parquet;
pub(crate) mod prompt;
mod rows;
mod source;
mod table;
mod task;
mod template;
mod text_only;
mod v1;

#[cfg(feature = "train")]
pub(crate) use self::examples::{Example, ExampleReader, Replies};
pub(crate) use self::packed::PackedTask;
pub(crate) use self::rows::for_each_row;
#[cfg(feature = "train")]
pub(crate) use self::rows::read_rows;
pub(crate) use self::rows::row::Row;
#[cfg(feature = "train")]
pub(crate) use self::source::{PromptSource, read_tasks};
pub(crate) use self::source::{files, named_columns};
pub(crate) use self::task::TaskReader;
