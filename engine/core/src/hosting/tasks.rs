//! The tasks that a client can pick from: those that a run would give the environment.

use std::sync::Arc;

use crate::Result;
use crate::config::Settings;
use crate::data::PackedTask;
use crate::data::prompt::{self, ModelKind};
use crate::env::source::EnvironmentSource;
use crate::plugins::{LoadedPlugin, Plugins};
use crate::tasks::repeats::TrainedOn;
use crate::tasks::split::TaskSplit;
use crate::types::{Failure, Prompt, Split, Task};

pub(super) struct HostedTasks {
    train: TaskList,
    eval: TaskList,
    settings: Settings,
    model: ModelKind,
}

enum TaskList {
    Rows(Vec<PackedTask>),
    /// Each with its number of tasks. They follow one another.
    Plugins(Vec<(Arc<LoadedPlugin>, u64)>),
}

impl HostedTasks {
    pub fn choose(settings: &Settings, plugins: &Plugins, environment: &EnvironmentSource) -> Result<Self> {
        let mut names = settings.dataset.tasks.as_slice();
        if names.is_empty()
            && let EnvironmentSource::Plugin(name) = environment
        {
            names = std::slice::from_ref(name);
        }
        let server_lists_tasks =
            names.is_empty() && matches!(environment, EnvironmentSource::Remote(remote) if !remote.tasks().is_empty());
        let mut train = TaskList::of_plugins(plugins, names, Split::Train)?;
        let mut eval = TaskList::of_plugins(plugins, names, Split::Eval)?;
        let trains_on_rows = settings.dataset.data.is_some() || settings.native.tasks.is_some() || server_lists_tasks;
        if trains_on_rows || settings.eval.eval_data.is_some() {
            let TaskSplit { training, held_out, .. } =
                TaskSplit::choose(settings, plugins, Some(environment), &TrainedOn::default())?;
            eval = TaskList::Rows(held_out.iter().map(PackedTask::new).collect());
            if trains_on_rows {
                train = TaskList::Rows(training.rows().cloned().collect());
            }
        }
        Ok(Self { train, eval, settings: settings.clone(), model: ModelKind::without_loading(&settings.policy) })
    }

    pub fn count(&self, split: Split) -> u64 {
        match self.list(split) {
            TaskList::Rows(rows) => rows.len() as u64,
            TaskList::Plugins(plugins) => plugins.iter().map(|(_, count)| *count).fold(0, u64::saturating_add),
        }
    }

    /// Whether the environment makes these episodes from the seed alone.
    pub fn is_seeded(&self, split: Split) -> bool {
        self.count(Split::Train) == 0 && self.count(split) == 0
    }

    /// `index` is below [`Self::count`], or else `None` for an empty task.
    pub fn get(&self, split: Split, index: Option<u64>, seed: u64) -> Result<Task, Failure> {
        let task = match (self.list(split), index) {
            (TaskList::Rows(rows), Some(index)) => rows[index as usize].unpack(),
            (TaskList::Plugins(plugins), Some(index)) => plugins_task(plugins, split, index)?,
            (_, None) => {
                let mut task = Task::new(format!("{}-{seed}", split.as_str()), Prompt::Text(String::new()));
                task.data.insert("split".into(), split.as_str().into());
                task
            }
        };
        Ok(prompt::for_environment(task, &self.settings.dataset, self.model))
    }

    fn list(&self, split: Split) -> &TaskList {
        if split == Split::Train { &self.train } else { &self.eval }
    }
}

impl TaskList {
    fn of_plugins(plugins: &Plugins, names: &[String], split: Split) -> Result<Self> {
        let named = plugins.shared().filter(|plugin| names.iter().any(|name| name == plugin.name()));
        let counted = named.map(|plugin| Ok((Arc::clone(plugin), plugin.task_count(split)?)));
        Ok(Self::Plugins(counted.collect::<Result<_>>()?))
    }
}

fn plugins_task(plugins: &[(Arc<LoadedPlugin>, u64)], split: Split, mut index: u64) -> Result<Task, Failure> {
    for (plugin, count) in plugins {
        if index < *count {
            return plugin.component.task(split, index);
        }
        index -= count;
    }
    unreachable!("the index is below the number of tasks")
}
