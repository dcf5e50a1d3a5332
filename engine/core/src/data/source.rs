//! From the `data` and `eval_data` settings to files, and from a file to its tasks.

use std::path::{Path, PathBuf};

#[cfg(feature = "train")]
use {
    super::{chat, packed::PackedTask, rows::for_each_row, rows::row::Row, task::TaskReader, text_only},
    crate::config::TaskFormat,
    serde_json::Value,
};

use crate::Result;
use crate::config::{DatasetSettings, EvalSettings, hub_name};
use crate::plugins::Plugins;

/// Where the prompts of a file's tasks come from.
#[cfg(feature = "train")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PromptSource {
    Rows,
    /// It gives its own, so the rows need none.
    Environment,
}

/// The file itself, or the files of a split of a data set on the hub.
#[cfg_attr(not(feature = "train"), allow(unused_variables))]
pub(crate) fn files(source: &Path, settings: &DatasetSettings, split: &str) -> Result<Vec<PathBuf>> {
    match hub_name(source) {
        None => Ok(vec![source.to_owned()]),
        #[cfg(feature = "train")]
        Some(name) if settings.task_format == TaskFormat::V1 => {
            Ok(rollout_policy::dataset_files_v1(name, settings.data_subset.as_deref(), split)?)
        }
        #[cfg(feature = "train")]
        Some(name) => Ok(rollout_policy::dataset_files(name, settings.data_subset.as_deref(), split)?),
        #[cfg(not(feature = "train"))]
        Some(name) => Err(crate::Error::bad_data(format!("loading {name:?} from the hub needs the `train` feature"))),
    }
}

/// The columns that plugins and `eval_filter` ask for by name.
pub(crate) fn named_columns<'a>(eval: &'a EvalSettings, plugins: &'a Plugins) -> Vec<&'a str> {
    let of_plugins = plugins.iter().flat_map(|plugin| &plugin.info().columns);
    of_plugins.chain(eval.eval_filter.keys()).map(String::as_str).collect()
}

/// Every row of a file.
#[cfg(feature = "train")]
pub(crate) fn read_tasks(
    path: &Path,
    settings: &DatasetSettings,
    named: &[&str],
    prompts: PromptSource,
) -> Result<Vec<PackedTask>> {
    let needs_prompts = prompts == PromptSource::Rows;
    let reader = TaskReader::new(settings, named)?;
    let required = (needs_prompts && settings.prompt_template.is_none()).then_some(settings.prompt_column.as_str());
    let task = |mut row: Row| {
        reader.match_case(&mut row);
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
        if needs_prompts && settings.task_format != TaskFormat::V1 {
            chat::tools(&row.columns).map_err(|problem| row.error(path, &problem))?;
        }
        reader.task(row, path)
    };
    let mut tasks = Vec::new();
    for_each_row(path, required, settings.task_format, &mut |row| {
        tasks.push(PackedTask::new(&task(row)?));
        Ok(())
    })?;
    Ok(tasks)
}
