//! Training on whole episodes, with the tiny model and the `counter` guest.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{COUNTER, Project, column};

/// Keeps none of generation's activations, so that the trainer's log-probs are its own.
const RECOMPUTE: &str = "--set gradient_checkpointing=true";

fn said_by<'a>(role: &str, sample: &'a Value) -> Vec<&'a str> {
    let messages = sample["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
    messages.map(|message| message["content"].as_str().unwrap()).collect()
}

fn train(project: &Project, flags: &str) -> (Vec<Value>, Vec<Value>) {
    project.succeeds(&format!("run --fresh --set dtype=float32 {flags}"));
    (project.jsonl("runs/default/metrics.jsonl"), project.samples("runs/default", "train"))
}

#[test]
fn sixty_four_episodes_stay_independent_and_a_group_shares_its_seed() {
    let project = Project::counting("done_at = 3, bonus = 0.25");
    let (metrics, samples) = train(&project, "--steps 1 --set prompts_per_step=8 --set num_generations=8");
    assert_eq!(samples.len(), 64);
    for sample in &samples {
        assert_eq!(said_by("user", sample), ["1", "2", "3"]);
        let paid = said_by("assistant", sample).iter().filter(|reply| reply.contains('a')).count() as f64;
        assert_eq!(sample["plugins"]["counter"]["value"], paid + 0.25);
        assert_eq!(sample["plugins"]["counter"]["metrics"], json!({"count": 2.0, "ended_by_stop": 1.0, "turns": 3.0}));
        assert_eq!(sample["reward"], paid + 0.25 + sample["plugins"]["probe"]["value"].as_f64().unwrap());
    }
    let mut prompts = column(&samples, "/prompt");
    prompts.dedup();
    assert_eq!(prompts.len(), 8);
    assert!(metrics[0]["plugins"]["counter"].is_string());
}

#[test]
fn the_trainer_sees_what_the_sampler_saw_in_one_context_or_in_fresh_ones() {
    for fresh in [false, true] {
        let (metrics, samples) = train(&Project::counting(&format!("done_at = 4, fresh = {fresh}")), RECOMPUTE);
        for step in &metrics {
            assert!(step["sampling/sampling_logp_difference/max"].as_f64().unwrap() < 1e-3, "{step}");
            assert!(step["grad_norm"].as_f64().unwrap() > 0.0);
        }
        assert!(samples.iter().all(|sample| said_by("assistant", sample).len() == 4));
    }
}

#[test]
fn threads_and_slots_change_no_episode() {
    let project = Project::counting("done_at = 3");
    let (_, alone) = train(&project, "--set threads=1 --set max_concurrent_sequences=1");
    assert_eq!(train(&project, "--set threads=2").1, alone);
}

#[test]
fn the_host_ends_an_episode_that_the_environment_would_not() {
    let project = Project::counting("");
    for sample in train(&project, "--set max_turns=5").1 {
        assert_eq!((said_by("assistant", &sample).len(), &sample["stop_reason"]), (5, &json!("turns")));
        assert_eq!(sample["plugins"]["counter"]["metrics"]["ended_by_turns"], 1.0);
    }
    for fresh in [false, true] {
        let flags = format!("--set max_episode_tokens=90 --set plugins.counter.config.fresh={fresh}");
        let (metrics, samples) = train(&project, &flags);
        assert!(column(&samples, "/stop_reason").iter().all(|reason| reason == "length"));
        assert!(metrics.iter().all(|step| (8.0 * 60.0..=8.0 * 90.0).contains(&step["step_tokens"].as_f64().unwrap())));
    }
}

#[test]
fn an_episode_that_hangs_fails_alone() {
    let project = Project::counting("done_at = 2, hang_on = 'rows.jsonl:1'");
    project.write("rows.jsonl", "{\"n\": 1}\n{\"n\": 2}\n");
    let limits = "--set num_generations=2 --set plugins.counter.timeout=3s";
    let (metrics, samples) = train(&project, &format!("--data rows.jsonl --steps 1 {limits}"));
    assert_eq!(metrics[0]["rewards/counter/failures"], 2.0);
    for sample in samples {
        let hung = sample["task"]["id"] == "rows.jsonl:1";
        assert_eq!(
            (sample["plugins"]["counter"]["error"]["kind"] == "timeout", sample["reward"].is_null()),
            (hung, hung)
        );
    }
}

#[test]
fn an_environment_that_always_fails_ends_the_run_with_its_cause() {
    let output = Project::counting("broken = true").exits("run --steps 5", 1);
    assert!(
        output.stderr.contains("`counter` keeps failing") && output.stderr.contains("on purpose"),
        "{}",
        output.stderr
    );
}

#[test]
fn one_environment_is_played() {
    let project = Project::counting("done_at = 1");
    project.write("rewards/other.wasm", fs::read(COUNTER).unwrap());
    project.refuses("run", &["counter, other", "--env"]);
    project.refuses("run --env probe", &["\"probe\"", "counter, other"]);
    let (metrics, _) = train(&project, "--env counter");
    assert!(metrics[0]["rewards/counter/mean"].is_number() && metrics[0].get("rewards/other/mean").is_none());
}

#[cfg(target_os = "linux")]
#[test]
fn memory_stays_flat_over_a_thousand_episodes_that_are_cut_off() {
    let project = Project::counting("ballast_bytes = 1048576");
    let line = "run --steps 90 --set max_turns=2 --set num_generations=16 --set max_completion_length=1";
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    let mut run = command.args(line.split(' ')).current_dir(project.path("")).stderr(Stdio::piped()).spawn().unwrap();
    let peak_mib = |id: u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
        Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? / 1024)
    };
    let lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let peaks: Vec<u64> = lines.filter(|line| line.contains("| step ")).filter_map(|_| peak_mib(run.id())).collect();
    assert!(run.wait().unwrap().success());
    // The allocator's own reserve grows by up to 170 MiB in the first steps. Kept instances would add 1,000 MiB.
    assert!(peaks.len() > 66 && peaks[66] < peaks[34] + 100, "{peaks:?}");
}
