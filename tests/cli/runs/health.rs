//! What a run says of itself while it trains.

use serde_json::json;

use crate::support::{Project, column};

#[test]
fn a_run_whose_completions_are_cut_off_says_so_once() {
    let stderr = Project::tiny().succeeds("run --steps 14 --set learning_rate=0").stderr;
    assert_eq!(stderr.matches("most completions were cut off").count(), 1, "{stderr}");
}

/// Training pays for each "7". Only the held-out rows have an `answer`, and it costs to give it.
#[test]
fn training_reward_that_rises_while_held_out_reward_falls_is_reported() {
    let project = Project::tiny();
    project.write("train.jsonl", format!("{}\n", json!({"prompt": "Say it"})).repeat(8));
    project.write("held.jsonl", format!("{}\n", json!({"prompt": "Now: Say it", "answer": "7"})).repeat(20));
    let run = "run --fresh --plugins rewards builtin:answer --data train.jsonl --steps 14 --set eval_data=held.jsonl \
        --set eval_tasks=20 --set learning_rate=0.01 --set num_generations=64 --set max_completion_length=1 \
        --set plugins.probe.config.letter=\"7\" --set stop_strings=[\"7\"] --set plugins.answer.timeout=60s";
    let stderr = project.succeeds(&format!("{run} --set plugins.answer.weight=-5")).stderr;
    assert!(stderr.contains("while held-out reward fell"), "{stderr}");
    let stderr = project.succeeds(run).stderr;
    assert!(!stderr.contains("while held-out reward fell"), "{stderr}");
}

#[test]
fn live_samples_go_from_the_best_to_the_worst_and_are_short_and_escaped() {
    let project = Project::tiny();
    project.write(
        "rows.jsonl",
        json!({"prompt": "é".repeat(60) + &" the".repeat(20) + "\x1b[2J\nend", "answer": 1}).to_string(),
    );
    let run = "run --fresh --data rows.jsonl --steps 4 --set log_completions_steps=3";
    let stderr = project.succeeds(run).stderr;
    let starting = |start: &'static str| stderr.lines().filter_map(move |line| line.strip_prefix(start));
    assert_eq!(starting("  prompt: ...").filter(|line| line.ends_with(r"\u{1b}[2J\nend")).count(), 4, "{stderr}");
    assert!(!stderr.contains('\x1b') && starting("  prompt: ").all(|line| !line.contains(&"é".repeat(20))));

    let rewards = column(&project.samples("runs/default", "train")[..8], "/reward");
    let rewards = || rewards.iter().map(|reward| reward.as_f64().unwrap());
    let extremes = [rewards().fold(0.0, f64::max), rewards().fold(1.0, f64::min)].map(|it| format!("{it:.3}"));
    assert_eq!(starting("  reply (").take(2).map(|line| &line[..5]).collect::<Vec<_>>(), extremes);
    assert!(!project.succeeds(&format!("{run} --set log_completions=false")).stderr.contains("  reply ("));
}
