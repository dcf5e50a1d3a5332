//! Where settings come from, and what is said of wrong ones.

use std::collections::HashMap;

use crate::support::Project;

fn resolved(project: &Project, out: &str) -> toml::Table {
    project.read(&format!("{out}/config.toml")).parse().unwrap()
}

#[test]
fn flags_beat_variables_which_beat_the_file_which_beats_the_defaults() {
    let project = Project::tiny();
    project.succeeds(
        "ENGINE_MAX_STEPS=5 ENGINE_NUM_GENERATIONS=5 ENGINE_EVAL_TASKS=1 ENGINE_PLUGINS__PROBE__WEIGHT=3 \
         ENGINE_OF_ANOTHER_PROGRAM=1 run --out 2024 --steps 1 --set num_generations=3 --set plugins.probe.config.letter=b",
    );
    let settings = resolved(&project, "2024");
    let keys = ["max_steps", "num_generations", "eval_tasks", "prompts_per_step", "lora_r"];
    assert_eq!(keys.map(|key| settings[key].as_integer().unwrap()), [1, 3, 1, 2, 16]);
    let probe = &settings["plugins"]["probe"];
    assert_eq!(probe["weight"].as_float(), Some(3.0));
    assert_eq!(probe["config"], "{ letter = 'b', tasks = 50 }".parse().unwrap());
}

#[test]
fn paths_in_a_file_are_relative_to_it() {
    let project = Project::tiny();
    let settings = project.read("engine.toml").replace("\"rewards\"", "\"../rewards\"").replace('\n', "\r\n");
    project.write("sub/other.toml", format!("\u{feff}data = \"rows.jsonl\"\r\noutput_dir = \"out\"\r\n{settings}"));
    project.write("sub/rows.jsonl", r#"{"prompt": "a"}"#);
    let output = project.succeeds("run --config sub/other.toml");
    assert_eq!(project.samples("sub/out", "train")[0]["prompt"], "a");
    assert!(output.stderr.contains("no task is held out"));
}

#[test]
fn an_unknown_key_gets_the_nearest_and_its_origin() {
    let project = Project::tiny();
    project.refuses("run --set lerning_rate=1", &["`lerning_rate`", "`learning_rate`"]);
    project.refuses("run --set plugins.probe.wieght=1", &["`plugins.probe.wieght`", "`weight`"]);
    project.refuses("ENGINE_MAX_STEP=1 run", &["ENGINE_MAX_STEP", "`max_steps`"]);
    project.write("typo.toml", "[plugins.probe]\ntimout = '1s'");
    project.refuses("run --config typo.toml", &["typo.toml", "`timeout`"]);
}

#[test]
fn the_faults_of_the_file_the_variables_and_the_flags_are_reported_at_once() {
    let project = Project::tiny();
    project.configure(
        "use_vllm = true\ntop_p = 2\nplugins.other = { wieght = 1, timout = '1s' }\n[models.judge]\nmodle = 'a'",
    );
    let variables = "ENGINE_MAX_STEP=1 ENGINE_VLLM_MODE=server ENGINE_LOG_LEVEL=debug ENGINE_DEBUG=1";
    let stderr = project.exits(&format!("{variables} run --set sead=1 --set seed=1 --set bf16=true"), 2).stderr;
    let faults = [
        "engine.toml: `use_vllm` is not a setting. Coming from TRL: not needed",
        "engine.toml: top_p = 2",
        "engine.toml: `plugins.other.wieght`",
        "engine.toml: `plugins.other.timout`",
        "engine.toml: `models.judge.modle`",
        "ENGINE_MAX_STEP: ",
        "ENGINE_VLLM_MODE: ",
        "`sead`",
        "`bf16`",
    ];
    assert!(faults.iter().all(|fault| stderr.contains(fault)), "{stderr}");
    assert_eq!(stderr.lines().count(), faults.len(), "{stderr}");
}

/// The keys in the tables of docs/guides/from-trl.md that are about configuration classes, with what is said of each.
fn said_of_trls_keys() -> Vec<(String, String)> {
    let mut said = Vec::new();
    let mut heading = "";
    for line in include_str!("../../../docs/guides/from-trl.md").lines() {
        if line.starts_with("##") {
            heading = line.trim_start_matches(['#', ' ']);
        }
        let Some((left, right)) = line.trim_matches(['|', ' ']).split_once(" | ") else { continue };
        let (keys, text) = match heading {
            "Another name" | "LoraConfig" | "BitsAndBytesConfig" => (left, right.to_owned()),
            "Not needed" => (left, format!("not needed: {right}")),
            "No counterpart" => (right, format!("no counterpart for {left}")),
            _ => continue,
        };
        said.extend(keys.split('`').skip(1).step_by(2).map(|key| (key.replace('*', "x"), without_link(&text))));
    }
    said
}

fn without_link(text: &str) -> String {
    let Some((before, after)) = text.split_once("](") else { return text.to_owned() };
    format!("{}{}", before.replace('[', ""), after.split_once(')').unwrap().1)
}

#[test]
fn a_key_of_trl_gets_what_the_manual_says_of_it() {
    let fields: Vec<String> = serde_json::from_str(include_str!("../../fixtures/expected/trl-keys.json")).unwrap();
    let said = said_of_trls_keys();
    let defaults = serde_json::json!(rollout_engine::Config::default().settings());
    let is_setting = |key: &str| defaults.get(key).is_some();
    let keys = fields.iter().chain(said.iter().map(|(key, _)| key)).filter(|key| !is_setting(key));
    let flags: String = keys.clone().map(|key| format!(" --set {key}=1")).collect();
    let stderr = Project::empty().exits(&format!("run{flags}"), 2).stderr;
    let answers = stderr.trim_start_matches("error: ").lines();
    let answers = answers.map(|line| line[1..].split_once("` is not a setting. Coming from TRL: ").expect(line));
    let answers: HashMap<&str, &str> = answers.collect();

    assert!(keys.clone().count() > 200);
    for key in keys {
        assert!(said.iter().any(|(_, text)| text == answers[key.as_str()]), "{key}");
    }
    for (key, text) in said.iter().filter(|(key, _)| !is_setting(key)) {
        assert_eq!(answers[key.as_str()], text, "{key}");
    }
}

#[test]
fn trls_batch_keys_get_the_equivalent() {
    let project = Project::tiny();
    for key in ["per_device_train_batch_size", "gradient_accumulation_steps", "generation_batch_size"] {
        project.refuses(&format!("run --set {key}=8"), &[key, "prompts_per_step ="]);
    }
    project.refuses("run --set warmup_ratio=0.1", &["warmup_steps"]);
}

#[test]
fn a_wrong_value_gets_the_right_form() {
    let project = Project::tiny();
    for (setting, hint) in [
        ("num_generations=1", "from 2"),
        ("max_steps=-1", "a whole number"),
        ("max_steps=0", "1 or more"),
        ("learning_rate=fast", "a number"),
        ("learning_rate=nan", "0 or more"),
        ("temperature=0", "eval_greedy"),
        ("top_p=1.5", "at most 1"),
        ("dtype=float16", "`bfloat16`"),
        ("lr_scheduler_type=step", "`cosine`"),
        ("lora_target_modules=[\"q\"]", "q_proj"),
        ("stop_strings=end", "a list"),
        ("plugins=[\"a.wasm\"]", "plugin_paths"),
        ("plugins.probe.timeout=2", "\"2s\""),
        ("seed", "KEY=VALUE"),
    ] {
        project.refuses(&format!("run --set {setting}"), &[setting.split('=').next().unwrap(), hint]);
    }
}

#[test]
fn a_broken_or_missing_file_is_named() {
    let project = Project::tiny();
    project.refuses("run --config gone.toml", &["cannot read gone.toml"]);
    project.write("engine.toml", "seed = 1\nmodel = oops");
    project.refuses("run", &["engine.toml", "line 2"]);
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../docs/reference/settings.md");
    // Unlike `config.toml`, this has the settings that are not set.
    let defaults = format!("{:#}", serde_json::json!(rollout_engine::Config::default().settings()));
    let keys: Vec<_> =
        defaults.lines().filter_map(|line| Some(line.split_once("\":")?.0.trim_matches([' ', '"']))).collect();
    assert!(keys.contains(&"system_prompt"));
    for key in keys.into_iter().filter(|key| *key != "plugins") {
        assert!(manual.contains(&format!("`{key}`")), "{key}");
    }
}
