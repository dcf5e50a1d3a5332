use std::fs;

use rollout_plugin::FakeHost;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::types::Value as SqlValue;

use super::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/sql");

fn on_files(database: impl Into<Value>, gold: &str, reply: &str, rule: Rule) -> Result<Score> {
    let task = Task::new("1", "?").with_column("gold_sql", gold).with_column("database", database);
    Sql(Config { rule, level: 1 }).score(&task, &Rollout::new(reply))
}

fn shared_rows(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(format!("{DATA}/{name}"));
    let text = text.inspect_err(|_| eprintln!("skipped: ../shared/data/sql/{name} is not there")).unwrap_or_default();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn files_are_read_as_people_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let connection = Connection::open(folder.path().join("a")).unwrap();
    connection.execute_batch(SETUP).unwrap();
    let plain = read("a");
    connection.execute_batch("PRAGMA journal_mode = WAL; INSERT INTO pets VALUES ('Kit', 1)").unwrap();
    let host = FakeHost::new().with_file("file:a ?.db", plain).with_file("open", read("a"));
    let host = host.with_file("open-wal", read("a-wal"));
    drop(connection);
    let _host = host.with_file("sub/closed", read("a")).with_file("text", "no database ".repeat(99));

    let count = |database: Value, reply| on_files(database, "SELECT count(*) FROM pets", reply, Rule::TestSuite);
    for (database, reply) in [("file:a ?.db", "SELECT 4"), ("open", "SELECT 5"), ("sub/closed", "SELECT 5")] {
        assert_eq!(count(json!(database), reply).unwrap().value, Some(1.0), "{database}");
    }
    for database in ["file:a ?.db", "open", "sub/closed"] {
        let gold = "SELECT name FROM pets WHERE age > 500";
        let value = |reply: &str| on_files(database, gold, reply, Rule::TestSuite).unwrap().value;
        assert_eq!([value(gold), value(&format!("{gold} LIMIT 0"))], [Some(1.0), Some(0.0)], "{database}");
    }
    assert_eq!(count(json!(["open", "file:a ?.db"]), "SELECT 5").unwrap().value, Some(0.0));
    assert!(count(json!("open"), "DELETE FROM pets").unwrap().note.unwrap().contains("read-only"));
    for (database, cause) in [("text", "not a database"), ("gone", "names no file")] {
        let failure = count(json!(database), "").unwrap_err();
        assert!(failure.kind == FailureKind::Task && failure.message.contains(cause), "{failure}");
    }
}

#[test]
fn a_missing_grant_says_which_line_to_add() {
    let failure = on_files("a.db", GOLD, GOLD, Rule::TestSuite).unwrap_err();
    assert!(failure.kind == FailureKind::Denied && failure.message.contains("`files = \"FOLDER\"`"), "{failure}");
}

#[test]
fn birds_rule_agrees_with_birds_function() {
    let select = |rows: &Value| {
        let rows = rows.as_array().unwrap().iter().map(|row| row.to_string().replace('[', "(").replace(']', ")"));
        let rows = rows.collect::<Vec<_>>().join(",").replace('"', "'");
        if rows.is_empty() { "SELECT 1 WHERE 0".into() } else { format!("VALUES {rows}") }
    };
    let own = [
        json!({"gold": [[1, 2], [3, 4]], "predicted": [[3, 4], [1, 2], [1, 2]], "bird_set_rule": true}),
        json!({"gold": [[1, 2]], "predicted": [[2, 1]], "bird_set_rule": false}),
    ];
    let bird = Sql(serde_json::from_value(json!({"rule": "bird"})).unwrap());
    for case in own.into_iter().chain(shared_rows("comparisons.jsonl")) {
        let score = bird.score(&task(&select(&case["gold"]), SETUP), &Rollout::new(select(&case["predicted"])));
        // That function tells 0.3 from 0.1 + 0.2.
        let is_right = case["bird_set_rule"] == true || case["id"] == "float_rounding";
        assert_eq!(score.unwrap().value == Some(1.0), is_right, "{case}");
    }
}

#[test]
fn spiders_queries_and_their_mutants_get_the_verdict_of_plain_sqlite() {
    let mutations = [
        (">", "<"),
        (" = ", " != "),
        (" = ", " LIKE "),
        ("DESC", "ASC"),
        ("DISTINCT", ""),
        ("AND", "OR"),
        ("JOIN", "LEFT JOIN"),
        ("SELECT", "SELECT DISTINCT"),
        ("LIMIT 1", "LIMIT 2"),
        ("GROUP BY", "GROUP"),
    ];
    let mut verdicts = Vec::new();
    for case in shared_rows("gold.jsonl") {
        let name = case["database"].as_str().unwrap();
        let gold = case["gold_sql"].as_str().unwrap();
        let _host = FakeHost::new().with_file(name, fs::read(format!("{DATA}/{name}")).unwrap());
        let own = on_files(name, gold, gold, Rule::TestSuite);
        if case["native_rows"].is_null() {
            assert_eq!(own.unwrap_err().kind, FailureKind::Task, "{gold}");
            continue;
        }
        assert_eq!(own.as_ref().unwrap().value, Some(1.0), "{gold}: {own:?}");

        let plain = Connection::open(format!("file:{DATA}/{name}?immutable=1")).unwrap();
        plain.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true).unwrap();
        let result = |query: &str| {
            let mut statement = plain.prepare(query).ok()?;
            let width = statement.column_count();
            let cells = |row: &rusqlite::Row| (0..width).map(|index| row.get::<_, SqlValue>(index)).collect();
            let rows = statement.query_map([], cells).ok()?;
            let mut rows: Vec<String> = rows.map(|row: rusqlite::Result<Vec<_>>| format!("{row:?}")).collect();
            if !squeezed(gold).contains("order by") {
                rows.sort_unstable();
            }
            Some(rows)
        };
        for mutant in mutations.map(|(from, to)| gold.replacen(from, to, 1)).iter().filter(|&mutant| mutant != gold) {
            let score = on_files(name, gold, mutant, Rule::TestSuite).unwrap();
            assert_eq!(score.value == Some(1.0), result(mutant) == result(gold), "{mutant}: {score:?}");
            verdicts.push(score.value == Some(1.0));
        }
    }
    let often = |verdict| verdicts.iter().filter(|&&other| other == verdict).count() > 100;
    assert!(!fs::exists(DATA).unwrap() || (often(true) && often(false)), "{} mutants", verdicts.len());
}
