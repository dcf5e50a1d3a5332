//! Small files that expand without measure are refused, under a cap on memory and processor time.

use assert_cmd::Command;

use crate::inputs::data_formats::{fixture, gzip};
use crate::support::Project;

/// A refusal fits in this. Each of the files would take more if it were read.
const MEMORY_MIB: usize = 512;
const CPU_SECONDS: usize = 60;
const EXPANDS: &str = "the file expands past the limit of";

#[track_caller]
fn is_refused(name: &str, content: impl AsRef<[u8]>, words: &str) {
    let project = Project::empty();
    project.write(name, content);
    let caps = format!("ulimit -d {} && ulimit -t {CPU_SECONDS} && exec \"$@\"", MEMORY_MIB << 10);
    let mut command = Command::new("sh");
    command.args(["-c", &caps, "sh", env!("CARGO_BIN_EXE_engine"), "score", name, "--plugins", "builtin:answer"]);
    // Each thread's stack counts against the cap.
    command.args(["--set", "threads=1"]).env("RAYON_NUM_THREADS", "1").current_dir(project.path(""));
    let stderr = String::from_utf8(command.assert().code(2).get_output().stderr.clone()).unwrap();
    assert!(stderr.contains(name) && stderr.contains(words), "{words} in: {stderr}");
}

#[track_caller]
fn fixture_is_refused(name: &str, words: &str) {
    is_refused(name, fixture(name), words);
}

/// A gzip file may be many, one after another.
fn gzip_repeating(start: &str, part: &str, mebibytes: usize) -> Vec<u8> {
    [gzip(start), gzip(&part.repeat((1 << 20) / part.len())).repeat(mebibytes)].concat()
}

#[test]
fn one_huge_list_in_parquet() {
    fixture_is_refused("huge-list.parquet", EXPANDS);
    fixture_is_refused("long-list.parquet", "row 1: this row has more values than the limit of 1,000,000");
}

#[test]
fn one_cell_that_parquet_repeats() {
    fixture_is_refused("repeated-cell.parquet", EXPANDS);
    fixture_is_refused("repeated-item.parquet", "row 1: this row is larger than the limit of 16 MiB");
    fixture_is_refused("repeated-prefix.parquet", "row 1: this row is larger than the limit of 16 MiB");
}

#[test]
fn one_huge_page_or_countless_rows_in_parquet() {
    fixture_is_refused("huge-cell.parquet", EXPANDS);
    fixture_is_refused("many-rows.parquet", EXPANDS);
}

#[test]
fn compressed_text_that_expands_too_far() {
    is_refused("t.jsonl.gz", gzip_repeating("", " ", 2048), EXPANDS);
    is_refused("t.jsonl.zst", zstd::encode_all(&[b' '; 1 << 20][..], 0).unwrap().repeat(4096), EXPANDS);
    // Each row has a copy of the column's name.
    is_refused("t.csv.gz", gzip_repeating(&format!("completion,{}\n", "a".repeat(1 << 16)), "a,\n", 1), EXPANDS);
}

#[test]
fn a_row_of_countless_values_in_text() {
    let items = "[0],".repeat(3_000_000);
    is_refused("t.jsonl", format!("{{}}\n{{\"a\": [{items}0]}}"), "line 2: this row has more values");
    is_refused("t.json", format!("[{{}},\n{{\"a\": [{items}0]}}]"), "line 2: this row has more values");
    is_refused("t.csv", format!("completion\n{}", ",".repeat(2_000_000)), "line 2: this row has more values");
    is_refused("t.csv.gz", gzip_repeating("completion\n", "abcdefg,", 64), "line 2: this row is larger");
}

#[test]
fn rows_that_each_have_a_column_of_their_own() {
    let rows: String = (0..20_000).map(|number| format!("{{\"{number}\": 0}}\n")).collect();
    is_refused("t.jsonl", rows, "20000 different columns");
}

#[test]
fn a_long_system_prompt_in_every_row_still_loads() {
    let project = Project::tiny();
    project.write("rows.parquet", fixture("system-prompt.parquet"));
    let output = project.succeeds("run --data rows.parquet --dry-run --set eval_tasks=0");
    assert!([output.stdout, output.stderr].concat().contains("30000 training tasks"));
}
