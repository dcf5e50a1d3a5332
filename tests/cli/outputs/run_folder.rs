//! What a run leaves behind.

use std::fs;

use serde_json::json;

use crate::support::{Project, column, mean};

#[test]
fn the_files_agree_with_each_other() {
    let project = Project::tiny();
    project.succeeds("run --set plugins.probe.weight=2 --set num_generations=32 --set eval_tasks=40");
    let metrics = project.jsonl("runs/default/metrics.jsonl");
    let samples = project.samples("runs/default", "train");
    assert_eq!(column(&metrics, "/step"), [1, 2]);
    assert_eq!(column(&metrics, "/learning_rate"), [5e-4, 2.5e-4]);
    assert_eq!(metrics[1]["num_tokens"], 2.0 * mean(&column(&metrics, "/step_tokens")));
    assert_eq!(samples.len(), 128);
    for (step, samples) in metrics.iter().zip(samples.chunks(64)) {
        let pairs = [
            ("reward", "/reward", 1.0),
            ("reward", "/plugins/probe/value", 2.0),
            ("rewards/probe/mean", "/plugins/probe/value", 1.0),
            ("plugins/probe/share", "/plugins/probe/metrics/share", 1.0),
            ("completions/mean_length", "/tokens", 1.0),
        ];
        for (name, pointer, factor) in pairs {
            let value = step[name].as_f64().unwrap();
            assert!(value > 0.0 && (value - factor * mean(&column(samples, pointer))).abs() < 1e-9, "{name}");
        }
        let cut_off = samples.iter().filter(|sample| sample["stop_reason"] == "length").count();
        assert_eq!(step["completions/clipped_ratio"], cut_off as f64 / 64.0);
        for name in ["grad_norm", "entropy", "reward_std", "step_time"] {
            assert!(step[name].as_f64().unwrap() > 0.0, "{name}");
        }
        // The trainer took the sampler's activations, so there is nothing to compare.
        assert!(step.get("sampling/sampling_logp_difference/mean").is_none());
    }
    project.succeeds("run --out recomputed --set gradient_checkpointing=true --set num_generations=32");
    let gaps = column(&project.jsonl("recomputed/metrics.jsonl"), "/sampling~1sampling_logp_difference~1mean");
    assert!(gaps.iter().all(|gap| gap.as_f64().unwrap() < 0.05), "{gaps:?}");

    let summary = project.json("runs/default/summary.json");
    assert_eq!(json!([summary["format_version"], summary["status"], summary["steps"]]), json!([2, "finished", 2]));
    let after = &summary["eval"]["after"];
    let expected = mean(&column(&project.samples("runs/default", "eval")[40..], "/reward"));
    assert!(expected > 0.0 && (after["reward"].as_f64().unwrap() - expected).abs() < 1e-9);
    assert!(
        after["reward_interval"][0].as_f64() < Some(expected) && after["reward_interval"][1].as_f64() > Some(expected)
    );
    assert_eq!(after["greedy"]["metrics"]["probe/share"]["tasks"], 40);

    let kept = format!("runs/default/plugins/{}.wasm", metrics[0]["plugins"]["probe"].as_str().unwrap());
    assert!(fs::read(project.path(&kept)).unwrap() == fs::read(project.path("rewards/probe.wasm")).unwrap());
    assert_eq!(project.json("runs/default/adapter/adapter_config.json")["r"], 16);
    assert!(project.path("runs/default/adapter/tokenizer.json").exists());
}

#[test]
fn its_settings_repeat_the_run() {
    let project = Project::tiny();
    project.succeeds("run --out first --set seed=7 --set temperature=0.7");
    project.succeeds("run --config first/config.toml --out second");
    assert_eq!(project.read("first/samples.jsonl"), project.read("second/samples.jsonl"));
}

#[test]
fn a_run_is_never_overwritten() {
    let project = Project::tiny();
    project.succeeds("run --out r --steps 1");
    let first = project.read("r/samples.jsonl");
    assert!(project.succeeds("run --out r --steps 1").stderr.contains("finished already"));
    project.refuses("run --out r --set seed=1", &["`seed` was 42 and is now 1", "--fresh"]);
    project.refuses("run --out r --fresh --model ./missing", &["./missing"]);
    assert_eq!(project.read("r/samples.jsonl"), first);

    project.succeeds("run --out r/ --fresh --steps 2");
    project.succeeds("run --out r --fresh --steps 3");
    assert_eq!(project.read("r.old-1/samples.jsonl"), first);
    assert_eq!(["r.old-2", "r"].map(|out| project.jsonl(&format!("{out}/metrics.jsonl")).len()), [2, 3]);
}

#[test]
fn other_files_are_never_overwritten_or_moved() {
    let project = Project::tiny();
    project.write("mine/config.toml", "mine");
    project.refuses("run --out mine --fresh", &["config.toml", "--out"]);
    project.refuses("run --out mine/config.toml", &["cannot make the folder", "--out"]);
    assert_eq!(project.read("mine/config.toml"), "mine");

    project.write("theirs/plugins/notes.txt", "theirs");
    project.refuses("run --out theirs", &["`plugins`", "--out"]);

    project.succeeds("run --out r");
    project.refuses("run --out r --fresh --data r/samples.jsonl", &["holds the data"]);

    project.succeeds("run --out .");
    project.refuses("run --out . --fresh", &["working folder"]);
}
