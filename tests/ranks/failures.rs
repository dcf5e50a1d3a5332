//! Whichever rank fails, the job ends and says why.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::job::{ENGINE, ends, mpirun, on_ranks, project};
use crate::support::{Project, TINY_MODEL};

#[test]
fn the_leaders_refusal_is_said_once() {
    let project = project(Project::tiny(), "");
    let said = ends(mpirun(&project).args(["-n", "3", ENGINE, "run", "--set", "lora_r=0"]), 2).stderr;
    assert_eq!(said.matches("error: ").count(), 1, "{said}");
    assert!(on_ranks(&project, 2, "run --dry-run").stdout.starts_with("The checks passed"));
}

#[test]
fn a_rank_without_the_leaders_model_is_named() {
    let project = project(Project::tiny(), "");
    let elsewhere = Project::empty();
    let copy_model = |to: &Project| {
        for file in fs::read_dir(TINY_MODEL).unwrap().map(Result::unwrap) {
            to.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        }
    };
    copy_model(&project);
    let refusal = || {
        let mut job = mpirun(&project);
        job.args(["-n", "1", ENGINE, "run", "--model", "./model", ":", "-n", "1", "--wdir"]).arg(elsewhere.path(""));
        ends(job.args([ENGINE, "run"]), 2).stderr
    };
    let said = refusal();
    assert!(said.contains("error: rank 1: ") && said.contains("./model"), "{said}");

    copy_model(&elsewhere);
    let mut weights = fs::read(elsewhere.path("model/model.safetensors")).unwrap();
    let low_byte = weights.len() - 400;
    weights[low_byte] ^= 1;
    elsewhere.write("model/model.safetensors", weights);
    assert!(refusal().contains("rank 1 has other files"));

    copy_model(&elsewhere);
    elsewhere.write("model/generation_config.json", r#"{"eos_token_id": 7}"#);
    assert!(refusal().contains("rank 1 has other files"));
}

#[test]
fn ranks_that_mpi_has_not_joined_are_refused() {
    let project = project(Project::tiny(), "");
    let mut lone = Command::new(ENGINE);
    let said = ends(lone.arg("run").env("SLURM_STEP_NUM_TASKS", "2").current_dir(project.path("")), 2).stderr;
    assert!(said.contains("tells of 2 ranks, but MPI sees 1") && !project.path("runs").exists(), "{said}");
}

#[test]
fn a_signal_to_every_rank_saves_the_run() {
    let project = project(Project::tiny(), "");
    let mut job = mpirun(&project);
    job.args(["-n", "2", ENGINE, "run", "--steps", "100000", "--set", "save_steps=100000"]).stderr(Stdio::piped());
    let mut job = job.spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("| step 2/")));
    assert!(Command::new("pkill").args(["-TERM", "-P", &job.id().to_string()]).status().unwrap().success());
    assert!(Vec::from_iter(lines).iter().any(|line| line.contains("The same command resumes the run")));
    assert_eq!(job.wait().unwrap().code(), Some(143));
    let steps = &project.json("runs/default/summary.json")["steps"];
    assert!(project.path(&format!("runs/default/checkpoints/step-{steps}/state.json")).exists());
}
