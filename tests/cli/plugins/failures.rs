//! What a run does when plugins fail, log, or apply to nothing.

use std::fs;

use serde_json::{Map, Value, json};

use crate::support::{PROBE, Project, TINY_MODEL, column};

/// Gives the model in `model/` a vocabulary of the probe's commands, one for each token.
fn teach(project: &Project, command: impl Fn(u64) -> String) {
    let mut tokenizer: Value = fs::read_to_string(format!("{TINY_MODEL}/tokenizer.json")).unwrap().parse().unwrap();
    let special = tokenizer["added_tokens"].as_array().unwrap().clone();
    let word = |id: u64| match special.iter().find(|token| token["id"] == id) {
        Some(token) => token["content"].as_str().unwrap().to_owned(),
        None => command(id),
    };
    let size = project.json("model/config.json")["vocab_size"].as_u64().unwrap();
    let vocabulary: Map<_, _> = (0..size).map(|id| (word(id), json!(id))).collect();
    tokenizer["model"] = json!({"type": "WordLevel", "vocab": vocabulary, "unk_token": word(0)});
    tokenizer["decoder"] = Value::Null;
    project.write("model/tokenizer.json", tokenizer.to_string());
}

/// A run of one step, whose one group of 8 replies with exactly these commands.
fn scripted(commands: [&str; 8]) -> Project {
    let project = Project::empty();
    for file in fs::read_dir(TINY_MODEL).unwrap().map(Result::unwrap) {
        project.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    project.write("probe.wasm", fs::read(PROBE).unwrap());
    project.write("tasks.jsonl", r#"{"prompt": [{"role": "user", "content": "?"}], "answer": "a"}"#);
    let settings = "model = './model'\ndata = 'tasks.jsonl'\nplugin_paths = ['probe.wasm']\nmax_steps = 1\n\
        prompts_per_step = 1\nmax_completion_length = 1\ntemperature = 100\neval_tasks = 0";
    project.write("engine.toml", settings);

    // The seed fixes which tokens are drawn, so a first run tells which to rename.
    teach(&project, |id| format!("value {id}"));
    project.succeeds("run --out first --set plugins.probe.timeout=60s");
    let drawn = column(&project.samples("first", "train"), "/reward");
    teach(&project, |id| match drawn.iter().position(|token| *token == id as f64) {
        Some(sample) => commands[sample].to_owned(),
        None => format!("unused {id}"),
    });
    project
}

fn numbers(samples: &[Value], pointer: &str) -> Vec<f64> {
    column(samples, pointer).iter().map(|value| value.as_f64().unwrap()).collect()
}

#[test]
fn a_reward_that_loops_on_one_sample_spares_the_other_seven() {
    let project = scripted(["value 1", "value 2", "value 3", "loop", "value 4", "value 5", "value 6", "value 7"]);
    let output = project.succeeds("run --out r");
    assert!(output.stderr.contains("`probe` failed on sample 3 of task tasks.jsonl:1"), "{}", output.stderr);
    assert!(output.stdout.contains("`probe` failed on 1 "), "{}", output.stdout);

    let samples = project.samples("r", "train");
    assert_eq!(json!(column(&samples, "/reward")), json!([1.0, 2.0, 3.0, null, 4.0, 5.0, 6.0, 7.0]));
    assert_eq!(samples[3]["plugins"]["probe"]["error"]["kind"], "timeout");
    assert!(samples[3]["advantage"].as_f64() < samples[0]["advantage"].as_f64());
    let step = &project.jsonl("r/metrics.jsonl")[0];
    assert!(step["reward"] == 3.5 && step["rewards/probe/failures"] == 1.0 && step["grad_norm"] != 0.0, "{step}");
}

#[test]
fn each_kind_of_failure_is_counted_and_follows_the_policy() {
    let project =
        scripted(["value 1", "panic oh", "allocate-mib 64", "count 2", "value NaN", "fail no", "value 2", "value 6"]);
    project.configure("[plugins.probe]\nmemory = '16MiB'\ntimeout = '60s'");
    let advantages = |out: &str, flags: &str, reward: f64| {
        project.succeeds(&format!("run --out {out} {flags}"));
        let samples = project.samples(out, "train");
        let kinds: Value = samples.iter().map(|sample| sample["plugins"]["probe"]["error"]["kind"].clone()).collect();
        assert_eq!(kinds, json!([null, "trap", "memory", "invalid", "invalid", "plugin", null, null]));
        assert_eq!(json!(column(&samples, "/reward")), json!([1.0, null, null, null, null, null, 2.0, 6.0]));
        assert_eq!(project.jsonl(&format!("{out}/metrics.jsonl"))[0]["reward"], reward);
        assert_eq!(project.json(&format!("{out}/summary.json"))["failures"], json!({"probe": 5}));
        numbers(&samples, "/advantage")
    };
    let worst = advantages("worst", "", 9.0 / 8.0);
    assert!(worst[1] < worst[0] && worst[1..6] == [worst[1]; 5], "{worst:?}");
    let skip = advantages("skip", "--set plugins.probe.on_failure=skip", 9.0 / 8.0);
    assert!(skip[1..6] == [0.0; 5] && (skip[7] - 3.0 / (7f64.sqrt() + 1e-4)).abs() < 1e-9, "{skip:?}");
    let stated = advantages("stated", "--set plugins.probe.on_failure=2", 19.0 / 8.0);
    assert!(stated[0] < stated[6] && stated[1..6] == [stated[6]; 5], "{stated:?}");

    let stderr = project.exits("run --out stop --set plugins.probe.on_failure=stop", 1).stderr;
    assert!(stderr.contains("`probe` failed on sample 1") && stderr.contains("plugins.probe.on_failure"), "{stderr}");
    assert_eq!(project.json("stop/summary.json")["status"], "failed");
}

#[test]
fn a_dropped_group_is_counted_and_has_its_own_warning() {
    let project =
        scripted(["value 1", "value 2", "broken-task no gold", "value 3", "value 4", "value 5", "value 6", "value 7"]);
    let stderr = project.succeeds("run --out r --set plugins.probe.timeout=60s").stderr;
    assert!(stderr.contains("dropped 1 of 1 groups") && stderr.contains("`probe` said: no gold"), "{stderr}");
    assert!(!stderr.contains("same reward"), "{stderr}");
    assert_eq!(numbers(&project.samples("r", "train"), "/advantage"), [0.0; 8]);
    assert_eq!(project.jsonl("r/metrics.jsonl")[0]["dropped_groups"], 1.0);
    assert_eq!(project.json("r/summary.json")["dropped_groups"], 1);
}

#[test]
fn a_plugin_that_keeps_failing_ends_the_run_with_the_work_saved() {
    let project = Project::tiny();
    project.write("rewards/judge.wasm", fs::read(PROBE).unwrap());
    project.configure("plugins.judge.config.always = 'fail out of order'");
    let stderr = project.exits("run --out r --steps 9", 1).stderr;
    let summary = project.json("r/summary.json");
    assert_eq!(json!([summary["status"], summary["steps"]]), json!(["failed", 3]));
    for words in ["`judge` keeps failing", "out of order", "plugins.judge.max_failed_steps"] {
        assert!(stderr.contains(words) && summary["error"].as_str().unwrap().contains(words), "{stderr}");
    }
    assert!(project.path("r/adapter/adapter_model.safetensors").exists());

    let stderr = project.succeeds("run --out on --steps 10 --set plugins.judge.max_failed_steps=0").stderr;
    assert!(stderr.contains("failures in 10 steps, now on 8 of 8"), "{stderr}");
}

#[test]
fn a_plugin_that_applies_to_no_task_is_refused_and_one_row_is_enough_to_keep_it() {
    let project = Project::tiny();
    project.write("rewards/exact.wasm", fs::read(PROBE).unwrap());
    project.configure("data = 'tasks.jsonl'\nplugins.exact = { timeout = '60s', config.always = 'answer 4' }");
    let rows: String = (0..200).map(|n| format!("{{\"prompt\": \"Hi {n}\", \"solution\": \"4\"}}\n")).collect();
    project.write("tasks.jsonl", &rows);
    project
        .refuses("run", &["`exact` applies to no task", "\"answer\"", "\"solution\"", "plugins.exact.enabled=false"]);
    project.succeeds("run --out off --set plugins.exact.enabled=false");

    project.write("tasks.jsonl", rows + r#"{"prompt": "Hi", "answer": "4"}"#);
    project.succeeds("run --out rare");
    assert!(column(&project.jsonl("rare/metrics.jsonl"), "/rewards~1exact~1mean").iter().all(Value::is_null));

    // It has its column here, so only real replies can settle it.
    let stderr = project.exits("run --out never --set plugins.exact.config.always=skip", 2).stderr;
    assert!(stderr.contains("`exact` applies to no task"), "{stderr}");
    assert_eq!(project.json("never/summary.json")["steps"], 1);
}

#[test]
fn the_terminal_gets_a_plugin_s_first_log_lines_and_the_samples_get_all() {
    let project = Project::tiny();
    project.configure("plugins.talker.config.always = 'log 5'\nplugins.crasher.config.always = \"panic \\u001b[2J\"");
    for name in ["talker", "crasher"] {
        project.write(&format!("rewards/{name}.wasm"), fs::read(PROBE).unwrap());
    }
    let stderr = project.succeeds("run --out r --set eval_tasks=0").stderr;
    assert_eq!(stderr.matches("[talker] info: line").count(), 5, "{stderr}");
    assert_eq!(stderr.matches("[talker] further lines of its log are in samples.jsonl").count(), 1, "{stderr}");
    assert!(stderr.contains("[crasher] ") && !stderr.contains('\x1b'), "{stderr}");
    assert_eq!(column(&project.samples("r", "train"), "/plugins/talker/log/4/text"), ["line 4"; 16]);
}
