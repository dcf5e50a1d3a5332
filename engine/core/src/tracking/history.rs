//! The metrics that a tracker has missed, read from the run folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::iter;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::entry::{Entry, Position};
use crate::events::HeldOutLoss;

/// The steps and evaluations up to `last`, in order and without samples.
pub(super) fn entries(folder: &Path, last: Position) -> impl Iterator<Item = Entry> + use<> {
    let lines = File::open(folder.join("metrics.jsonl")).into_iter().flat_map(|file| BufReader::new(file).lines());
    let mut steps = lines.map_while(|line| Entry::of_line(&line.ok()?)).peekable();
    let mut evaluations = evaluations(folder).into_values().peekable();
    let next = move || {
        let is_first = |evaluation: &Entry| steps.peek().is_none_or(|step| evaluation.position < step.position);
        evaluations.next_if(is_first).or_else(|| steps.next())
    };
    iter::from_fn(next).take_while(move |entry| entry.position <= last)
}

fn evaluations(folder: &Path) -> BTreeMap<Position, Entry> {
    let bytes = fs::read(folder.join("summary.json")).unwrap_or_default();
    let summary: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let eval = &summary["eval"];
    let during = eval["during"].as_array().into_iter().flatten().map(|results| (&results["step"], results));
    let before = eval.get("before_original").unwrap_or(&eval["before"]);
    // The last evaluation is also among `during`, with fewer metrics.
    let all = during.chain([
        (&eval["before_step"], before),
        (&summary["sft"]["max_steps"], &eval["after_sft"]),
        (&summary["steps"], &eval["after"]),
    ]);
    let losses = Vec::<HeldOutLoss>::deserialize(&summary["sft"]["held_out_loss"]).unwrap_or_default();
    let entries = all.filter_map(|(step, results)| Entry::of_results(step.as_u64()?, results));
    entries.chain(losses.iter().map(Entry::of_loss)).map(|entry| (entry.position, entry)).collect()
}
