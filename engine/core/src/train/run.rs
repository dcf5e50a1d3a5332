//! A run under way: evaluate, train, save, evaluate again.

use std::time::Instant;

use super::accounting::Accounting;
use super::checkpoint::{self, Checkpoint, State};
use super::episode::{Problem, recent};
use super::evaluation::{Attempts, Evaluation};
use super::events::{EvaluationReport, Event, StepReport, Subscribers};
use super::excerpts;
use super::failures::Failures;
use super::folder::RunFolder;
use super::health::Health;
use super::relevance::Relevance;
use super::summary::{Status, Summary};
use super::trainer::Trainer;
use crate::openenv::Payments;
use crate::report::LiveReport;
use crate::scoring::Plugins;
use crate::swap::{Recent, Version, Watcher, changes};
use crate::tracking::Trackers;
use crate::upload::{CheckpointUploads, upload_run};
use crate::{Error, Result};

pub(super) struct Active {
    trainer: Trainer,
    held_out: Vec<Problem>,
    /// The versions that score now.
    plugins: Plugins,
    watcher: Watcher,
    /// The rollouts that the watcher has yet to be given.
    recent: Vec<Recent>,
    /// The first evaluation's replies, which a changed reward scores again.
    before: Option<Attempts>,
    state: State,
    /// The newest.
    checkpoint: Option<Checkpoint>,
    folder: RunFolder,
    page: LiveReport,
    subscribers: Subscribers,
    trackers: Trackers,
    uploads: CheckpointUploads,
    health: Health,
    failures: Failures,
    has_announced_steps: bool,
    /// Up to when the summary's seconds count.
    counted: Instant,
}

impl Active {
    pub fn new(
        (trainer, held_out, plugins): (Trainer, Vec<Problem>, Plugins),
        (mut state, checkpoint): (State, Option<Checkpoint>),
        watcher: Watcher,
        folder: RunFolder,
        mut subscribers: Subscribers,
    ) -> Result<Self> {
        let summary = &mut state.summary;
        (summary.status, summary.error) = (Status::Running, None);
        summary.model = trainer.settings.with_absolute_paths().model;
        if summary.steps < trainer.settings.max_steps {
            summary.eval.after = None;
        }
        let mut run = Self {
            before: checkpoint.as_ref().map(Attempts::restore).transpose()?.flatten(),
            page: LiveReport::new(folder.path()),
            trackers: Trackers::start(
                &trainer.settings,
                folder.path(),
                &summary.run_id,
                summary.steps,
                &mut subscribers,
            ),
            uploads: CheckpointUploads::start(&trainer.settings, folder.path()),
            trainer,
            held_out,
            plugins,
            watcher,
            recent: Vec::new(),
            state,
            checkpoint,
            folder,
            subscribers,
            health: Health::default(),
            failures: Failures::default(),
            has_announced_steps: false,
            counted: Instant::now(),
        };
        run.trainer.seen_scores = run.state.summary.score_ranges.clone();
        if let Some((payments, paid)) = run.trainer.judge.payments().zip(run.state.payments) {
            payments.add(paid);
        }
        if let Some(before) = &run.before
            && run.state.summary.eval.before_original.is_none()
            && give_same_outcomes(&run.state.before_plugins, &run.state.plugins)
            && give_same_outcomes(&run.state.plugins, &Version::all(&run.plugins))
        {
            run.failures.note_scored(&before.sampled, &run.trainer.judge.rewards());
        }
        run.announce_swaps()?;
        run.write_summary()?;
        Ok(run)
    }

    pub fn summary(&self) -> &Summary {
        &self.state.summary
    }

    /// Whether an error came from a stop that cut sampling short.
    pub fn was_interrupted(&self) -> bool {
        self.trainer.was_interrupted
    }

    /// One step, with what is due around it. `None` if there is none to make.
    pub fn advance(&mut self) -> Result<Option<StepReport>> {
        let (step, max_steps) = (self.summary().steps, self.trainer.settings.max_steps);
        if self.trainer.stopper.is_stopped() || step == max_steps {
            return Ok(None);
        }
        // A stop may have come between the last step and its evaluation.
        self.evaluate_and_save_if_due()?;
        if !std::mem::replace(&mut self.has_announced_steps, true) {
            self.emit(&Event::Training { max_steps, steps_done: step })?;
        }
        self.adopt_changes()?;
        let report = self.step(step)?;
        match self.evaluate_and_save_if_due() {
            Err(_) if self.was_interrupted() => {}
            outcome => outcome?,
        }
        self.write_summary()?;
        self.draw(LiveReport::refresh);
        Ok(Some(report))
    }

    /// What was learnt is saved first, also when a step has failed. Then comes the last evaluation.
    pub fn end(&mut self, trained: Result<()>) -> Result<()> {
        self.watcher.close();
        let saved = if self.summary().steps > 0 { self.save_result() } else { Ok(()) };
        let is_complete = self.summary().steps == self.trainer.settings.max_steps;
        let outcome = trained.and(saved).and_then(|()| if is_complete { self.evaluate_last() } else { Ok(()) });
        let (status, outcome) = match outcome {
            Err(_) if is_complete && self.was_interrupted() => (Status::Stopped, Ok(())),
            Err(error) => (Status::Failed, Err(error)),
            Ok(()) => (if is_complete { Status::Finished } else { Status::Stopped }, Ok(())),
        };
        (self.state.summary.status, self.state.summary.error) = (status, outcome.as_ref().err().map(Error::to_string));
        let outcome = outcome.and(self.write_summary());
        self.draw(LiveReport::finish);
        self.trackers.finish(outcome.is_err(), &mut self.subscribers);
        let uploaded = self.upload(outcome.is_ok() && self.summary().is_finished());
        outcome.and(uploaded)
    }

    /// A failure leaves the run's status as it is, so that the same command only uploads.
    fn upload(&mut self, is_finished: bool) -> Result<()> {
        let warnings = self.uploads.finish();
        self.warn(&warnings);
        let mut outcome = Ok(());
        if is_finished && self.trainer.settings.push_to_hub {
            let uploaded = self.uploads.uploaded();
            outcome = upload_run(&self.trainer.settings, self.folder.path(), &uploaded, &mut self.subscribers);
        }
        if self.state.summary.count_upload(&outcome) || !warnings.is_empty() {
            self.folder.write_summary(&self.state.summary)?;
        }
        outcome
    }

    /// The only place where plugins change, so that no step is scored by two versions.
    fn adopt_changes(&mut self) -> Result<()> {
        let commits = self.watcher.commits(std::mem::take(&mut self.recent), self.trainer.settings.swap_wait)?;
        commits.ready.iter().for_each(|plugins| self.warn(plugins.warnings()));
        if commits.gave_up {
            self.emit(&Event::Note(
                "a changed plugin is still being compiled and checked. Training goes on meanwhile",
            ))?;
        }
        let Some(plugins) = commits.ready.last() else { return Ok(()) };
        self.trainer.team.adopt(plugins)?;
        self.trainer.judge.adopt(plugins.clone());
        self.plugins = plugins.clone();
        self.announce_swaps()
    }

    fn announce_swaps(&mut self) -> Result<()> {
        let old = std::mem::replace(&mut self.state.plugins, Version::all(&self.plugins));
        for swap in changes(&old, &self.state.plugins, self.summary().steps + 1) {
            self.failures.forget(&swap.plugin);
            if swap.changes_scores {
                self.state.summary.retire_best();
                self.trainer.seen_scores.forget(&swap.plugin);
            }
            self.health.forget_rewards();
            self.emit(&Event::Swapped(&swap))?;
        }
        Ok(())
    }

    fn step(&mut self, step: u64) -> Result<StepReport> {
        let (report, groups) = self.trainer.step(step)?;
        self.recent = recent(&groups);
        self.subscribers.tell_logs(&report.samples);
        self.emit(&Event::Stepped(&report))?;
        self.state.summary.count_step(&report, &mut self.state.last_rewards);
        self.trainer.is_ahead = false;

        let Trainer { settings, tasks, judge, policy, .. } = &mut self.trainer;
        excerpts::of_step(&report, settings).iter().for_each(|line| self.subscribers.tell(&Event::Note(line)));
        if step == 0 {
            Relevance { settings, training: tasks, held_out: &self.held_out }
                .check_after_first_step(&self.plugins, &groups)?;
        }
        let (rewards, mut warnings) = (judge.rewards(), policy.take_warnings());
        warnings.extend(self.failures.first_of_their_kind(&report.samples));
        warnings.extend(self.health.dropped_groups(report.step, &groups, &rewards));
        warnings.extend(self.health.after_step(&report, settings.mask_truncated_completions));
        self.warn(&warnings);
        let reminders = self.failures.after_step(&groups, &self.trainer.judge)?;
        self.warn(&reminders);
        Ok(report)
    }

    fn evaluate_and_save_if_due(&mut self) -> Result<()> {
        let (step, settings) = (self.summary().steps, &self.trainer.settings);
        let is_due = |every: u64| step > 0 && step < settings.max_steps && step.is_multiple_of(every);
        let (evaluates, saves) = (is_due(settings.eval_steps), is_due(settings.save_steps));
        let mut is_best = false;
        if self.before.is_none() {
            (self.before, self.state.summary.eval.before) = self.evaluate()?.unzip();
        } else if evaluates && self.summary().eval.during.last().is_none_or(|last| last.step != step) {
            is_best = self.evaluate()?.is_some_and(|(attempts, results)| self.count_evaluation(&attempts, &results));
        }
        let is_saved = self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.step() == step);
        // A branch gets a checkpoint of its own at once.
        let is_new_branch = step > 0 && self.checkpoint.is_none() && self.summary().branched_from.is_some();
        if is_best || (saves && !is_saved) || is_new_branch { self.save_checkpoint() } else { Ok(()) }
    }

    fn evaluate_last(&mut self) -> Result<()> {
        if self.summary().eval.after.is_some() {
            return Ok(());
        }
        let has_changed = !give_same_outcomes(&self.state.before_plugins, &self.state.plugins);
        if let Some(mut before) = self.before.take_if(|_| has_changed) {
            before.rescore(&self.trainer.judge);
            self.trainer.note_scores(&before);
            let first_step = self.summary().eval.before_step;
            let rescored = self.report(&before, first_step, true)?;
            let eval = &mut self.state.summary.eval;
            let replaced = eval.before.replace(rescored);
            eval.before_original = eval.before_original.take().or(replaced);
            (self.before, self.state.before_plugins) = (Some(before), self.state.plugins.clone());
        } else if let Some(before) = &mut self.before
            && self.state.summary.eval.before_original.is_some()
        {
            // A run's last checkpoint is written before they are scored again, and so has their first scores.
            before.rescore(&self.trainer.judge);
        }
        if let Some((attempts, results)) = self.evaluate()? {
            self.count_evaluation(&attempts, &results);
            self.state.summary.eval.after = Some(results);
        }
        // Worse scores may be known by now, and a failed call must count the same before and after.
        if let Some(before) = &self.before {
            self.state.summary.eval.before = Some(before.measure(&self.trainer)?.0);
        }
        self.save_checkpoint()
    }

    /// Returns whether it is the best so far.
    fn count_evaluation(&mut self, attempts: &Attempts, results: &Evaluation) -> bool {
        let rewards = self.trainer.judge.rewards();
        let accounting = Accounting::new(&rewards, &self.trainer.seen_scores);
        self.state.summary.count_evaluation(results, attempts.reward_parts(&accounting), &accounting)
    }

    fn evaluate(&mut self) -> Result<Option<(Attempts, Evaluation)>> {
        if self.held_out.is_empty() {
            return Ok(None);
        }
        self.emit(&Event::Evaluating { tasks: self.held_out.len() })?;
        let attempts = self.trainer.attempt(&self.held_out)?;
        self.recent = recent(&attempts.sampled);
        self.failures.note_scored(&attempts.sampled, &self.trainer.judge.rewards());
        let results = self.report(&attempts, self.summary().steps, false)?;
        let mut warnings = self.health.after_evaluation(self.summary().steps, &results);
        warnings.extend(results.missing_pass_metric(&self.trainer.settings).filter(|_| self.before.is_none()));
        if self.before.is_none() || self.summary().steps == self.trainer.settings.max_steps {
            warnings.extend(attempts.unknown_ranges(&self.trainer));
        }
        self.warn(&warnings);
        Ok(Some((attempts, results)))
    }

    fn report(&mut self, attempts: &Attempts, step: u64, rescored: bool) -> Result<Evaluation> {
        let (results, samples) = attempts.measure(&self.trainer)?;
        let all = || samples.sampled.iter().chain(&samples.greedy);
        self.subscribers.tell_logs(all());
        let mut warnings = self.failures.first_of_their_kind(all());
        if samples.sampled.iter().all(|sample| sample.reward.is_none()) {
            warnings.push("the evaluation scored nothing. samples.jsonl has the causes".into());
        }
        self.warn(&warnings);
        let report = EvaluationReport { step, rescored, results, samples };
        self.emit(&Event::Evaluated(&report))?;
        Ok(report.results)
    }

    /// If this step has its checkpoint already, only the state is written again.
    fn save_checkpoint(&mut self) -> Result<()> {
        self.update_summary();
        (self.state.logs, self.state.tokens) = (self.folder.sync_logs()?, self.trainer.tokens_so_far);
        self.state.payments = self.trainer.judge.payments().map(Payments::so_far);
        let Self { trainer, state, folder, before, checkpoint, .. } = self;
        match checkpoint.as_mut().filter(|checkpoint| checkpoint.step() == state.summary.steps) {
            Some(checkpoint) => checkpoint.update(state.clone())?,
            None => {
                let written = checkpoint.insert(Checkpoint::write(folder.path(), state.clone(), |partial| {
                    trainer.save(partial, &state.summary.model)?;
                    folder.copy_records(partial, &trainer.settings, state.summary.steps)?;
                    before.as_ref().map_or(Ok(()), |before| before.save(partial))
                })?);
                self.uploads.offer(&written.path);
            }
        }
        checkpoint::prune(folder.path(), trainer.settings.save_total_limit, &state.summary.best_steps())
    }

    fn save_result(&mut self) -> Result<()> {
        // Weights that are part of the way through a step cannot be resumed.
        let checkpoint = if self.trainer.is_ahead { Ok(()) } else { self.save_checkpoint() };
        let path = self.folder.write_result(&self.trainer, self.summary())?;
        let what = if self.trainer.settings.use_peft { "adapter" } else { "model" };
        self.emit(&Event::Note(&format!("saved the {what} in {}", path.display())))?;
        checkpoint.and(self.write_summary())
    }

    fn draw(&mut self, how: fn(&mut LiveReport) -> Result<()>) {
        if let Err(error) = how(&mut self.page) {
            self.warn(&[format!("the report is not up to date: {error}")]);
        }
    }

    fn update_summary(&mut self) {
        self.state.summary.score_ranges = self.trainer.seen_scores.clone();
        self.state.summary.seconds += std::mem::replace(&mut self.counted, Instant::now()).elapsed().as_secs_f64();
    }

    fn write_summary(&mut self) -> Result<()> {
        self.update_summary();
        self.folder.write_summary(&self.state.summary)
    }

    fn warn(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.state.summary.count_warning(warning));
        self.subscribers.warn(warnings);
    }

    fn emit(&mut self, event: &Event) -> Result<()> {
        self.folder.record(event)?;
        self.subscribers.tell(event);
        self.trackers.record(event, &mut self.subscribers);
        self.warn(&self.uploads.warnings());
        Ok(())
    }
}

/// Outcomes are kept in the order of their plugins.
fn give_same_outcomes(old: &[Version], new: &[Version]) -> bool {
    changes(old, new, 0).is_empty() && old.iter().zip(new).all(|(old, new)| old.name == new.name)
}
