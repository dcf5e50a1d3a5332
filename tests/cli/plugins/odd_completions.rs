//! No completion makes a built-in reward fail in the real sandbox, whose stack and memory are small.

use serde_json::{Value, json};

use crate::support::Project;

const SEED: u64 = 5;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }
}

/// Good replies with pieces cut out, put in, or repeated up to `most_repeats` times.
fn mutations(good: &[&str], count: usize, most_repeats: usize) -> Vec<String> {
    let pieces: Vec<&str> =
        "<think> </think> <answer> </answer> ( ) [ ] { } \" ' \\ ` ``` , . ; - 0 9 1e999 / % $ é 漢 🦀 \0 \u{202e} \n \t"
            .split(' ')
            .collect();
    let mut random = Random(SEED);
    let mutate = |_| {
        let mut text: Vec<char> = good[random.below(good.len())].chars().collect();
        for _ in 0..=random.below(4) {
            let start = random.below(text.len() + 1);
            let end = text.len().min(start + random.below(12));
            let piece = pieces[random.below(pieces.len())];
            let own: String = text[start..end].iter().collect();
            let replacement = match random.below(4) {
                0 => String::new(),
                1 => format!("{piece}{own}"),
                2 => piece.repeat(random.below(most_repeats)),
                _ => own.repeat(random.below(most_repeats)),
            };
            text.splice(start..end, replacement.chars());
        }
        text.into_iter().collect()
    };
    (0..count).map(mutate).collect()
}

#[track_caller]
fn all_are_scored(plugin: &str, settings: &str, task: Value, completions: &[String]) {
    let project = Project::empty();
    // With time to spare, so that a busy machine cannot fail a call.
    project.write("engine.toml", format!("[plugins.{plugin}]\ntimeout = \"60s\"\n{settings}"));
    let row = |completion: &String| {
        let mut row = task.clone();
        row["completion"] = json!(completion);
        format!("{row}\n")
    };
    project.write("rows.jsonl", completions.iter().map(row).collect::<String>());
    let output = project.succeeds(&format!("score rows.jsonl --plugins builtin:{plugin}"));
    assert_eq!(output.stdout.lines().count(), completions.len());
    for (line, completion) in output.stdout.lines().zip(completions) {
        let value = line.parse::<Value>().unwrap()["plugins"][plugin]["value"].as_f64();
        assert!(value.is_some_and(|value| (0.0..=1.0).contains(&value)), "{line} for {completion:.300}");
    }
}

#[test]
fn format() {
    let completions = mutations(&["<think>a b</think>c", r#"```json {"a": [1, {"b": "c"}]} ```"#], 300, 20_000);
    for config in ["{}", "{ regex = '<think>.+</think>\\w+' }", "{ schema = { type = 'object', required = ['a'] } }"] {
        all_are_scored("format", &format!("config = {config}"), json!({}), &completions);
    }
}

#[test]
fn answer() {
    let good = ["So it is\n#### $1,250.50", r"\boxed{\frac{1}{\text{4}}}", "<answer>-12.5%</answer>"];
    all_are_scored("answer", "", json!({"answer": "1250.5"}), &mutations(&good, 600, 20_000));
}

#[test]
fn sql() {
    let good = [
        "```sql\nSELECT a, (b + 1) * 2 FROM t WHERE NOT a IN (SELECT b FROM t) OR a LIKE '%1%';\n```",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 9) SELECT sum(n) FROM r, t",
    ];
    let task =
        json!({"setup_sql": "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 2)", "gold_sql": "SELECT a FROM t"});
    all_are_scored("sql", "", task, &mutations(&good, 300, 1_000));
}

#[test]
fn fold() {
    let good = [
        r#"<folds>[{"from": [0, 0.5], "to": [1, 0.5], "assignment": "V"}, {"from": [0.3, 0], "to": [0.6, 1], "assignment": "M"}]</folds>"#,
        r#"{"vertices_coords": [[0,0],[4,0],[4,4],[0,4]], "edges_vertices": [[0,1],[1,2],[2,3],[3,0],[0,2]], "edges_assignment": ["B","B","B","B","M"]}"#,
    ];
    let completions = mutations(&good, 400, 5_000);
    let target = json!([{"from": [0, 0.5], "to": [1, 0.5], "assignment": "V"}]);
    for task in [json!({}), json!({"target": target})] {
        all_are_scored("fold", "", task, &completions);
    }
}

/// With the real models, so there are fewer and shorter completions.
#[test]
fn coherence() {
    let reference = "Ice is less dense than water. So it floats.";
    let task = json!({"prompt": "Why does ice float?", "answer": reference});
    let settings = "models = true\nmodels_timeout = \"10m\"";
    all_are_scored("coherence", settings, task, &mutations(&[reference, "<think>Hm.</think>It is light."], 24, 400));
}
