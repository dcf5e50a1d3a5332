//! Says in plain words when a run is not learning, without saying it at every step.

use std::collections::BTreeSet;

use rollout_sandbox::printable;

use super::events::StepReport;
use super::samples::Sample;
use crate::scoring::FailureKind;

#[derive(Default)]
pub(super) struct Health {
    flat_steps: u64,
    skipped_updates: u64,
    masked_steps: u64,
    reported_failures: BTreeSet<(String, FailureKind)>,
}

impl Health {
    pub fn after_step(&mut self, report: &StepReport, masks_truncated: bool) -> Vec<String> {
        let mut warnings = self.new_failures(&report.samples);
        let (step, metric) = (report.step, |name: &str| report.metrics[name]);
        if metric("frac_reward_zero_std") == 1.0 && is_due(&mut self.flat_steps) {
            let cause = if metric("reward").is_nan() {
                "no completion got a reward. Check that the plugins apply to these tasks: see samples.jsonl"
            } else {
                "within each group, all completions got the same reward. If that goes on, the tasks are too hard or \
                 too easy for the model: change them, give partial credit, or raise `temperature` or `num_generations`"
            };
            warnings.push(format!("step {step} had nothing to learn from{}: {cause}", so_far(self.flat_steps)));
        }
        if masks_truncated && metric("completions/clipped_ratio") == 1.0 && is_due(&mut self.masked_steps) {
            warnings.push(format!(
                "step {step} had nothing to learn from{}: every completion was cut off, and \
                 `mask_truncated_completions` leaves those out. Raise `max_completion_length`",
                so_far(self.masked_steps)
            ));
        }
        if metric("update_skipped") == 1.0 && is_due(&mut self.skipped_updates) {
            warnings.push(format!(
                "step {step} had a gradient that is not finite{}, so the weights were left as they were. \
                 If that goes on, lower `learning_rate`",
                so_far(self.skipped_updates)
            ));
        }
        warnings
    }

    /// One warning for the first failure of each kind in each plugin.
    pub fn new_failures<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) -> Vec<String> {
        let mut warnings = Vec::new();
        for sample in samples {
            for (plugin, outcome) in &sample.outcomes {
                let Some(failure) = outcome.failure() else { continue };
                if self.reported_failures.insert((plugin.clone(), failure.kind)) {
                    warnings.push(format!(
                        "the plugin `{plugin}` failed on sample {} of task {}: {failure}. \
                         Further failures of this kind are only recorded, in samples.jsonl",
                        sample.index,
                        printable(&sample.task.id)
                    ));
                }
            }
        }
        warnings
    }
}

/// Counts one more, and is true the 1st, 10th, 100th... time.
fn is_due(count: &mut u64) -> bool {
    *count += 1;
    10u64.pow(count.ilog10()) == *count
}

fn so_far(count: u64) -> String {
    if count == 1 { String::new() } else { format!(" ({count} such steps so far)") }
}
