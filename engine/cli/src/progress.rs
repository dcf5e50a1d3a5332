//! Shows a run's events on standard error: a bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use rollout_engine::{Event, StepReport, printable};

use crate::plugin_logs::PluginLogs;

pub struct Progress {
    /// Hidden when standard error is no terminal.
    bar: ProgressBar,
    downloading: bool,
    max_steps: u64,
    /// How many of the first are supervised.
    sft_steps: u64,
    training_since: Instant,
    /// Made before `training_since`: by a run that was resumed, or in the supervised phase.
    earlier_steps: u64,
    logs: PluginLogs,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
        let progress = Self {
            bar,
            downloading: false,
            max_steps: 0,
            sft_steps: 0,
            training_since: Instant::now(),
            earlier_steps: 0,
            logs: PluginLogs::default(),
        };
        progress.restyle("{spinner} {msg}", "loading", 0);
        if !progress.bar.is_hidden() {
            progress.bar.enable_steady_tick(Duration::from_millis(250));
        }
        progress
    }

    pub fn show(&mut self, event: &Event) {
        if matches!(event, Event::Stepped(_) | Event::Evaluated(_)) {
            for notice in self.logs.take_notices() {
                self.line(&notice);
            }
        }
        match *event {
            Event::Swapped(swap) => {
                self.logs.forget(&swap.plugin);
                self.line(&swap.to_string());
            }
            Event::Logged { plugin, line, .. } => {
                if let Some(text) = self.logs.shown(plugin, line) {
                    self.line(&text);
                }
            }
            Event::Note(text) => self.line(text),
            Event::Warning(text) => self.line(&format!("warning: {text}")),
            Event::Remedies(remedies) => self.line(&crate::remedies::sentence(remedies)),
            Event::Downloading { bytes, total_bytes, .. } => {
                if !std::mem::replace(&mut self.downloading, true) {
                    self.line(&format!("downloading {} of weights", HumanBytes(total_bytes)));
                    self.restyle("{bytes}/{total_bytes} {wide_bar} {eta} left", "", total_bytes);
                }
                self.bar.update(|state| {
                    state.set_len(total_bytes);
                    state.set_pos(bytes);
                });
            }
            Event::Evaluating { tasks, .. } => {
                self.restyle("{spinner} {msg}", &format!("evaluating on {tasks} held-out tasks"), 0);
            }
            Event::Evaluated(report) => {
                let sampled = format!("{} sampled", number(report.results.sampled.reward));
                let greedy = report.results.greedy.as_ref().map(|scores| format!(", {} greedy", number(scores.reward)));
                let how = if report.rescored { ", scored again with the final rewards" } else { "" };
                let results = sampled + &greedy.unwrap_or_default();
                self.line(&format!("held-out reward at step {}{how}: {results}", report.step));
                if report.step < self.max_steps {
                    self.show_steps(report.step);
                }
                self.restart_clock_after_sft(report.step);
            }
            Event::LossEvaluated(measured) => {
                self.line(&format!("held-out loss at step {}: {}", measured.step, number(measured.loss)));
            }
            Event::Training { max_steps, sft_steps, steps_done, .. } => {
                self.max_steps = max_steps;
                self.sft_steps = sft_steps;
                self.earlier_steps = steps_done;
                self.training_since = Instant::now();
                self.show_steps(steps_done);
            }
            Event::CheckpointSaved { step, .. } => self.restart_clock_after_sft(step),
            Event::Stepped(report) if self.bar.is_hidden() => self.line(&self.status(report)),
            Event::Stepped(report) => {
                self.bar.set_message(self.status(report));
                self.bar.set_position(report.step);
            }
            _ => {}
        }
    }

    /// The steps of the two phases take different times.
    fn restart_clock_after_sft(&mut self, step: u64) {
        if step == self.sft_steps {
            self.earlier_steps = step;
            self.training_since = Instant::now();
        }
    }

    /// In GRPO the reward leads, and the loss is left out: there it says nothing of how well the run goes.
    fn status(&self, StepReport { step, metrics, is_supervised, .. }: &StepReport) -> String {
        let per_step = self.training_since.elapsed().as_secs_f64() / (step - self.earlier_steps) as f64;
        let last = if *is_supervised { self.sft_steps } else { self.max_steps };
        let left = (per_step * (last - step) as f64).round() as u64;
        let left = format!("{}m{:02}s left", left / 60, left % 60);
        if *is_supervised {
            let loss = number(Some(metrics["loss"]));
            return format!("loss {loss} | {left} | supervised step {step}/{last} | {per_step:.1} s/step");
        }
        format!(
            "reward {} | {left} | step {step}/{} | length {:.0} | {per_step:.1} s/step",
            number(Some(metrics["reward"])),
            self.max_steps,
            metrics["completions/mean_length"],
        )
    }

    fn show_steps(&self, step: u64) {
        let message = match step < self.sft_steps {
            true => format!("loss - | supervised step {step}/{}", self.sft_steps),
            false => format!("reward - | step {step}/{}", self.max_steps),
        };
        self.restyle("{msg} {wide_bar}", &message, self.max_steps);
        self.bar.set_position(step);
    }

    fn restyle(&self, template: &str, message: &str, length: u64) {
        self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are fixed"));
        self.bar.set_message(message.to_owned());
        self.bar.set_length(length);
        self.bar.reset();
    }

    fn line(&self, text: &str) {
        self.bar.suspend(|| crate::output::report(&printable(text)));
    }
}

fn number(value: Option<f64>) -> String {
    value.filter(|value| value.is_finite()).map_or("-".into(), |value| format!("{value:.3}"))
}
