//! A whole run: check everything, load the model, evaluate, train, save, evaluate again.

use std::time::Instant;

use super::episode::Problem;
use super::evaluation::Evaluation;
use super::events::{BeforeAndAfter, EvaluationReport, Event, Status, Subscribers, Summary};
use super::folder::{FORMAT_VERSION, RunFolder};
use super::health::Health;
use super::judge::Judge;
use super::model::Model;
use super::tasks::Tasks;
use super::trainer::Trainer;
use crate::config::Settings;
use crate::scoring::{Plugins, Scorer};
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
    settings: Settings,
    fresh: bool,
    subscribers: Subscribers,
}

impl Training {
    pub fn new(config: Config) -> Self {
        Self { settings: config.settings, fresh: false, subscribers: Subscribers::default() }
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
        let Self { settings, fresh, mut subscribers } = self;
        RunFolder::check(&settings, fresh)?;

        let plugins = Plugins::load(&settings.plugin_paths, &settings.plugins)?;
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
        for task in training.rows().cloned().chain(training.for_step(&settings, 0)?) {
            model.pose(task, &settings)?;
        }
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
            eval: BeforeAndAfter::default(),
        };
        Ok(Run { trainer, held_out, folder, subscribers, health: Health::default(), summary, started: Instant::now() })
    }
}

struct Run {
    trainer: Trainer,
    held_out: Vec<Problem>,
    folder: RunFolder,
    subscribers: Subscribers,
    health: Health,
    summary: Summary,
    started: Instant,
}

impl Run {
    fn evaluate_train_evaluate(&mut self) -> Result<()> {
        self.write_summary()?;
        self.summary.eval.before = self.evaluate()?;

        let max_steps = self.trainer.settings.max_steps;
        self.emit(&Event::Training { max_steps })?;
        let trained = (0..max_steps).try_for_each(|step| self.step(step));
        // What was learnt is kept, also when a step has failed.
        let saved = if self.summary.steps > 0 { self.save_adapter() } else { Ok(()) };
        trained.and(saved)?;

        self.summary.eval.after = self.evaluate()?;
        Ok(())
    }

    fn step(&mut self, step: u64) -> Result<()> {
        let report = self.trainer.step(step)?;
        self.summary.steps = report.step;
        self.emit(&Event::Stepped(&report))?;
        self.subscribers.warn(&self.health.after_step(&report, self.trainer.settings.mask_truncated_completions));
        self.write_summary()
    }

    fn evaluate(&mut self) -> Result<Option<Evaluation>> {
        if self.held_out.is_empty() {
            return Ok(None);
        }
        self.emit(&Event::Evaluating { tasks: self.held_out.len() })?;
        let (results, samples) = self.trainer.evaluate(&self.held_out)?;
        self.subscribers.warn(&self.health.new_failures(samples.sampled.iter().chain(&samples.greedy)));
        let report = EvaluationReport { step: self.summary.steps, results, samples };
        self.emit(&Event::Evaluated(&report))?;
        Ok(Some(report.results))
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
