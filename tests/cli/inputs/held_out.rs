//! No held-out prompt is trained on, and a run remembers which they were.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::mocks::hub::files_in;
use crate::support::{Project, column};

fn write_rows(project: &Project, name: &str, rows: impl IntoIterator<Item = Value>) {
    project.write(name, rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
}

fn row(number: usize) -> Value {
    json!({"prompt": format!("Row {number}"), "answer": number})
}

fn user(text: String) -> Value {
    json!([{"role": "user", "content": text}])
}

/// The different values in one phase's samples.
fn seen(project: &Project, out: &str, phase: &str, pointer: &str) -> BTreeSet<String> {
    column(&project.samples(out, phase), pointer).iter().map(Value::to_string).collect()
}

/// Gives the numbers of different tasks, trained on and held out.
#[track_caller]
fn apart(project: &Project, out: &str, pointer: &str) -> [usize; 2] {
    let trained = seen(project, out, "train", pointer);
    let held_out = seen(project, out, "eval", pointer);
    assert!(trained.is_disjoint(&held_out), "{trained:?} and {held_out:?}");
    [trained.len(), held_out.len()]
}

fn evaluated(project: &Project, flags: &str) -> Value {
    let results: Value = project.succeeds(&format!("eval --json {flags}")).stdout.parse().unwrap();
    results["tasks"].clone()
}

/// Short steps that see many tasks.
fn project() -> Project {
    let project = Project::tiny();
    let settings = project.read("engine.toml").replace("prompts_per_step = 2", "prompts_per_step = 20");
    let settings = settings.replace("num_generations = 4", "num_generations = 2");
    project.write("engine.toml", settings.replace("length = 8", "length = 1") + "eval_greedy = false\n");
    project
}

#[test]
fn repeats_of_a_held_out_prompt_are_not_trained_on() {
    let project = project();
    let copy = |id: usize| {
        let text = format!("Row {}", id % 10);
        let prompt = [json!(text), json!(format!("{text}\n")), user(text.clone())][id / 10 % 3].clone();
        json!({"prompt": prompt, "answer": id % 10, "id": id})
    };
    write_rows(&project, "rows.jsonl", (0..50).map(copy));
    let said = project.succeeds("run --out r --data rows.jsonl --set eval_share=0.3 --set max_resamples=1").stderr;
    assert_eq!(apart(&project, "r", "/task/data/answer"), [7, 3]);
    assert!(said.contains("35 training tasks") && said.contains("12 rows repeat a held-out prompt"), "{said}");
}

#[test]
fn a_file_without_repeats_is_split_as_in_format_1() {
    let project = project();
    write_rows(&project, "rows.jsonl", (0..30).map(row));
    project.succeeds("run --out r --data rows.jsonl --steps 1");
    assert_eq!(column(&project.samples("r", "eval")[..3], "/task/data/answer"), [24, 11, 14]);
}

#[test]
fn rows_of_an_environment_are_told_apart_by_what_makes_the_task() {
    let project = Project::counting("done_at = 1");
    let kinds: [fn(usize) -> Value; 3] = [
        |id| json!({"word": id % 10}),
        |id| json!({"prompt": "Guess the word", "word": id % 10}),
        |id| json!({"prompt": format!("Spell {}", id % 10), "word": id % 10, "id": id}),
    ];
    let run = "run --out r --fresh --data rows.jsonl --steps 1 --set eval_share=0.3 --set prompts_per_step=21 \
               --set num_generations=2 --set max_completion_length=1";
    for row in kinds {
        write_rows(&project, "rows.jsonl", (0..30).map(row));
        project.succeeds(run);
        assert_eq!(apart(&project, "r", "/task/data/word"), [7, 3]);
        assert_eq!(evaluated(&project, "--adapter r --file rows.jsonl"), 9);
    }
    // Only the seed makes these differ.
    write_rows(&project, "rows.jsonl", vec![json!({"size": 3}); 10]);
    project.succeeds(run);
    assert_eq!(apart(&project, "r", "/task/id"), [7, 3]);
}

#[test]
fn rows_that_eval_data_repeats_are_not_trained_on() {
    let project = project();
    write_rows(&project, "rows.jsonl", (0..20).map(row));
    write_rows(&project, "test.jsonl", (12..20).map(row));
    project.succeeds("run --out r --data rows.jsonl --steps 1 --set eval_data=test.jsonl");
    assert_eq!(apart(&project, "r", "/prompt"), [12, 3]);
    assert_eq!(evaluated(&project, "--adapter r --file test.jsonl"), 8);

    let said = project.succeeds("run --out same --data rows.jsonl --steps 1 --set eval_data=rows.jsonl").stderr;
    assert_eq!(apart(&project, "same", "/prompt"), [18, 2]);
    assert!(said.contains("`eval_share` divides them"), "{said}");
}

#[test]
fn a_plugins_task_that_repeats_a_held_out_prompt_gives_way_to_another() {
    let project = project();
    let own = |number: usize| json!({"prompt": user(format!("Say train-{number}"))});
    write_rows(&project, "test.jsonl", (0..10).map(own));
    let run = "run --set eval_data=test.jsonl --set eval_tasks=10 --set max_resamples=1";
    project.succeeds(&format!("{run} --out whole --steps 3"));
    assert_eq!(apart(&project, "whole", "/prompt"), [40, 10]);

    project.succeeds(&format!("{run} --out resumed --steps 1"));
    project.succeeds(&format!("{run} --out resumed --steps 3"));
    let last_step = |out| {
        let samples = project.samples(out, "train").into_iter().filter(|sample| sample["step"] == 3);
        BTreeSet::from_iter(samples.map(|sample| sample["task"]["id"].to_string()))
    };
    assert_eq!(last_step("resumed"), last_step("whole"));

    write_rows(&project, "all.jsonl", (0..50).map(own));
    assert_eq!(evaluated(&project, "--adapter whole --file all.jsonl"), 10);
    assert_eq!(evaluated(&project, "--adapter whole/checkpoints/step-3 --file all.jsonl --set system_prompt=Hi"), 10);
    project.succeeds("run --out crowded --steps 3 --set eval_data=all.jsonl --set eval_tasks=50");
    assert_eq!(apart(&project, "crowded", "/prompt"), [45, 5]);
}

#[test]
fn a_runs_weights_are_never_evaluated_on_rows_that_it_trained_on() {
    let project = project();
    write_rows(&project, "rows.jsonl", (0..20).map(row));
    write_rows(&project, "other.jsonl", (0..25).rev().map(row));
    project.succeeds("run --out r --data rows.jsonl --steps 1");
    project.succeeds("run --out full --data rows.jsonl --steps 1 --set use_peft=false");
    project.succeeds("export r");
    project.succeeds("export r --out exported");
    project.succeeds("export full --out rounded");
    fs::rename(project.path("full/checkpoints/step-1"), project.path("moved")).unwrap();
    files_in(project.path("r/adapter")).iter().for_each(|(name, bytes)| project.write(&format!("copy/{name}"), bytes));
    for weights in [
        "--adapter r",
        "--adapter r/adapter",
        "--adapter r/checkpoints/step-1",
        "--model r/merged",
        "--model full/model",
        "--model moved/model",
        "--model ./exported",
        "--model ./rounded",
        "--adapter copy",
    ] {
        let larger = "--data rows.jsonl --set eval_share=0.9 --set eval_tasks=100";
        assert_eq!(evaluated(&project, &format!("{weights} {larger}")), 2, "{weights}");
        assert_eq!(evaluated(&project, &format!("{weights} --file other.jsonl")), 7, "{weights}");
    }
    assert_eq!(evaluated(&project, "--file other.jsonl"), 25);
    assert_eq!(evaluated(&project, "--adapter r --file other.jsonl --include-trained"), 25);
    project.succeeds("run --out all --data rows.jsonl --steps 1 --set eval_share=0");
    project.refuses("eval --adapter all --data rows.jsonl", &["no task is held out", "--include-trained"]);
}

#[test]
fn a_run_holds_out_nothing_that_its_weights_were_trained_on_before() {
    let project = project();
    write_rows(&project, "rows.jsonl", (0..20).map(row));
    write_rows(&project, "more.jsonl", (0..30).rev().map(row));
    project.succeeds("run --out r --data rows.jsonl --steps 1");
    let trained = seen(&project, "r", "train", "/prompt");
    let more = "--data more.jsonl --set eval_share=0.2 --set eval_tasks=10";
    for (out, start) in [("branch", "--from r"), ("second", "--set adapter=r")] {
        project.succeeds(&format!("run --out {out} {start} {more} --steps 2"));
        project.succeeds(&format!("run --out {out} {start} {more} --steps 3"));
        assert_eq!(apart(&project, out, "/prompt"), [24, 6]);
        assert!(seen(&project, out, "eval", "/prompt").is_disjoint(&trained));
    }
    write_rows(&project, "new.jsonl", (20..30).map(row));
    project.succeeds("run --out elsewhere --from r --data new.jsonl --steps 2");
    assert_eq!(evaluated(&project, "--adapter elsewhere --file more.jsonl"), 3);
}
