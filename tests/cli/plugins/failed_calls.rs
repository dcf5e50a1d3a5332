//! A failed call, a missing range or a group of one never makes a figure look better than it is.

use std::fs;

use serde_json::{Value, json};

use crate::mocks::judge::response;
use crate::mocks::service::MockService;
use crate::support::{PROBE, Project, column, mean};

/// A reply is right if it has an "a". The probe obeys `otherwise` on a wrong one.
fn project(otherwise: &str) -> Project {
    let project = Project::tiny();
    let settings = project.read("engine.toml").replace("tasks = 50", &format!("tasks = 50, otherwise = '{otherwise}'"));
    let settings =
        settings.replace("num_generations = 4", "num_generations = 8").replace("eval_tasks = 3", "eval_tasks = 12");
    project.write("engine.toml", settings);
    project
}

fn add_probe(project: &Project, name: &str, table: &str) {
    project.write(&format!("rewards/{name}.wasm"), fs::read(PROBE).unwrap());
    project.configure(&format!("plugins.{name} = {{ timeout = '60s', {table} }}"));
}

fn evaluate(project: &Project, flags: &str) -> Value {
    project.succeeds(&format!("eval --json {flags}")).stdout.parse().unwrap()
}

#[test]
fn a_reward_that_raises_on_wrong_replies_trains_and_reports_as_one_that_scores_them_0() {
    let [zero, raising] = ["wrong", "panic"].map(|otherwise| {
        let project = project(otherwise);
        add_probe(&project, "small", "weight = 0.1, config.letter = 'e'");
        project.succeeds("run --out r --steps 12 --set learning_rate=0.01 --set eval_steps=4");
        project
    });
    let summary = raising.json("r/summary.json");
    assert!(summary["failures"]["probe"].as_u64() > Some(20), "{summary}");
    for key in ["/reward", "/rewards~1probe~1mean", "/grad_norm"] {
        assert_eq!(
            column(&raising.jsonl("r/metrics.jsonl"), key),
            column(&zero.jsonl("r/metrics.jsonl"), key),
            "{key}"
        );
    }
    let figures =
        ["/eval/before/reward", "/eval/before/metrics", "/eval/after/pass_at_k", "/eval/during", "/eval/best"];
    for key in figures {
        assert_eq!(summary.pointer(key).unwrap(), zero.json("r/summary.json").pointer(key).unwrap(), "{key}");
    }
    let [before, after] = ["before", "after"].map(|when| summary["eval"][when]["reward"].as_f64().unwrap());
    assert!(before < 0.6 && after > before, "{before} {after}");
    let adapter = |project: &Project| fs::read(project.path("r/adapter/adapter_model.safetensors")).unwrap();
    assert!(adapter(&raising) == adapter(&zero));
}

#[test]
fn another_reward_cannot_make_up_for_a_failure() {
    let project = project("fail no");
    add_probe(&project, "contrary", "weight = -5, config = { letter = 'a', otherwise = 'wrong' }");
    project.succeeds("run --out r --set eval_tasks=0");
    let samples = project.samples("r", "train");
    let signal = Vec::from_iter(samples.iter().filter(|sample| sample["advantage"] != 0.0));
    assert!(!signal.is_empty());
    assert!(signal.iter().all(|it| it["reward"].is_null() == (it["advantage"].as_f64() < Some(0.0))), "{signal:?}");
}

#[test]
fn steps_with_no_right_reply_do_not_end_the_run_of_a_reward_that_works() {
    let project = project("fail no");
    let flags =
        "--set learning_rate=0 --set num_generations=2 --set prompts_per_step=1 --set plugins.probe.max_failed_steps=1";
    project.succeeds(&format!("run --out r --steps 12 {flags}"));
    assert!(column(&project.jsonl("r/metrics.jsonl"), "/rewards~1probe~1failures").contains(&json!(2.0)));
}

#[test]
fn a_dry_run_accepts_a_reward_that_raises_on_trivial_replies_only() {
    let project = Project::tiny();
    project.write("rows.jsonl", r#"{"prompt": "?", "answer": "value 1"}"#);
    project.write("engine.toml", project.read("engine.toml").replace("letter = \"a\", ", ""));
    let stderr = project.succeeds("run --dry-run --data rows.jsonl").stderr;
    assert!(stderr.contains("`probe` failed on 3 of 3"), "{stderr}");
}

#[test]
fn one_completion_that_crashes_a_groupwise_reward_spares_the_others() {
    let project = Project::empty();
    let rows = ["value 1", "panic oh", "value 2", "value 3"].map(|reply| json!({"completion": reply}).to_string());
    project.write("rows.jsonl", rows.join("\n"));
    let stdout = project
        .succeeds(&format!("score rows.jsonl --plugins {PROBE} --set plugins.probe.config.groupwise=true"))
        .stdout;
    let lines = Vec::from_iter(stdout.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(json!(column(&lines, "/reward")), json!([1.0, null, 2.0, 3.0]));
    assert_eq!(lines[0]["plugins"]["probe"]["metrics"]["group"], 3.0);
}

#[test]
fn pass_at_k_is_given_only_where_passing_is_known() {
    let project = Project::tiny();
    let with =
        |flags: &str| evaluate(&project, &format!("--set plugins.probe.config.always=\"value\\u00202\" {flags}"));
    assert_eq!(with("")["pass_at_k"], json!({}));
    assert_eq!(with("--set plugins.probe.range=[0,4]")["pass_at_k"]["1"]["mean"], 0.0);
    assert_eq!(with("--set plugins.probe.range=[0,2]")["pass_at_k"]["1"]["mean"], 1.0);
    assert_eq!(with("--set eval_pass_threshold=3")["pass_at_k"]["1"]["mean"], 0.0);

    let project = self::project("wrong");
    add_probe(&project, "generous", "config.always = 'value 3'");
    let results = evaluate(&project, "");
    assert_eq!(results["pass_at_k"]["1"], results["metrics"]["probe/correct"]);
    assert!(results["pass_at_k"]["1"]["mean"].as_f64() < Some(0.6), "{results}");
}

#[test]
fn rewards_above_the_weights_do_not_pass_for_solved() {
    let project = Project::tiny();
    add_probe(&project, "generous", "config.always = 'value 3'");
    let stderr = project.succeeds("run --steps 14 --set learning_rate=0 --set eval_tasks=0").stderr;
    assert!(stderr.contains("most completions were cut off"), "{stderr}");
}

#[test]
fn few_tasks_get_students_interval_within_the_scores_range() {
    let project = Project::tiny();
    project.succeeds(
        "run --out r --steps 1 --set eval_tasks=3 --set max_completion_length=1 --set num_generations_eval=16",
    );
    let rewards = column(&project.samples("r", "eval")[..48], "/reward");
    let means = Vec::from_iter(rewards.chunks(16).map(mean));
    let centre = means.iter().sum::<f64>() / 3.0;
    let radius = 4.302653 * (means.iter().map(|it| (it - centre).powi(2)).sum::<f64>() / 2.0 / 3.0).sqrt();
    let interval = &project.json("r/summary.json")["eval"]["before"]["reward_interval"];
    assert!(centre < radius && interval[0] == 0.0, "{centre} {radius} {interval}");
    assert!((interval[1].as_f64().unwrap() - centre - radius).abs() < 1e-6, "{interval}");
}

#[test]
fn a_groupwise_reward_is_evaluated_on_real_groups_also_when_greedy() {
    let results = evaluate(&Project::tiny(), "--set plugins.probe.config.groupwise=true");
    assert_eq!(results["metrics"]["probe/group"]["mean"], 4.0);
    assert_eq!(results["greedy"]["metrics"]["probe/group"]["mean"], 4.0);
    assert_eq!(results["greedy"]["reward"], evaluate(&Project::tiny(), "")["greedy"]["reward"]);
}

#[test]
fn held_out_episodes_are_the_same_whatever_the_seed() {
    let project = Project::counting("done_at = 1");
    let openings = |seed: u64, phase: &str| column(&project.samples(&format!("r{seed}"), phase), "/prompt");
    for seed in [1, 2] {
        project.succeeds(&format!("run --out r{seed} --steps 1 --set seed={seed}"));
    }
    assert_eq!(openings(1, "eval"), openings(2, "eval"));
    assert_ne!(openings(1, "train"), openings(2, "train"));
}

#[test]
fn rewards_see_each_episodes_own_opening() {
    static RESETS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    // It ignores the seed, as many servers do.
    let server = MockService::start(|request, _| {
        let answer = match request.line.as_str() {
            "GET /health" => json!({"status": "ok", "sessions_active": 0}),
            "POST /reset" => {
                let number = RESETS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                json!({"observation": {"text": format!("Riddle {number}")}, "reward": null, "done": false})
            }
            "POST /step" => json!({"observation": {}, "reward": 1, "done": true}),
            _ => return response("404 Not Found", "{}"),
        };
        response("200 OK", &answer.to_string())
    });
    for groupwise in [false, true] {
        let project = Project::tiny();
        project.configure("openenv = { transport = 'http', action.query = '{reply}' }");
        let probe = format!("--set plugins.probe.config.always=echo --set plugins.probe.config.groupwise={groupwise}");
        project.succeeds(&format!("run --out r --steps 1 --set eval_tasks=0 --env {} {probe}", server.url));
        let mut seen = std::collections::BTreeSet::new();
        for sample in project.samples("r", "train") {
            let echo: Value = sample["plugins"]["probe"]["note"].as_str().unwrap().parse().unwrap();
            assert_eq!(echo["prompt"][0][1], sample["prompt"][0]["content"]);
            seen.insert(echo["prompt"].to_string());
        }
        assert_eq!(seen.len(), 8);
    }
}

#[test]
fn a_run_that_is_extended_twice_keeps_its_first_evaluation_under_the_last_rewards() {
    let project = Project::tiny();
    project.succeeds("run --out r");
    add_probe(&project, "added", "config.always = 'value 3'");
    let before = [3, 4].map(|steps| {
        project.succeeds(&format!("run --out r --steps {steps}"));
        project.json("r/summary.json")["eval"]["before"].clone()
    });
    assert!(before[0]["reward"].as_f64() >= Some(3.0) && before[0] == before[1], "{before:?}");
}
