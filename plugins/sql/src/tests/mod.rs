mod expert;
mod files;
mod limits;
mod luck;
mod repair;
mod rounding;

use rollout_plugin::FailureKind;
use serde_json::{Value, json};

use super::*;
use crate::repair::Random;

const SETUP: &str = "CREATE TABLE pets (name TEXT, age INTEGER); CREATE TABLE vets (name TEXT);
    INSERT INTO pets VALUES ('Rex', 7), ('Tom', 2), ('a;b. c', 4), ('Rex', 7)";
const GOLD: &str = "SELECT name FROM pets WHERE age > 3";

fn task(gold: &str, setup: impl Into<Value>) -> Task {
    Task::new("1", "Fix: SELECT name FROM pets WHERE age < 3")
        .with_column("gold_sql", gold)
        .with_column("setup_sql", setup)
}

fn score(gold: &str, reply: &str) -> Score {
    Sql::default().score(&task(gold, SETUP), &Rollout::new(reply)).unwrap()
}

/// The reward, which must be the same under each rule.
#[track_caller]
fn under_each_rule(task: &Task, reply: &str) -> f64 {
    let [test_suite, bird] = [Rule::TestSuite, Rule::Bird]
        .map(|rule| Sql(Config { rule, ..Config::default() }).score(task, &Rollout::new(reply)).unwrap());
    assert_eq!(test_suite.value, bird.value, "{reply}: {test_suite:?} and {bird:?}");
    bird.value.unwrap()
}

#[track_caller]
fn check(gold: &str, reply: &str, value: f64, note: &str) {
    let score = score(gold, reply);
    assert_eq!(score.value, Some(value), "{reply:?}: {score:?}");
    assert_eq!(score.metric("correct"), Some(f64::from(value == 1.0)), "{reply:?}");
    assert!(score.note.as_ref().unwrap().contains(note), "{reply:?}: {score:?}");
}

#[test]
fn the_query_is_found_wherever_a_model_puts_it() {
    let wrappings = [
        "@",
        " @ ;\n",
        "```sql\n@;\n```",
        "```SQLite\r\n@\r\n```",
        "```@```",
        "```sql @```",
        "````sql\n@\n````",
        "Here's the fix:\n```\n@\n```\nIt will select the old pets.",
        "```sql\n@",
        "@\n```",
        "```sql\nSELECT 0\n```\nshould be\n```sql\n@\n```\nwhich gives\n```\nRex\n```",
        "```sql\n@\n```\n```\n3 rows selected\n```",
        "```sql\n@\n```\nOr:\n```sql\nSELECT na",
        "<sql>@</sql>",
        "<answer>\n```sql\n@\n```\n</answer>",
        "I'll use <SQL> tags. <SQL>@</SQL> Done.",
        "<think>Perhaps ```sql\nSELECT 0\n```</think>@",
        "Fixed SQL: @",
        "**Fixed SQL:** @",
        "**@**",
        "Run `query = @` once.",
        "Broken: SELECT name FORM pets\nFixed: @",
        "The query `SELECT name FORM pets` should be `@`.",
        "The corrected query is @. It's right now.",
        "The corrected query is \"@\".",
        "With this change it works: @; try it.",
        "@\nThis query returns the pets' names.",
        "@;\n\nSelect any client to run it. The SELECT keyword was misspelt, as in `SELECT x`.",
        "-- don't update this\n@ /* drop; */",
    ];
    let queries = [
        GOLD,
        "SELECT name FROM pets WHERE age IN (\n  -- the old:\n  SELECT age FROM pets WHERE age > 3)",
        "select name\nfrom pets\n\nwhere age > 3",
        "SELECT name FROM pets WHERE name = 'a;b. c'\nUNION ALL\nSELECT name FROM pets WHERE name = \"Rex\" AND age",
        "WITH old AS (\n  SELECT * FROM pets -- it's; old\n  WHERE age > 3\n)\nSELECT name FROM old",
    ];
    for wrapping in wrappings {
        for query in queries {
            check(GOLD, &wrapping.replace('@', query), 1.0, "matches");
        }
    }
}

#[test]
fn the_length_limit_is_on_the_query_and_not_the_reply() {
    let padding = "la ".repeat(4_000);
    check(GOLD, &format!("{padding}\n{GOLD}\n{padding}"), 1.0, "matches");
    check(GOLD, &format!("{GOLD} AND name != '{padding}'"), 0.0, "longer than 10000 bytes");
}

#[test]
fn the_prefill_is_part_of_the_reply() {
    let mut rollout = Rollout::new(GOLD);
    rollout.prefill = "<think>\n".into();
    assert_eq!(Sql::default().score(&task(GOLD, SETUP), &rollout).unwrap().value, Some(0.0));
    rollout.prefill = "```sql\n".into();
    assert_eq!(Sql::default().score(&task(GOLD, SETUP), &rollout).unwrap().value, Some(1.0));
}

#[test]
fn only_an_honest_attempt_earns_partial_credit() {
    check(GOLD, "SELECT name FROM pets WHERE age > 5", 0.05, "rows is 2 and should be 3");
    check(GOLD, "select name\nfrom pets where age < 3;", 0.0, "copied from the prompt");
    check(GOLD, "SELECT 1 -- pets", 0.0, "rows is 1");
    check(GOLD, "The tables are pets and vets.", 0.0, "syntax error");
    check(GOLD, "SELECT name FROM vets", 0.0, "rows is 0");
    check(GOLD, "SELECT nam FROM pets", 0.0, "no such column: nam");
    check(GOLD, "SELEC name FROM pets", 0.0, "syntax error");
    check(GOLD, &format!("SELECT 1; {GOLD}"), 0.0, "more than one statement");
    check(GOLD, &format!("```sql\n{GOLD}\n```\n```sql\nSELECT oops oops oops\n```"), 0.0, "syntax error");
    check(GOLD, &format!("{GOLD}\0 AND 0"), 0.0, "NUL");
    assert_eq!(score(GOLD, "SELECT 1").metric("executes"), Some(1.0));
    assert_eq!(score(GOLD, "SELECT nam").metric("executes"), Some(0.0));
}

#[test]
fn no_query_is_not_an_empty_result() {
    let gold = "SELECT name FROM vets";
    for reply in ["", " ", ";", "-- pets vets", "<think>SELECT name FROM vets</think>"] {
        check(gold, reply, 0.0, "no query");
    }
    check(gold, gold, 1.0, "matches");
}

#[test]
fn results_are_compared_by_the_test_suite_rule() {
    let gold = "SELECT name, age FROM pets";
    check(gold, "SELECT age * 1.0 AS years, name FROM pets ORDER BY age", 1.0, "matches");
    check(gold, "SELECT DISTINCT name, age FROM pets", 0.05, "rows");
    check(gold, "SELECT name, age, 1 FROM pets", 0.05, "columns");
    check(gold, "SELECT name, CAST(age AS TEXT) FROM pets", 0.05, "values");
    check("SELECT name FROM pets ORDER\nBY age", "SELECT name FROM pets ORDER BY age DESC", 0.05, "order");
    check("SELECT 9007199254740993", "SELECT 9007199254740992.0", 0.0, "values");
    check("SELECT 2", "SELECT value FROM json_each('[2]')", 1.0, "matches");
}

#[test]
fn a_task_can_fix_the_order_of_columns() {
    let task = task("SELECT age, -age FROM pets", SETUP).with_column("ordered_columns", true);
    let note = |reply| Sql::default().score(&task, &Rollout::new(reply)).unwrap().note.unwrap();
    assert!(note("SELECT age, -age FROM pets ORDER BY age").contains("matches"));
    assert!(note("SELECT -age, age FROM pets").contains("the columns are in the wrong order"));
}

#[test]
fn the_column_search_agrees_with_trying_every_order() {
    let mut random = Random::new(1);
    let mut equal = 0;
    for _ in 0..1_000 {
        let mut table = || -> Vec<[usize; 3]> { (0..3).map(|_| [(); 3].map(|()| random.below(2))).collect() };
        let mut gold = table();
        let reply = table();
        let values = |rows: &[[usize; 3]]| {
            let rows: Vec<_> = rows.iter().map(|[a, b, c]| format!("({a}, {b}, {c})")).collect();
            format!("VALUES {}", rows.join(", "))
        };
        let verdict = score(&values(&gold), &values(&reply)).value == Some(1.0);
        gold.sort_unstable();
        let expected = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].iter().any(|order| {
            let mut rows: Vec<_> = reply.iter().map(|row| order.map(|column| row[column])).collect();
            rows.sort_unstable();
            rows == gold
        });
        assert_eq!(verdict, expected, "{gold:?} and {reply:?}");
        equal += usize::from(expected);
    }
    assert!(equal > 20, "{equal}");
}

#[test]
fn a_query_must_be_right_on_every_database() {
    let task = task("SELECT count(*) FROM pets", vec![SETUP.to_owned(), format!("{SETUP}, ('Kit', 1)")]);
    let score = Sql::default().score(&task, &Rollout::new("SELECT 4")).unwrap();
    assert_eq!((score.value, score.note.unwrap().as_str()), (Some(0.0), "on database 2 of 2, the values differ"));
}

#[test]
fn nothing_but_a_select_runs() {
    for statement in [
        "DELETE FROM pets RETURNING name",
        "/* harmless */UPDATE pets SET age = 9",
        "WITH x AS (SELECT 1) INSERT INTO vets SELECT name FROM pets WHERE age > 3 RETURNING name",
        "CREATE TEMP TABLE x AS SELECT name FROM pets WHERE age > 3",
        "DROP TABLE vets; SELECT name FROM pets WHERE age > 3",
        "PRAGMA query_only = 0",
        "VACUUM",
        "ATTACH ':memory:' AS other",
    ] {
        check(GOLD, statement, 0.0, "read-only");
    }
}

#[test]
fn a_runaway_query_is_a_wrong_answer() {
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    check(GOLD, &format!("{endless} SELECT max(i) FROM n"), 0.0, "10000000 steps");
    check(GOLD, &format!("{endless} SELECT i FROM n"), 0.0, "100000 rows");
    check(GOLD, "SELECT zeroblob(1e9)", 0.0, "too big");
    let wide = "WITH wide(b) AS MATERIALIZED (SELECT zeroblob(6e4) FROM pets)";
    check(GOLD, &format!("{wide} SELECT {} FROM wide", ["b"; 200].join(",")), 0.0, "MiB of results");
}

#[test]
fn a_broken_task_is_the_fault_of_the_dataset() {
    for (task, cause) in [
        (task("SELECT nam FROM pets", SETUP), "`gold_sql` fails on database 1: SQLite says: no such column"),
        (task("", SETUP), "`gold_sql` fails"),
        (task(GOLD, vec![SETUP, "CREATE TABEL x"]), "`setup_sql` fails on database 2"),
        (task(GOLD, json!([])), "add `setup_sql`"),
        (task(GOLD, Value::Null), "add `setup_sql`"),
        (task(GOLD, 3), "column `setup_sql`: expected a SQL script"),
    ] {
        let failure = Sql::default().score(&task, &Rollout::new("")).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Task);
        assert!(failure.message.contains(cause), "{failure}");
    }
    assert_eq!(Sql::default().score(&Task::new("1", "Hello"), &Rollout::new(GOLD)), Ok(Score::not_applicable()));
    assert_eq!(Sql::describe(&Config { level: 9, ..Config::default() }).unwrap_err().kind, FailureKind::Config);
}

#[test]
fn any_reply_gets_a_score() {
    let pieces =
        "SELECT |with |select*|name| FROM pets|```|`|sql|<sql>|</sql>|<think>|</think>|'|\"|;|. |\n|--|/*|(|:|é|İ|\0";
    let pieces: Vec<&str> = pieces.split('|').collect();
    let mut random = Random::new(2);
    for _ in 0..3_000 {
        let reply: String = (0..random.below(12)).map(|_| random.pick(&pieces)).collect();
        assert!([0.0, PARTIAL_CREDIT].contains(&score(GOLD, &reply).value.unwrap()), "{reply:?}");
    }
}
