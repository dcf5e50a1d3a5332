use rollout_engine::{Benchmark, RandomPrompts};
use tempfile::TempDir;

use crate::support::{refused, without_tasks};

#[test]
fn every_step_does_the_same_work_and_nothing_is_written() {
    let folder = TempDir::new().unwrap();
    let config = without_tasks(&folder.path().join("out")).build().unwrap();
    let report = Benchmark::new(config.clone(), RandomPrompts::new(&["a", "b"], 5)).run().unwrap();
    assert_eq!(Vec::from_iter(report.steps.iter().map(|metrics| metrics["completions/min_length"])), [8.0, 8.0]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    refused(Benchmark::new(config, RandomPrompts::new(&[], 5)).run(), "`vocabulary` is empty");
}
