//! Data as users have it: formats, the hub, long prompts, filters, and a run's own samples.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::support::{Project, column};

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../tests/fixtures/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

fn scores(project: &Project, flags: &str) -> Vec<Value> {
    project.succeeds(&format!("score {flags}")).stdout.lines().map(|line| line.parse().unwrap()).collect()
}

const ECHO: &str = "--set plugins.probe.config.always=echo";

fn notes(rows: &[Value]) -> Vec<Value> {
    column(rows, "/plugins/probe/note").iter().map(|note| note.as_str().unwrap().parse().unwrap()).collect()
}

/// What the probe is given when this file is scored.
fn echoes(name: &str, content: &str) -> Vec<Value> {
    let project = Project::tiny();
    project.write(name, content);
    notes(&scores(&project, &format!("{name} {ECHO}")))
}

fn ids(project: &Project, out: &str, phase: &str) -> Vec<String> {
    let ids = column(&project.samples(out, phase), "/task/id");
    ids.iter().map(|id| id.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let plain = "prompt|completion|answer|level\n\"a, \"\"b\"\";\nc\"|x|007|hard\n\n\
                 \"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"é\"\"}]\"|||\nlast|y|[1]|2\n";
    let shouting = plain.replace("prompt|completion|answer", "Prompt| COMPLETION|Answer ");
    for (name, text) in [
        ("t.csv", plain.replace('|', ",")),
        ("t.CSV", format!("\u{feff}{}", shouting.replace('|', ";").replace('\n', "\r\n"))),
        ("t.tsv", plain.replace('|', "\t") + "\t\t\t\n"),
        ("t.csv", plain.replace('|', "\t")),
    ] {
        let seen = echoes(name, &text);
        assert_eq!(column(&seen, "/id"), [2, 5, 6].map(|line| format!("{name}:{line}")));
        assert_eq!(column(&seen, "/prompt"), [json!("a, \"b\";\nc"), json!([["user", "é"]]), json!("last")]);
        assert_eq!(column(&seen, "/answer"), [json!("007"), Value::Null, json!("[1]")]);
        assert_eq!(column(&seen, "/level"), [json!("hard"), Value::Null, json!("2")]);
        assert_eq!(column(&seen, "/messages/0/1"), ["x", "", "y"]);
    }
}

#[test]
fn json_holds_a_list_of_rows_or_one_after_another() {
    let rows = [json!({"Completion": "a", "answer": [1, {"b": null}]}), json!({"completion": "b", "answer": 2.5})];
    let pretty = "[\n {\"completion\": \"a\",\n \"answer\": [1, {\"b\": null}]},\n {\"completion\": \"b\", \"answer\": 2.5}\n]\n";
    for (text, ids) in [
        (json!(rows).to_string(), ["t.json:1", "t.json:1#2"]),
        (jsonl(rows.clone()), ["t.json:1", "t.json:2"]),
        (pretty.to_owned(), ["t.json:2", "t.json:4"]),
    ] {
        let seen = echoes("t.json", &text);
        assert_eq!(column(&seen, "/id"), ids);
        assert_eq!(column(&seen, "/answer"), column(&rows, "/answer"));
    }
}

#[test]
fn parquet_from_pyarrow_gives_the_rows_that_went_in() {
    let project = Project::tiny();
    project.write("rows.jsonl", fixture("rows.jsonl"));
    let rows = project.jsonl("rows.jsonl");
    for codec in ["snappy", "zstd", "gzip"] {
        project.write("rows.parquet", fixture(&format!("{codec}.parquet")));
        project.succeeds(&format!("run --out {codec} --data rows.parquet --steps 1 --set eval_tasks=0"));
        assert_eq!(ids(&project, codec, "train"), ["rows.parquet:1", "rows.parquet:2"]);
        for sample in project.samples(codec, "train") {
            let row = &rows[usize::from(sample["task"]["id"] == "rows.parquet:2")];
            assert_eq!(sample["prompt"], row["prompt"]);
            assert_eq!(sample["task"]["data"], *row);
            assert_eq!(sample["task"]["level"], row["level"].to_string());
        }
    }
    project.refuses("run --data rows.parquet --set prompt_column=level", &["rows.parquet, row 1", "a string"]);
    for bytes in [fixture("brotli.parquet"), fixture("zstd.parquet")[..200].to_vec()] {
        project.write("rows.parquet", bytes);
        project.refuses("run --data rows.parquet", &["cannot read rows.parquet as Parquet"]);
    }
}

#[test]
fn a_bad_file_gets_its_line_and_cause() {
    let project = Project::tiny();
    let nested = |depth| format!("{{\"prompt\": \"a\", \"x\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
    let huge = "a".repeat(17 << 20);
    let cases: [(&str, &str, &str); 17] = [
        ("t.csv", "My questions\nprompt,answer\na,1\n", "line 1: there is no column \"prompt\""),
        ("t.csv", "\nMy questions;\nprompt;answer\na;1\n", "line 2: there is no column \"prompt\""),
        ("t.csv", "prompt,answer\r\n\"a\r\nb\",1\r\nc,d,2\r\n", "line 4: the header on line 1 has 2 cells"),
        ("t.csv", "prompt,answer\na\n", "line 2: the header on line 1 has 2 cells"),
        ("t.csv", "prompt,answer\na,\"1\nb,2\n", "line 2: cell 2 starts with a quote"),
        ("t.tsv", "prompt\n\"No,\" she said\n", "line 2: cell 1 starts with a quote"),
        ("t.csv", "prompt,Prompt\na,b\n", "line 1: the header has the column \"prompt\" twice"),
        ("t.csv", "prompt\n\"[{'role': 'user', 'content': 'a'}]\"\n", "line 2: \"prompt\" must be"),
        ("t.json", "[{\"prompt\": \"a\"},\n{\n\"prompt\": b}]", "line 3: this is not JSON"),
        ("t.json", "[{\"prompt\": \"a\"}, {\"text\": \"b\"}]", "line 1, row 2: this row has no \"prompt\""),
        ("t.json", "[{\"prompt\": \"a\"}\n", "line 2: expected `,` or `]`"),
        ("t.json", "[{\"prompt\": \"a\"},\n]", "line 2: JSON allows no comma"),
        ("t.jsonl", &nested(64), "line 1: this row nests"),
        ("t.json", &nested(100_000), "line 1: this is not JSON: this row nests"),
        ("t.jsonl", &format!("{{\"prompt\": \"{huge}\"}}"), "line 1: this row is larger"),
        ("t.json", &format!("[{{\"prompt\": \"{huge}\"}}]"), "line 1: this row is larger"),
        ("t.csv", &format!("prompt\n{huge}"), "line 2: this row is larger"),
    ];
    for (name, text, words) in cases {
        project.write(name, text);
        project.refuses(&format!("run --data {name}"), &[&format!("{name}, {words}")]);
    }
    project.write("t.jsonl", nested(63));
    project.succeeds("run --data t.jsonl --steps 1");
}

#[test]
fn long_prompts_are_refused_dropped_or_truncated_and_always_named() {
    let project = Project::tiny();
    project.configure("data = 'rows.jsonl'\neval_data = 'test.jsonl'\nmax_prompt_length = 20");
    let row = |start: &str| json!({"prompt": start.to_owned() + &" tail".repeat(40)});
    project.write("rows.jsonl", jsonl([json!({"prompt": "a"}), row("one")]));
    project.write("test.jsonl", jsonl([row("two"), json!({"prompt": "b"})]));
    project.refuses("run", &["rows.jsonl:2", "test.jsonl:1", "max_prompt_length", "long_prompts"]);
    let warns = |flags: &str, verb: &str| {
        let stderr = project.succeeds(&format!("run --steps 1 {flags}")).stderr;
        assert!([verb, "2 of 4", "rows.jsonl:2", "test.jsonl:1"].iter().all(|word| stderr.contains(word)), "{stderr}");
    };
    warns("--out d --set long_prompts=drop", "dropped");
    assert_eq!([ids(&project, "d", "train"), ids(&project, "d", "eval")], [["rows.jsonl:1"], ["test.jsonl:2"]]);

    // The model sees only the end, so another start changes nothing, even one beyond its positions.
    warns("--out t --set long_prompts=truncate", "truncated");
    assert_eq!(ids(&project, "t", "train"), ["rows.jsonl:1", "rows.jsonl:2"]);
    project.write("rows.jsonl", jsonl([json!({"prompt": "a"}), row(&"§".repeat(5000))]));
    warns("--out u --set long_prompts=truncate", "truncated");
    let completions = |out| column(&project.samples(out, "train"), "/completion");
    assert_eq!(completions("t"), completions("u"));

    project.write("rows.jsonl", jsonl([row("one")]));
    project.refuses("run --set long_prompts=drop", &["no task is left", "rows.jsonl:1"]);
}

#[test]
fn a_filter_restricts_the_held_out_tasks_and_leaves_training_alone() {
    let project = Project::tiny();
    let level = |n: usize| ["easy", "hard"][n % 2];
    project.write("rows.jsonl", jsonl((1..=20).map(|n| json!({"prompt": n.to_string(), "level": level(n), "n": n}))));
    let filter = "--set eval_filter.level=hard --set eval_filter.n=[3,4,'5']";
    project.succeeds(&format!("run --out own --steps 1 --data rows.jsonl --set eval_data=rows.jsonl {filter}"));
    assert_eq!(ids(&project, "own", "eval"), ["rows.jsonl:3", "rows.jsonl:5"]);

    let run = "run --data rows.jsonl --set eval_share=0.5 --set eval_tasks=10";
    project.succeeds(&format!("{run} --out all"));
    project.succeeds(&format!("{run} --out hard --set eval_filter.level=hard"));
    let levels = |out| column(&project.samples(out, "eval"), "/task/level");
    assert!(levels("all").contains(&json!("easy")));
    assert_eq!(levels("hard"), levels("all").into_iter().filter(|level| level == "hard").collect::<Vec<_>>());
    assert_eq!(ids(&project, "all", "train"), ids(&project, "hard", "train"));
    project.refuses(&format!("{run} --set eval_filter.level=Hard"), &["eval_filter", "level = \"hard\""]);
    project.refuses("run --set eval_filter.topic=maths", &["eval_filter", "no topic"]);
    project.configure("eval_filter.level = []");
    project.refuses("run", &["eval_filter", "a list of them"]);
}

#[test]
fn a_runs_samples_are_scored_again_as_the_plugins_saw_them() {
    let project = Project::tiny();
    project.write("rows.jsonl", jsonl([json!({"question": "a", "answer": {"b": [1]}, "level": "hard"})]));
    project.configure("data = 'rows.jsonl'\nprompt_column = 'question'");
    project.succeeds(&format!("run --out echo {ECHO}"));
    let samples = project.jsonl("echo/samples.jsonl");
    let then = notes(&samples);
    let now = notes(&scores(&project, &format!("echo/samples.jsonl {ECHO}")));
    for key in ["/id", "/prompt", "/level", "/answer", "/messages", "/prefill", "/stop_reason", "/tokens"] {
        assert_eq!(column(&then, key), column(&now, key), "{key}");
    }

    let mut line = samples[0].clone();
    let messages = json!([{"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}]);
    (line["messages"], line["prefill"], line["seed"]) = (messages, json!("<think>"), json!(u64::MAX));
    let seen = &echoes("samples.jsonl", &line.to_string())[0];
    assert_eq!(seen["messages"], json!([["assistant", "a"], ["user", "b"]]));
    assert_eq!((&seen["prefill"], &seen["seed"]), (&line["prefill"], &line["seed"]));

    project.succeeds("run --out r --set max_completion_length=32");
    let old = column(&project.jsonl("r/samples.jsonl"), "/reward");
    assert!(old.iter().any(|reward| reward != 0.0));
    assert!(project.succeeds("score r/samples.jsonl").stderr.contains("changed for 0 of 16 samples"));
    let doubled = scores(&project, "r/samples.jsonl --set plugins.probe.weight=2");
    assert_eq!(column(&doubled, "/old_reward"), old);
    assert_eq!(column(&doubled, "/reward"), old.iter().map(|old| 2.0 * old.as_f64().unwrap()).collect::<Vec<_>>());
}

#[test]
fn rows_like_those_of_gsm8k_train_with_the_built_in_plugins() {
    let project = Project::tiny();
    project.write("q.jsonl", jsonl([json!({"question": "Two and 16?", "answer": "2 + 16 = <<2+16=18>>18\n#### 18"})]));
    project.succeeds("run --out r --data q.jsonl --set prompt_column=question --plugins builtin:answer builtin:format");
    for plugin in ["answer", "format"] {
        assert!(column(&project.samples("r", "train"), &format!("/plugins/{plugin}/value")).iter().all(Value::is_f64));
    }
}

/// Serves `me/carded` and `me/bare` on loopback, as the hub does. It hangs up once the flag is cleared.
fn mock_hub() -> (String, Arc<AtomicBool>) {
    const COMMIT: &str = "0123456789012345678901234567890123456789";
    let files = [
        ("main/train-00000.parquet", fixture("snappy.parquet")),
        ("main/train-00001.parquet", fixture("zstd.parquet")),
        ("main/test-00000.csv", b"prompt\nb\nc\n".to_vec()),
        ("extra/train.csv", b"prompt\na\n".to_vec()),
    ];
    let siblings: Vec<Value> = files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
    let splits = json!([{"split": "train", "path": "main/train-*"}, {"split": "held", "path": ["main/test-*"]}]);
    let card = json!({"configs": [{"config_name": "first", "data_files": splits}, {"config_name": "second"}]});
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let is_up = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_up);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().filter(|_| flag.load(Ordering::SeqCst)) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else { continue };
            let info = |card| json!({"id": "me/x", "sha": COMMIT, "siblings": siblings, "cardData": card}).to_string();
            let file = files.iter().position(|(name, _)| path.ends_with(&format!("/resolve/{COMMIT}/{name}")));
            let (status, body) = match (path, file) {
                ("/api/datasets/me/carded", _) => (200, info(&card).into_bytes()),
                ("/api/datasets/me/bare", _) => (200, info(&Value::Null).into_bytes()),
                (_, Some(index)) => (200, files[index].1.clone()),
                _ => (401, Vec::new()),
            };
            let tag = file.unwrap_or(9);
            let length = body.len();
            let headers = format!("etag: \"{tag}\"\r\nx-repo-commit: {COMMIT}\r\ncontent-length: {length}");
            let _ = write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\nconnection: close\r\n\r\n");
            let _ = stream.write_all(if head[0].starts_with("HEAD") { &[] } else { &body });
        }
    });
    (address, is_up)
}

#[test]
fn a_data_set_comes_from_the_hub_and_then_from_the_cache() {
    let project = Project::tiny();
    let (address, is_up) = mock_hub();
    project.configure("data = 'hf:me/carded'");
    let run = |flags: &str, status: i32, words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
        command.current_dir(project.path("")).env("HF_ENDPOINT", &address).env("NO_PROXY", "127.0.0.1");
        command
            .env("HF_HOME", project.path("hub"))
            .env("HF_HUB_CACHE", project.path("hub/cache"))
            .env_remove("HF_TOKEN");
        command.args(["run", "--fresh", "--config"]).arg(project.path("engine.toml")).args(flags.split_whitespace());
        let stderr = String::from_utf8(command.assert().code(status).get_output().stderr.clone()).unwrap();
        assert!(stderr.contains(words), "{words} in: {stderr}");
    };
    let both = "--out r --set data_subset=first --set eval_data=hf:me/carded --set eval_split=held";
    run(both, 0, "4 training tasks from hf:me/carded; 2 held-out");
    assert_eq!(ids(&project, "r", "eval"), ["test-00000.csv:2", "test-00000.csv:3"]);
    run("", 2, r#"subsets: ["first", "second"]"#);
    run("--set data_subset=first --set data_split=test", 2, r#"{"held", "train"}"#);
    run("--data hf:me/bare", 2, r#"folders: {"extra", "main"}"#);
    run("--data hf:me/bare --set data_subset=extra --out b", 0, "1 training tasks");
    run("--data hf:me/gone", 2, "no such data set");

    is_up.store(false, Ordering::SeqCst);
    run(both, 0, "4 training tasks from hf:me/carded; 2 held-out");
    run("--data hf:me/bare --set data_subset=main", 1, "cannot download the data set");
}
