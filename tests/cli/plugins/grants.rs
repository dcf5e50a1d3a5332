//! The settings that grant a plugin files and models.

use std::fs;

use serde_json::Value;

use crate::support::Project;

pub const BARE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guests/bare.wasm");

#[test]
fn a_missing_grant_is_refused_with_the_line_to_add() {
    let project = Project::tiny();
    project.write("rows.jsonl", r#"{"completion": "say hello"}"#);
    project.write("my.v2.wasm", fs::read(BARE).expect("run scripts/build-guests"));
    project.write("notes/a", "text");
    let score = r#"score rows.jsonl --plugins my.v2.wasm --set plugins."my.v2".config.needs=["files"]"#;
    project.refuses(score, &[r#"`files = "FOLDER"` under [plugins."my.v2"]"#, r#"--set plugins."my.v2".files=FOLDER"#]);
    project.refuses(&format!(r#"{score} --set plugins."my.v2".files=gone"#), &["gone", "`files`"]);
    project.succeeds(&format!(r#"{score} --set plugins."my.v2".files=notes"#));

    project.write("rewards/bare.wasm", fs::read(BARE).unwrap());
    project.configure("plugins.bare.config.needs = ['models']");
    project.refuses("run", &["`models = true` under [plugins.bare]"]);
    project.succeeds("score rows.jsonl --set plugins.bare.models=true --set plugins.bare.models_timeout=5s");
}

#[test]
fn grants_reach_the_plugin_and_files_are_relative_to_the_settings_file() {
    let project = Project::tiny();
    project.write("rows.jsonl", r#"{"completion": "grants"}"#);
    project.write("sub/notes/a", "text");
    project.write("sub/granted.toml", "[plugins.probe]\nfiles = 'notes'\nmodels = true");
    project.write("sub/plain.toml", "");
    let answers = |file: &str| {
        let output = project.succeeds(&format!("score rows.jsonl --plugins rewards --config sub/{file}"));
        output.stdout.parse::<Value>().unwrap()["plugins"]["probe"]["note"].clone()
    };
    assert_eq!(answers("plain.toml"), ["denied"; 6].join(" "));
    assert_eq!(answers("granted.toml"), "granted granted granted granted granted unavailable");

    project.succeeds("run --out r --set plugins.probe.files=sub/notes");
    let settings: toml::Table = project.read("r/config.toml").parse().unwrap();
    let folder = project.path("sub/notes").canonicalize().unwrap();
    assert_eq!(settings["plugins"]["probe"]["files"].as_str(), folder.to_str());
}

#[test]
fn a_component_past_the_size_limit_is_refused_unread() {
    let project = Project::tiny();
    // Sparse, and far more than could be held in memory.
    fs::File::create(project.path("rewards/huge.wasm")).unwrap().set_len(1 << 38).unwrap();
    project.refuses("run", &["huge.wasm", "128 MiB"]);
}
