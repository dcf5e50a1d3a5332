//! Any number of ranks makes the run that one process makes.

use std::fs;

use serde_json::Value;

use crate::job::{assert_same_runs, on_ranks, project};
use crate::support::{Project, column};

const ADAPTER: &str = "adapter/adapter_model.safetensors";

fn agree(project: &Project, counts: &[usize], weights: &str) {
    project.succeeds("run --out alone");
    for &ranks in counts {
        let said = on_ranks(project, ranks, &format!("run --out on-{ranks}")).stdout;
        assert_eq!(said.matches("Finished 4 steps").count(), 1, "{said}");
        assert_same_runs(project, [&format!("on-{ranks}"), "alone"], weights);
        assert_eq!(project.jsonl(&format!("on-{ranks}/metrics.jsonl"))[0].get("time/reduce").is_some(), ranks > 1);
    }
}

/// Two ranks get unequal shares, and the last of four gets none.
#[test]
fn one_two_three_and_four_ranks_sample_and_learn_alike() {
    agree(&project(Project::tiny(), "scale_rewards = 'batch'\neval_steps = 2"), &[1, 2, 3, 4], ADAPTER);
}

#[test]
fn groups_without_signal_and_their_replacements_count_alike() {
    let project = project(Project::tiny(), "max_resamples = 1\nloss_type = 'grpo'");
    project.write("engine.toml", project.read("engine.toml").replace("length = 8", "length = 2"));
    agree(&project, &[3], ADAPTER);
    let steps = project.jsonl("alone/metrics.jsonl");
    let is_some_of_three = |value: &Value, all: f64| (0.1..all - 0.1).contains(&value.as_f64().unwrap());
    assert!(column(&steps, "/resampled_groups").iter().any(|count| is_some_of_three(count, 3.0)));
    assert!(column(&steps, "/frac_reward_zero_std").iter().any(|share| is_some_of_three(share, 1.0)));
}

#[test]
fn an_adapter_to_start_from_is_every_ranks_reference() {
    let project = project(Project::tiny(), "beta = 0.1\nnum_iterations = 2\nlora_dropout = 0.1");
    project.succeeds("run --out first");
    project.configure("adapter = 'first'");
    agree(&project, &[2], ADAPTER);
    assert_eq!(on_ranks(&project, 2, "eval --json").stdout, project.succeeds("eval --json").stdout);
}

#[test]
fn full_fine_tuning_and_episodes_of_many_turns_agree() {
    let project = project(Project::counting(""), "use_peft = false\nmax_turns = 2");
    agree(&project, &[2], "model/model.safetensors");
    assert_eq!(on_ranks(&project, 2, "eval --json").stdout, project.succeeds("eval --json").stdout);
}

#[test]
fn a_checkpoint_resumes_under_any_number_of_ranks() {
    let project = project(Project::tiny(), "save_steps = 1\nsave_total_limit = 4\nbeta = 0.1");
    project.succeeds("run --out alone");
    on_ranks(&project, 2, "run --out mixed");
    for (ranks, from) in [(3, 1), (1, 2)] {
        (from + 1..=4)
            .for_each(|step| fs::remove_dir_all(project.path(&format!("mixed/checkpoints/step-{step}"))).unwrap());
        let summary = project.read("mixed/summary.json").replace("\"finished\"", "\"running\"");
        project.write("mixed/summary.json", summary);
        let said = on_ranks(&project, ranks, "run --out mixed").stderr;
        assert!(said.contains(&format!("going on from mixed/checkpoints/step-{from}")), "{said}");
        assert_same_runs(&project, ["mixed", "alone"], ADAPTER);
    }
    assert!(on_ranks(&project, 2, "run --out mixed").stderr.contains("finished already"));
}

/// The last of four ranks gets no example of a step.
#[test]
fn a_warm_start_is_learnt_alike_and_is_every_ranks_reference() {
    let sft = "beta = 0.1\nsft = { steps = 2, batch_size = 3, min_reward = 0 }";
    let project = project(Project::counting("done_at = 2, demonstrations = true"), sft);
    project.write("engine.toml", project.read("engine.toml").replace("max_steps = 4", "max_steps = 2\nsave_steps = 1"));
    agree(&project, &[2, 4], ADAPTER);
    let loss = |run: &str| project.json(&format!("{run}/summary.json"))["sft"]["held_out_loss"][1]["loss"].as_f64();
    assert!((loss("on-4").unwrap() - loss("alone").unwrap()).abs() < 1e-4);

    fs::remove_dir_all(project.path("on-2/checkpoints/step-4")).unwrap();
    project.write("on-2/summary.json", project.read("on-2/summary.json").replace("\"finished\"", "\"running\""));
    assert!(on_ranks(&project, 2, "run --out on-2").stderr.contains("checkpoints/step-3"));
    assert_same_runs(&project, ["on-2", "alone"], ADAPTER);
}
