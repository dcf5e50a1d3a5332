use super::*;

#[track_caller]
fn matches(gold: &str, reply: &str) -> bool {
    let forwards = under_each_rule(&task(gold, SETUP), reply) == 1.0;
    assert_eq!(under_each_rule(&task(reply, SETUP), gold) == 1.0, forwards, "{gold} and {reply}");
    forwards
}

#[test]
fn reals_agree_within_rounding() {
    for (gold, reply) in [
        ("SELECT 1.0 * 100 / 3", "SELECT 1.0 / 3 * 100"),
        ("SELECT 7", "SELECT 0.07 * 100"),
        ("SELECT -7", "SELECT -0.07 * 100"),
        ("SELECT 0", "SELECT 0.1 + 0.2 - 0.3"),
        ("SELECT 1e-20 * 100 / 3", "SELECT 1e-20 / 3 * 100"),
        ("SELECT 1e17 * (0.1 + 0.2)", "SELECT 1e17 * 0.3"),
        ("SELECT 1e999", "SELECT 2e999"),
        ("SELECT 1152921504606846976", "SELECT 1152921504606846976.0"),
        ("SELECT name, age * 100.0 / 3 FROM pets", "SELECT name, age / 3.0 * 100 FROM pets"),
        // Sorted by their exact values, these rows would not line up.
        ("VALUES (0.1 + 0.2, 'a'), (0.3, 'b')", "VALUES (0.3, 'a'), (0.1 + 0.2, 'b')"),
    ] {
        assert!(matches(gold, reply), "{gold} and {reply}");
    }
}

#[test]
fn other_numbers_do_not() {
    for (gold, reply) in [
        ("100.0 / 3", "33.333333"),
        ("123456789.01", "123456789.02"),
        ("10000000000000001", "10000000000000000"),
        ("10000000000001.0", "10000000000000.0"),
        ("1e-20", "2e-20"),
        ("1e-20", "0"),
        ("1e999", "1e308"),
        ("1e999", "-1e999"),
        ("0.3", "'0.3'"),
        ("julianday('2020-01-01 00:00:01')", "julianday('2020-01-01')"),
    ] {
        assert!(!matches(&format!("SELECT {gold}"), &format!("SELECT {reply}")), "{gold} and {reply}");
    }
}

#[test]
fn rounding_holds_for_any_order_of_columns_and_for_ordered_rows() {
    let gold = "SELECT age * 100.0 / 3, age FROM pets ORDER BY age";
    check(gold, "SELECT age, age / 3.0 * 100 FROM pets ORDER BY age", 1.0, "matches");
    check(gold, "SELECT age, age / 3.0 * 100 FROM pets ORDER BY age DESC", 0.05, "wrong order");
}
