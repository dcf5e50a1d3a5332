//! `engine score`, with the probe guest and the built-in plugins.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

const PROBE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guests/probe.wasm");

/// A folder with `rows.jsonl`, and a copy of the probe in `rewards/` under each name.
struct Project(TempDir);

impl Project {
    fn new(plugins: &[&str], rows: &[Value]) -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::create_dir(project.0.path().join("rewards")).unwrap();
        for name in plugins {
            project.write(&format!("rewards/{name}.wasm"), fs::read(PROBE).expect("run scripts/build-guests"));
        }
        project.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
        project
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> (Vec<Value>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
        command.current_dir(&self.0).args(["score", "rows.jsonl"]).args(arguments.split_whitespace());
        let output = command.assert().code(status).get_output().clone();
        let lines = String::from_utf8(output.stdout).unwrap();
        (lines.lines().map(|line| line.parse().unwrap()).collect(), String::from_utf8(output.stderr).unwrap())
    }

    /// The lines of output, and standard error.
    #[track_caller]
    fn score(&self, arguments: &str) -> (Vec<Value>, String) {
        self.run(arguments, 0)
    }

    #[track_caller]
    fn refuses(&self, arguments: &str, words: &[&str]) {
        let (lines, message) = self.run(arguments, 2);
        assert!(lines.is_empty() && words.iter().all(|word| message.contains(word)), "{words:?} in: {message}");
    }
}

fn completions(texts: &[&str]) -> Vec<Value> {
    texts.iter().map(|text| json!({"completion": text})).collect()
}

fn each(lines: &[Value], pointer: &str) -> Value {
    lines.iter().map(|line| line.pointer(pointer).unwrap().clone()).collect()
}

/// What the probe was given, for a row that asked it to `echo`.
fn seen(line: &Value) -> Value {
    line["plugins"]["probe"]["note"].as_str().unwrap().parse().unwrap()
}

#[test]
fn prints_each_plugins_score_and_the_weighted_sum() {
    let project = Project::new(&["a", "b", "off"], &completions(&["aaab"]));
    project.write("rewards/off.wasm", "never read");
    project.write("rewards/notes.txt", "no plugin");
    project.write("rewards/._a.wasm", "left by macOS");
    project.write(
        "engine.toml",
        "[plugins]\na = { weight = 9, config.letter = 'a' }\nb = { weight = -1, config.letter = 'b' }\noff.enabled = false",
    );
    let (lines, messages) = project.score("--plugins rewards --set plugins.a.weight=2");
    let expected = json!({"reward": 1.25, "plugins": {
        "a": {"value": 0.75, "metrics": {"share": 0.75}, "note": null, "error": null},
        "b": {"value": 0.25, "metrics": {"share": 0.25}, "note": null, "error": null},
    }});
    assert_eq!((lines, messages.as_str()), (vec![expected], ""));
}

#[test]
fn a_failed_call_spares_the_other_rows_and_plugins() {
    let rows = ["value 0.5", "loop", "allocate-mib 20", "panic oh\x1b[2J", "value NaN", "count 2", "skip", "value 2"];
    let project = Project::new(&["probe", "steady"], &completions(&rows));
    project.write(
        "limits.toml",
        "[plugins]\nprobe = { timeout = '500ms', memory = '8MiB' }\nsteady.config.always = 'value 1'",
    );
    let (lines, messages) = project.score("--plugins rewards/probe.wasm rewards/steady.wasm --config limits.toml");

    let kinds: Value = lines.iter().map(|line| line["plugins"]["probe"]["error"]["kind"].clone()).collect();
    assert_eq!(kinds, json!([null, "timeout", "memory", "trap", "invalid", "invalid", null, null]));
    assert_eq!(each(&lines, "/plugins/probe/value"), json!([0.5, null, null, null, null, null, null, 2.0]));
    assert_eq!(each(&lines, "/plugins/steady/value"), json!(vec![1.0; 8]));
    assert_eq!(each(&lines, "/reward"), json!([1.5, null, null, null, null, null, 1.0, 3.0]));
    assert!(messages.contains("`probe` failed on 5 of 8 rows, first on line 2"), "{messages}");
    assert!(messages.contains("line 4: probe: error: ") && !messages.contains('\x1b'), "{messages}");
}

#[test]
fn many_rows_come_out_in_order() {
    let rows: Vec<Value> = (0..1000).map(|index| json!({"completion": format!("value {index}")})).collect();
    let (lines, _) = Project::new(&["probe"], &rows).score("--plugins rewards");
    assert_eq!(each(&lines, "/reward"), (0..1000).map(f64::from).collect::<Value>());
}

#[test]
fn prompts_and_columns_reach_the_plugin() {
    let chat = json!([{"role": "user", "content": "hi"}]);
    let turns = json!([{"role": "assistant", "content": "one"}, {"role": "assistant", "content": "echo"}]);
    let rows = [
        json!({"prompt": "plain", "completion": "echo", "answer": {"deep": [1, null]}, "task": "ordinary"}),
        json!({"prompt": chat, "completion": turns}),
        json!({"completion": "echo"}),
    ];
    let (lines, _) = Project::new(&["probe"], &rows).score("--plugins rewards");
    let seen: Vec<Value> = lines.iter().map(seen).collect();
    assert_eq!(each(&seen, "/prompt"), json!(["plain", [["user", "hi"]], ""]));
    assert_eq!(each(&seen, "/answer"), json!([{"deep": [1, null]}, null, null]));
    assert_eq!(each(&seen, "/completion"), json!([null, null, null]));
    assert_eq!(seen[1]["messages"], json!([["assistant", "one"], ["assistant", "echo"]]));
}

#[test]
fn randomness_differs_between_rows_and_repeats_between_runs() {
    let project = Project::new(&["probe"], &completions(&["random"; 2]));
    let draws = |flags: &str| each(&project.score(&format!("--plugins rewards {flags}")).0, "/reward");
    let first = draws("--set threads=1");
    assert_ne!(first[0], first[1]);
    assert_eq!(draws("--set threads=2"), first);
    assert_ne!(draws("--set seed=7"), first);
}

#[test]
fn a_groupwise_plugin_sees_neighbouring_rows_of_one_task_together() {
    let rows = ["p", "p", "p", "q", "p"].map(|prompt| json!({"prompt": prompt, "completion": "calls"}));
    let (lines, _) =
        Project::new(&["group", "single"], &rows).score("--plugins rewards --set plugins.group.config.groupwise=true");
    assert_eq!(each(&lines, "/plugins/group/value"), json!([1.0, 2.0, 3.0, 1.0, 1.0]));
    assert_eq!(each(&lines, "/plugins/single/value"), json!(vec![1.0; 5]));
}

#[test]
fn scores_against_a_plugins_own_task() {
    let task = |split, index| json!({"plugin": "probe", "split": split, "index": index});
    let rows = [
        json!({"task": task("eval", 3), "completion": "answer eval-3", "answer": "overruled"}),
        json!({"task": task("train", 3), "completion": "answer eval-3"}),
        json!({"task": task("train", 0), "completion": "echo"}),
    ];
    let (lines, _) = Project::new(&["probe"], &rows).score("--plugins rewards --set plugins.probe.config.tasks=4");
    assert_eq!(each(&lines, "/reward"), json!([1.0, 0.0, 1.0]));
    assert_eq!(seen(&lines[2])["prompt"], json!([["user", "Say train-0"]]));
}

#[test]
fn the_built_in_plugins_need_no_files() {
    let row = |completion| {
        let setup = "CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)";
        json!({"completion": completion, "setup_sql": setup, "gold_sql": "SELECT x FROM t WHERE x > 1"})
    };
    let rows = [row("<think>The largest.</think>\n```sql\nSELECT max(x) FROM t\n```"), row("SELECT x FROM t")];
    let (lines, _) = Project::new(&[], &rows).score("--plugins builtin:sql builtin:format");
    assert_eq!(each(&lines, "/plugins/sql/metrics/correct"), json!([1.0, 0.0]));
    assert_eq!(each(&lines, "/plugins/format/metrics/exact"), json!([1.0, 0.0]));
}

#[test]
fn warns_of_unused_settings_and_of_a_plugin_that_never_applied() {
    let project = Project::new(&["probe"], &completions(&["answer 4"]));
    let (lines, messages) = project.score("--plugins rewards --set plugins.prboe.weight=2");
    assert_eq!(each(&lines, "/reward"), json!([null]));
    assert!(messages.contains("plugins.prboe are unused"), "{messages}");
    assert!(messages.contains("`probe` applied to no row; it reads the columns answer"), "{messages}");
}

#[test]
fn wrong_plugins_are_refused_with_the_cause_and_the_fix() {
    let project = Project::new(&["probe"], &completions(&["value 1"]));
    project.write("probe.wasm", "def reward(): pass");
    project.write("module.wasm", b"\0asm\x01\0\0\0");
    fs::create_dir(project.0.path().join("empty")).unwrap();
    project.refuses("", &["no plugin", "--plugins"]);
    project.refuses("--plugins missing.wasm", &["missing.wasm", "builtin:format"]);
    project.refuses("--plugins builtin:nope", &["`nope`", "builtin:sql"]);
    project.refuses("--plugins empty", &["empty holds no .wasm file"]);
    project.refuses("--plugins probe.wasm", &["probe.wasm", "not WebAssembly"]);
    project.refuses("--plugins module.wasm", &["module.wasm", "not a component", "wasm-tools"]);
    project.refuses("--plugins rewards probe.wasm", &["two plugins are named `probe`", "rename"]);
    project.refuses("--plugins rewards --set plugins.probe.enabled=false", &["plugins.probe.enabled = true"]);
    project.refuses("--plugins rewards --set plugins.probe.config.leter=a", &["probe.wasm", "`leter`"]);
    project.refuses("--plugins rewards --set plugins.probe.timeout=2", &["timeout", "\"2s\""]);
}

#[test]
fn a_bad_row_is_refused_by_its_line_before_any_is_scored() {
    let own = |task: Value| json!({"completion": "echo", "task": task});
    for (row, words) in [
        (json!({"response": "hi"}), "no `completion`"),
        (json!({"completion": 4}), "`completion` must be"),
        (json!({"completion": "echo", "prompt": 4}), "\"prompt\" must be"),
        (own(json!({"plugin": "probe", "split": "eval", "index": 4})), "has 4 eval tasks"),
        (own(json!({"plugin": "probe", "split": "test", "index": 0})), "`train` or `eval`"),
        (own(json!({"plugin": "sql", "split": "eval", "index": 0})), "`sql` is not among"),
    ] {
        let project = Project::new(&["probe"], &[json!({"completion": "value 1"}), row]);
        project.refuses("--plugins rewards --set plugins.probe.config.tasks=4", &["rows.jsonl, line 2", words]);
    }
    Project::new(&["probe"], &[]).refuses("--plugins rewards", &["rows.jsonl has no rows"]);
}
