//! A whole run: check everything, load the model, evaluate, train, save, evaluate again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::episode::{Problem, recent};
use super::evaluation::{Attempts, Evaluation};
use super::events::{BeforeAndAfter, EvaluationReport, Event, Status, Subscribers, Summary};
use super::failures::Failures;
use super::folder::{FORMAT_VERSION, RunFolder};
use super::health::Health;
use super::judge::Judge;
use super::model::Model;
use super::relevance::Relevance;
use super::tasks::Tasks;
use super::trainer::Trainer;
use crate::scoring::{Plugins, Scorer};
use crate::swap::{RECENT_CALLS, Recent, Reloader, Swapper, Watcher, changes, trial_reply};
use crate::{Config, Error, Result};

/// A training run that has not started yet.
///
/// ```no_run
/// use rollout_engine::{Config, Event, Training};
///
/// let config = Config::builder().plugins(["builtin:sql"]).set("max_steps", "10")?.build()?;
/// let summary = Training::new(config)
///     .subscribe(|event| {
///         if let Event::Stepped(report) = event {
///             println!("step {}: reward {}", report.step, report.metrics["reward"]);
///         }
///     })
///     .run()?;
/// println!("{:?}", summary.eval.after);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[must_use]
pub struct Training {
    config: Config,
    fresh: bool,
    swapper: Swapper,
    subscribers: Subscribers,
}

impl Training {
    pub fn new(config: Config) -> Self {
        Self { config, fresh: false, swapper: Swapper::new(), subscribers: Subscribers::default() }
    }

    /// Whether to move aside a run that `output_dir` already holds. Otherwise that is an error.
    pub fn fresh(self, fresh: bool) -> Self {
        Self { fresh, ..self }
    }

    /// Calls `subscriber` with each event. The run waits for it.
    pub fn subscribe(mut self, subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        self.subscribers.add(subscriber);
        self
    }

    /// A handle with which to replace plugins while this runs.
    pub fn swapper(&self) -> Swapper {
        self.swapper.clone()
    }

    /// Trains to the end, and leaves the results in `output_dir`.
    pub fn run(self) -> Result<Summary> {
        let mut run = self.prepare()?;
        let outcome = run.evaluate_train_evaluate();
        run.summary.status = if outcome.is_ok() { Status::Finished } else { Status::Failed };
        run.summary.error = outcome.as_ref().err().map(Error::to_string);
        outcome.and(run.write_summary()).map(|()| run.summary)
    }

    /// The quickest checks come first, and the weights last. An old run is moved only once nothing can refuse this one.
    fn prepare(self) -> Result<Run> {
        let Self { config, fresh, swapper, mut subscribers } = self;
        let settings = config.settings.clone();
        RunFolder::check(&settings, fresh)?;

        let (reloader, plugins) = Reloader::load(config)?;
        subscribers.warn(plugins.warnings());
        if plugins.rewards().next().is_none() {
            return Err(Error::Input("none of the plugins gives a reward. Add one that does to --plugins".into()));
        }
        let Tasks { training, held_out, description } = Tasks::choose(&settings, &plugins)?;
        subscribers.tell(&Event::Note(&description));
        if held_out.is_empty() && settings.eval_tasks > 0 {
            subscribers.tell(&Event::Warning(
                "no task is held out, so nothing will be evaluated. Set `eval_data`, or `eval_tasks = 0`",
            ));
        }

        let model = Model::locate(&settings)?;
        let held_out = model.pose_all(held_out, &settings)?;
        let first_tasks = training.for_step(&settings, 0)?;
        for task in training.rows().chain(&first_tasks).cloned() {
            model.pose(task, &settings)?;
        }
        Relevance { settings: &settings, training: &training, held_out: &held_out }.check_before_loading(&plugins)?;
        RunFolder::reserve(&settings.output_dir)?;

        let policy = model.load_policy(&settings, &mut subscribers)?;
        subscribers.tell(&Event::Note(&format!("{} on {}", settings.model, policy.describe())));
        let judge = Judge::Plugins(plugins.clone(), Scorer::new(settings.threads)?);
        let trainer = Trainer::new(settings, model, policy, judge, training)?;

        if fresh && let Some(aside) = RunFolder::move_aside(&trainer.settings.output_dir)? {
            subscribers.tell(&Event::Note(&format!("moved the earlier run to {}", aside.display())));
        }
        let mut settings = trainer.settings.with_absolute_paths();
        for plugin in plugins.iter() {
            settings.plugins.entry(plugin.name().to_owned()).or_default();
        }
        let folder = RunFolder::create(&settings, &plugins)?;
        let summary = Summary {
            format_version: FORMAT_VERSION,
            status: Status::Running,
            error: None,
            model: settings.model,
            steps: 0,
            seconds: 0.0,
            failures: BTreeMap::new(),
            dropped_groups: 0,
            eval: BeforeAndAfter::default(),
        };
        let rollouts = vec![trial_reply(); trainer.settings.num_generations];
        let made_up = first_tasks.into_iter().map(|task| Recent { task: Arc::new(task), rollouts: rollouts.clone() });
        Ok(Run {
            watcher: Watcher::start(reloader, made_up.take(RECENT_CALLS).collect(), swapper)?,
            trainer,
            held_out,
            plugins,
            recent: Vec::new(),
            folder,
            subscribers,
            health: Health::default(),
            failures: Failures::default(),
            summary,
            started: Instant::now(),
        })
    }
}

struct Run {
    trainer: Trainer,
    held_out: Vec<Problem>,
    /// The versions that score now.
    plugins: Plugins,
    watcher: Watcher,
    /// The rollouts that the watcher has yet to be given.
    recent: Vec<Recent>,
    folder: RunFolder,
    subscribers: Subscribers,
    health: Health,
    failures: Failures,
    summary: Summary,
    started: Instant,
}

impl Run {
    fn evaluate_train_evaluate(&mut self) -> Result<()> {
        self.write_summary()?;
        let first_plugins = self.plugins.clone();
        let (before, results) = self.evaluate()?.unzip();
        self.summary.eval.before = results;

        let max_steps = self.trainer.settings.max_steps;
        self.emit(&Event::Training { max_steps })?;
        let trained = (0..max_steps).try_for_each(|step| self.adopt_changes(step).and_then(|()| self.step(step)));
        self.watcher.close();
        // What was learnt is kept, also when a step has failed.
        let saved = if self.summary.steps > 0 { self.save_adapter() } else { Ok(()) };
        trained.and(saved)?;

        if let Some(mut before) = before.filter(|_| !changes(&first_plugins, &self.plugins, max_steps).is_empty()) {
            before.rescore(&self.trainer.judge);
            let rescored = self.report(&before, 0, true)?;
            self.summary.eval.before_original = self.summary.eval.before.replace(rescored);
        }
        self.summary.eval.after = self.evaluate()?.map(|(_, results)| results);
        Ok(())
    }

    /// The only place where plugins change, so that no step is scored by two versions.
    fn adopt_changes(&mut self, step: u64) -> Result<()> {
        let commits = self.watcher.commits(std::mem::take(&mut self.recent), self.trainer.settings.swap_wait)?;
        commits.ready.iter().for_each(|plugins| self.subscribers.warn(plugins.warnings()));
        if commits.gave_up {
            self.emit(&Event::Note(
                "a changed plugin is still being compiled and checked. Training goes on meanwhile",
            ))?;
        }
        let Some(plugins) = commits.ready.last() else { return Ok(()) };
        self.trainer.judge.adopt(plugins.clone());
        for swap in changes(&std::mem::replace(&mut self.plugins, plugins.clone()), plugins, step + 1) {
            self.failures.forget(&swap.plugin);
            self.emit(&Event::Swapped(&swap))?;
        }
        Ok(())
    }

    fn step(&mut self, step: u64) -> Result<()> {
        let (report, groups) = self.trainer.step(step)?;
        self.recent = recent(&groups);
        self.summary.count_step(&report);
        self.subscribers.tell_logs(&report.samples);
        self.emit(&Event::Stepped(&report))?;

        let Trainer { settings, tasks, judge, .. } = &self.trainer;
        if step == 0 {
            Relevance { settings, training: tasks, held_out: &self.held_out }
                .check_after_first_step(&self.plugins, &groups)?;
        }
        self.subscribers.warn(&self.failures.first_of_their_kind(&report.samples));
        self.subscribers.warn(self.health.dropped_groups(report.step, &groups, &judge.rewards()).as_slice());
        self.subscribers.warn(&self.health.after_step(&report, settings.mask_truncated_completions));
        self.subscribers.warn(&self.failures.after_step(&report.samples, &self.plugins)?);
        self.write_summary()
    }

    fn evaluate(&mut self) -> Result<Option<(Attempts, Evaluation)>> {
        if self.held_out.is_empty() {
            return Ok(None);
        }
        self.emit(&Event::Evaluating { tasks: self.held_out.len() })?;
        let attempts = self.trainer.attempt(&self.held_out)?;
        self.recent = recent(&attempts.sampled);
        let results = self.report(&attempts, self.summary.steps, false)?;
        Ok(Some((attempts, results)))
    }

    fn report(&mut self, attempts: &Attempts, step: u64, rescored: bool) -> Result<Evaluation> {
        let (results, samples) = attempts.measure(&self.trainer.judge.rewards())?;
        let all = || samples.sampled.iter().chain(&samples.greedy);
        self.subscribers.tell_logs(all());
        self.subscribers.warn(&self.failures.first_of_their_kind(all()));
        let report = EvaluationReport { step, rescored, results, samples };
        self.emit(&Event::Evaluated(&report))?;
        Ok(report.results)
    }

    fn save_adapter(&mut self) -> Result<()> {
        let Trainer { policy, model, .. } = &self.trainer;
        let path = self.folder.write_adapter(policy, &model.tokenizer, &self.summary.model)?;
        self.emit(&Event::Note(&format!("saved the adapter in {}", path.display())))
    }

    fn write_summary(&mut self) -> Result<()> {
        self.summary.seconds = self.started.elapsed().as_secs_f64();
        self.folder.write_summary(&self.summary)
    }

    fn emit(&mut self, event: &Event) -> Result<()> {
        self.folder.record(event)?;
        self.subscribers.tell(event);
        Ok(())
    }
}
