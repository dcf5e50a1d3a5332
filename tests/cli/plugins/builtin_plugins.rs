//! The built-in plugins as components, freshly built by `scripts/build-guests`, in the real sandbox.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PETS: &str = "CREATE TABLE pets (name TEXT, age INTEGER, born TEXT);
    INSERT INTO pets VALUES ('Rex', 7, '2013-02-28'), ('Tom', 2, '2018-12-31'), ('Zoë', NULL, '2016-02-29')";

fn fresh(name: &str) -> String {
    format!("{ROOT}/target/guests/{name}.wasm")
}

fn command(folder: &TempDir, plugin: &str, config: &str, rows: &[Value]) -> Command {
    fs::write(folder.path().join("engine.toml"), config).unwrap();
    fs::write(folder.path().join("rows.jsonl"), rows.iter().map(|row| format!("{row}\n")).collect::<String>()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.current_dir(folder).args(["score", "rows.jsonl", "--plugins", plugin]);
    command
}

/// What the plugin said of each row.
#[track_caller]
fn score(plugin: &str, config: &str, rows: &[Value]) -> Vec<Value> {
    let output = command(&TempDir::new().unwrap(), plugin, config, rows).assert().success().get_output().clone();
    let only_plugin = |line: &str| {
        let line: Value = line.parse().unwrap();
        line["plugins"].as_object().unwrap().values().next().unwrap().clone()
    };
    let scores: Vec<Value> = String::from_utf8(output.stdout).unwrap().lines().map(only_plugin).collect();
    assert_eq!(scores.len(), rows.len());
    scores
}

/// With time to spare, so that a busy machine cannot change a verdict.
#[track_caller]
fn score_sql(rows: &[Value]) -> Vec<Value> {
    score(&fresh("sql"), "[plugins.sql]\ntimeout = \"60s\"", rows)
}

fn pets(gold: &str, completion: &str) -> Value {
    json!({"gold_sql": gold, "setup_sql": PETS, "completion": completion})
}

fn own_task(index: usize, completion: &str) -> Value {
    json!({"task": {"plugin": "sql", "split": "eval", "index": index}, "completion": completion})
}

fn values(scores: &[Value]) -> Value {
    scores.iter().map(|score| score["value"].clone()).collect()
}

#[test]
fn format_rewards_content_in_the_configured_tags() {
    let rows = ["<think>a</think>b", "<think>a</think><answer>b</answer>", "<think></think><answer></answer>", ""];
    let rows = rows.map(|completion| json!({"completion": completion}));
    let scores = score(&fresh("format"), "", &rows);
    assert_eq!(values(&scores), json!([1.0, 1.0, 0.0, 0.0]));
    assert_eq!(scores[0]["metrics"], json!({"exact": 1.0, "approximate": 1.0}));
    let scores = score(&fresh("format"), "[plugins.format]\nconfig = { tags = [\"think\", \"answer\"] }", &rows);
    assert_eq!(values(&scores), json!([0.25, 1.0, 0.0, 0.0]));
    assert_eq!(scores[0]["note"], "<answer> is missing");
}

#[test]
fn a_wrong_setting_is_refused_at_load() {
    for (name, config, cause) in [
        ("format", "{ tag = [] }", "unknown field `tag`"),
        ("format", "{ tags = [\"<think>\"] }", "without brackets"),
        ("sql", "{ level = 9 }", "no tasks of `level` 9"),
    ] {
        let folder = TempDir::new().unwrap();
        let config = format!("[plugins.{name}]\nconfig = {config}");
        let refusal = command(&folder, &fresh(name), &config, &[json!({"completion": ""})]).assert().code(2);
        let message = String::from_utf8_lossy(&refusal.get_output().stderr);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn sqlite_in_the_guest_computes_what_native_sqlite_does() {
    // Each result is from Python's sqlite3 module, with SQLite 3.40.1.
    let native = [
        ("SELECT avg(age), total(age), count(age) FROM pets", "(4.5, 9.0, 2)"),
        ("SELECT name, rank() OVER (ORDER BY age DESC) FROM pets", "('Rex', 1), ('Tom', 2), ('Zoë', 3)"),
        ("SELECT date(born, '+1 day') FROM pets", "('2013-03-01'), ('2019-01-01'), ('2016-03-01')"),
        ("SELECT upper(name), length(name) FROM pets WHERE name LIKE 'z%'", "('ZOë', 3)"),
        (
            "SELECT a.name, b.name FROM pets a LEFT JOIN pets b ON a.age > b.age",
            "('Rex', 'Tom'), ('Tom', NULL), ('Zoë', NULL)",
        ),
        (
            "SELECT round(age / 3.0, 2), printf('%.3f', age / 7.0), age << 40 FROM pets WHERE name = \"Rex\"",
            "(2.33, '1.000', 7696581394432)",
        ),
    ];
    // Every query against every result: only its own may match.
    let pairs = || native.iter().flat_map(|query| native.iter().map(move |result| (query, result)));
    let rows: Vec<Value> = pairs().map(|(query, result)| pets(&format!("VALUES {}", result.1), query.0)).collect();
    for ((query, result), score) in pairs().zip(score_sql(&rows)) {
        let expected = json!({"correct": f64::from(query == result), "executes": 1.0});
        assert_eq!(score["metrics"], expected, "{} against {}: {score}", query.0, result.1);
    }
}

#[test]
fn sql_agrees_with_spiders_test_suite_function() {
    let Ok(cases) = fs::read_to_string(format!("{ROOT}/../shared/data/sql/comparisons.jsonl")) else {
        return eprintln!("skipped: ../shared/data/sql/comparisons.jsonl is not there");
    };
    let select = |rows: &Value| {
        let rows = rows.as_array().unwrap().iter().map(|row| row.to_string().replace('"', "'").replace(['[', ']'], ""));
        let rows: Vec<String> = rows.map(|row| format!("({row})")).collect();
        if rows.is_empty() { "SELECT 1 WHERE 0".into() } else { format!("VALUES {}", rows.join(", ")) }
    };
    let mut rows = Vec::new();
    let mut expected = Vec::new();
    for case in cases.lines().map(|line| line.parse::<Value>().unwrap()) {
        // That function sorts values by their text, and so tells 10 from 10.0. It also tells 0.3 from 0.1 + 0.2.
        let misjudged = ["int_vs_float_two_columns", "int_vs_float_sort_quirk", "float_rounding"]
            .iter()
            .any(|id| case["id"] == *id);
        for (verdict, order) in [("test_suite_unordered", ""), ("test_suite_ordered", " -- order by")] {
            rows.push(pets(&format!("{}{order}", select(&case["gold"])), &select(&case["predicted"])));
            expected.push(f64::from(misjudged || case[verdict] == true));
        }
    }
    assert!(!rows.is_empty());
    for ((row, expected), score) in rows.iter().zip(expected).zip(score_sql(&rows)) {
        assert_eq!(score["metrics"]["correct"], expected, "{row}: {score}");
    }
}

#[test]
fn the_carried_sql_refuses_a_query_that_reads_nothing_and_allows_for_rounding() {
    let nobody = "SELECT name FROM pets WHERE age > 500";
    let share = "SELECT 1.0 * count(CASE WHEN age > 5 THEN 1 END) * 100 / count(*) FROM pets";
    let rows = [
        pets(nobody, "SELECT 1 WHERE 0"),
        pets(nobody, &format!("{nobody} LIMIT 0")),
        pets(nobody, "SELECT name FROM pets WHERE 500 < age"),
        pets("SELECT count(*) FROM pets WHERE age > 500", "SELECT 0"),
        pets(share, "SELECT avg(coalesce(age > 5, 0)) * 100 FROM pets"),
        pets(share, "SELECT round(avg(coalesce(age > 5, 0)) * 100, 6) FROM pets"),
    ];
    for rule in ["test-suite", "bird"] {
        let config = format!("[plugins.sql]\ntimeout = '60s'\nconfig.rule = '{rule}'");
        assert_eq!(values(&score("builtin:sql", &config, &rows)), json!([0.0, 0.0, 1.0, 0.0, 1.0, 0.05]), "{rule}");
    }
}

#[test]
fn a_harmful_query_is_a_wrong_answer_and_not_a_failure() {
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    let doubling: String = (1..40).map(|n| format!(", t{n} AS (SELECT 1 FROM t{0} a, t{0} b)", n - 1)).collect();
    let chain = |length: usize| {
        let links: String = (1..=length).map(|n| format!(",t{n} AS(SELECT*FROM t{})", n - 1)).collect();
        format!("WITH t0 AS(SELECT 1){links} SELECT*FROM t{length}")
    };
    let cases = [
        (format!("{endless} SELECT max(i) FROM n"), "steps"),
        (format!("{endless} SELECT i FROM n"), "rows"),
        (format!("{endless} SELECT zeroblob(60000) || i FROM n ORDER BY 1"), "memory"),
        (format!("{endless} SELECT zeroblob(900000) || i FROM n ORDER BY 1"), "too big"),
        (format!("WITH t0 AS (SELECT 1){doubling} SELECT * FROM t39"), "nested too deep"),
        (chain(380), "more than 100 SELECTs"),
        (chain(3000), "longer than"),
        (format!("SELECT {}1{}", "(SELECT ".repeat(900), ")".repeat(900)), "more than 100 SELECTs"),
        (format!("SELECT {}1", "1 + ".repeat(2000)), "too large"),
        ("DELETE FROM pets RETURNING name".into(), "read-only"),
    ];
    let rows: Vec<Value> = cases.iter().map(|(query, _)| pets("SELECT name FROM pets", query)).collect();
    for ((query, cause), score) in cases.iter().zip(score_sql(&rows)) {
        assert_eq!(score["value"], 0.0, "{query:.80}: {score}");
        assert!(score["note"].as_str().unwrap().contains(cause), "{query:.80}: {score}");
    }
}

#[test]
fn the_clock_and_randomness_of_sql_are_fixed() {
    let coin = pets("SELECT 0", "SELECT random() & 1");
    let scores =
        score_sql(&[vec![pets("SELECT '2020-01-01'", "SELECT date('now', 'localtime')")], vec![coin; 20]].concat());
    assert_eq!(scores[0]["value"], 1.0);
    assert!(scores[1..].iter().all(|score| *score == scores[1] && score["metrics"]["executes"] == 1.0), "{scores:?}");
}

#[test]
fn a_failing_gold_query_is_the_fault_of_the_task() {
    let scores = score_sql(&[pets("SELECT nam FROM pets", "SELECT 1"), json!({"completion": "SELECT 1"})]);
    assert_eq!(values(&scores), json!([null, null]));
    assert_eq!((&scores[0]["error"]["kind"], &scores[1]["error"]), (&json!("task"), &Value::Null));
}

#[test]
fn sql_scores_replies_to_its_own_tasks() {
    let gold = "SELECT tree, height FROM trees WHERE rings > 35";
    let replies =
        [&format!("Here it is:\n```sql\n{gold};\n```"), &gold.replace('>', ">="), &gold.replace("WHERE", "WHREE"), ""];
    assert_eq!(values(&score_sql(&replies.map(|reply| own_task(1, reply)))), json!([1.0, 0.05, 0.0, 0.0]));

    let constant: Vec<Value> = (0..256).map(|index| own_task(index, gold)).collect();
    let scores = score_sql(&constant);
    assert!(scores.iter().all(|score| score["error"].is_null()));
    assert!(scores.iter().filter(|score| score["value"] == 1.0).count() * 20 < scores.len());
}

#[test]
fn the_carried_components_score_as_the_fresh_ones() {
    let fold = r#"<folds>[{"from": [0, 0.5], "to": [1, 0.5], "assignment": "V"}]</folds>"#;
    let rows = ["<think>a</think>SELECT name FROM pets", "<think>a", "SELECT age FROM pets", "#### 18", fold];
    let mut rows = rows.map(|completion| pets("SELECT name FROM pets", completion));
    rows.iter_mut().for_each(|row| row["answer"] = json!("18"));
    for name in ["answer", "fold", "format", "sql"] {
        let carried = score(&format!("builtin:{name}"), "", &rows);
        assert_eq!(carried, score(&fresh(name), "", &rows));
        assert_eq!(carried.iter().filter(|score| score["value"] == 1.0).count(), 1, "{name}: {carried:?}");
    }
}
