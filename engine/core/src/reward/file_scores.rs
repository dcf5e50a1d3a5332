//! Scores a file of ready-made completions.

use std::{collections::VecDeque, path::Path, vec};

use super::completions::{CompletionGroup, OldRewards, read_groups};
use super::scorer::{PendingGroup, Scorer};
use super::spec::{RewardSpec, total_reward};
use crate::plugins::{PluginError, Plugins, load_plugins};
use crate::types::Outcome;
use crate::{Config, Result};

/// Enough to keep the workers busy past a slow call, and few enough that dropping the iterator soon ends the work.
const GROUPS_AHEAD: usize = 256;
/// Of their packed tasks, once each worker has a group. Unpacked, nested columns take many times as much.
const BYTES_AHEAD: usize = 2 << 20;

/// The scores of a data file's rows, in order, as they become ready. No policy is loaded.
pub struct FileScores {
    plugins: Plugins,
    scorer: Scorer,
    waiting: vec::IntoIter<CompletionGroup>,
    running: VecDeque<RunningGroup>,
    /// The sum of their `task_bytes`.
    running_bytes: usize,
    ready: vec::IntoIter<ScoredRow>,
    old_rewards: OldRewards,
}

struct RunningGroup {
    lines: Vec<usize>,
    task_bytes: usize,
    pending: PendingGroup,
}

/// What the plugins made of one row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScoredRow {
    /// The row's line in its file, counted from 1.
    pub line: usize,
    /// The weighted sum. `None` if no plugin applies, or if any failed.
    pub reward: Option<f64>,
    /// For a line of a run's `samples.jsonl`, the reward that it had in the run, if it had one.
    pub old_reward: Option<Option<f64>>,
    /// One for each of [`FileScores::plugins`].
    pub outcomes: Vec<Outcome>,
}

impl FileScores {
    /// Loads the plugins of `config` and checks every row of the file.
    pub fn open(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::open_with_notes(path, config, |_| ())
    }

    /// As [`Self::open`]. While a model for the plugins loads or downloads, `notes` gets lines to show, on any thread.
    pub fn open_with_notes(
        path: impl AsRef<Path>,
        config: &Config,
        notes: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        let settings = &config.settings;
        let mut plugins = load_plugins(&settings.plugin_paths, settings, Box::new(notes))?;
        if !plugins.gives_reward() {
            return Err(PluginError::Usage("none of the plugins is a reward. Add one that scores".to_owned()).into());
        }
        let (groups, old_rewards) = read_groups(path.as_ref(), &plugins, settings)?;
        plugins.check_columns(groups.iter().map(|group| group.task.unpack()))?;
        Ok(Self {
            waiting: groups.into_iter(),
            old_rewards,
            scorer: Scorer::new(settings.hardware.threads)?,
            plugins,
            running: VecDeque::new(),
            running_bytes: 0,
            ready: vec::IntoIter::default(),
        })
    }

    /// The name of each plugin that scores, with the columns that it reads.
    pub fn plugins(&self) -> impl Iterator<Item = (&str, &[String])> {
        let native = self.plugins.native().rewards.iter().map(|reward| (reward.name.as_str(), &[][..]));
        self.plugins.rewards().map(|plugin| (plugin.name(), plugin.info().columns.as_slice())).chain(native)
    }

    /// What a user should be told about the plugins, though they loaded.
    pub fn warnings(&self) -> &[String] {
        self.plugins.warnings()
    }

    fn has_room(&self) -> bool {
        let groups = self.running.len();
        groups < GROUPS_AHEAD && (groups <= self.scorer.threads() || self.running_bytes < BYTES_AHEAD)
    }

    fn next_group(&mut self) -> Option<Vec<ScoredRow>> {
        while self.has_room()
            && let Some(CompletionGroup { task, lines, rollouts }) = self.waiting.next()
        {
            let mut pending = self.scorer.group(&self.plugins, task.unpack(), rollouts.len());
            rollouts.into_iter().enumerate().for_each(|(index, rollout)| pending.submit(index, rollout));
            self.running_bytes += task.size();
            self.running.push_back(RunningGroup { lines, task_bytes: task.size(), pending });
        }
        let RunningGroup { lines, task_bytes, pending } = self.running.pop_front()?;
        self.running_bytes -= task_bytes;
        let specs = RewardSpec::of_plugins(&self.plugins);
        let rows = lines.into_iter().zip(pending.wait());
        Some(
            rows.map(|(line, outcomes)| ScoredRow {
                line,
                reward: total_reward(&outcomes, &specs),
                old_reward: self.old_rewards.get(&line).copied(),
                outcomes,
            })
            .collect(),
        )
    }
}

impl Iterator for FileScores {
    type Item = ScoredRow;

    fn next(&mut self) -> Option<ScoredRow> {
        if self.ready.len() == 0 {
            self.ready = self.next_group()?.into_iter();
        }
        self.ready.next()
    }
}
