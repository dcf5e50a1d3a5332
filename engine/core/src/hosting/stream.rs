//! Rewards for a trainer outside the engine, which sends its rows as it samples them.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::stream_monitor::StreamMonitor;
use crate::config::Settings;
use crate::data::Row;
use crate::events::Notes;
use crate::plugins::PluginError;
use crate::plugins::models::HostModels;
use crate::plugins::swap::{RECENT_CALLS, Recent, Reloader, Swapper, Version, Watcher, changes};
use crate::reward::completions::{CompletionGroup, Grouper};
use crate::reward::recorded::Recorded;
use crate::reward::scorer::PendingGroup;
use crate::reward::set::RewardSet;
use crate::reward::spec::total_reward;
use crate::types::{Group, Outcome, Trajectory};
use crate::{Config, Error, Result};

/// Stands for a file's name, in errors and in the ids of tasks.
const SOURCE: &str = "input";
/// TRL's name, which it keeps out of a data set's columns.
const TOKEN_IDS: &str = "completion_ids";

/// Scores rows as they come, by the rules of a run: changed plugins are swapped in, and a failed call is worth what
/// its `on_failure` says. No policy is loaded.
///
/// ```no_run
/// use rollout_engine::{Config, ScoreRequest, StreamScorer};
/// use serde_json::json;
///
/// let config = Config::builder().plugins(["builtin:answer"]).build()?;
/// let mut scorer = StreamScorer::load(&config, |note| eprintln!("{note}"))?;
/// let group = ["4", "5"].map(|reply| json!({"completion": reply, "answer": 4}));
/// for row in scorer.score(vec![ScoreRequest::batch(1, group.into())])?.flatten() {
///     println!("{:?}", row?.training_reward);
/// }
/// # Ok::<(), rollout_engine::Error>(())
/// ```
pub struct StreamScorer {
    settings: Settings,
    rewards: RewardSet,
    watcher: Watcher,
    monitor: StreamMonitor,
    /// The latest groups, newest first, on which new versions are tried.
    recent: VecDeque<Group>,
    rows: u64,
    /// Those that some row has had, if only as null.
    columns: BTreeSet<String>,
    has_warned_of_columns: bool,
}

/// Rows that are answered together. Each is an object as in a file for [`FileScores`](crate::FileScores), and may
/// have `completion_ids`: the completion's token ids, or their number.
#[derive(Clone, Debug)]
pub struct ScoreRequest {
    line: usize,
    rows: Vec<Value>,
    is_batch: bool,
}

impl ScoreRequest {
    /// One row, which is a group of its own. Messages name it by `line`.
    pub fn row(line: usize, row: Value) -> Self {
        Self { line, rows: vec![row], is_batch: false }
    }

    /// One step's rows. Neighbours that differ only in their completions are a group.
    pub fn batch(line: usize, rows: Vec<Value>) -> Self {
        Self { line, rows, is_batch: true }
    }
}

/// What the rewards made of one row of a [`ScoreRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StreamedRow {
    /// The weighted sum. `None` if no reward applies, or if any failed.
    pub reward: Option<f64>,
    /// The number to train on: `reward`, or what `on_failure` makes of a failure. `None` only if no reward applies.
    pub training_reward: Option<f64>,
    /// For a line of a run's `samples.jsonl`, the reward that it had in the run, if it had one.
    pub old_reward: Option<Option<f64>>,
    /// By name: the plugins, then the native rewards.
    pub outcomes: Vec<(String, Outcome)>,
    /// Why a run would end with this request, as `on_failure` or `max_failed_steps` asks.
    pub stop: Option<String>,
}

/// A request whose rows have been read.
struct Batch {
    /// For each row, its old reward or what is wrong with it. The good ones are the groups' rollouts, in order.
    rows: Vec<Result<Option<Option<f64>>>>,
    groups: Vec<Group>,
    is_step: bool,
}

impl StreamScorer {
    /// Loads the plugins of `config`, and starts to watch them. `notes` gets warnings and swaps, on any thread.
    pub fn load(config: &Config, notes: impl Fn(&str) + Send + Sync + 'static) -> Result<Self> {
        let settings = config.settings.clone();
        let notes = Arc::new(notes);
        let shared_notes = || -> Notes {
            let notes = Arc::clone(&notes);
            Box::new(move |note| notes(note))
        };
        let (reloader, plugins) = Reloader::load(config.clone(), HostModels::new(&settings, shared_notes()))?;
        if !plugins.gives_reward() {
            return Err(PluginError::Usage("none of the plugins is a reward. Add one that scores".to_owned()).into());
        }
        let monitor = StreamMonitor::new(shared_notes());
        plugins.warnings().iter().for_each(|warning| monitor.warn(warning));
        Ok(Self {
            rewards: RewardSet::new(plugins, None, settings.hardware.threads)?,
            watcher: Watcher::start(reloader, Vec::new(), Swapper::new())?,
            settings,
            monitor,
            recent: VecDeque::new(),
            rows: 0,
            columns: BTreeSet::new(),
            has_warned_of_columns: false,
        })
    }

    /// Takes in the plugins that have changed, and scores all of `requests` in parallel with the same versions.
    ///
    /// It gives each request's rows in turn, as soon as they are ready. A row that cannot be read is an error of its
    /// own, and costs the others nothing.
    pub fn score(&mut self, requests: Vec<ScoreRequest>) -> Result<impl Iterator<Item = Vec<Result<StreamedRow>>>> {
        let batches = requests.into_iter().map(|request| self.read(request)).collect::<Result<Vec<_>>>()?;
        self.swap_plugins(&batches)?;
        let start = |batch: Batch| {
            let pending = Vec::from_iter(batch.groups.iter().map(|group| self.submit(group)));
            (batch, pending)
        };
        let running = Vec::from_iter(batches.into_iter().map(start));
        Ok(running.into_iter().map(|(batch, pending)| self.wait(batch, pending)))
    }

    /// Ends the stream, with the warnings that its last rows call for.
    pub fn finish(mut self) {
        self.monitor.warn_of_idle_plugins(self.rewards.plugins());
    }

    fn read(&mut self, ScoreRequest { line, rows, is_batch }: ScoreRequest) -> Result<Batch> {
        let path = Path::new(SOURCE);
        let mut grouper = Grouper::new(path, self.rewards.plugins(), &self.settings)?.for_batch(self.rows);
        self.rows += rows.len() as u64;
        let add = |(index, value): (usize, Value)| {
            let mut row = Row::new(path, line, is_batch.then_some(index + 1), value)?;
            let tokens = take_tokens(&mut row).map_err(|problem| row.error(path, problem))?;
            let old_reward = Recorded::is_in(&row.columns).then(|| row.columns.get("reward").and_then(Value::as_f64));
            grouper.add(row)?;
            let added = grouper.groups.last_mut().and_then(|group| group.rollouts.last_mut());
            if let Some((rollout, tokens)) = added.zip(tokens) {
                rollout.tokens = tokens;
            }
            Ok(old_reward)
        };
        let rows = rows.into_iter().enumerate().map(add).collect();
        let group = |CompletionGroup { task, rollouts, .. }| Group {
            task: Arc::new(task.unpack()),
            trajectories: vec![Trajectory::default(); rollouts.len()],
            rollouts,
            outcomes: Vec::new(),
        };
        Ok(Batch { rows, groups: grouper.groups.into_iter().map(group).collect(), is_step: is_batch })
    }

    /// The rows that are about to be scored count as recent, so that even the first ones try a new version.
    fn swap_plugins(&mut self, batches: &[Batch]) -> Result<()> {
        for group in batches.iter().flat_map(|batch| &batch.groups).take(RECENT_CALLS) {
            self.recent.push_front(group.clone());
        }
        self.recent.truncate(RECENT_CALLS);
        let recent = Recent::of_groups(self.recent.make_contiguous());
        let mut commits = self.watcher.commits(recent, self.settings.swap_wait)?;
        commits.ready.iter().flat_map(|plugins| plugins.warnings()).for_each(|warning| self.monitor.warn(warning));
        if commits.gave_up {
            self.monitor.note("a changed plugin is still being compiled and checked. The old version scores meanwhile");
        }
        let Some(plugins) = commits.ready.pop() else { return Ok(()) };
        let old = Version::all(self.rewards.plugins());
        for swap in changes(&old, &Version::all(&plugins), 0) {
            if swap.changes_scores {
                self.rewards.seen_scores.forget(&swap.plugin);
            }
            self.monitor.swapped(&swap);
        }
        self.rewards.replace_plugins(plugins);
        Ok(())
    }

    /// A function whose column is missing would be skipped. A trainer's batch has all its data set's columns.
    fn check_columns(&mut self, groups: &[Group], is_step: bool) -> Result<()> {
        for task in groups.iter().map(|group| &group.task) {
            self.columns.extend(task.data.keys().cloned().chain(task.level.as_ref().map(|_| "level".to_owned())));
        }
        let mut plugins = self.rewards.plugins().rewards().filter(|_| !groups.is_empty());
        match plugins.try_for_each(|plugin| plugin.require_columns(&self.columns)) {
            Err(error) if !is_step => {
                if !std::mem::replace(&mut self.has_warned_of_columns, true) {
                    self.monitor.warn(&error.to_string());
                }
                Ok(())
            }
            checked => checked,
        }
    }

    fn submit(&self, group: &Group) -> PendingGroup {
        let mut pending = self.rewards.open_group(&group.task, group.rollouts.len());
        group.rollouts.iter().enumerate().for_each(|(index, rollout)| pending.submit(index, rollout.clone()));
        pending
    }

    fn wait(&mut self, batch: Batch, pending: Vec<PendingGroup>) -> Vec<Result<StreamedRow>> {
        let Batch { rows, mut groups, is_step } = batch;
        groups.iter_mut().zip(pending).for_each(|(group, pending)| group.outcomes = pending.wait());
        self.rewards.record_scores(&groups);
        let checked = self.monitor.check(&groups, is_step, &self.rewards);
        let stop = self.check_columns(&groups, is_step).and(checked).err().as_ref().map(Error::to_string);

        let specs = self.rewards.specs();
        let accounting = self.rewards.accounting();
        let mut scored = groups.into_iter().flat_map(|group| {
            let rewards = accounting.plain_rewards(&group.outcomes);
            group.outcomes.into_iter().zip(rewards)
        });
        let mut answer = |old_reward| {
            let (outcomes, training_reward) = scored.next().expect("each row that was read is in a group");
            StreamedRow {
                reward: total_reward(&outcomes, specs),
                training_reward,
                old_reward,
                outcomes: specs.iter().map(|spec| spec.name.clone()).zip(outcomes).collect(),
                stop: stop.clone(),
            }
        };
        rows.into_iter().map(|row| row.map(&mut answer)).collect()
    }
}

fn take_tokens(row: &mut Row) -> Result<Option<u32>, &'static str> {
    let count = match row.columns.shift_remove(TOKEN_IDS) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(ids)) => Some(ids.len() as u64),
        Some(count) => count.as_u64(),
    };
    let count = count.and_then(|count| u32::try_from(count).ok());
    count.map(Some).ok_or("`completion_ids` must be the list of the completion's token ids, or their number")
}
