//! Supervised steps: alone, before GRPO, and on the plugins' demonstrations.

use std::fs;

use serde_json::{Value, json};

use crate::inputs::examples::{chat, write_rows};
use crate::support::{Project, TINY_MODEL, column};

const ADAPTER: &str = "adapter/adapter_model.safetensors";

/// The probe pays for the letter "a", and each example is full of it.
pub fn with_examples(settings: &str) -> Project {
    let project = Project::tiny();
    let example = |index: usize| json!({"messages": chat(&[&format!("Say {index}"), &"a".repeat(3 + index % 3)])});
    write_rows(&project, "chats.jsonl", (0..30).map(example));
    project.configure(&format!("{settings}\nsft = {{ data = 'chats.jsonl', steps = 4, learning_rate = 0.02 }}"));
    project
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// As after a kill, the run finds no checkpoint after this step.
pub fn rewind(project: &Project, run: &str, step: u64) {
    for later in fs::read_dir(project.path(&format!("{run}/checkpoints"))).unwrap().map(Result::unwrap) {
        if later.file_name().to_str().unwrap()["step-".len()..].parse::<u64>().unwrap() > step {
            fs::remove_dir_all(later.path()).unwrap();
        }
    }
    let summary = format!("{run}/summary.json");
    project.write(&summary, project.read(&summary).replace("\"finished\"", "\"running\""));
}

/// All of a run that does not depend on the clock.
fn results(project: &Project, run: &str, weights: &str) -> (Vec<Value>, Value, Vec<u8>, String) {
    let mut metrics = project.jsonl(&format!("{run}/metrics.jsonl"));
    metrics.iter_mut().for_each(|line| line.as_object_mut().unwrap().retain(|key, _| !key.contains("time")));
    let summary = project.json(&format!("{run}/summary.json"));
    let weights = fs::read(project.path(&format!("{run}/{weights}"))).unwrap();
    (metrics, json!([summary["sft"], summary["eval"]]), weights, project.read(&format!("{run}/samples.jsonl")))
}

#[test]
fn each_method_lowers_the_held_out_loss_with_no_plugin_and_leaves_a_usable_run() {
    for method in ["", "--set load_in_4bit=true", "--set use_peft=false --set learning_rate=0.003"] {
        let project = with_examples("");
        project.write("engine.toml", format!("model = {TINY_MODEL:?}\nlearning_rate = 0.02\n"));
        let said = project.succeeds(&format!("sft --data chats.jsonl --set num_train_epochs=4 {method}")).stdout;
        let summary = project.json("runs/default/summary.json");
        // 27 examples, in batches of 8.
        assert_eq!((&summary["steps"], &summary["sft"]["steps"]), (&json!(14), &json!(14)));
        let losses = summary["sft"]["held_out_loss"].as_array().unwrap();
        assert_eq!(column(losses, "/step"), [0, 14]);
        assert!(number(&losses[1]["loss"]) < 0.8 * number(&losses[0]["loss"]), "{method}: {said}");
        assert!(said.contains("Held-out loss") && project.read("runs/default/report.html").contains("Supervised loss"));
        let again = project.succeeds(&format!("sft --data chats.jsonl --steps 14 {method}")).stderr;
        assert!(again.contains("finished already"), "{again}");
        project.succeeds("export runs/default");
    }
}

#[test]
fn one_run_makes_the_supervised_steps_and_then_grpos_with_three_evaluations() {
    let project = with_examples("num_generations_eval = 4\nsave_total_limit = 1");
    let said = project.succeeds("run --set sft.steps=16 --set eval_tasks=8").stdout;
    let metrics = project.jsonl("runs/default/metrics.jsonl");
    assert_eq!(column(&metrics, "/step"), Vec::from_iter(1..=18));
    assert!(metrics.iter().all(|line| (line["phase"] == "sft") == (number(&line["step"]) <= 16.0)));
    // Each phase has a schedule of its own.
    assert_eq!([0, 16].map(|line| number(&metrics[line]["learning_rate"])), [0.02, 5e-4]);

    let eval = &project.json("runs/default/summary.json")["eval"];
    let [before, between, after] = ["before", "after_sft", "after"].map(|when| number(&eval[when]["reward"]));
    assert!(between > before + 0.1, "{said}");
    let by_task = |step: u64| {
        let samples = project.samples("runs/default", "eval").into_iter().filter(|sample| sample["step"] == step);
        let rewards = Vec::from_iter(samples.map(|sample| number(&sample["reward"])));
        Vec::from_iter(rewards.chunks(4).map(|group| group.iter().sum::<f64>() / 4.0))
    };
    let gains = Vec::from_iter(by_task(18).iter().zip(by_task(16)).map(|(later, earlier)| later - earlier));
    let variance = gains.iter().map(|gain| (gain - (after - between)).powi(2)).sum::<f64>() / 7.0;
    // Student's t for 7 degrees of freedom.
    let high = after - between + 2.364_624 * (variance / 8.0).sqrt();
    assert!((number(&eval["grpo_gain"]["interval"][1]) - high).abs() < 1e-9, "{eval}");
    assert!(said.contains("after SFT") && project.read("runs/default/report.html").contains("Held out, after SFT"));
    assert!(project.path("runs/default/checkpoints/step-16/adapter").is_dir());
}

#[test]
fn grpo_goes_on_as_from_the_saved_warm_start_which_is_the_reference() {
    let project = with_examples("beta = 0.5\nlearning_rate = 0.01");
    project.succeeds("run --steps 3");
    let kl = column(&project.jsonl("runs/default/metrics.jsonl")[4..], "/kl");
    assert!(number(&kl[0]) < 1e-12 && number(&kl[2]) > 1e-6, "{kl:?}");
    // AdamW started afresh.
    let optimizer = fs::read(project.path("runs/default/checkpoints/step-7/optimizer.safetensors")).unwrap();
    let length = u64::from_le_bytes(optimizer[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&optimizer[8..][..length]).unwrap();
    let offset = 8 + length + header["updates"]["data_offsets"][0].as_u64().unwrap() as usize;
    assert_eq!(optimizer[offset..][..8], 3f64.to_le_bytes());
}

#[test]
fn a_run_resumes_bit_for_bit_from_either_phase_and_from_between_them() {
    let methods = [("lora_dropout = 0.1", ADAPTER), ("use_peft = false", "model/model.safetensors")];
    for (method, weights) in methods {
        let project =
            with_examples(&format!("{method}\nbeta = 0.1\nsave_steps = 1\nsave_total_limit = 9\neval_steps = 3"));
        project.succeeds("run --steps 3");
        let whole = results(&project, "runs/default", weights);
        for step in [6, 5, 4, 3, 1] {
            rewind(&project, "runs/default", step);
            assert!(project.succeeds("run --steps 3").stderr.contains(&format!("checkpoints/step-{step}")));
            assert!(results(&project, "runs/default", weights) == whole, "{method}, from step {step}");
        }
    }
}

#[test]
fn a_supervised_run_is_extended_or_branched_into_the_run_that_has_both_phases() {
    let project = with_examples("beta = 0.1\nsave_steps = 1");
    project.succeeds("run --out both");
    let weights = |run: &str| fs::read(project.path(&format!("{run}/{ADAPTER}"))).unwrap();
    project.succeeds("sft --out first");
    let eval = &project.json("first/summary.json")["eval"];
    assert_eq!(eval["after"], project.json("both/summary.json")["eval"]["after_sft"]);
    assert_eq!(eval["after"], eval["after_sft"]);

    // A branch finds the reference in its parent, and needs no `[sft]`.
    let settings = project.read("engine.toml");
    project.write("plain.toml", settings.split("sft = ").next().unwrap());
    project.succeeds("run --config plain.toml --from first --out branch");
    rewind(&project, "branch", 5);
    let said = project.succeeds("run --config plain.toml --out branch").stdout;
    assert!(said.contains("after SFT [95%]") && !said.contains("before [95%]"), "{said}");
    project.succeeds("run --out first");
    assert!(weights("first") == weights("both") && weights("branch") == weights("both"));
    let gain = |run: &str| project.json(&format!("{run}/summary.json"))["eval"]["grpo_gain"].clone();
    assert!(gain("both").is_object() && gain("branch") == gain("both"));
    assert_eq!(project.json("first/summary.json")["eval"], project.json("both/summary.json")["eval"]);
}

#[test]
fn a_branch_from_grpos_steps_keeps_its_parents_examples_and_its_parents_reference() {
    let project = with_examples("beta = 0.1\nsave_steps = 1\ndata = 'chats.jsonl'\nprompt_column = 'messages'");
    let run = "run --set eval_tasks=2 --set sft.eval_examples=3 --set sft.num_train_epochs=9";
    project.succeeds(&format!("{run} --out parent"));
    let branch = format!("{run} --from parent/checkpoints/step-32 --out branch");
    project.succeeds(&branch);
    let weights = |run: &str| fs::read(project.path(&format!("{run}/{ADAPTER}"))).unwrap();
    assert!(weights("branch") == weights("parent"));

    project.succeeds(&format!("{run} --out parent --fresh --set seed=1"));
    project.refuses(&format!("{branch} --steps 3"), &["reference", "another run has replaced"]);
}

#[test]
fn a_change_that_would_spoil_the_supervised_steps_is_refused() {
    let project = with_examples("beta = 0.1\nsave_steps = 1\nsave_total_limit = 9");
    project.succeeds("run --out run");
    for (flags, words) in [
        ("--set sft.steps=5", "GRPO began there after 4"),
        ("--set sft.steps=3", "has made 4 supervised steps"),
        ("--set sft.batch_size=2", "`sft.batch_size` was 8"),
        ("--steps 1", "has made 2 steps"),
    ] {
        project.refuses(&format!("run --out run {flags}"), &[words]);
    }
    project.refuses("sft --out run", &["GRPO has followed its 4 supervised steps"]);
    project.write("other.jsonl", project.read("chats.jsonl").replace("aaaa", "b"));
    project.refuses("run --out run --set sft.data=other.jsonl", &["other examples"]);
    fs::remove_file(project.path(&format!("run/checkpoints/step-4/{ADAPTER}"))).unwrap();
    project.refuses("run --out run --steps 3", &["reference", "step-4"]);
    project.succeeds("sft --out damaged");
    fs::remove_file(project.path(&format!("damaged/checkpoints/step-4/{ADAPTER}"))).unwrap();
    project.refuses("run --out damaged --set sft.steps=0", &["3 of 4 supervised steps"]);
}

#[test]
fn the_warm_starts_replies_are_scored_again_when_the_reward_has_changed() {
    let project = with_examples("");
    project.succeeds("run --set sft.steps=8");
    let first = number(&project.json("runs/default/summary.json")["eval"]["after_sft"]["reward"]);
    project.succeeds("run --set sft.steps=8 --steps 3 --set plugins.probe.weight=2");
    let again = number(&project.json("runs/default/summary.json")["eval"]["after_sft"]["reward"]);
    assert!(first > 0.0 && again == 2.0 * first, "{first}, {again}");
}

#[test]
fn without_other_tasks_the_held_out_examples_are_scored_by_the_plugins() {
    let project = with_examples("");
    project.write("engine.toml", format!("model = {TINY_MODEL:?}\nmax_completion_length = 4\n"));
    let said = project.succeeds("sft --data chats.jsonl --plugins builtin:answer --set plugins.answer.timeout=60s");
    assert!(
        said.stderr.contains("27 supervised examples") && said.stdout.contains("answer/correct"),
        "{}",
        said.stderr
    );
    let samples = project.samples("runs/default", "eval");
    assert_eq!(samples.len(), 6);
    assert!(
        samples
            .iter()
            .all(|it| it["task"]["data"]["answer"].is_string() && it["prompt"].as_array().unwrap().len() == 1)
    );
}

fn demonstrating(rows: &[Value]) -> Project {
    let project = Project::tiny();
    project.write("engine.toml", project.read("engine.toml").replace("tasks = 50", "demonstrations = true"));
    let row = |(index, reply)| json!({"prompt": chat(&[&format!("Say {index}")]), "demonstration": reply});
    write_rows(&project, "tasks.jsonl", rows.iter().enumerate().map(row));
    project.configure("data = 'tasks.jsonl'\n[sft]");
    project
}

#[test]
fn demonstrations_that_fail_are_cut_off_or_score_badly_are_reported_and_left_out() {
    let replies = [json!("aaa"), json!("aab"), json!("abb"), json!("fail"), json!(null), json!("a".repeat(40))];
    let project = demonstrating(&replies);
    let stderr = project.succeeds("run --set sft.steps=2 --set eval_tasks=0").stderr;
    for words in [
        "2 demonstrations from probe, with a mean reward of 0.833",
        "1 of 6 demonstrations score badly, such as that of tasks.jsonl:3 (0.333",
        "1 of 6 demonstrations failed, such as that of tasks.jsonl:4",
        "1 of 6 demonstrations are missing",
        "1 of 6 demonstrations are longer than the model may write",
    ] {
        assert!(stderr.contains(words), "{words}: {stderr}");
    }
    let summary = project.json("runs/default/summary.json");
    assert!(summary["sft"]["left_out"] == 4 && summary["warnings"].to_string().contains("score badly"));
    let mut kept = column(&project.samples("runs/default", "demonstration"), "/completion");
    kept.sort_by_key(Value::to_string);
    assert_eq!(kept, ["aaa", "aab"]);
    assert_eq!(project.samples("runs/default", "demonstration_left_out").len(), 2);

    project.succeeds("run --fresh --set sft.steps=1 --set eval_tasks=0 --set sft.min_reward=0.9");
    assert_eq!(project.json("runs/default/summary.json")["sft"]["examples"], 1);
    demonstrating(&[json!("b"), json!("c")]).refuses("run", &["no demonstration is left", "sft.min_reward"]);
    Project::tiny().refuses("run --set sft.steps=1", &["no plugin demonstrates"]);
}

#[test]
fn no_held_out_task_is_demonstrated() {
    let project = demonstrating(&vec![json!("aa"); 30]);
    project.succeeds("run --set sft.steps=9");
    let [shown, held_out] =
        ["demonstration", "eval"].map(|it| column(&project.samples("runs/default", it), "/task/id"));
    assert_eq!((shown.len(), held_out.len()), (27, 9));
    assert!(held_out.iter().all(|id| !shown.contains(id)));
}

#[test]
fn an_environments_expert_is_played_turn_by_turn_and_only_its_replies_carry_the_loss() {
    for fresh in [false, true] {
        let project = Project::counting(&format!("done_at = 3, demonstrations = true, fresh = {fresh}"));
        project.succeeds("sft --steps 1 --set sft.batch_size=2 --set sft.min_reward=3");
        let played = &project.samples("runs/default", "demonstration")[0];
        assert_eq!(column(played["messages"].as_array().unwrap(), "/content"), ["a1", "1", "a2", "2", "a3", "3"]);
        let step = &project.jsonl("runs/default/metrics.jsonl")[0];
        // Three replies of two tokens and an EOS.
        assert_eq!((&played["tokens"], &step["reply_tokens"]), (&json!(9), &json!(18.0)));
    }
}
