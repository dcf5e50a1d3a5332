//! Chooses the few completions that a report shows, from a stream of any length.

use std::collections::BTreeMap;

use serde_json::Value;

use super::sample::SampleLine;

const MOST_EARLIER_STEPS: usize = 8;
const MOST_SAMPLES: usize = 8;
const HELD_OUT_TASKS: u64 = 6;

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
    held_out: BTreeMap<u64, [Option<Value>; 2]>,
}

pub(super) struct SampleGroup {
    pub step: u64,
    index: u64,
    /// With those that were left out.
    pub size: usize,
    /// Best first. Few are ever shown, so they are kept as they were written.
    samples: Vec<(Option<f64>, Vec<u8>)>,
}

impl Groups {
    pub fn add(&mut self, line: &SampleLine) {
        let SampleLine { step, ref phase, group, sample, .. } = *line;
        match phase.as_str() {
            "train" => {
                if let Some(closed) = self.open.take_if(|open| (open.step, open.index) != (step, group)) {
                    self.close(closed, step);
                }
                self.open.get_or_insert(SampleGroup { step, index: group, size: 0, samples: Vec::new() }).add(line);
            }
            "eval" | "eval_rescored" if group < HELD_OUT_TASKS && sample == 0 => {
                let is_later = step > *self.first_evaluation.get_or_insert(step) && phase == "eval";
                self.held_out.entry(group).or_default()[usize::from(is_later)] = Some(line.shown());
            }
            _ => {}
        }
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
        self.held_out.values().map(|lines| lines.iter().flatten().cloned().collect()).collect()
    }
}

impl SampleGroup {
    fn add(&mut self, line: &SampleLine) {
        self.size += 1;
        let place = self.samples.partition_point(|(other, _)| *other >= line.reward);
        self.samples.insert(place, (line.reward, line.bytes.to_vec()));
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
        self.samples.iter().filter_map(|(_, bytes)| Some(SampleLine::read(bytes)?.shown())).collect()
    }
}
