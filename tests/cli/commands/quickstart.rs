//! `engine init`, and the project that it writes.

use crate::support::{Project, column};

#[test]
fn init_overwrites_nothing() {
    let project = Project::empty();
    project.succeeds("init demo");
    project.succeeds("init demo --recipe quickstart");
    project.write("demo/engine.toml", "seed = 1");
    project.refuses("init demo", &["engine.toml", "already exists"]);
    assert_eq!(project.read("demo/engine.toml"), "seed = 1");
    project.refuses("init other --recipe cake", &["quickstart"]);
}

#[test]
fn the_recipe_states_the_defaults() {
    let project = Project::empty();
    project.succeeds("init demo");
    let recipe: toml::Table = project.read("demo/engine.toml").parse().unwrap();
    let config = rollout_engine::Config::builder;
    let defaults = format!("{:?}", config().build().unwrap());
    for (key, value) in recipe.iter().filter(|(key, _)| *key != "plugin_paths") {
        assert_eq!(format!("{:?}", config().set(key, &value.to_string()).unwrap().build().unwrap()), defaults, "{key}");
    }
}

/// Downloads the model if it is not cached.
#[test]
fn the_real_model_trains_for_two_steps() {
    let project = Project::empty();
    project.succeeds("init .");
    project.succeeds("run --plugins rewards/sql.wasm --steps 2 --set eval_tasks=4 --set plugins.sql.timeout=60s");

    let summary = project.json("runs/default/summary.json");
    assert_eq!(summary["status"], "finished");
    assert_eq!(summary["eval"]["after"]["greedy"]["metrics"]["sql/correct"]["tasks"], 4);
    let metrics = project.jsonl("runs/default/metrics.jsonl");
    assert_eq!(column(&metrics, "/rewards~1sql~1failures"), [0.0, 0.0]);
    assert!(column(&metrics, "/grad_norm").iter().any(|norm| norm.as_f64().unwrap() > 0.0));
    let completions = column(&project.samples("runs/default", "train"), "/completion");
    assert!(completions.iter().any(|text| text.as_str().unwrap().contains("SELECT")));
    let adapter = project.json("runs/default/adapter/adapter_config.json");
    assert_eq!(adapter["base_model_name_or_path"], "HuggingFaceTB/SmolLM2-135M-Instruct");
}
