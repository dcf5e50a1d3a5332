//! `engine bench` does the stated work. How fast is no test's business.

use serde_json::Value;

use crate::support::{Project, TINY_MODEL};

#[test]
fn every_completion_runs_to_its_full_length() {
    let project = Project::empty();
    for file in
        ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    {
        project.write(&format!("tiny/{file}"), std::fs::read(format!("{TINY_MODEL}/{file}")).unwrap());
    }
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
