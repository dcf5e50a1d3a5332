//! `engine eval`.

use serde_json::{Value, json};

use crate::support::{Project, column, mean};

fn evaluate(project: &Project, flags: &str) -> Value {
    project.succeeds(&format!("eval --json {flags}")).stdout.parse().unwrap()
}

fn with_rows(count: usize) -> Project {
    let project = Project::tiny();
    let row = |n: usize| json!({"prompt": format!("Row {n} says"), "answer": n}).to_string() + "\n";
    project.write("rows.jsonl", (0..count).map(row).collect::<String>());
    project
}

#[test]
fn it_repeats_a_runs_own_evaluations() {
    let project = with_rows(40);
    project.configure("num_generations_eval = 4\nlearning_rate = 0.05");
    project.succeeds("run --out r --data rows.jsonl --set num_generations=16");
    let run = &project.json("r/summary.json")["eval"];
    assert_ne!(run["before"], run["after"]);
    assert_eq!(evaluate(&project, "--data rows.jsonl"), run["before"]);
    assert_eq!(evaluate(&project, "--data rows.jsonl --adapter r"), run["after"]);
    assert_eq!(evaluate(&project, "--config r/config.toml --adapter r"), run["after"]);
    serde_json::from_value::<rollout_engine::Evaluation>(run["after"].clone()).unwrap();
}

#[test]
fn a_whole_file_is_evaluated_and_nothing_is_written() {
    let project = with_rows(12);
    assert_eq!(evaluate(&project, "--data rows.jsonl")["tasks"], 1);
    assert_eq!(evaluate(&project, "--file rows.jsonl")["tasks"], 12);
    assert!(!project.path("runs").exists());
    project.refuses("eval --data rows.jsonl --set eval_share=0", &["no task is held out", "--file"]);
    project.refuses("eval --samples 0", &["num_generations_eval"]);
    project.refuses("eval --set eval_pass_metric=share", &["PLUGIN/METRIC"]);
}

#[test]
fn pass_at_k_and_levels_agree_with_the_samples() {
    let project = Project::tiny();
    project.configure("num_generations_eval = 3\neval_pass_threshold = 0.08");
    project.succeeds("run --out r --steps 1 --set eval_tasks=30");
    let before = &project.json("r/summary.json")["eval"]["before"];
    let rewards = column(&project.samples("r", "eval")[..90], "/reward");
    let passes: Vec<bool> = rewards.iter().map(|reward| reward.as_f64().unwrap() >= 0.08).collect();
    let share = |subsets: &[&[usize]]| {
        let hits = passes.chunks(3).flat_map(|task| subsets.iter().map(|subset| subset.iter().any(|&nth| task[nth])));
        hits.filter(|&hit| hit).count() as f64 / (30 * subsets.len()) as f64
    };
    let expected = [share(&[&[0], &[1], &[2]]), share(&[&[0, 1], &[0, 2], &[1, 2]]), share(&[&[0, 1, 2]])];
    assert!(0.0 < expected[0] && expected[0] < expected[2], "{expected:?}");
    for (k, expected) in ["1", "2", "3"].into_iter().zip(expected) {
        assert!((before["pass_at_k"][k]["mean"].as_f64().unwrap() - expected).abs() < 1e-9, "{k}: {before}");
    }
    assert!((before["levels"]["1"]["mean"].as_f64().unwrap() - mean(&rewards)).abs() < 1e-9);

    let flags = "--set eval_tasks=30 --set plugins.probe.weight=5 --set eval_pass_metric=probe/share";
    assert_eq!(evaluate(&project, flags)["pass_at_k"], before["pass_at_k"]);
    let stderr = project.succeeds("eval --set eval_pass_metric=probe/shore").stderr;
    assert!(stderr.contains("probe/shore") && stderr.contains("probe/share"), "{stderr}");
}

#[test]
fn the_table_has_each_figure_in_order() {
    let stdout = Project::tiny().succeeds("eval --samples 16 --set plugins.probe.range=[0,1]").stdout;
    let names: Vec<_> = stdout.lines().filter_map(|line| line.split("  ").next()).collect();
    let expected = ["3 held-out tasks", "reward", "pass@1", "pass@2", "pass@4", "pass@8", "pass@16", "probe/share"];
    assert_eq!(names, expected, "{stdout}");
    assert!(stdout.contains("sampled [95%]") && stdout.contains("greedy [95%]"), "{stdout}");
}

#[test]
fn it_plays_an_environment_and_fails_if_nothing_is_scored() {
    assert_eq!(evaluate(&Project::counting("done_at = 2"), "")["metrics"]["counter/turns"]["mean"], 2.0);
    let stderr = Project::counting("broken = true").exits("eval", 1).stderr;
    assert!(stderr.contains("`counter` failed on 6 of 6") && stderr.contains("no completion was scored"), "{stderr}");
}

#[test]
fn a_file_is_evaluated_without_any_training_tasks() {
    let project = Project::tiny();
    project.write("test.jsonl", format!("{{\"prompt\": \"a\"}}\n{{\"prompt\": \"{}\"}}\n", "z ".repeat(50)));
    let said = project
        .succeeds("eval --file test.jsonl --set data=missing.jsonl --set max_prompt_length=20 --set long_prompts=drop")
        .stderr;
    assert!(said.contains("2 held-out tasks from test.jsonl") && said.contains("1 of 2 prompts"), "{said}");
}
