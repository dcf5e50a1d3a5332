//! A run under way: evaluate, train, save, evaluate again.

use std::mem::{replace, take};
use std::time::Instant;

use super::baselines::Baselines;
use super::event_bus::EventBus;
use super::folder::RunFolder;
use super::logs::plugin_settings;
use crate::config::Settings;
use crate::distributed::plugins::replace_on_followers;
use crate::env::openenv::Payments;
use crate::env::source::EnvironmentSource;
use crate::eval::held_out::{EvalGroups, HeldOutEvaluator};
use crate::eval::scores::paired_gain;
use crate::events::{Evaluation, EvaluationReport, Event, HeldOutLoss, RunStatus, StepReport};
use crate::monitor::excerpts;
use crate::monitor::failures::Failures;
use crate::monitor::flat_rewards;
use crate::monitor::health::Health;
use crate::plugins::swap::{Recent, Version, Watcher, changes};
use crate::reward::set::RewardSet;
use crate::rollout::scripted::ScriptedRollouts;
use crate::setup::relevance::Relevance;
use crate::storage::checkpoint::{Checkpoint, CheckpointState};
use crate::storage::layout::result_name;
use crate::storage::summary::Summary;
use crate::train::trainer::{FinishedStep, Trainer};
use crate::types::Group;
use crate::{Error, Result};

pub(super) struct RunState {
    settings: Settings,
    trainer: Trainer,
    evaluator: HeldOutEvaluator,
    baselines: Baselines,
    watcher: Watcher,
    /// The rollouts that the watcher has yet to be given, to try new versions of plugins on.
    recent: Vec<Recent>,
    /// All that a checkpoint records, apart from weights.
    state: CheckpointState,
    folder: RunFolder,
    events: EventBus,
    health: Health,
    failures: Failures,
    has_announced_steps: bool,
    /// Up to when the summary's seconds count.
    counted_until: Instant,
}

/// What a run starts from.
pub(super) struct RunParts {
    pub settings: Settings,
    pub trainer: Trainer,
    pub evaluator: HeldOutEvaluator,
    pub watcher: Watcher,
    pub state: CheckpointState,
    pub folder: RunFolder,
    pub events: EventBus,
}

/// Which reward functions an evaluation's scores are from.
#[derive(Clone, Copy, PartialEq)]
enum ScoredBy {
    RewardsOfItsStep,
    LaterRewards,
}

impl RunState {
    pub fn new(parts: RunParts) -> Result<Self> {
        let RunParts { settings, mut trainer, evaluator, watcher, mut state, folder, events } = parts;
        state.summary.restart(settings.with_absolute_paths().policy.model, &settings.training);
        let rewards = &mut trainer.worker.rewards;
        rewards.seen_scores = state.summary.score_ranges.clone();
        if let Some(payments) = rewards.environment().and_then(EnvironmentSource::payments)
            && let Some(paid) = state.payments
        {
            payments.add(paid);
        }
        let mut baselines = folder.newest_checkpoint().map(Baselines::load).transpose()?.unwrap_or_default();
        // The supervised steps may have been extended.
        baselines.after_sft.take_if(|_| state.summary.eval.after_sft.is_none());
        let mut failures = Failures::default();
        if let Some(before) = &baselines.before
            && state.summary.eval.before_original.is_none()
            && give_same_outcomes(&state.before_plugins, &state.plugins)
            && give_same_outcomes(&state.plugins, &Version::all(rewards.plugins()))
        {
            failures.record_scored(&before.sampled, rewards.specs());
        }
        let health = Health::after(settings.training.sft_steps);
        let mut run = Self {
            settings,
            trainer,
            evaluator,
            baselines,
            watcher,
            recent: Vec::new(),
            state,
            folder,
            events,
            health,
            failures,
            has_announced_steps: false,
            counted_until: Instant::now(),
        };
        run.announce_swaps()?;
        run.save_summary()?;
        Ok(run)
    }

    pub fn summary(&self) -> &Summary {
        &self.state.summary
    }

    /// One step, with what is due around it. `None` if there is none to make.
    pub fn advance(&mut self) -> Result<Option<StepReport>> {
        let step = self.summary().steps;
        let max_steps = self.settings.training.last_step();
        let sft_steps = self.settings.training.sft_steps;
        if self.trainer.worker.stopper.is_stopped() || step == max_steps {
            return Ok(None);
        }
        // The first evaluation is due here, as is one that a stop kept from following its step.
        self.evaluate_and_save_if_due()?;
        if !replace(&mut self.has_announced_steps, true) {
            self.events.emit(&Event::Training { max_steps, sft_steps, steps_done: step })?;
        }
        self.swap_plugins()?;
        let report = self.step(step)?;
        match self.evaluate_and_save_if_due() {
            Err(Error::Stopped) => {}
            result => result?,
        }
        self.save_summary()?;
        Ok(Some(report))
    }

    /// What was learnt is saved first, also when a step has failed. Then comes the last evaluation.
    pub fn end(&mut self, trained: Result<()>) -> Result<()> {
        self.watcher.close();
        let saved = if self.summary().steps > 0 { self.save_result() } else { Ok(()) };
        let is_complete = self.summary().steps == self.settings.training.last_step();
        let status = trained.and(saved).and_then(|()| match is_complete.then(|| self.evaluate_last()) {
            Some(Ok(())) => Ok(RunStatus::Finished),
            None | Some(Err(Error::Stopped)) => Ok(RunStatus::Stopped),
            Some(Err(error)) => Err(error),
        });
        self.state.summary.status = *status.as_ref().unwrap_or(&RunStatus::Failed);
        self.state.summary.error = status.as_ref().err().map(Error::to_string);
        let result = status.and(self.save_summary());

        let status = if result.is_ok() { self.summary().status } else { RunStatus::Failed };
        // A failed upload leaves the run's status as it is, so that the same command only uploads.
        let uploaded = self.events.emit(&Event::Ended { status });
        let warnings = self.events.take_warnings();
        if self.state.summary.count_upload(&uploaded) || !warnings.is_empty() {
            self.state.summary.count_warnings(warnings);
            return result.and(self.folder.write_summary(&self.state.summary)).and(uploaded);
        }
        result.and(uploaded)
    }

    fn rewards(&self) -> &RewardSet {
        &self.trainer.worker.rewards
    }

    /// The only place where plugins change, so that no step is scored by two versions.
    fn swap_plugins(&mut self) -> Result<()> {
        let mut commits = self.watcher.commits(take(&mut self.recent), self.settings.swap_wait)?;
        for plugins in &commits.ready {
            for warning in plugins.warnings() {
                self.events.warn_with_remedy(warning, plugins.remedy_for(warning));
            }
        }
        if commits.gave_up {
            let note = "a changed plugin is still being compiled and checked. Training goes on meanwhile";
            self.events.emit(&Event::Note(note))?;
        }
        let Some(plugins) = commits.ready.pop() else { return Ok(()) };
        replace_on_followers(&self.trainer.worker.ranks, self.rewards().plugins(), &plugins)?;
        self.trainer.worker.rewards.replace_plugins(plugins);
        self.announce_swaps()
    }

    fn announce_swaps(&mut self) -> Result<()> {
        let new = Version::all(self.rewards().plugins());
        let old = replace(&mut self.state.plugins, new);
        for swap in changes(&old, &self.state.plugins, self.summary().steps + 1) {
            self.failures.forget(&swap.plugin);
            if swap.changes_scores {
                self.state.summary.retire_best();
                self.trainer.worker.rewards.seen_scores.forget(&swap.plugin);
            }
            self.health.forget_rewards();
            self.events.emit(&Event::Swapped(&swap))?;
        }
        Ok(())
    }

    fn step(&mut self, step: u64) -> Result<StepReport> {
        let FinishedStep { report, groups } = self.trainer.step(step)?;
        if !report.is_supervised {
            self.recent = Recent::of_groups(&groups);
        }
        self.events.emit_logs(&report.samples);
        self.events.emit(&Event::Stepped(&report))?;
        self.state.summary.count_step(&report, &mut self.state.last_rewards);
        self.state.logs.plugin_settings = plugin_settings(&report);
        for line in excerpts::of_step(&report, &self.settings.output) {
            self.events.emit(&Event::Note(&line))?;
        }
        self.monitor(&report, &groups)?;
        Ok(report)
    }

    /// Warns of a step that went badly, and ends a run whose plugins are of no use.
    fn monitor(&mut self, report: &StepReport, groups: &[Group]) -> Result<()> {
        self.events.warn(self.trainer.policy.take_warnings());
        if report.is_supervised {
            self.events.warn(self.health.skipped_update(report));
            return Ok(());
        }
        let rewards = &self.trainer.worker.rewards;
        if report.step == self.settings.training.sft_steps + 1 {
            let held_out = self.evaluator.tasks().collect();
            let relevance = Relevance { settings: &self.settings, training: &self.trainer.tasks, held_out };
            relevance.check_after_first_step(rewards.plugins(), groups)?;
        }
        self.events.warn(self.failures.first_of_their_kind(&report.samples));
        self.events.warn(self.health.dropped_groups(report.step, groups, rewards.specs()));
        self.events.warn(self.health.unreadable_calls(report.step, groups));
        let scripted = ScriptedRollouts { settings: &self.settings, model: &self.trainer.worker.model, rewards };
        let why_flat = |has_varied| flat_rewards::explain(&scripted, groups, has_varied);
        self.events.warn(self.health.after_step(report, &self.settings.loss, &why_flat));
        self.events.warn(self.failures.after_step(groups, rewards)?);
        Ok(())
    }

    fn evaluate_and_save_if_due(&mut self) -> Result<()> {
        let step = self.summary().steps;
        let is_between = step > 0 && step < self.settings.training.last_step();
        let is_due = |every: u64| is_between && step.is_multiple_of(every);
        let ends_sft = is_between && step == self.settings.training.sft_steps;
        let is_evaluated = self.summary().eval.during.last().is_some_and(|last| last.step == step);
        let evaluation_is_due = match ends_sft {
            true => self.baselines.after_sft.is_none(),
            false => is_due(self.settings.eval.eval_steps) && !is_evaluated,
        };
        let loss_is_due = step == self.summary().eval.before_step || ends_sft || is_due(self.settings.eval.eval_steps);
        let last_saved = self.folder.newest_checkpoint().map(Checkpoint::step);
        // A branch gets a checkpoint of its own at once.
        let is_new_branch = step > 0 && last_saved.is_none() && self.summary().branched_from.is_some();
        let mut checkpoint_is_due =
            is_new_branch || ((ends_sft || is_due(self.settings.output.save_steps)) && last_saved != Some(step));

        if loss_is_due {
            self.evaluate_loss()?;
        }
        if self.baselines.before.is_none() {
            (self.baselines.before, self.state.summary.eval.before) = self.evaluate()?.unzip();
            // A branch may begin at the warm start.
            if ends_sft && let Some(first) = self.baselines.before.clone().zip(self.summary().eval.before.clone()) {
                self.record_warm_start(first);
            }
        } else if evaluation_is_due && let Some((groups, results)) = self.evaluate()? {
            checkpoint_is_due |= self.count_evaluation(&groups, &results);
            if ends_sft {
                self.record_warm_start((groups, results));
            }
        }
        if checkpoint_is_due { self.save_checkpoint() } else { Ok(()) }
    }

    fn record_warm_start(&mut self, (groups, results): (EvalGroups, Evaluation)) {
        self.baselines.after_sft = Some(groups);
        self.state.summary.eval.after_sft = Some(results);
        self.state.after_sft_plugins = self.state.plugins.clone();
    }

    fn evaluate_last(&mut self) -> Result<()> {
        if self.summary().eval.after.is_some() {
            return Ok(());
        }
        self.evaluate_loss()?;
        self.rescore_first_evaluation()?;
        if let Some((groups, results)) = self.evaluate()? {
            self.count_evaluation(&groups, &results);
            self.compare_with_warm_start(&groups)?;
            if self.settings.training.max_steps == 0 {
                self.state.summary.eval.after_sft = Some(results.clone());
            }
            self.state.summary.eval.after = Some(results);
        }
        // Worse scores may be known by now, and a failed call must count the same before and after.
        if let Some(before) = &self.baselines.before {
            self.state.summary.eval.before = Some(self.evaluator.measure(before, self.rewards())?);
        }
        self.save_checkpoint()
    }

    /// Until GRPO begins, and once for each step.
    fn evaluate_loss(&mut self) -> Result<()> {
        let step = self.summary().steps;
        let Some(sft) = &mut self.state.summary.sft else { return Ok(()) };
        if sft.held_out_loss.last().is_none_or(|last| last.step < step)
            && let Some(loss) = self.trainer.held_out_loss()?
        {
            let measured = HeldOutLoss { step, loss: Some(loss).filter(|loss| loss.is_finite()) };
            sft.held_out_loss.push(measured);
            self.events.emit(&Event::LossEvaluated(&measured))?;
        }
        Ok(())
    }

    /// The warm start's replies are scored again if the rewards have changed.
    fn compare_with_warm_start(&mut self, last: &EvalGroups) -> Result<()> {
        let Some(warm_start) = &mut self.baselines.after_sft else { return Ok(()) };
        let rewards = &mut self.trainer.worker.rewards;
        if !give_same_outcomes(&self.state.after_sft_plugins, &self.state.plugins) {
            warm_start.rescore(rewards);
            warm_start.record_scores(rewards);
        }
        let eval = &mut self.state.summary.eval;
        eval.after_sft = Some(self.evaluator.measure(warm_start, rewards)?);
        eval.grpo_gain = paired_gain(&warm_start.sampled, &last.sampled, &rewards.accounting());
        Ok(())
    }

    /// If the rewards have changed, so that before and after still compare.
    fn rescore_first_evaluation(&mut self) -> Result<()> {
        let has_changed = !give_same_outcomes(&self.state.before_plugins, &self.state.plugins);
        if let Some(mut before) = self.baselines.before.take_if(|_| has_changed) {
            before.rescore(self.rewards());
            before.record_scores(&mut self.trainer.worker.rewards);
            let rescored = self.report_evaluation(&before, self.summary().eval.before_step, ScoredBy::LaterRewards)?;
            let eval = &mut self.state.summary.eval;
            let replaced = eval.before.replace(rescored);
            eval.before_original = eval.before_original.take().or(replaced);
            self.baselines.before = Some(before);
            self.state.before_plugins = self.state.plugins.clone();
        } else if let Some(before) = &mut self.baselines.before
            && self.state.summary.eval.before_original.is_some()
        {
            // A run's last checkpoint is written before they are scored again, and so has their first scores.
            before.rescore(&self.trainer.worker.rewards);
        }
        Ok(())
    }

    /// Returns whether it is the best so far.
    fn count_evaluation(&mut self, groups: &EvalGroups, results: &Evaluation) -> bool {
        let accounting = self.trainer.worker.rewards.accounting();
        self.state.summary.count_evaluation(results, groups.reward_parts(&accounting), &accounting)
    }

    /// `None` if no task is held out.
    fn evaluate(&mut self) -> Result<Option<(EvalGroups, Evaluation)>> {
        let tasks = self.evaluator.tasks().len();
        if tasks == 0 {
            return Ok(None);
        }
        let step = self.summary().steps;
        self.events.emit(&Event::Evaluating { tasks })?;
        let groups = self.evaluator.collect(&mut self.trainer.worker, &mut self.trainer.policy)?;
        self.recent = Recent::of_groups(&groups.sampled);
        self.failures.record_scored(&groups.sampled, self.trainer.worker.rewards.specs());
        let results = self.report_evaluation(&groups, step, ScoredBy::RewardsOfItsStep)?;

        self.events.warn(self.health.after_evaluation(step, &results));
        let is_first = self.baselines.before.is_none();
        if is_first {
            self.events.warn(self.evaluator.missing_pass_metric(&results));
        }
        if is_first || step == self.settings.training.last_step() {
            self.events.warn(groups.unknown_ranges(self.rewards()));
        }
        Ok(Some((groups, results)))
    }

    fn report_evaluation(&mut self, groups: &EvalGroups, step: u64, scored_by: ScoredBy) -> Result<Evaluation> {
        let results = self.evaluator.measure(groups, self.rewards())?;
        let samples = groups.samples(self.rewards());
        let all = || samples.sampled.iter().chain(&samples.greedy);
        self.events.emit_logs(all());
        self.events.warn(self.failures.first_of_their_kind(all()));
        if samples.sampled.iter().all(|sample| sample.reward.is_none()) {
            self.events.warn(["the evaluation scored nothing. samples.jsonl has the causes".into()]);
        }
        let report = EvaluationReport { step, rescored: scored_by == ScoredBy::LaterRewards, results, samples };
        self.events.emit(&Event::Evaluated(&report))?;
        Ok(report.results)
    }

    fn save_checkpoint(&mut self) -> Result<()> {
        self.update_summary();
        self.state.tokens = self.trainer.num_tokens;
        self.state.payments = self.rewards().environment().and_then(EnvironmentSource::payments).map(Payments::so_far);
        let written = self.folder.save_checkpoint(&mut self.state, &self.trainer, &self.baselines, &self.settings)?;
        if let Some(path) = &written {
            self.events.emit(&Event::CheckpointSaved { step: self.summary().steps, path })?;
        }
        self.folder.prune_checkpoints(self.settings.output.save_total_limit, self.summary())
    }

    fn save_result(&mut self) -> Result<()> {
        // Weights that are part of the way through a step cannot be resumed.
        let is_mid_step = self.trainer.learner.steps_begun > self.summary().steps;
        let checkpoint = if is_mid_step { Ok(()) } else { self.save_checkpoint() };
        let path = self.folder.write_result(&self.trainer, &self.settings, self.summary())?;
        let what = result_name(&self.settings.policy);
        self.events.emit(&Event::Note(&format!("saved the {what} in {}", path.display())))?;
        checkpoint.and(self.save_summary())
    }

    fn update_summary(&mut self) {
        let summary = &mut self.state.summary;
        summary.score_ranges = self.trainer.worker.rewards.seen_scores.clone();
        summary.seconds += replace(&mut self.counted_until, Instant::now()).elapsed().as_secs_f64();
        summary.count_warnings(self.events.take_warnings());
    }

    fn save_summary(&mut self) -> Result<()> {
        self.update_summary();
        self.folder.write_summary(&self.state.summary)?;
        self.events.emit(&Event::SummarySaved)
    }
}

/// Outcomes are kept in the order of their plugins.
fn give_same_outcomes(old: &[Version], new: &[Version]) -> bool {
    changes(old, new, 0).is_empty() && old.iter().zip(new).all(|(old, new)| old.name == new.name)
}
