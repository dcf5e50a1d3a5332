//! Chooses the few completions that a report shows, from a stream of any length.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MOST_EARLIER_STEPS: usize = 8;
const MOST_SAMPLES: usize = 8;
const HELD_OUT_TASKS: u64 = 6;
/// In bytes. A shorter line is not worth parsing for the sake of dropping its task's columns.
const LONG_LINE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Groups {
    /// One group for every `1 << halvings` steps.
    earlier: Vec<SampleGroup>,
    halvings: u32,
    /// Of the latest step's complete groups, the one whose rewards differ most.
    widest: Option<SampleGroup>,
    open: Option<SampleGroup>,
    /// Its step.
    first_evaluation: Option<u64>,
    /// By task: the line of its first evaluation, and that of its latest.
    held_out: BTreeMap<u64, [Option<Vec<u8>>; 2]>,
}

pub(super) struct SampleGroup {
    pub step: u64,
    index: u64,
    /// With those that were left out.
    pub size: usize,
    /// Best first. Lines are parsed only if they are shown.
    samples: Vec<(Option<f64>, Vec<u8>)>,
}

#[derive(Deserialize)]
struct Heading {
    step: u64,
    phase: String,
    group: u64,
    sample: u64,
    reward: Option<f64>,
}

impl Groups {
    pub fn add(&mut self, line: &[u8]) -> Option<()> {
        let Heading { step, phase, group, sample, reward } = serde_json::from_slice(line).ok()?;
        match phase.as_str() {
            "train" => {
                if let Some(closed) = self.open.take_if(|open| (open.step, open.index) != (step, group)) {
                    self.close(closed, step);
                }
                self.open
                    .get_or_insert(SampleGroup { step, index: group, size: 0, samples: Vec::new() })
                    .add(reward, line);
            }
            "eval" | "eval_rescored" if group < HELD_OUT_TASKS && sample == 0 => {
                let is_later = step > *self.first_evaluation.get_or_insert(step) && phase == "eval";
                self.held_out.entry(group).or_default()[usize::from(is_later)] = Some(to_keep(line));
            }
            _ => {}
        }
        Some(())
    }

    fn close(&mut self, group: SampleGroup, next_step: u64) {
        let widest = self.widest.take().filter(|widest| widest.spread() >= group.spread()).unwrap_or(group);
        if widest.step == next_step {
            self.widest = Some(widest);
            return;
        }
        let bucket = |group: &SampleGroup, halvings: u32| group.step.saturating_sub(1) >> halvings;
        if self.earlier.last().is_none_or(|last| bucket(last, self.halvings) < bucket(&widest, self.halvings)) {
            self.earlier.push(widest);
        }
        while self.earlier.len() > MOST_EARLIER_STEPS {
            self.halvings += 1;
            self.earlier.dedup_by_key(|group| bucket(group, self.halvings));
        }
    }

    /// From the first step to the latest.
    pub fn chosen(&self) -> Vec<&SampleGroup> {
        let latest = self.open.iter().chain(&self.widest).max_by(|a, b| a.spread().total_cmp(&b.spread()));
        self.earlier.iter().chain(latest).collect()
    }

    pub fn held_out(&self) -> Vec<Vec<Value>> {
        self.held_out.values().map(|lines| lines.iter().flatten().map(|line| parse(line)).collect()).collect()
    }
}

impl SampleGroup {
    fn add(&mut self, reward: Option<f64>, line: &[u8]) {
        self.size += 1;
        let place = self.samples.partition_point(|(other, _)| *other >= reward);
        self.samples.insert(place, (reward, to_keep(line)));
        if self.samples.len() > MOST_SAMPLES {
            self.samples.remove(MOST_SAMPLES / 2);
        }
    }

    /// The least reward and the greatest.
    pub fn range(&self) -> Option<(f64, f64)> {
        let rewards = || self.samples.iter().filter_map(|(reward, _)| *reward);
        rewards().next_back().zip(rewards().next())
    }

    fn spread(&self) -> f64 {
        self.range().map_or(0.0, |(least, greatest)| greatest - least)
    }

    pub fn samples(&self) -> Vec<Value> {
        self.samples.iter().map(|(_, line)| parse(line)).collect()
    }
}

/// A long line loses its task's columns, which a report never shows.
fn to_keep(line: &[u8]) -> Vec<u8> {
    #[derive(Deserialize, Serialize)]
    struct Shown {
        task: ShownTask,
        #[serde(flatten)]
        rest: Map<String, Value>,
    }
    #[derive(Deserialize, Serialize)]
    struct ShownTask {
        id: Option<Value>,
        level: Option<Value>,
    }
    if line.len() < LONG_LINE {
        return line.to_vec();
    }
    let shown = serde_json::from_slice::<Shown>(line);
    shown.and_then(|shown| serde_json::to_vec(&shown)).unwrap_or_else(|_| line.to_vec())
}

fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_line_is_kept_whole_but_for_its_tasks_columns() {
        let line = |phase: &str, task: &Value| json!({"step": 1, "phase": phase, "group": 0, "sample": 0, "task": task, "reward": 0.1, "seed": u64::MAX});
        let task = json!({"id": "a:1", "level": "easy", "data": {"cases": vec![0; LONG_LINE]}});
        let mut groups = Groups::default();
        for phase in ["train", "eval"] {
            groups.add(line(phase, &task).to_string().as_bytes()).unwrap();
        }
        let shown = json!({"id": "a:1", "level": "easy"});
        assert_eq!(groups.chosen()[0].samples(), [line("train", &shown)]);
        assert_eq!(groups.held_out(), [[line("eval", &shown)]]);
    }
}
