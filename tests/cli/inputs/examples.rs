//! Which tokens of a file `engine sft` trains on, and which rows it holds out or leaves out.

use serde_json::{Value, json};

use crate::support::{Project, TINY_MODEL};

fn project() -> Project {
    let project = Project::empty();
    project.write("engine.toml", format!("model = {TINY_MODEL:?}\n"));
    project
}

/// With a copy of the model in `model`, whose template writes this in place of a message's text.
fn with_template(expression: &str) -> Project {
    let project = project();
    for file in std::fs::read_dir(TINY_MODEL).unwrap().map(Result::unwrap) {
        project.write(&format!("model/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
    }
    let template = project.read("model/chat_template.jinja");
    project.write("model/chat_template.jinja", template.replace("message.content.strip()", expression));
    project
}

pub fn write_rows(project: &Project, name: &str, rows: impl IntoIterator<Item = Value>) {
    project.write(name, String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
}

/// The user speaks first.
pub fn chat(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect()
}

/// The first example, with `$` for each EOS and `>` for the start of a turn.
#[track_caller]
fn shown(project: &Project, flags: &str) -> String {
    let stderr = project.succeeds(&format!("sft --dry-run {flags}")).stderr;
    let line = stderr.lines().find_map(|line| line.split_once("⟦these⟧: ")).expect(&stderr).1;
    line.replace("<|begin|>", "").replace("<|end|>", "$").replace("<|turn|>", ">").replace("\\n", " ")
}

#[track_caller]
fn shown_of(row: Value, flags: &str) -> String {
    let project = project();
    write_rows(&project, "rows.jsonl", [row]);
    shown(&project, &format!("--data rows.jsonl {flags}"))
}

const TWO_TURNS: &str = ">user Hi$ >assistant ⟦Yes?$⟧ >user Bye$ >assistant ⟦Bye.$⟧";
const ONE_TURN: &str = ">user Hi$ >assistant ⟦Yes?$⟧";

#[test]
fn every_reply_of_a_chat_carries_the_loss_however_the_chat_is_written() {
    let messages = chat(&["Hi", "Yes?", "Bye", "Bye.", "A last word that nobody answers"]);
    assert_eq!(shown_of(json!({"messages": messages}), ""), TWO_TURNS);
    assert_eq!(shown_of(json!({"Messages": messages.to_string()}), ""), TWO_TURNS);
    assert_eq!(shown_of(json!({"talk": messages}), "--set prompt_column=talk"), TWO_TURNS);
    let turns = [("human", "Hi"), ("gpt", "Yes?"), ("human", "Bye"), ("gpt", "Bye.")];
    let sharegpt = turns.map(|(from, value)| json!({"from": from, "value": value}));
    assert_eq!(shown_of(json!({"conversations": sharegpt}), ""), TWO_TURNS);
    let with_system = format!(">system Be brief.$ {TWO_TURNS}");
    assert_eq!(shown_of(json!({"conversations": sharegpt, "system": "Be brief."}), ""), with_system);
    assert_eq!(shown_of(json!({"messages": messages}), "--set system_prompt=Hm"), format!(">system Hm$ {TWO_TURNS}"));
}

#[test]
fn only_the_completion_of_a_prompt_carries_the_loss() {
    let last_only = TWO_TURNS.replace("⟦Yes?$⟧", "Yes?$");
    let reply = json!([{"role": "assistant", "content": "Bye."}]);
    assert_eq!(shown_of(json!({"prompt": chat(&["Hi", "Yes?", "Bye"]), "completion": reply}), ""), last_only);
    let mut weighted = chat(&["Hi", "Yes?", "Bye", "Bye."]);
    weighted[1]["weight"] = 0.into();
    assert_eq!(shown_of(json!({"messages": weighted}), ""), last_only);

    assert_eq!(shown_of(json!({"prompt": "2 + 2 =", "completion": " 4"}), ""), "2 + 2 =⟦ 4$⟧");
    assert_eq!(shown_of(json!({"prompt": "Hi", "completion": "Yes?"}), "--set apply_chat_template=true"), ONE_TURN);
    let begun = json!({"prompt": chat(&["Hi", "Ye"]), "completion": "s?"});
    assert_eq!(shown_of(begun, ""), ">user Hi$ >assistant Ye⟦s?$⟧");
    let named = "--set prompt_column=q --set sft.completion_column=a.text";
    assert_eq!(shown_of(json!({"q": "Hi", "a": {"text": "Yes?"}}), named), ONE_TURN);
    assert_eq!(
        shown_of(json!({"x": "H", "completion": 7}), "--set prompt_template={{x}}i"),
        ONE_TURN.replace("Yes?", "7")
    );
}

#[test]
fn tables_hold_examples_too() {
    let project = project();
    project.write("rows.csv", "\u{feff}Question;Completion\r\nHi;Yes?\r\n");
    assert_eq!(shown(&project, "--data rows.csv --set prompt_column=question"), ONE_TURN);
    project.write("chats.tsv", format!("messages\n\"{}\"\n", chat(&["Hi", "Yes?"]).to_string().replace('"', "\"\"")));
    assert_eq!(shown(&project, "--data chats.tsv"), ONE_TURN);
}

/// Qwen3's does, so that its third message is never sampled after the thinking of its first.
#[test]
fn a_template_that_rewrites_earlier_turns_gives_each_reply_its_own_context() {
    let project = with_template("message.content.split('|')[-1]");
    write_rows(&project, "rows.jsonl", [json!({"messages": chat(&["Hi", "Hm|Yes?", "Bye", "So|Bye."])})]);
    let last = shown(&project, "--data rows.jsonl --model model");
    assert_eq!(last, ">user Hi$ >assistant Yes?$ >user Bye$ >assistant ⟦So|Bye.$⟧");

    let reply_tokens = |flags: &str| {
        project.succeeds(&format!("sft --fresh --data rows.jsonl {flags}"));
        project.jsonl("runs/default/metrics.jsonl")[0]["reply_tokens"].clone()
    };
    assert_eq!(reply_tokens("--model model"), reply_tokens(""));
}

#[test]
fn arguments_that_are_json_text_are_written_as_an_object() {
    let project = with_template("(message.get('tool_calls', []) | tojson)");
    let calls = json!([{"function": {"name": "add", "arguments": "{\"a\": 1}"}}]);
    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": calls}]);
    write_rows(&project, "rows.jsonl", [json!({"messages": messages})]);
    let text = shown(&project, "--data rows.jsonl --model model");
    assert!(text.contains(r#""arguments": {"a": 1}"#), "{text}");

    let older = json!({"role": "assistant", "content": null, "function_call": calls[0]["function"]});
    write_rows(&project, "rows.jsonl", [json!({"messages": [messages[0], older]})]);
    let text = shown(&project, "--data rows.jsonl --model model");
    assert!(text.contains(r#"{"name": "add", "arguments": {"a": 1}}"#), "{text}");
}

#[test]
fn a_reply_is_not_learnt_from_a_result_that_the_template_leaves_out() {
    let project = with_template("message.content");
    let template =
        project.read("model/chat_template.jinja").replace("in messages", "in messages if message.role != 'tool'");
    project.write("model/chat_template.jinja", template);
    let mut messages = chat(&["Sum?", "add(a=1)", "1", "One."]);
    write_rows(&project, "rows.jsonl", [json!({"messages": messages, "tools": [{"name": "add"}]})]);
    let sft = "sft --dry-run --data rows.jsonl --model model";
    assert!(project.succeeds(sft).stderr.contains("not shown the `tools` of rows.jsonl:1"));
    messages[2]["role"] = "tool".into();
    write_rows(&project, "rows.jsonl", [json!({"messages": messages})]);
    project.refuses(sft, &["rows.jsonl:1", r#"leaves out messages of role "tool""#, r#"role "user""#]);
}

#[test]
fn a_file_that_holds_no_examples_is_refused_with_the_cause() {
    let project = project();
    let refuses = |row: Value, words: &[&str]| {
        write_rows(&project, "rows.jsonl", [row]);
        project.refuses("sft --data rows.jsonl", words);
    };
    refuses(json!({"question": "Hi", "answer": "Yes?"}), &["line 1", "sft.completion_column", "\"question\""]);
    refuses(json!({"messages": "Hi"}), &["line 1", "list of messages"]);
    refuses(json!({"messages": chat(&["Hi"])}), &["no reply of the assistant's", "no example to train on"]);
    refuses(json!({"messages": [{"role": "cat", "content": "Hi"}, chat(&["", "Yes?"])[1]]}), &["rows.jsonl:1", "cat"]);
    let calling = json!({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "add"}}]});
    refuses(json!({"messages": [chat(&["Hi"])[0], calling]}), &["rows.jsonl:1", "does not write them"]);
    project.refuses("sft", &["no plugin demonstrates", "--data"]);
    project.refuses("sft --plugins builtin:format --set data=rows.jsonl --set prompt_column=messages", &["--data"]);
    project.refuses("sft --data rows.jsonl --set sft.max_steps=3", &["`sft.steps`"]);
    project.refuses("run --plugins builtin:sql --steps 0", &["max_steps", "[sft]"]);
}

#[test]
fn a_long_example_is_refused_dropped_or_cut_after_a_whole_reply() {
    let project = project();
    let long = "word ".repeat(50);
    let chats = [chat(&["Hi", "Yes?", "Bye", &long]), chat(&["Ho", "No."]), chat(&["Ha", &long]), chat(&["He", ""])];
    write_rows(&project, "rows.jsonl", chats.map(|messages| json!({"messages": messages})));
    let sft = "--data rows.jsonl --set sft.max_length=40 --set eval_tasks=0";
    project.refuses(&format!("sft {sft}"), &["2 of 4 examples", "rows.jsonl:1", "sft.max_length"]);
    assert_eq!(shown(&project, &format!("{sft} --set long_prompts=truncate")), ONE_TURN);
    let stderr = project.succeeds(&format!("sft {sft} --set long_prompts=drop")).stderr;
    assert!(stderr.contains("1 of 4 examples have no reply") && stderr.contains("They are dropped"), "{stderr}");
    let summary = project.json("runs/default/summary.json");
    assert_eq!((&summary["sft"]["examples"], &summary["sft"]["left_out"]), (&json!(1), &json!(3)));
}

#[test]
fn no_example_that_repeats_a_held_out_prompt_is_trained_on() {
    let project = Project::tiny();
    let asking = |id: &str| json!({"messages": chat(&[&format!("Say {id}"), "a", "Again", "a"])});
    let leaks = (0..50).map(|index| asking(&format!("eval-{index}")));
    write_rows(&project, "rows.jsonl", leaks.chain([asking("train-0"), asking("train-1")]));
    project.succeeds("run --set sft.data=rows.jsonl --set eval_tasks=50 --set sft.eval_examples=0");
    assert_eq!(project.json("runs/default/summary.json")["sft"]["examples"], 2);

    // Rows that share a prompt are held out together, and so are those of the loss's own file.
    let rows = (0..40).map(|index| json!({"prompt": format!("Say {}", index % 10), "completion": format!("{index}")}));
    let project = self::project();
    write_rows(&project, "rows.jsonl", rows);
    write_rows(
        &project,
        "held.jsonl",
        (0..3).map(|index| json!({"prompt": format!("Say {index}"), "completion": "a"})),
    );
    for (flags, examples) in [("", 36), ("--set sft.eval_data=held.jsonl", 28), ("--set eval_data=held.jsonl", 28)] {
        project.succeeds(&format!("sft --fresh --data rows.jsonl {flags}"));
        assert_eq!(project.json("runs/default/summary.json")["sft"]["examples"], examples, "{flags}");
    }
    project.succeeds("sft --fresh --data rows.jsonl --plugins builtin:answer --set max_completion_length=2");
    assert_eq!(project.json("runs/default/summary.json")["sft"]["examples"], 36);

    // A task's own system message makes it no other question.
    let system = json!({"role": "system", "content": "Be brief."});
    let task = |index| json!({"prompt": [system, chat(&[&format!("Say {index}")])[0]], "answer": "1"});
    write_rows(&project, "tasks.jsonl", (0..10).map(task));
    let with_tasks = "--set data=tasks.jsonl --plugins builtin:answer --set max_completion_length=2";
    project.succeeds(&format!("sft --fresh --data rows.jsonl {with_tasks} --set sft.eval_examples=0"));
    assert_eq!(project.json("runs/default/summary.json")["sft"]["examples"], 36);
}

#[test]
fn a_later_run_holds_out_nothing_that_the_weights_were_shown() {
    let project = project();
    let rows = |count| (0..count).map(|index| json!({"messages": chat(&[&format!("Say {index}"), "7"])}));
    write_rows(&project, "first.jsonl", rows(20));
    project.succeeds("sft --data first.jsonl --set eval_tasks=0");
    write_rows(&project, "more.jsonl", rows(23));
    let eval = "eval --adapter runs/default --plugins builtin:answer --file more.jsonl --json";
    let found = project.succeeds(&format!("{eval} --set prompt_column=messages --set max_completion_length=2")).stdout;
    assert_eq!(found.parse::<Value>().unwrap()["tasks"], 3);
}
