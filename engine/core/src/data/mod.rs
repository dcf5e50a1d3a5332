//! Data files, and their rows as tasks.
//!
//! | file | job |
//! |---|---|
//! | `rows`, `json`, `table`, `parquet` | from a file to rows |
//! | `task`, `template` | from a row to a task, for every command; `prompt_template` |
//! | `chat`, `text_only` | messages and tools, as data sets write them |
//! | `prompt` | what the settings add to any task's prompt, and its prefill |
//! | `v1` | the rules of runs that began in run folder format 1 |

pub(crate) mod chat;
mod json;
#[cfg_attr(not(feature = "parquet"), path = "no_parquet.rs")]
mod parquet;
pub(crate) mod prompt;
mod rows;
mod table;
mod task;
mod template;
mod text_only;
mod v1;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) use self::rows::{Row, read_rows, read_rows_with};
pub(crate) use self::task::TaskReader;
use crate::Result;
use crate::config::{Settings, hub_name};
use crate::plugins::Plugins;
use crate::types::Task;

/// The file itself, or the files of a split of a data set on the hub.
#[cfg_attr(not(feature = "train"), allow(unused_variables))]
pub(crate) fn files(source: &Path, settings: &Settings, split: &str) -> Result<Vec<PathBuf>> {
    match hub_name(source) {
        None => Ok(vec![source.to_owned()]),
        #[cfg(feature = "train")]
        Some(name) if settings.dataset.task_format == crate::config::TaskFormat::V1 => {
            Ok(rollout_policy::dataset_files_v1(name, settings.dataset.data_subset.as_deref(), split)?)
        }
        #[cfg(feature = "train")]
        Some(name) => Ok(rollout_policy::dataset_files(name, settings.dataset.data_subset.as_deref(), split)?),
        #[cfg(not(feature = "train"))]
        Some(name) => Err(crate::Error::Input(format!("loading {name:?} from the hub needs the `train` feature"))),
    }
}

/// The columns that plugins and `eval_filter` ask for by name.
pub(crate) fn named_columns<'a>(settings: &'a Settings, plugins: &'a Plugins) -> Vec<&'a str> {
    let of_plugins = plugins.iter().flat_map(|plugin| &plugin.info().columns);
    of_plugins.chain(settings.eval.eval_filter.keys()).map(String::as_str).collect()
}

/// Every row of a file. An environment gives its own prompts, so its rows need none.
#[cfg(feature = "train")]
pub(crate) fn read_tasks(path: &Path, settings: &Settings, named: &[&str], needs_prompts: bool) -> Result<Vec<Task>> {
    let reader = TaskReader::new(&settings.dataset, named)?;
    let required = (needs_prompts && settings.dataset.prompt_template.is_none())
        .then_some(settings.dataset.prompt_column.as_str());
    let task = |mut row: Row| {
        reader.respell(&mut row);
        text_only::refuse_media_columns(&row.columns).map_err(|problem| row.error(path, &problem))?;
        if let Some(column) = required
            && rollout_sandbox::column(&row.columns, column).is_none_or(Value::is_null)
        {
            let columns: Vec<&String> = row.columns.keys().filter(|name| *name != column).collect();
            let problem = format!(
                "this row has no {column:?}. Add it, or use its columns in `prompt_column` or `prompt_template`: \
                 {columns:?}"
            );
            return Err(row.error(path, &problem));
        }
        if needs_prompts && settings.dataset.task_format != crate::config::TaskFormat::V1 {
            chat::tools(&row.columns).map_err(|problem| row.error(path, &problem))?;
        }
        reader.task(row, path)
    };
    read_rows_with(path, required, settings.dataset.task_format)?.into_iter().map(task).collect()
}
