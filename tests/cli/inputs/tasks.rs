//! Where a run's tasks come from.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, column};

fn numbered_rows(name: &str, count: usize) -> String {
    (0..count).map(|number| format!("{}\n", json!({"prompt": format!("{name} {number}")}))).collect()
}

fn distinct(values: &[Value]) -> BTreeSet<String> {
    values.iter().map(|value| value.as_str().unwrap().to_owned()).collect()
}

/// What the probe was given in training, by task id.
fn echoes(project: &Project, flags: &str) -> Vec<Value> {
    project.succeeds(&format!("run --out r --fresh --data rows.jsonl --set plugins.probe.config.always=echo {flags}"));
    let notes = column(&project.samples("r", "train"), "/plugins/probe/note");
    let mut seen: Vec<Value> = notes.iter().map(|note| note.as_str().unwrap().parse().unwrap()).collect();
    seen.sort_by_key(|echo| echo["id"].to_string());
    seen.dedup_by_key(|echo| echo["id"].clone());
    seen
}

#[test]
fn rows_reach_plugins_intact_from_a_file_as_windows_saves_it() {
    let project = Project::tiny();
    let answer = json!({"z": [1, 2.5, null, {"é": "\n"}], "a": 9007199254740993u64});
    let chat = json!({"question": [{"role": "user", "content": "hi"}], "answer": "007"});
    project
        .write("rows.jsonl", format!("\u{feff}{}\r\n\r\n  \r\n{chat}", json!({"question": "one", "answer": answer})));

    let seen = echoes(&project, "--set prompt_column=question");
    assert_eq!(column(&seen, "/id"), ["rows.jsonl:1", "rows.jsonl:4"]);
    assert_eq!(column(&seen, "/prompt"), [json!([["user", "one"]]), json!([["user", "hi"]])]);
    assert_eq!(column(&seen, "/answer"), [answer, json!("007")]);
}

#[test]
fn a_system_prompt_is_added_where_there_is_none() {
    let project = Project::tiny();
    let own = json!([{"role": "system", "content": "own"}, {"role": "user", "content": "c"}]);
    let rows = [json!("a"), json!([{"role": "user", "content": "b"}]), own];
    project.write("rows.jsonl", rows.map(|prompt| format!("{}\n", json!({"prompt": prompt}))).concat());
    let expected =
        [("42", "a"), ("42", "b"), ("own", "c")].map(|(system, user)| json!([["system", system], ["user", user]]));
    assert_eq!(column(&echoes(&project, "--set system_prompt=42"), "/prompt"), expected);
}

#[test]
fn held_out_rows_are_never_trained_on_and_each_epoch_has_every_other_row() {
    let project = Project::tiny();
    project.write("rows.jsonl", numbered_rows("row", 10));
    let run = |out: &str, seed: u32| {
        project
            .succeeds(&format!("run --out {out} --data rows.jsonl --steps 8 --set eval_share=0.2 --set seed={seed}"));
        let order: Vec<Value> = column(&project.samples(out, "train"), "/prompt").into_iter().step_by(4).collect();
        (order, distinct(&column(&project.samples(out, "eval"), "/prompt")))
    };
    let (order, held_out) = run("a", 1);
    assert_eq!((distinct(&order[..8]).len(), held_out.len()), (8, 2));
    assert!(distinct(&order).is_disjoint(&held_out));
    assert!(distinct(&order[..8]) == distinct(&order[8..]) && order[..8] != order[8..]);

    let (other_order, other_held_out) = run("b", 2);
    assert!(other_order != order && other_held_out == held_out);
}

#[test]
fn evaluation_can_have_its_own_file() {
    let project = Project::tiny();
    project.write("rows.jsonl", numbered_rows("row", 20));
    project.write("test.jsonl", numbered_rows("test", 2));
    let output = project.succeeds("run --out r --data rows.jsonl --set eval_data=test.jsonl");
    assert!(output.stderr.contains("20 training tasks from rows.jsonl; 2 held-out"));
    assert_eq!(
        distinct(&column(&project.samples("r", "eval"), "/prompt")),
        distinct(&[json!("test 0"), json!("test 1")])
    );
}

#[test]
fn the_tasks_of_plugins_are_mixed_evenly_or_chosen_by_name() {
    let project = Project::tiny();
    project.write("rewards/small.wasm", fs::read(project.path("rewards/probe.wasm")).unwrap());
    project.write("engine.toml", project.read("engine.toml") + r#"plugins.small.config = { letter = "b", tasks = 1 }"#);
    project.succeeds("run --out mixed");
    let ids = column(&project.samples("mixed", "train"), "/task/id");
    assert!(ids[4] == "train-0" && ids[12] == "train-0" && ids[0] != ids[8], "{ids:?}");
    assert!(distinct(&column(&project.samples("mixed", "eval"), "/task/id")).iter().all(|id| id.starts_with("eval-")));

    project.succeeds(r#"run --out chosen --set tasks=["small"]"#);
    assert_eq!(column(&project.samples("chosen", "train"), "/task/id"), ["train-0"; 16]);
    project.refuses(r#"run --set tasks=["smal"]"#, &["\"smal\"", "probe, small"]);
}

#[test]
fn a_run_with_no_tasks_is_refused_before_the_model_is_looked_for() {
    let project = Project::tiny();
    project.refuses("run --model ./missing --set plugins.probe.config.tasks=0", &["no tasks", "--data"]);
    project.refuses("run --model ./missing --data gone.jsonl", &["cannot read gone.jsonl"]);
    project.write("blank.jsonl", "\n");
    project.refuses("run --model ./missing --data blank.jsonl", &["no tasks in blank.jsonl"]);
}

#[test]
fn a_bad_last_row_is_reported_before_the_first_step() {
    let project = Project::tiny();
    let too_long = json!({"prompt": "§".repeat(5000)}).to_string();
    let cases: [(&[u8], &[&str]); 9] = [
        (br#"{"prompt": "a""#, &["rows.jsonl, line 31", "JSONL"]),
        (b"[1]", &["line 31", "not an object"]),
        (b"{\"prompt\": \"\xe9\"}", &["line 31", "UTF-8"]),
        (br#"{"question": "a"}"#, &["line 31", "prompt_column", "question"]),
        (br#"{"prompt": 5}"#, &["line 31", "a string, or a list of messages"]),
        (br#"{"prompt": []}"#, &["line 31", "a string, or a list of messages"]),
        (br#"{"prompt": [{"role": "user"}]}"#, &["line 31", "content"]),
        (br#"{"prompt": [{"role": "cook", "content": "a"}]}"#, &["rows.jsonl:31", "unknown role"]),
        (too_long.as_bytes(), &["rows.jsonl:31", "4096 positions", "max_completion_length"]),
    ];
    for (row, words) in cases {
        project.write("rows.jsonl", [numbered_rows("row", 30).as_bytes(), row].concat());
        project.refuses("run --data rows.jsonl", words);
    }
}

#[test]
fn an_empty_prompt_is_refused_though_the_tokenizer_adds_a_bos() {
    let project = Project::tiny();
    project.write("rows.jsonl", "{\"prompt\": \"Hi\"}\n{\"prompt\": \"\"}");
    project.refuses("run --data rows.jsonl", &["rows.jsonl:2", "empty"]);
}
