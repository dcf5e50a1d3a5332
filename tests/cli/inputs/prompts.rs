//! From rows to prompts and columns, in a run and in the commands beside it.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::runs::resume::copy_fixture;
use crate::support::{PROBE, Project, column};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const ONE_STEP: &str = "run --out r --fresh --steps 1 --data rows.jsonl --set eval_tasks=0";
const ECHO: &str = "--set plugins.probe.config.always=echo";

fn with_row(row: &Value) -> Project {
    let project = Project::tiny();
    project.write("rows.jsonl", row.to_string());
    project
}

fn copy_model(project: &Project, name: &str) {
    for file in fs::read_dir(format!("{FIXTURES}/{name}")).unwrap().map(Result::unwrap) {
        project.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
}

fn says(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// The number of tokens, and the text with its line breaks put back.
#[track_caller]
fn first_prompt(stderr: &str) -> (usize, String) {
    let line = stderr.lines().find_map(|line| line.strip_prefix("first prompt, as the model gets it ("));
    let (tokens, text) = line.unwrap_or_else(|| panic!("no prompt in: {stderr}")).split_once(" tokens): ").unwrap();
    (tokens.parse().unwrap(), text.replace("\\n", "\n"))
}

#[track_caller]
fn shown(project: &Project, flags: &str) -> String {
    first_prompt(&project.succeeds(&format!("run --dry-run --data rows.jsonl {flags}")).stderr).1
}

fn templated(question: &str) -> String {
    format!("<|begin|><|turn|>user\n{question}<|end|>\n<|turn|>assistant\n")
}

/// What the probe was given, from a sample or a score.
fn echoed(line: &Value) -> Value {
    let echo: Value = line["plugins"]["probe"]["note"].as_str().unwrap().parse().unwrap();
    json!({"prompt": echo["prompt"], "answer": echo["answer"], "prefill": echo["prefill"]})
}

fn scores(project: &Project, flags: &str) -> Vec<Value> {
    project.succeeds(&format!("score rows.jsonl {flags}")).stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn rows_reach_the_model_as_transformers_would_give_them() {
    let cases: Value = fs::read_to_string(format!("{FIXTURES}/expected/rows.json")).unwrap().parse().unwrap();
    for case in cases.as_array().unwrap() {
        let project = with_row(&case["row"]);
        copy_model(&project, case["model"].as_str().unwrap());
        if let Some(template) = case["template"].as_str() {
            project.write("model/chat_template.jinja", template);
        }
        let run = format!("{ONE_STEP} --model model --set prompt_column={}", case["column"].as_str().unwrap());
        let expected = (case["ids"].as_array().unwrap().len(), case["text"].as_str().unwrap().to_owned());
        assert_eq!(first_prompt(&project.succeeds(&run).stderr), expected, "{}", case["row"]);
    }
}

#[test]
fn a_question_goes_through_the_chat_template_and_stays_a_column() {
    let project = with_row(&json!({"question": "Two and 16?", "answer": "2 + 16 = <<2+16=18>>18\n#### 18"}));
    project.succeeds(&format!("{ONE_STEP} --set prompt_column=question --plugins builtin:answer builtin:format"));
    let sample = &project.samples("r", "train")[0];
    assert_eq!(sample["prompt"], json!([says("user", "Two and 16?")]));
    assert_eq!(sample["task"]["data"]["question"], "Two and 16?");
    assert!(sample["reward"].is_f64());
}

#[test]
fn the_column_the_setting_and_the_model_decide_whether_a_string_is_a_message() {
    let project = with_row(&json!({"prompt": "one", "question": "two"}));
    assert_eq!(shown(&project, ""), "<|begin|>one");
    assert_eq!(shown(&project, "--set apply_chat_template=true"), templated("one"));
    assert_eq!(shown(&project, "--set prompt_column=question --set apply_chat_template=false"), "<|begin|>two");
    let contradiction = "run --data rows.jsonl --set apply_chat_template=false --set system_prompt=Hi";
    project.refuses(contradiction, &["system_prompt", "apply_chat_template"]);

    copy_model(&project, "tiny-llama");
    project.write("model/chat_template.jinja", "{% for %}");
    project.refuses("run --data rows.jsonl --model model --set prompt_column=question", &["cannot be read"]);
    fs::remove_file(project.path("model/chat_template.jinja")).unwrap();
    assert_eq!(shown(&project, "--model model --set prompt_column=question"), "<|begin|>two");
    project.refuses("run --data rows.jsonl --model model --set apply_chat_template=true", &["no chat template"]);
}

#[test]
fn a_chat_that_ends_with_its_answer_never_shows_it() {
    let chat =
        json!([says("user", "Which locker?"), says("assistant", "Hm."), says("assistant", "The answer is 7319.")]);
    for (messages, own, answer) in [
        (chat.clone(), Value::Null, "The answer is 7319."),
        (chat.clone(), json!("7319"), "7319"),
        (json!(chat.to_string()), Value::Null, "The answer is 7319."),
    ] {
        let project = with_row(&json!({"messages": messages, "answer": own}));
        project.configure("prompt_column = 'messages'");
        let stderr = project.succeeds(&format!("{ONE_STEP} --plugins builtin:answer")).stderr;
        let sample = &project.samples("r", "train")[0];
        assert_eq!(sample["prompt"], json!([chat[0]]));
        assert_eq!(sample["task"]["data"], json!({"messages": messages, "answer": answer}));
        assert_eq!(first_prompt(&stderr).1, templated("Which locker?"));
    }
    let project = with_row(&json!({"messages": [chat[2]]}));
    project.refuses("run --data rows.jsonl --set prompt_column=messages", &["line 1", "nothing is left to ask"]);
}

#[test]
fn a_block_that_the_prompt_opens_only_has_to_be_closed() {
    let closing = "6 and 8 make 14.</think>\n14";
    let whole = "<think>6 and 8 make 14.</think>\n14";
    let rows = [
        (json!("User: Add 6 and 8.\nAssistant: Let me work it out.\n<think>"), closing),
        (json!("User: Add 6 and 8.\nAssistant: <think>\n"), closing),
        (json!("User: Add 6 and 8.\nAssistant: <think>\nOkay, so "), closing),
        (json!([says("user", "Add 6 and 8."), says("assistant", "<think>I add them:")]), closing),
        (json!("Reason in a <think> block. Add 6 and 8."), whole),
        (json!("Begin with:\n<think>\nUser: Add 6 and 8.\nAssistant:"), whole),
        (json!("Add 6 and 8.<br>"), whole),
    ];
    let project = Project::empty();
    let lines = rows.map(|(prompt, completion)| format!("{}\n", json!({"prompt": prompt, "completion": completion})));
    project.write("rows.jsonl", lines.concat());
    assert_eq!(column(&scores(&project, "--plugins builtin:format"), "/reward"), [1.0; 7]);
}

#[test]
fn a_string_that_has_its_bos_gets_no_second_one() {
    let text = templated("What is 11 plus 5?");
    assert_eq!(shown(&with_row(&json!({"prompt": text})), ""), text);
}

#[test]
fn null_content_trains_with_a_template_that_takes_only_text() {
    let call = json!({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f"}}]});
    let project = with_row(&json!({"prompt": [says("user", "a"), call, says("user", "b")]}));
    project.succeeds(ONE_STEP);
    assert!(project.succeeds("score r/samples.jsonl").stderr.contains("changed for 0 of 8"));
    project.write("rows.jsonl", json!({"prompt": [says("user", "a"), call]}).to_string());
    project.refuses("run --data rows.jsonl", &["rows.jsonl:1", "tool calls", "cannot be continued"]);
}

#[test]
fn calls_and_results_that_the_template_cannot_show_are_not_dropped_in_silence() {
    let call = json!({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f"}}]});
    let project = with_row(&json!({"prompt": [says("user", "a"), call, says("user", "b")]}));
    let stderr = project.succeeds("run --dry-run --data rows.jsonl").stderr;
    assert!(stderr.contains("rows.jsonl:1: the model's chat template leaves out `tool_calls`"), "{stderr}");
    project.write("rows.jsonl", json!({"prompt": [says("user", "a"), call, says("tool", "b")]}).to_string());
    project.refuses("run --data rows.jsonl", &["unknown role: tool", r#"results as messages of role "user""#]);
}

#[test]
fn tools_that_cannot_be_shown_are_not_dropped_in_silence() {
    let project = with_row(&json!({"prompt": [says("user", "a")], "tools": [{"name": "f"}]}));
    let stderr = project.succeeds("run --dry-run --data rows.jsonl").stderr;
    assert!(stderr.contains("not shown the `tools` of rows.jsonl:1"), "{stderr}");
    project.write("rows.jsonl", json!({"prompt": [says("user", "a")], "tools": "hammer"}).to_string());
    project.refuses("run --data rows.jsonl", &["line 1", "\"tools\"", "Rename it"]);
}

#[test]
fn dots_reach_into_nested_columns() {
    let row = |question: &str, topic: &str| {
        let info = json!({"asked": [question], "topic": topic});
        format!("{}\n", json!({"Info": info, "reward_model": {"ground_truth": "16"}, "completion": "#### 16"}))
    };
    let project = Project::tiny();
    project.write("rows.jsonl", row("8 + 8?", "sums"));
    project.write("test.jsonl", row("11 + 5?", "sums") + &row("4 * 4?", "products"));
    project.configure("plugins.answer.config.column = 'reward_model.ground_truth'");
    assert_eq!(column(&scores(&project, "--plugins builtin:answer"), "/reward"), [1.0]);

    project.configure("prompt_column = 'info.asked.0'\neval_data = 'test.jsonl'\neval_filter.'info.topic' = 'sums'");
    project.succeeds("run --out r --steps 1 --data rows.jsonl --plugins builtin:answer");
    assert!(column(&project.jsonl("r/samples.jsonl"), "/plugins/answer/value").iter().all(Value::is_f64));
    assert!(column(&project.samples("r", "eval"), "/prompt/0/content").iter().all(|asked| asked == "11 + 5?"));
    let mistyped =
        "run --data rows.jsonl --plugins builtin:answer --set plugins.answer.config.column=reward_model.gold";
    project.refuses(mistyped, &["applies to no task", "reward_model.gold"]);
}

#[test]
fn a_template_makes_the_users_message_from_the_columns() {
    let project = with_row(&json!({"problem": " {{ 2 }} < 3 ", "hint": null, "the source": {"book": "B"}}));
    let template = r#"{{ Problem.strip() }}{% if hint %} Hint: {{ hint }}{% endif %} ({{ row["the source"].book }})"#;
    project.configure(&format!("prompt_template = '{template}'"));
    assert_eq!(shown(&project, ""), templated("{{ 2 }} < 3 (B)"));
    assert_eq!(shown(&project, "--set apply_chat_template=false"), "<|begin|>{{ 2 }} < 3 (B)");
    project.write("rows.csv", "Problem,hint\na,b\nc,\n");
    let run = "run --data rows.csv --set prompt_template=";
    project.refuses(&format!("{run}Q{{{{problem}}}}{{{{hint}}}}"), &["rows.csv, line 3", "`hint` is undefined"]);
    project.refuses(&format!("{run}Q{{{{question|upper}}}}"), &["line 2", "`question` is undefined", "\"problem\""]);
    project.refuses(&format!("{run}Q{{{{problem"), &["`prompt_template` cannot be read"]);
}

#[test]
fn the_first_prompt_is_escaped_and_cut_and_an_environments_is_shown_too() {
    let project = with_row(&json!({"prompt": format!("\x1b[2J{}end", "hello ".repeat(500))}));
    let text = shown(&project, "");
    assert!(text.starts_with("<|begin|>\\u{1b}[2Jhello") && text.ends_with("hello end"), "{text}");
    assert!(text.contains("[1016 characters not shown]") && text.len() < 2100, "{text}");
    for command in ["run --dry-run", "run --steps 1"] {
        let stderr = Project::counting("done_at = 1").succeeds(command).stderr;
        assert!(first_prompt(&stderr).1.starts_with("<|begin|><|turn|>user\nCount from "), "{stderr}");
        assert_eq!(stderr.matches("first prompt").count(), 1);
    }
}

#[test]
fn score_and_plugin_test_give_a_plugin_what_a_run_does() {
    let begun = json!([says("user", "a"), says("assistant", "It is")]);
    let row = json!({"prompt": "b <think>", "begun": begun, "question": "c", "completion": "x"});
    let seen =
        |prompt: Value, answer: Value, prefill: &str| json!({"prompt": prompt, "answer": answer, "prefill": prefill});
    let cases = [
        ("--set system_prompt=S", seen(json!([["system", "S"], ["user", "b <think>"]]), Value::Null, "")),
        ("", seen(json!("b <think>"), Value::Null, "<think>")),
        ("--set prompt_column=begun", seen(json!([["user", "a"]]), json!("It is"), "")),
        ("--set prompt_template=Q{{question}}", seen(json!([["user", "Qc"]]), Value::Null, "")),
        ("--set prompt_column=question --set model=model", seen(json!("c"), Value::Null, "")),
    ];
    let project = with_row(&row);
    copy_model(&project, "tiny-llama");
    fs::remove_file(project.path("model/chat_template.jinja")).unwrap();
    for (flags, expected) in cases {
        project.succeeds(&format!("{ONE_STEP} {ECHO} {flags}"));
        assert_eq!(echoed(&project.samples("r", "train")[0]), expected, "{flags}");
        assert_eq!(echoed(&scores(&project, &format!("{ECHO} {flags}"))[0]), expected, "{flags}");

        let mut case = row.clone();
        case["expect"] = json!({"note": "anything else"});
        project.write("cases.jsonl", case.to_string());
        let report = project.exits(&format!("plugin test {PROBE} --cases cases.jsonl {ECHO} {flags}"), 1).stdout;
        assert!(report.replace('\\', "").contains(&format!("\"prompt\":{}", expected["prompt"])), "{report}");
    }
    let without_model = scores(&project, &format!("{ECHO} --set prompt_column=question --set model=./missing"));
    assert_eq!(echoed(&without_model[0])["prompt"], json!([["user", "c"]]));
}

#[test]
fn generate_asks_as_a_run_does() {
    let project = Project::tiny();
    let reply = |arguments: &str| project.succeeds(&format!("generate --greedy {arguments}")).stdout;
    assert_ne!(reply("hello"), reply("SELECT:hello;"));
    assert_eq!(reply("hello --set prompt_template=SELECT:{{question}};"), reply("SELECT:hello;"));
    assert_eq!(reply("hello --set prompt_template=A{{a}}{{b}}"), reply("hello"));
    assert_eq!(reply("hello --set apply_chat_template=false"), reply("hello --raw"));
}

/// Standard error of a command that may take 1.5 GiB.
#[track_caller]
fn within_memory(project: &Project, line: &str, status: i32) -> String {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -d 1572864 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_engine")]);
    command.args(line.split_whitespace()).args(["--set", "threads=2"]).current_dir(project.path(""));
    String::from_utf8(command.assert().code(status).get_output().stderr.clone()).unwrap()
}

#[test]
fn a_huge_prompt_is_refused_dropped_or_truncated_in_little_memory() {
    let project = Project::tiny();
    let huge = json!({"prompt": [says("user", &("a b ".repeat(3_500_000) + "the end"))]});
    project.write("rows.jsonl", format!("{huge}\n{}", json!({"prompt": "a"})));
    project.configure("data = 'rows.jsonl'\nmax_prompt_length = 64\neval_share = 0.0");
    let refusal = within_memory(&project, "run", 2);
    assert!(refusal.contains("rows.jsonl:1: its prompt of over 16384 tokens"), "{refusal}");
    assert!(within_memory(&project, "run --steps 1 --set long_prompts=drop", 0).contains("are dropped: rows.jsonl:1"));

    project.write("rows.jsonl", huge.to_string());
    let run = "run --out r --steps 1 --set long_prompts=truncate --set prompts_per_step=1 --set num_generations=2";
    let (tokens, text) = first_prompt(&within_memory(&project, run, 0));
    assert!(tokens == 64 && text.ends_with("a b the end<|end|>\n<|turn|>assistant\n"), "{text}");
}

#[test]
fn a_huge_observation_ends_its_episode_in_little_memory() {
    let project = Project::counting(&format!("padding = '{}'", " a b".repeat(3_000_000)));
    let run = "run --out r --steps 1 --set prompts_per_step=1 --set num_generations=2 --set eval_tasks=0";
    within_memory(&project, run, 0);
    assert_eq!(column(&project.samples("r", "train"), "/stop_reason"), ["length"; 2]);
}

#[test]
fn a_template_that_reads_no_column_is_refused() {
    let project = Project::tiny();
    project.write("rows.jsonl", r#"{"question": "Why?"}"#);
    project.configure("prompt_template = 'Solve: {question}'");
    project.refuses("run --data rows.jsonl", &["reads no column", "{{ question }}"]);
}

#[test]
fn the_nulls_that_arrow_leaves_in_tools_are_not_shown_to_the_model() {
    let first_prompt = |properties: serde_json::Value| {
        let project = Project::tiny();
        copy_fixture(&project, "tiny-llama", "base");
        project.write("base/chat_template.jinja", "{{ tools | tojson }}{{ messages[0].content }}");
        let tools = json!([{"name": "f", "parameters": {"properties": properties}}]);
        project.write("rows.jsonl", json!({"prompt": [{"role": "user", "content": "Hi"}], "tools": tools}).to_string());
        let said = project.succeeds("run --dry-run --model ./base --data rows.jsonl").stderr;
        said.lines().find(|line| line.starts_with("first prompt")).unwrap().to_owned()
    };
    let shown = first_prompt(json!({"n": {"default": null, "enum": null}, "city": null}));
    assert!(shown.contains(r#""properties": {"n": {"default": null}}}"#), "{shown}");
}
