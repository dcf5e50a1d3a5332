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

#[test]
fn episodes_have_a_fixed_shape_and_a_gradient() {
    let folder = TempDir::new().unwrap();
    let builder = || without_tasks(folder.path()).set("max_turns", "3").unwrap();
    let config = builder().build().unwrap();
    let prompts = RandomPrompts::new(&["a"], 5);
    let opening = |words| {
        let report = Benchmark::new(config.clone(), RandomPrompts::new(&["a"], words)).run().unwrap();
        report.steps[0]["step_tokens"] / 8.0 - 8.0
    };
    let observation = opening(5 + 7) - opening(5);
    let episode = opening(5) + 3.0 * 8.0 + 2.0 * observation;

    let report = Benchmark::new(config.clone(), prompts).episodes(7).run().unwrap();
    assert_eq!(Vec::from_iter(report.steps.iter().map(|metrics| metrics["step_tokens"])), [8.0 * episode; 2]);
    assert!(report.steps.iter().all(|metrics| metrics["completions/min_length"] == 24.0 && metrics["grad_norm"] > 0.0));

    let one_token_short = builder().set("max_episode_tokens", &(episode - 1.0).to_string()).unwrap().build().unwrap();
    refused(Benchmark::new(one_token_short, prompts).episodes(7).run(), "short of 3 replies of 8 tokens");
    refused(Benchmark::new(config, RandomPrompts::new(&["a"], 0)).episodes(7).run(), "at least one word");
}
