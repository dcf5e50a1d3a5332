//! One list of tasks.

use super::repeats::TaskKey;
use crate::Result;
use crate::data::PackedTask;
use crate::env::source::EnvironmentSource;
use crate::plugins::Plugins;
use crate::rng::{Purpose, key, shuffled};
use crate::types::{Prompt, Split, Task};

/// As many tasks as a source has that makes them from seeds.
pub(crate) const ENDLESS: u64 = u32::MAX as u64;

/// How many of a plugin's tasks are looked at to learn what they are like.
pub(crate) const PROBED: u64 = 16;

/// One to train on is never empty.
pub(crate) enum TaskSource {
    Rows(Vec<PackedTask>),
    /// Empty tasks, for an environment that makes its episodes from the seed alone.
    Seeded(Split),
    /// Holds its own `Plugins`, so that the tasks stay those of the version that the run began with.
    Plugin {
        plugins: Plugins,
        name: String,
        split: Split,
        count: u64,
    },
}

impl TaskSource {
    pub fn of_tasks(tasks: &[Task]) -> Self {
        Self::Rows(tasks.iter().map(PackedTask::new).collect())
    }

    pub fn of_plugins(plugins: &Plugins, names: &[&str], split: Split) -> Result<Vec<Self>> {
        let mut sources = Vec::new();
        for plugin in plugins.iter().filter(|plugin| names.contains(&plugin.name())) {
            let name = plugin.name().to_owned();
            let count = plugin.task_count(split)?;
            if count > 0 {
                sources.push(Self::Plugin { plugins: plugins.clone(), name, split, count });
            }
        }
        Ok(sources)
    }

    pub fn task_key(&self, environment: Option<&EnvironmentSource>) -> Result<TaskKey> {
        Ok(match (environment, self) {
            (None, _) => TaskKey::Prompt,
            (Some(_), Self::Rows(rows)) => TaskKey::of_environment_rows(rows),
            (Some(_), _) => TaskKey::of_environment_tasks(self.sample(PROBED)?.into_iter()),
        })
    }

    /// At most this many of its tasks, and the same ones whatever the seed.
    pub fn sample(&self, most: u64) -> Result<Vec<Task>> {
        (0..most.min(self.count())).map(|turn| self.at_turn(0, 0, turn)).collect()
    }

    pub fn rows(&self) -> &[PackedTask] {
        match self {
            Self::Rows(rows) => rows,
            _ => &[],
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Rows(rows) => rows.len() as u64,
            Self::Seeded(_) => ENDLESS,
            Self::Plugin { count, .. } => *count,
        }
    }

    /// The task that source number `which` gives when it is asked for the `turn`th time.
    pub fn at_turn(&self, seed: u64, which: u64, turn: u64) -> Result<Task> {
        let order = key(seed, Purpose::TaskOrder, &[which, turn / self.count()]);
        self.get(shuffled(order, self.count(), turn % self.count()))
    }

    pub fn get(&self, index: u64) -> Result<Task> {
        match self {
            Self::Rows(rows) => Ok(rows[index as usize].unpack()),
            Self::Seeded(split) => {
                let mut task = Task::new(format!("{}-{index}", split.as_str()), Prompt::Text(String::new()));
                task.data.insert("split".into(), split.as_str().into());
                Ok(task)
            }
            Self::Plugin { plugins, name, split, .. } => {
                Ok(plugins.get(name).expect("the name came from these plugins").task(*split, index)?)
            }
        }
    }
}
