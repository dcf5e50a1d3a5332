//! The same rows give the same tasks in every format. `tests/oracles/make_data.py` writes the fixtures.

mod property;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{Project, TINY_MODEL, column};

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../tests/fixtures/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The prompt and columns of each of a file's `count` rows, as a run records them.
fn tasks(project: &Project, name: &str, content: impl AsRef<[u8]>, count: usize) -> Vec<Value> {
    project.write(name, content);
    let out = format!("runs/{name}");
    let small = "--steps 1 --set eval_tasks=0 --set num_generations=2 --set max_completion_length=1";
    project.succeeds(&format!("run --out {out} --data {name} {small} --set prompts_per_step={count}"));
    let task = |sample: &Value| {
        let place = sample["task"]["id"].as_str().unwrap().rsplit([':', '#']).next().unwrap();
        (place.parse().unwrap(), json!({"prompt": sample["prompt"], "columns": sample["task"]["data"]}))
    };
    let tasks: BTreeMap<usize, Value> = project.samples(&out, "train").iter().map(task).collect();
    assert_eq!(tasks.len(), count);
    tasks.into_values().collect()
}

fn fixture_tasks(project: &Project, name: &str, count: usize) -> Vec<Value> {
    tasks(project, name, fixture(name), count)
}

#[test]
fn the_json_columns_of_datasets_are_decoded_at_any_depth() {
    let project = Project::tiny();
    let found = fixture_tasks(&project, "mixed.parquet", 2);
    assert_eq!(found, fixture_tasks(&project, "mixed.jsonl", 2));
    assert_eq!(column(&found, "/columns/answer"), [json!("Paris"), json!(18)]);
    assert_eq!(found[0]["columns"]["extra"], json!({"gold": [1, "b"], "steps": [{"x": 1, "y": null}]}));
}

#[test]
fn each_arrow_type_reads_as_its_json() {
    let project = Project::tiny();
    let found = fixture_tasks(&project, "types.parquet", 1);
    assert_eq!(found[0]["columns"]["float32"][0], 0.1);
    assert_eq!(found[0]["columns"]["time64"], "23:02:03.000500");
    assert_eq!(found[0]["columns"]["not_finite"], json!([null, "Infinity", "-Infinity"]));
    let mut expected = fixture_tasks(&project, "types.jsonl", 1);
    assert_eq!(found, expected);
    expected[0]["columns"].as_object_mut().unwrap().remove("zoned");
    assert_eq!(fixture_tasks(&project, "types-spark.parquet", 1), expected);
}

#[test]
fn rows_with_differing_keys_read_alike_in_each_layout_of_pyarrow_and_pandas() {
    let project = Project::tiny();
    let expected = fixture_tasks(&project, "sparse.jsonl", 24);
    for name in ["sparse-groups.parquet", "sparse-delta.parquet", "sparse-pandas.parquet"] {
        assert_eq!(fixture_tasks(&project, name, 24), expected, "{name}");
    }
}

#[test]
fn a_template_finds_no_key_that_arrow_filled_in() {
    let project = Project::tiny();
    for file in fs::read_dir(TINY_MODEL).unwrap().flatten().filter(|file| file.path().is_file()) {
        project.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let template = "{% for message in messages %}{{ message.content }}\
        {% if 'tool_calls' in message %}{{ message.tool_calls[0].function.name.upper() }}{% endif %}{% endfor %}";
    project.write("model/chat_template.jinja", template);
    project.write("engine.toml", project.read("engine.toml").replace(TINY_MODEL, "model"));
    let expected = fixture_tasks(&project, "parquet-null-keys.jsonl", 1);
    assert_eq!(fixture_tasks(&project, "parquet-null-keys.parquet", 1), expected);

    // As datasets and pandas write such rows to JSONL.
    let mut row = json!({"prompt": expected[0]["prompt"], "answer": "3"});
    row["prompt"][0]["tool_calls"] = Value::Null;
    assert_eq!(tasks(&project, "exported.jsonl", row.to_string(), 1), expected);
}

#[test]
fn a_column_that_only_other_rows_have_is_null() {
    let rows = "{\"prompt\": \"a\", \"answer\": {\"age\": null}}\n{\"prompt\": \"b\", \"tests\": [1]}\n";
    let found = column(&tasks(&Project::tiny(), "t.jsonl", rows, 2), "/columns");
    assert_eq!(
        found,
        [
            json!({"prompt": "a", "answer": {"age": null}, "tests": null}),
            json!({"prompt": "b", "answer": null, "tests": [1]})
        ]
    );
}

#[test]
fn every_text_format_may_be_compressed() {
    let project = Project::tiny();
    let first = "{\"prompt\": \"é\", \"answer\": \"1\"}\n";
    let second = "{\"prompt\": \"b\", \"answer\": \"2\"}\n";
    let expected = tasks(&project, "t.jsonl", [first, second].concat(), 2);
    for (name, bytes) in [
        ("t.jsonl.gz", [gzip(first), gzip(second)].concat()),
        ("t.JSON.GZ", gzip(&format!("[{first},{second}]"))),
        ("t.csv.gz", gzip("\u{feff}prompt,answer\r\né,1\r\nb,2\r\n")),
        ("t.tsv.zst", zstd::encode_all("prompt\tanswer\né\t1\nb\t2".as_bytes(), 0).unwrap()),
    ] {
        assert_eq!(tasks(&project, name, bytes, 2), expected, "{name}");
    }
    project.write("cut.jsonl.gz", &gzip(first)[..30]);
    project.refuses("run --data cut.jsonl.gz", &["cannot decompress cut.jsonl.gz"]);
    project.write("bad.jsonl.gz", gzip(&format!("{first}[1]")));
    project.refuses("run --data bad.jsonl.gz", &["bad.jsonl.gz, line 2: this is not an object"]);
}

#[test]
fn excels_sep_line_names_the_separator() {
    let project = Project::tiny();
    for (name, text) in [
        ("a.csv", "sep=;\nprompt;a,b,c\nx;1,5\n"),
        ("b.csv", "\u{feff}\"SEP=:\"\r\nprompt:a,b,c\r\nx:1,5\r\n"),
        ("c.tsv", "sep=\t\t\nprompt\ta,b,c\nx\t1,5\n"),
    ] {
        assert_eq!(tasks(&project, name, text, 1)[0]["columns"]["a,b,c"], "1,5");
    }
    project.write("d.csv", "sep=;\nprompt;answer\nx\n");
    project.refuses("run --data d.csv", &["d.csv, line 3: the header on line 2"]);
}

#[test]
fn integers_past_64_bits_keep_every_digit() {
    let project = Project::tiny();
    let gold = "123456789012345678901234567890";
    let long = "9".repeat(400);
    let numbers =
        format!(r#"[{gold}, -9223372036854775809, 18446744073709551615, {gold}.0, 1e+30, {long}, "\" {gold}"]"#);
    let expected =
        json!([gold, "-9223372036854775809", u64::MAX, 1.2345678901234568e29, 1e30, long, format!("\" {gold}")]);
    let row = format!(r#"{{"prompt": "a", "n": {numbers}}}"#);
    assert_eq!(tasks(&project, "t.jsonl", &row, 1)[0]["columns"]["n"], expected);
    assert_eq!(tasks(&project, "t.json", format!("[{row}]"), 1)[0]["columns"]["n"], expected);

    let replies = [gold, "123456789012345678901234567891", "123456789012345680000000000000"];
    project.write(
        "s.jsonl",
        replies.map(|reply| format!(r#"{{"completion": "Answer: {reply}", "answer": {gold}}}"#)).join("\n"),
    );
    let output = project.succeeds("score s.jsonl --plugins builtin:answer").stdout;
    let scores: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(column(&scores, "/plugins/answer/value"), [1.0, 0.0, 0.0]);
}
