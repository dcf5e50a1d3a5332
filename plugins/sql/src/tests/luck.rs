//! Queries whose result equals the gold query's, though they do not compute it.

use super::*;

const NOBODY: &str = "SELECT name FROM pets WHERE age > 500";

#[test]
fn an_empty_result_must_come_from_the_gold_querys_columns() {
    for (reply, value) in [
        (NOBODY, 1.0),
        ("SELECT p.NAME FROM Pets p WHERE 501 <= p.age ORDER BY 1", 1.0),
        ("WITH old AS (SELECT * FROM pets WHERE age > 500) SELECT name FROM old", 1.0),
        ("SELECT 1 WHERE 0", 0.0),
        ("SELECT name FROM pets WHERE 0", 0.0),
        ("SELECT name FROM pets WHERE age > 500 AND 1 = 2", 0.0),
        ("SELECT name FROM pets WHERE age > 1 ORDER BY age LIMIT 0", 0.0),
        ("SELECT name FROM vets", 0.0),
        ("SELECT name FROM sqlite_schema WHERE name = ''", 0.0),
        ("SELECT name FROM pets WHERE name <> name", PARTIAL_CREDIT),
        ("SELECT name FROM pets EXCEPT SELECT name FROM pets", PARTIAL_CREDIT),
        ("SELECT * FROM pets WHERE age > 500", PARTIAL_CREDIT),
    ] {
        assert_eq!(under_each_rule(&task(NOBODY, SETUP), reply), value, "{reply}");
    }
}

#[test]
fn a_database_on_which_the_gold_query_has_rows_decides() {
    let task = task("SELECT name FROM pets WHERE age < 0", vec![SETUP.to_owned(), format!("{SETUP}, ('Kit', -1)")]);
    assert_eq!(under_each_rule(&task, "SELECT name FROM pets WHERE name = 'Kit'"), 1.0);
    assert_eq!(under_each_rule(&task, "SELECT name FROM pets WHERE age < -5"), PARTIAL_CREDIT);
}

#[test]
fn a_constant_does_not_stand_for_an_aggregate_of_no_rows() {
    for (gold, guess) in [
        ("SELECT count(*) FROM pets WHERE age > 500", "SELECT 0"),
        ("SELECT count(*) FROM pets WHERE age > 500", "SELECT count(*) FROM pets WHERE 0"),
        ("SELECT max(age) FROM pets WHERE age > 500", "SELECT NULL"),
        ("SELECT count(*) FROM vets", "VALUES (0)"),
        ("SELECT count(*) FROM vets", "WITH vets(n) AS MATERIALIZED (SELECT 0) SELECT n FROM vets"),
    ] {
        assert_eq!(under_each_rule(&task(gold, SETUP), guess), 0.0, "{guess}");
        assert_eq!(under_each_rule(&task(gold, SETUP), gold), 1.0, "{gold}");
    }
}
