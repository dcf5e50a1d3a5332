//! Which tasks are held out. Every task with the same prompt as one of them is kept from training.

use std::collections::{BTreeSet, HashSet};
use std::slice;

use super::repeats::{TaskKey, TrainedOn};
use super::source::{PROBED, TaskSource};
use crate::config::{Settings, TaskFormat};
use crate::data::PackedTask;
use crate::rng::{Purpose, key, shuffled};
use crate::types::{Task, as_text};
use crate::{Error, Result};

/// How many tasks of plugins `eval_filter` looks through for each one that is wanted.
const TRIES: usize = 100;
/// Where a plugin's two splits are one list, how many of its tasks `eval_share` divides.
const SHARED_OUT: u64 = 1000;

pub(crate) struct HeldOutPicker<'a> {
    settings: &'a Settings,
    task_key: TaskKey,
    trained: &'a TrainedOn,
    /// The digests of the tasks that must not be trained on.
    reserved: HashSet<u64>,
    /// What became of repeats.
    remarks: Vec<String>,
}

impl<'a> HeldOutPicker<'a> {
    pub fn new(settings: &'a Settings, task_key: TaskKey, trained: &'a TrainedOn) -> Self {
        Self { settings, task_key, trained, reserved: HashSet::new(), remarks: Vec::new() }
    }

    pub fn into_reserved(self) -> HashSet<u64> {
        self.reserved
    }

    pub fn describe(&self, held_out: &[Task]) -> String {
        let origin = self.settings.eval.eval_data.as_ref().map(|path| format!(" from {}", path.display()));
        let filter = if self.settings.eval.eval_filter.is_empty() { "" } else { " that pass `eval_filter`" };
        let remarks: String = self.remarks.iter().map(|remark| format!("; {remark}")).collect();
        format!("{} held-out tasks{}{filter}{remarks}", held_out.len(), origin.unwrap_or_default())
    }

    /// Takes `eval_share` of the different prompts out of `rows`, and gives the first row of each.
    pub fn share_of(&mut self, rows: &mut Vec<PackedTask>) -> Result<Vec<Task>> {
        let keys: Vec<u64> = match self.settings.dataset.task_format {
            TaskFormat::V1 => (0..rows.len() as u64).collect(),
            TaskFormat::V2 => self.digests(rows),
        };
        let chosen = self.share(rows, &keys);
        let taken: HashSet<u64> = chosen.iter().map(|&index| keys[index]).collect();
        let held_out: Vec<PackedTask> = chosen.iter().map(|&index| rows[index].clone()).collect();
        self.remove_rows(rows, &keys, &taken, held_out.len());
        if self.settings.dataset.task_format == TaskFormat::V1 {
            self.count_leaks(&self.digests(&held_out), rows);
        }
        self.filtered(held_out.iter().map(|row| Ok(row.unpack())))
    }

    /// All rows of `eval_data` that pass the filter are kept from training, also those past `eval_tasks`.
    pub fn of_file(&mut self, mut rows: Vec<PackedTask>, training: &mut [TaskSource]) -> Result<Vec<Task>> {
        if self.settings.dataset.task_format == TaskFormat::V1 {
            let held_out = self.pick(&[TaskSource::Rows(rows)])?;
            let digests = Vec::from_iter(held_out.iter().map(|task| self.task_key.digest(task)));
            training.iter().for_each(|source| self.count_leaks(&digests, source.rows()));
            return Ok(held_out);
        }
        let passing = rows.iter().map(PackedTask::unpack).filter(|task| mismatch(task, self.settings).is_none());
        self.reserved = passing.map(|task| self.task_key.digest(&task)).collect();
        let released = self.keep_from(training)?;
        rows.retain(|row| !released.contains(&self.task_key.digest_of_row(row)));
        self.pick(&[TaskSource::Rows(rows)])
    }

    pub fn of_plugins(&mut self, evaluation: &[TaskSource], training: &mut [TaskSource]) -> Result<Vec<Task>> {
        let mut held_out = self.pick(evaluation)?;
        if self.settings.dataset.task_format != TaskFormat::V1 && !held_out.is_empty() {
            self.reserved = held_out.iter().map(|task| self.task_key.digest(task)).collect();
            let released = self.keep_from(training)?;
            held_out.retain(|task| !released.contains(&self.task_key.digest(task)));
        }
        Ok(held_out)
    }

    /// Up to `eval_tasks` tasks, evenly from the sources.
    pub fn pick(&mut self, sources: &[TaskSource]) -> Result<Vec<Task>> {
        let tries = if matches!(sources, [TaskSource::Rows(_)]) {
            usize::MAX
        } else {
            self.settings.eval.eval_tasks.max(10) * TRIES
        };
        let turns = 0..sources.iter().map(TaskSource::count).max().unwrap_or(0);
        let places = turns.flat_map(|turn| sources.iter().map(move |source| (source, turn)));
        let places = places.filter(|(source, turn)| *turn < source.count()).take(tries);
        let mut trained = 0;
        let tasks = places.map(|(source, turn)| source.get(held_out_index(source.count(), turn))).filter(|task| {
            let is_trained = task.as_ref().is_ok_and(|task| self.trained.contains(task, self.task_key));
            trained += usize::from(is_trained);
            !is_trained
        });
        let picked = self.filtered(tasks)?;
        self.remark_on_trained(trained);
        Ok(picked)
    }

    /// Removes the rows that repeat a reserved task. Where that would leave a source next to nothing, only `eval_share`
    /// of its tasks stay reserved. Returns the digests of the others.
    fn keep_from(&mut self, training: &mut [TaskSource]) -> Result<HashSet<u64>> {
        let mut released = HashSet::new();
        for source in training {
            let repeated = self.crowded_out(source)?;
            let keys = self.digests(&repeated);
            let kept: HashSet<u64> = self.share(&repeated, &keys).into_iter().map(|index| keys[index]).collect();
            released.extend(keys.into_iter().filter(|key| !kept.contains(key)));
            self.reserved.retain(|key| !released.contains(key));
            if let TaskSource::Rows(rows) = source {
                let keys = self.digests(rows);
                self.remove_rows(rows, &keys, &self.reserved.clone(), kept.len());
            }
        }
        if !released.is_empty() {
            self.remarks.push("the tasks to evaluate are those to train on, so `eval_share` divides them".into());
        }
        Ok(released)
    }

    /// The source's reserved tasks, if they are all of its rows or most of a plugin's tasks. Otherwise none.
    fn crowded_out(&self, source: &TaskSource) -> Result<Vec<PackedTask>> {
        let is_reserved = |task: &PackedTask| self.reserved.contains(&self.task_key.digest_of_row(task));
        if let TaskSource::Rows(rows) = source {
            return Ok(if rows.iter().all(is_reserved) { rows.clone() } else { Vec::new() });
        }
        let reserved_among = |most| {
            source.sample(most).map(|tasks| Vec::from_iter(tasks.iter().map(PackedTask::new).filter(is_reserved)))
        };
        let is_most = 2 * reserved_among(PROBED)?.len() as u64 > PROBED.min(source.count());
        if is_most { reserved_among(SHARED_OUT) } else { Ok(Vec::new()) }
    }

    /// The places of the first tasks of `eval_share` of the different keys. One key is always left.
    fn share(&mut self, tasks: &[PackedTask], keys: &[u64]) -> Vec<usize> {
        let mut seen = HashSet::new();
        let firsts: Vec<usize> = (0..keys.len()).filter(|&index| seen.insert(keys[index])).collect();
        let wanted = (self.settings.eval.eval_share * firsts.len() as f64).round() as usize;
        let wanted = wanted.min(self.settings.eval.eval_tasks).min(firsts.len().saturating_sub(1));
        let count = firsts.len() as u64;
        let order = (0..count).map(|nth| firsts[held_out_index(count, nth) as usize]);
        let mut trained = 0;
        let is_new = |index: &usize| {
            let is_trained = self.trained.contains(&tasks[*index].unpack(), self.task_key);
            trained += usize::from(is_trained);
            !is_trained
        };
        let chosen = order.filter(is_new).take(wanted).collect();
        self.remark_on_trained(trained);
        chosen
    }

    fn remark_on_trained(&mut self, left_out: usize) {
        if left_out > 0 {
            self.remarks.push(format!("{left_out} that the model was given to train on are left out"));
        }
    }

    /// `evaluated` of the rows that go are held out, and the rest repeat them.
    fn remove_rows(&mut self, rows: &mut Vec<PackedTask>, keys: &[u64], taken: &HashSet<u64>, evaluated: usize) {
        let mut stays = keys.iter().map(|key| !taken.contains(key));
        rows.retain(|_| stays.next() == Some(true));
        let repeats = keys.len() - rows.len() - evaluated;
        if repeats > 0 {
            self.remarks.push(format!("{repeats} rows repeat a held-out prompt, and are not trained on"));
        }
    }

    /// A run of format 1 keeps its split, though that took no heed of repeats. `held_out` are digests.
    fn count_leaks(&mut self, held_out: &[u64], rows: &[PackedTask]) {
        let training: HashSet<u64> = self.digests(rows).into_iter().collect();
        let leaks = held_out.iter().filter(|digest| training.contains(digest)).count();
        if leaks > 0 {
            self.remarks.push(format!("{leaks} of them repeat a training prompt, which a new run would prevent"));
        }
    }

    fn digests(&self, rows: &[PackedTask]) -> Vec<u64> {
        rows.iter().map(|row| self.task_key.digest_of_row(row)).collect()
    }

    /// The first `eval_tasks` that pass `eval_filter`.
    fn filtered(&self, mut tasks: impl Iterator<Item = Result<Task>>) -> Result<Vec<Task>> {
        let mut kept = Vec::new();
        let mut passed_over = BTreeSet::new();
        while kept.len() < self.settings.eval.eval_tasks
            && let Some(task) = tasks.next().transpose()?
        {
            match mismatch(&task, self.settings) {
                None => kept.push(task),
                Some(_) if passed_over.len() == 10 => {}
                Some((column, None)) => drop(passed_over.insert(format!("no {column}"))),
                Some((column, Some(value))) => drop(passed_over.insert(format!("{column} = {value:?}"))),
            }
        }
        if kept.is_empty() && !passed_over.is_empty() {
            let found = Vec::from_iter(passed_over).join(", ");
            return Err(Error::bad_setting(format!("no held-out task passes `eval_filter`. They have: {found}"))
                .with_setting("eval_filter"));
        }
        Ok(kept)
    }
}

/// The first column of `eval_filter` that the task fails, and its value there.
fn mismatch<'a>(task: &Task, settings: &'a Settings) -> Option<(&'a String, Option<String>)> {
    settings.eval.eval_filter.iter().find_map(|(column, wanted)| {
        let value = if column == "level" { task.level.clone() } else { task.column(column).and_then(as_text) };
        let wanted = wanted.as_array().map_or(slice::from_ref(wanted), Vec::as_slice);
        wanted.iter().all(|one| as_text(one) != value).then_some((column, value))
    })
}

/// The seed has no say in what is held out, so that runs compare.
pub(crate) fn held_out_index(count: u64, position: u64) -> u64 {
    shuffled(key(0, Purpose::HeldOut, &[]), count, position)
}
