//! `engine run` on the tiny model: what is sampled, and what is learnt.

use std::fs;

use serde_json::json;

use crate::support::{Project, TINY_MODEL, column, mean};

/// Only one token holds a "z". With a commoner letter, the model settles on whichever word with it comes first.
#[test]
fn reward_rises() {
    let project = Project::tiny();
    project.succeeds(
        "run --out r --steps 60 --set learning_rate=0.01 --set prompts_per_step=4 --set num_generations=16 \
         --set eval_tasks=50 --set plugins.probe.config.letter=z",
    );
    let eval = &project.json("r/summary.json")["eval"];
    let bound = |when: &str, side: usize| eval[when]["reward_interval"][side].as_f64().unwrap();
    assert!(bound("after", 0) > bound("before", 1) + 0.8, "{eval:#}");
    let rewards = column(&project.jsonl("r/metrics.jsonl"), "/reward");
    assert!(mean(&rewards[50..]) > mean(&rewards[..3]) + 0.8, "{rewards:?}");
}

#[test]
fn only_the_seed_changes_the_samples() {
    let project = Project::tiny();
    let run = |out: &str, settings: &str| {
        project.succeeds(&format!(
            "run --out {out} --steps 4 --set learning_rate=0.01 --set num_generations=16 {settings}"
        ));
        let adapter = fs::read(project.path(&format!("{out}/adapter/adapter_model.safetensors"))).unwrap();
        (project.read(&format!("{out}/samples.jsonl")), adapter)
    };
    let one = run("one", "--set threads=1");
    assert!(column(&project.jsonl("one/metrics.jsonl"), "/grad_norm").iter().any(|norm| norm != 0.0));
    assert!(one == run("two", "--set threads=2"));
    assert!(one == run("narrow", "--set max_concurrent_sequences=3"));
    assert!(one.0 != run("other", "--set seed=1").0);
}

#[test]
fn before_and_after_use_the_same_tasks_and_draws() {
    let project = Project::tiny();
    project.succeeds("run --out r --set learning_rate=0 --set num_generations_eval=2");
    let samples = project.samples("r", "eval");
    let (before, after) = samples.split_at(6);
    assert_eq!((&before[0]["step"], &after[0]["step"]), (&json!(0), &json!(2)));
    assert_eq!(column(before, "/task"), column(after, "/task"));
    assert_eq!(column(before, "/completion"), column(after, "/completion"));
    assert_ne!(before[0]["completion"], before[1]["completion"]);
}

#[test]
fn evaluation_has_its_own_sampling_settings() {
    let project = Project::tiny();
    project.succeeds("run --out r --set eval_top_k=1");
    let completions = |out, phase| column(&project.samples(out, phase), "/completion");
    assert_eq!(completions("r", "eval"), completions("r", "eval_greedy"));
    assert_ne!(completions("r", "train")[0], completions("r", "train")[1]);

    project.succeeds("run --out sampled --set eval_greedy=false");
    assert!(project.json("sampled/summary.json")["eval"]["after"]["greedy"].is_null());
    assert_ne!(completions("sampled", "eval"), completions("r", "eval"));

    project.succeeds("run --out none --set eval_tasks=0");
    assert_eq!(
        project.json("none/summary.json")["eval"],
        json!({"before": null, "after": null, "before_step": 0, "during": [], "best": null})
    );
}

#[test]
fn a_stop_string_ends_a_completion() {
    let project = Project::tiny();
    project.succeeds(r#"run --out r --set stop_strings=["e","t"] --set max_completion_length=200"#);
    let samples = project.samples("r", "train");
    let stopped = samples.iter().filter(|sample| sample["completion"].as_str().unwrap().contains(['e', 't']));
    assert!(stopped.clone().count() > 8 && stopped.clone().all(|sample| sample["stop_reason"] == "stop"));
    assert!(mean(&column(&samples, "/tokens")) < 40.0);
}

#[test]
fn progress_leads_with_reward_and_time_left() {
    let output = Project::tiny().succeeds("run");
    let steps: Vec<&str> = output.stderr.lines().filter(|line| line.starts_with("reward 0.")).collect();
    assert!(steps.len() == 2 && steps[1].contains("| 0m00s left | step 2/2"), "{}", output.stderr);
    assert!(output.stderr.contains("50 training tasks from the plugin probe; 3 held-out tasks"));
    assert!(output.stdout.contains("sampled reward") && output.stdout.contains("greedy probe/share"));
}

#[test]
fn a_constant_reward_gets_a_warning() {
    let project = Project::tiny();
    project.succeeds("run --out r --set plugins.probe.config.always=calls").stderr.find("the same reward").unwrap();
    assert_eq!(column(&project.jsonl("r/metrics.jsonl"), "/frac_reward_zero_std"), [1.0, 1.0]);
}

#[test]
fn a_failing_plugin_is_named_and_counted_and_never_passes_for_a_score() {
    let project = Project::tiny();
    project.write("rewards/broken.wasm", fs::read(project.path("rewards/probe.wasm")).unwrap());
    project.write("engine.toml", project.read("engine.toml") + r#"plugins.broken.config.always = "fail \u001b[2J""#);
    let stderr = project.succeeds("run --out r").stderr;
    assert!(stderr.matches("the plugin `broken` failed").count() == 1 && !stderr.contains('\x1b'), "{stderr}");
    let step = &project.jsonl("r/metrics.jsonl")[0];
    assert!(step["rewards/broken/failures"] == 8.0 && step["rewards/broken/mean"] == 0.0);
    assert!(step["reward"].is_f64() && step["reward"] == step["rewards/probe/mean"], "{step}");
    assert!(column(&project.samples("r", "train"), "/reward").iter().all(|reward| reward.is_null()));
    assert_eq!(project.json("r/summary.json")["eval"]["after"]["unscored"], 3);
}

#[test]
fn a_bad_plugin_is_refused_before_the_model_is_looked_for() {
    let project = Project::tiny();
    project.write("notes.wasm", "not a component");
    project.refuses("run --model ./missing --plugins notes.wasm", &["notes.wasm", "component"]);
    project.refuses("run --model ./missing --plugins gone.wasm", &["gone.wasm", "builtin:sql"]);
    Project::empty().refuses("run", &["no plugin", "builtin:sql"]);
}

#[test]
fn a_missing_or_unsupported_model_is_refused() {
    let project = Project::tiny();
    project.refuses("run --model ./missing", &["./missing", "no such folder", "OWNER/NAME"]);
    let config = fs::read_to_string(format!("{TINY_MODEL}/config.json")).unwrap();
    project.write("other/config.json", config.replace("llama", "mamba").replace("Llama", "Mamba"));
    project.refuses("run --model other", &["amba", "lama"]);
}
