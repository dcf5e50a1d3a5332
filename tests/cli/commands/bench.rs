//! `engine bench` does the stated work. How fast is no test's business.

use serde_json::Value;

use crate::support::{Project, TINY_MODEL};

fn with_tiny_model() -> Project {
    let project = Project::empty();
    for file in
        ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    {
        project.write(&format!("tiny/{file}"), std::fs::read(format!("{TINY_MODEL}/{file}")).unwrap());
    }
    project
}

#[test]
fn every_completion_runs_to_its_full_length() {
    let project = with_tiny_model();
    for (workload, length) in [("prompt-heavy", 64.0), ("decode-heavy", 256.0)] {
        let output = project.succeeds(&format!("bench --workload {workload} --model tiny --dtype float32 --group 4"));
        let result: Value = output.stdout.lines().last().unwrap().parse().unwrap();
        assert_eq!(result["completion_tokens"], length);
        let mut steps: Vec<f64> = serde_json::from_value(result["all_steps"].clone()).unwrap();
        steps[1..].sort_by(f64::total_cmp);
        assert!(steps.len() == 4 && result["step_seconds"] == steps[2], "{result}");
        assert!(result["phase_seconds"]["backward"].as_f64().unwrap() > 0.0);
        assert_eq!(result["peak_rss_mib"].is_u64(), cfg!(target_os = "linux"));
    }
    assert!(!project.path("runs").exists());
}

/// Of one step on one prompt with two completions: the tokens in each, and how many of them were sampled.
fn lengths(project: &Project, flags: &str) -> (f64, f64) {
    let output = project.succeeds(&format!("bench --model tiny --prompts 1 --group 2 --steps 1 {flags}"));
    let result: Value = output.stdout.lines().last().unwrap().parse().unwrap();
    assert!(result["phase_seconds"]["backward"].as_f64().unwrap() > 0.0);
    (result["step_tokens"].as_f64().unwrap() / 2.0, result["completion_tokens"].as_f64().unwrap())
}

#[test]
fn a_long_prompt_has_1536_words() {
    let project = with_tiny_model();
    // A word is several tokens of this model.
    let mut config = project.json("tiny/config.json");
    config["max_position_embeddings"] = 8192.into();
    project.write("tiny/config.json", config.to_string());
    let by_name = lengths(&project, "--workload long-prompt");
    assert_eq!(by_name, lengths(&project, "--prompt-tokens 1536 --set max_completion_length=64"));
}

#[test]
fn an_episode_has_four_replies_with_observations_between_them() {
    let project = with_tiny_model();
    let (tokens, sampled) = lengths(&project, "--workload multi-turn");
    assert_eq!(sampled, 4.0 * 32.0);
    let (one_turn, _) = lengths(&project, "--workload multi-turn --set max_turns=1");
    assert!(tokens >= one_turn + 3.0 * (64.0 + 32.0), "{tokens} tokens, and {one_turn} in one turn");
    project.refuses("bench --workload multi-turn --model tiny --set max_episode_tokens=100", &["`max_episode_tokens`"]);
}
