//! Starting jobs, and comparing what they leave.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project};

pub const ENGINE: &str = env!("CARGO_BIN_EXE_engine");
pub const MPIRUN: [&str; 7] =
    ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "120"];

/// Three groups a step, in f32.
pub fn project(base: Project, settings: &str) -> Project {
    let shape = base.read("engine.toml").replace("prompts_per_step = 2", "prompts_per_step = 3");
    base.write("engine.toml", shape.replace("max_steps = 2", "max_steps = 4"));
    base.configure(&format!("dtype = 'float32'\ndevice = 'cpu'\nthreads = 1\nlearning_rate = 0.003\n{settings}"));
    base
}

/// On this machine alone, through shared memory.
pub fn mpirun(project: &Project) -> Command {
    let mut command = Command::new(MPIRUN[0]);
    command.args(&MPIRUN[1..]).args(["--mca", "btl", "self,vader"]).current_dir(project.path(""));
    command
}

#[track_caller]
pub fn ends(command: &mut Command, status: i32) -> Output {
    let output = command.output().expect("run scripts/setup");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    Output { stdout, stderr }
}

#[track_caller]
pub fn on_ranks(project: &Project, ranks: usize, line: &str) -> Output {
    ends(mpirun(project).args(["-n", &ranks.to_string(), ENGINE]).args(line.split_whitespace()), 0)
}

/// The numbers of a file of f32 tensors.
pub fn weights(project: &Project, name: &str) -> Vec<f64> {
    let bytes = fs::read(project.path(name)).unwrap();
    let header = u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
    let tensors: Value = serde_json::from_slice(&bytes[8..][..header]).unwrap();
    assert!(tensors.as_object().unwrap().values().all(|tensor| tensor.get("dtype").is_none_or(|dtype| dtype == "F32")));
    bytes[8 + header..].as_chunks().0.iter().map(|word| f32::from_le_bytes(*word).into()).collect()
}

fn assert_near(ours: &Value, theirs: &Value, what: &str) {
    match (ours, theirs) {
        (Value::Number(a), Value::Number(b)) => {
            let a = a.as_f64().unwrap();
            let b = b.as_f64().unwrap();
            assert!((a - b).abs() < 2e-4 * a.abs().max(0.1), "{what}: {a}, not {b}");
        }
        (Value::Object(a), Value::Object(b)) => {
            let is_timed = |key: &&String| key.contains("time");
            assert_eq!(
                Vec::from_iter(a.keys().filter(|key| !is_timed(key))),
                Vec::from_iter(b.keys().filter(|key| !is_timed(key)))
            );
            a.keys().filter(|key| !is_timed(key)).for_each(|key| assert_near(&a[key], &b[key], key));
        }
        _ => assert_eq!(ours, theirs, "{what}"),
    }
}

/// The same samples, and within rounding the same figures and weights.
pub fn assert_same_runs(project: &Project, runs: [&str; 2], weights_file: &str) {
    let [ours, theirs] = runs.map(|run| project.jsonl(&format!("{run}/samples.jsonl")));
    assert!(!ours.is_empty() && ours == theirs, "{runs:?}");
    let [ours, theirs] = runs.map(|run| project.jsonl(&format!("{run}/metrics.jsonl")));
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.iter().any(|step| step["grad_norm"].as_f64().unwrap() > 1e-3));
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_near(ours, theirs, "a step"));

    let [ours, theirs] = runs.map(|run| weights(project, &format!("{run}/{weights_file}")));
    assert_eq!(ours.len(), theirs.len());
    let squares: f64 = ours.iter().zip(&theirs).map(|(a, b)| (a - b).powi(2)).sum();
    let gap = (squares / ours.len() as f64).sqrt();
    println!("{runs:?}: the weights differ by {gap:.1e}");
    // An update moves a weight by about the learning rate, 3e-3.
    assert!(gap < 3e-6, "{runs:?}: {gap}");
}
