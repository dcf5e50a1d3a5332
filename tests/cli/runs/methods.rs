//! The variants of GRPO, as settings. Their maths is checked against TRL in the library's own tests.

use serde_json::Value;

use crate::support::{Project, TINY_MODEL, column};

fn project() -> Project {
    let project = Project::tiny();
    let settings = project.read("engine.toml").replace("eval_tasks = 3", "eval_tasks = 0");
    project.write("engine.toml", settings.replace("max_completion_length = 8", "max_completion_length = 16"));
    project
}

fn figures(project: &Project, out: &str, name: &str) -> Vec<f64> {
    project.jsonl(&format!("{out}/metrics.jsonl")).iter().map(|line| line[name].as_f64().expect(name)).collect()
}

#[test]
fn kl_starts_at_zero_and_grows() {
    let project = project();
    project.succeeds("run --out kl --steps 3 --set beta=0.1 --set learning_rate=0.01");
    let kl = figures(&project, "kl", "kl");
    assert!(kl[0].abs() < 1e-9 && kl[2] > 1e-5, "{kl:?}");
    project.succeeds("run --out plain");
    assert!(project.jsonl("plain/metrics.jsonl")[0].get("kl").is_none());
}

#[test]
fn iterations_reuse_a_batch_and_each_moves_the_schedule() {
    let project = project();
    project.succeeds("run --out out --set num_iterations=4 --set learning_rate=0.08 --set epsilon=0.05");
    assert_eq!(project.samples("out", "train").len(), 16);
    assert_eq!(figures(&project, "out", "learning_rate"), [0.08 * 5.0 / 8.0, 0.08 / 8.0]);
    assert!(figures(&project, "out", "clip_ratio/region_mean")[0] > 0.0);
}

#[test]
fn the_higher_layer_gives_the_length_and_steps_win_within_one() {
    let project = project();
    project.configure("num_train_epochs = 0.2");
    let steps = |line: &str| {
        project.succeeds(&format!("{line} --out out --fresh"));
        project.json("out/summary.json")["steps"].clone()
    };
    assert_eq!(steps("run"), 2);
    assert_eq!(steps("ENGINE_NUM_TRAIN_EPOCHS=0.1 run"), 3);
    assert_eq!(steps("ENGINE_NUM_TRAIN_EPOCHS=0.1 run --steps 1"), 1);
    assert_eq!(steps("ENGINE_MAX_STEPS=1 ENGINE_NUM_TRAIN_EPOCHS=0.1 run"), 1);
    assert_eq!(steps("run --set max_steps=1 --set num_train_epochs=0.1"), 1);
}

#[test]
fn an_epoch_takes_each_task_once_and_the_resolved_settings_repeat_it() {
    let project = project();
    project.succeeds("run --out first --set num_train_epochs=1 --set plugins.probe.config.tasks=6");
    let samples = project.samples("first", "train");
    let mut tasks: Vec<String> = column(&samples, "/task/id").iter().step_by(4).map(Value::to_string).collect();
    tasks.sort();
    assert_eq!(tasks, Vec::from_iter((0..6).map(|index| format!("\"train-{index}\""))));

    project.succeeds("run --config first/config.toml --out second");
    assert_eq!(project.samples("second", "train"), samples);
    assert_eq!(figures(&project, "second", "learning_rate"), figures(&project, "first", "learning_rate"));
}

#[test]
fn epochs_need_tasks_that_end() {
    let endless = Project::counting("done_at = 2");
    endless.refuses("run --set num_train_epochs=1", &["`num_train_epochs`", "no end", "`max_steps`"]);
    project().refuses("run --set num_train_epochs=1e30", &["`num_train_epochs`", "Lower it"]);
}

#[test]
fn flat_groups_are_replaced_and_no_other_step_notices() {
    let project = project();
    // So short that many groups have no "a" at all. Nothing is learnt, so that the two runs sample alike.
    let run = "run --steps 4 --set prompts_per_step=4 --set max_completion_length=2 --set learning_rate=0";
    project.succeeds(&format!("{run} --out plain"));
    project.succeeds(&format!("{run} --out out --set max_resamples=50"));
    assert!(figures(&project, "plain", "frac_reward_zero_std").iter().sum::<f64>() > 0.0);
    assert_eq!(figures(&project, "out", "frac_reward_zero_std"), [0.0; 4]);

    let plain = project.samples("plain", "train");
    let samples = project.samples("out", "train");
    let replaced: Vec<_> = samples.iter().filter(|sample| sample["group"].as_u64().unwrap() >= 4).collect();
    assert_eq!(replaced.len() as f64, 4.0 * figures(&project, "out", "resampled_groups").iter().sum::<f64>());
    assert!(replaced.iter().all(|sample| sample["advantage"] == 0.0));
    let drawn = |sample: &Value| ["step", "task", "sample", "completion"].map(|key| sample[key].clone());
    assert!(plain.iter().all(|first| samples.iter().any(|sample| drawn(sample) == drawn(first))));

    project.succeeds(&format!("{run} --out again --set max_resamples=50 --set max_concurrent_sequences=3"));
    assert_eq!(project.samples("again", "train"), samples);
}

#[test]
fn resampling_gives_up_after_its_rounds() {
    let project = project();
    let output = project.succeeds("run --out out --steps 1 --set max_resamples=3 --set plugins.probe.config.letter=ж");
    assert_eq!(figures(&project, "out", "resampled_groups"), [6.0]);
    assert!(output.stderr.contains("nothing to learn from"));
    let mut completions: Vec<_> = column(&project.samples("out", "train"), "/completion");
    completions.sort_by_key(Value::to_string);
    completions.dedup();
    assert_eq!(completions.len(), 32);
}

#[test]
fn cispos_default_cap_clips_no_token_and_a_low_one_gets_a_warning() {
    let project = project();
    assert!(project.succeeds("run --out low --set loss_type=cispo --set epsilon_high=0.2").stderr.contains("here 0.2"));
    assert!(figures(&project, "low", "cispo_clip_ratio")[0] > 0.0);
    let output = project.succeeds("run --out high --set loss_type=cispo");
    assert!(!output.stderr.contains("epsilon_high"));
    assert_eq!(figures(&project, "high", "cispo_clip_ratio"), [0.0; 2]);
}

#[test]
fn scale_rewards_takes_trls_switch() {
    let project = project();
    for (given, meant) in [("true", "group"), ("false", "none"), ("batch", "batch")] {
        project.succeeds(&format!("run --out {given} --steps 1 --set scale_rewards={given}"));
        assert!(project.read(&format!("{given}/config.toml")).contains(&format!("scale_rewards = \"{meant}\"")));
    }
    project.refuses("run --set scale_rewards=std", &["scale_rewards", "\"batch\""]);
}

#[test]
fn dropout_is_drawn_anew_for_each_update_and_repeats() {
    let project = project();
    // The weights stay, so only a new mask can move a ratio out of a range of no width.
    let run = format!(
        "run --steps 1 --set adapter={TINY_MODEL}/../peft-adapter --set learning_rate=0 --set num_iterations=2 \
         --set epsilon=0"
    );
    let clipped = |out: &str, dropout: f64| {
        project.succeeds(&format!("{run} --out {out} --set lora_dropout={dropout}"));
        figures(&project, out, "clip_ratio/region_mean")[0]
    };
    let dropped = clipped("first", 0.3);
    assert!(dropped > 0.0);
    assert_eq!([clipped("second", 0.3), clipped("without", 0.0)], [dropped, 0.0]);
}
