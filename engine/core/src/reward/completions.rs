//! Reads a file of ready-made completions into groups to score.

use std::collections::HashMap;
use std::mem::take;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::recorded::{GroupKey, Recorded};
use crate::config::Settings;
use crate::data::prompt::{self, ModelKind};
use crate::data::{PackedTask, Row, TaskReader, chat, files, for_each_row, named_columns};
use crate::plugins::Plugins;
use crate::types::{Rollout, Split, Task};
use crate::{Error, Result};

/// Rollouts of one task, each with the line that it came from.
pub(crate) struct CompletionGroup {
    pub task: PackedTask,
    pub lines: Vec<usize>,
    pub rollouts: Vec<Rollout>,
}

/// The `task` column of a row that points to one of a plugin's own tasks.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OwnTask {
    plugin: String,
    split: Split,
    index: u64,
}

/// By line, the rewards that a run gave to the samples that it recorded.
pub(super) type OldRewards = HashMap<usize, Option<f64>>;

pub(super) fn read_groups(
    source: &Path,
    plugins: &Plugins,
    settings: &Settings,
) -> Result<(Vec<CompletionGroup>, OldRewards)> {
    let mut groups = Vec::new();
    let mut old_rewards = OldRewards::new();
    let files = files(source, &settings.dataset, &settings.dataset.data_split)?;
    for path in &files {
        let mut grouper = Grouper::new(path, plugins, settings)?;
        // A line names a row only within one file, and only if it holds no other.
        let mut lines_name_rows = files.len() == 1;
        for_each_row(path, Some("completion"), settings.dataset.task_format, &mut |row| {
            lines_name_rows &= row.item.is_none();
            if Recorded::is_in(&row.columns) {
                old_rewards.insert(row.line, row.columns.get("reward").and_then(Value::as_f64));
            }
            grouper.add(row)
        })?;
        if !lines_name_rows {
            old_rewards.clear();
        }
        groups.append(&mut grouper.groups);
    }
    if groups.is_empty() {
        return Err(
            Error::bad_data(format!("{} has no rows. Add one with a `completion`", source.display())).with_path(source)
        );
    }
    Ok((groups, old_rewards))
}

/// Puts a file's rows into groups. Each is a group of its own, unless a reward is groupwise: then neighbours with the
/// same task join. A run's samples keep the groups that they had.
pub(crate) struct Grouper<'a> {
    pub groups: Vec<CompletionGroup>,
    path: &'a Path,
    plugins: &'a Plugins,
    settings: &'a Settings,
    reader: TaskReader<'a>,
    model: ModelKind,
    rows: u64,
    joins_neighbours: bool,
    /// The last group's key and task, if further rows may join it.
    open: Option<(Option<GroupKey>, Task)>,
}

impl<'a> Grouper<'a> {
    pub fn new(path: &'a Path, plugins: &'a Plugins, settings: &'a Settings) -> Result<Self> {
        Ok(Self {
            groups: Vec::new(),
            path,
            plugins,
            settings,
            reader: TaskReader::new(&settings.dataset, &named_columns(&settings.eval, plugins))?,
            model: ModelKind::without_loading(&settings.policy),
            rows: 0,
            joins_neighbours: plugins.is_groupwise(),
            open: None,
        })
    }

    /// For a batch that follows `earlier_rows` others. Its groups form whatever the rewards are, as a trainer's do.
    #[cfg(feature = "train")]
    pub fn for_batch(self, earlier_rows: u64) -> Self {
        Self { rows: earlier_rows, joins_neighbours: true, ..self }
    }

    pub fn add(&mut self, mut row: Row) -> Result<()> {
        let path = self.path;
        let dataset = &self.settings.dataset;
        let line = row.line;
        let seed = rollout_seed(self.settings.seed, self.rows);
        self.rows += 1;
        let (key, task, rollout) = if Recorded::is_in(&row.columns) {
            let recorded = Recorded::read(take(&mut row.columns), seed).map_err(|problem| row.error(path, &problem))?;
            (Some(recorded.group), recorded.task, recorded.rollout)
        } else {
            self.reader.match_case(&mut row);
            let rollout = take_completion(&mut row).map_err(|problem| row.error(path, &problem))?;
            let task = prompt::for_rewards(task_of(row, path, self.plugins, &self.reader)?, dataset, self.model);
            let rollout = prompt::with_prefill(rollout, &task.prompt, dataset);
            (None, task, rollout.with_seed(seed))
        };
        match (self.groups.last_mut(), &self.open) {
            (Some(group), Some((open_key, open)))
                if key == *open_key && open.prompt == task.prompt && open.data == task.data =>
            {
                group.lines.push(line);
                group.rollouts.push(rollout);
            }
            _ => {
                let group =
                    CompletionGroup { task: PackedTask::new(&task), lines: vec![line], rollouts: vec![rollout] };
                self.groups.push(group);
                self.open = self.joins_neighbours.then_some((key, task));
            }
        }
        Ok(())
    }
}

/// The row's own task, or the plugin's task that it points to.
pub(crate) fn task_of(row: Row, path: &Path, plugins: &Plugins, reader: &TaskReader) -> Result<Task> {
    let Some(pointer) = row.columns.get("task").filter(|task| task.get("plugin").is_some()) else {
        return reader.task(row, path);
    };
    let mut task = own_task(pointer, plugins).map_err(|problem| row.error(path, &problem))?;
    for (name, value) in row.columns.into_iter().filter(|(name, _)| name != "task") {
        task.data.entry(name).or_insert(value);
    }
    Ok(task)
}

fn take_completion(row: &mut Row) -> Result<Rollout, String> {
    const FORMS: &str =
        r#"`completion` must be a string, or a list of messages such as [{"role": "assistant", "content": "..."}]"#;
    match row.columns.shift_remove("completion") {
        Some(Value::String(reply)) => Ok(Rollout::reply(reply)),
        Some(Value::Array(messages)) if !messages.is_empty() => {
            chat::messages(messages).map(Rollout::new).map_err(|cause| format!("{FORMS} ({cause})"))
        }
        Some(_) => Err(FORMS.to_owned()),
        None => {
            let columns: Vec<&String> = row.columns.keys().collect();
            Err(format!("this row has no `completion`, the text to score. Its columns are {columns:?}"))
        }
    }
}

fn own_task(pointer: &Value, plugins: &Plugins) -> Result<Task, String> {
    let OwnTask { plugin: name, split, index } = OwnTask::deserialize(pointer).map_err(|error| {
        format!(r#"a plugin's own `task` is written {{"plugin": "sql", "split": "eval", "index": 0}} ({error})"#)
    })?;
    let plugin = plugins.get(&name).ok_or_else(|| format!("`{name}` is not among the enabled plugins; add it"))?;
    let count = plugin.task_count(split).map_err(|error| error.to_string())?;
    if index >= count {
        return Err(format!(
            "`{name}` has {count} {} tasks, counted from 0, so none has index {index}",
            split.as_str()
        ));
    }
    plugin.task(split, index).map_err(|error| error.to_string())
}

/// The factor is odd, so no two rows share a seed, and large, so that neighbours' seeds look unrelated.
fn rollout_seed(seed: u64, position: u64) -> u64 {
    (seed.rotate_left(32) ^ position).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}
