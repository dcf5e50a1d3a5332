//! Refuses a plugin that applies to no task, or needs a column that none has. One task is enough to keep it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::slice;

use rollout_sandbox::printable;

use crate::config::{Settings, table_name};
use crate::data::{PackedTask, files, for_each_row};
use crate::plugins::columns::columns_of;
use crate::plugins::swap::trial_reply;
use crate::plugins::{LoadedPlugin, Plugins};
use crate::tasks::training::TrainingTasks;
use crate::types::{Group, Rollout, Task, applies};
use crate::{Error, Remedy, Result};

pub(crate) struct Relevance<'a> {
    pub settings: &'a Settings,
    pub training: &'a TrainingTasks,
    pub held_out: Vec<&'a Task>,
}

impl Relevance<'_> {
    /// A plugin may pass over a made-up reply for the reply's sake, so it is refused only if it also lacks a column.
    pub fn check_before_loading(&self, plugins: &Plugins) -> Result<()> {
        for plugin in plugins.rewards().filter(|plugin| !plugin.info().columns.is_empty()) {
            self.require_columns(plugin)?;
            let mut unseen: BTreeSet<&String> = plugin.info().columns.iter().collect();
            self.expect_a_task(plugin, |task| {
                unseen.retain(|column| task.column(column).is_none_or(serde_json::Value::is_null));
                unseen.is_empty() || applies_to(plugin, task, &[trial_reply()])
            })?;
        }
        Ok(())
    }

    fn require_columns(&self, plugin: &LoadedPlugin) -> Result<()> {
        let required = &plugin.info().required_columns;
        let has_all = |present: &BTreeSet<String>| required.iter().all(|column| present.contains(column));
        let mut present = columns_of(self.held_out());
        let mut training = self.training.all(self.settings.training.max_steps).peekable();
        if training.peek().is_none() && !has_all(&present) {
            present.extend(self.columns_in_evaluated_data(required)?);
        }
        while !has_all(&present)
            && let Some(task) = training.next()
        {
            present.extend(columns_of([&task?]));
        }
        plugin.require_columns(&present)
    }

    /// An evaluation keeps only some of its file's rows, and may keep none of those that have a rare column.
    fn columns_in_evaluated_data(&self, wanted: &[String]) -> Result<BTreeSet<String>> {
        let settings = self.settings;
        let paths = match (&settings.eval.eval_data, &settings.dataset.data) {
            (Some(source), _) => files(source, &settings.dataset, &settings.eval.eval_split)?,
            (None, Some(source)) => files(source, &settings.dataset, &settings.dataset.data_split)?,
            (None, None) => Vec::new(),
        };
        let wanted: Vec<&str> = wanted.iter().map(String::as_str).collect();
        let mut present = BTreeSet::new();
        for path in paths {
            for_each_row(&path, None, settings.dataset.task_format, &mut |mut row| {
                row.match_case(&wanted);
                present.extend(row.columns.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name));
                Ok(())
            })?;
        }
        Ok(present)
    }

    fn held_out(&self) -> impl Iterator<Item = &Task> {
        self.held_out.iter().copied()
    }

    /// A warning for each plugin whose columns some rows have and others wholly lack, and for each misspelt column.
    pub fn rows_without_columns(&self, plugins: &Plugins) -> Vec<String> {
        let rows = self.training.rows().count();
        let warning = |plugin: &LoadedPlugin| {
            let columns = &plugin.info().columns;
            let is_bare = |row: &&PackedTask| {
                let task = row.unpack();
                columns.iter().all(|name| task.column(name).is_none_or(serde_json::Value::is_null))
            };
            let mut bare = self.training.rows().filter(is_bare);
            let first = printable(bare.next()?.id());
            let count = 1 + bare.count();
            (count < rows).then(|| {
                format!("{count} of {rows} training rows have none of the columns {columns:?} that `{}` reads, such as {first}", plugin.name())
            })
        };
        let mut present = columns_of(self.training.rows().map(PackedTask::unpack));
        present.extend(columns_of(self.held_out()));
        let misspelt = plugins.iter().flat_map(|plugin| plugin.misspelt_columns(&present));
        plugins
            .rewards()
            .filter(|plugin| !plugin.info().columns.is_empty())
            .filter_map(warning)
            .chain(misspelt)
            .collect()
    }

    /// For a plugin that applied to nothing in `groups`, tries the model's own replies on every task.
    pub fn check_after_first_step(&self, plugins: &Plugins, groups: &[Group]) -> Result<()> {
        for (index, plugin) in plugins.rewards().enumerate() {
            if !groups.iter().flat_map(|group| &group.outcomes).any(|outcomes| applies(&outcomes[index])) {
                let mut replies = groups.iter().flat_map(|group| &group.rollouts).cycle();
                self.expect_a_task(plugin, |task| {
                    let reply = replies.next().map(slice::from_ref).unwrap_or_default();
                    applies_to(plugin, task, reply) || applies_to(plugin, task, &[trial_reply()])
                })?;
            }
        }
        Ok(())
    }

    fn expect_a_task(&self, plugin: &LoadedPlugin, mut suits: impl FnMut(&Task) -> bool) -> Result<()> {
        let held_out = self.held_out().map(|task| Ok(Cow::Borrowed(task)));
        let training = self.training.all(self.settings.training.max_steps).map(|task| task.map(Cow::Owned));
        let mut columns = BTreeSet::new();
        for task in held_out.chain(training) {
            let task = task?;
            if suits(&task) {
                return Ok(());
            }
            columns.extend(task.data.keys().cloned());
        }
        let nearest =
            plugin.missing_columns(&columns).map(|(column, name)| format!(" The nearest to {column:?} is {name:?}."));
        let nearest: String = nearest.collect();
        let switch_off = Remedy::Set { key: format!("{}.enabled", table_name(plugin.name())), value: "false".into() };
        Err(Error::bad_plugin(format!(
            "the plugin `{}` applies to no task. {}, and the tasks have {columns:?}.{nearest}",
            plugin.name(),
            plugin.columns_read(),
        ))
        .with_plugin(plugin.name())
        .with_remedies([Remedy::Other("give it tasks that suit it".into()), switch_off]))
    }
}

fn applies_to(plugin: &LoadedPlugin, task: &Task, rollouts: &[Rollout]) -> bool {
    plugin.component.evaluate(task, rollouts).iter().any(applies)
}
