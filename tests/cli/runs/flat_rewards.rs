//! A model that never succeeds is told from a reward that cannot tell replies apart.

use serde_json::json;

use crate::inputs::examples::write_rows;
use crate::support::Project;

const NEVER_SUCCEEDS: &str = "the model never succeeds";
const CANNOT_TELL: &str = "reward cannot tell replies apart";

/// What a run and a dry run say, where the probe has this `config` and every row these columns.
fn said(config: &str, columns: serde_json::Value) -> [String; 2] {
    let project = Project::tiny();
    project.write("engine.toml", project.read("engine.toml").replace(r#"letter = "a", tasks = 50"#, config));
    let row = |index| {
        let mut row = columns.clone();
        row["prompt"] = format!("Say {index}").into();
        row
    };
    write_rows(&project, "rows.jsonl", (0..4).map(row));
    ["", "--dry-run"].map(|flag| project.succeeds(&format!("run --data rows.jsonl --set eval_tasks=0 {flag}")).stderr)
}

#[test]
fn a_right_reply_that_earns_more_shows_that_the_model_never_succeeds() {
    let cases = [
        (
            "letter = '語', demonstrations = true",
            json!({"demonstration": {"role": "assistant", "content": "語"}}),
            "`probe`",
        ),
        ("letter = '語'", json!({"answer": "語"}), "\"answer\""),
    ];
    for (config, columns, source) in cases {
        for said in said(config, columns) {
            let words = [NEVER_SUCCEEDS, "add `[sft]`", "earns 1.000", source];
            assert!(words.iter().all(|words| said.contains(words)) && !said.contains(CANNOT_TELL), "{said}");
        }
    }
}

#[test]
fn a_reward_that_pays_all_replies_alike_is_blamed() {
    let cases = [
        ("always = 'value 0', demonstrations = true", json!({"demonstration": "a"})),
        ("always = 'value 0.5'", json!({})),
    ];
    for (config, columns) in cases {
        for said in said(config, columns) {
            let is_warned = said.lines().any(|line| line.starts_with("warning") && line.contains(CANNOT_TELL));
            assert!(is_warned && !said.contains(NEVER_SUCCEEDS) && !said.contains("[sft]"), "{said}");
        }
    }
}

#[test]
fn with_no_right_reply_to_try_both_causes_are_given_with_the_test_that_decides() {
    // A wrong reply may cost something, with nothing known of the reward's range.
    for said in ["letter = '語'", "always = 'value -1'"].into_iter().flat_map(|config| said(config, json!({}))) {
        assert!([NEVER_SUCCEEDS, CANNOT_TELL, "score a right one"].iter().all(|words| said.contains(words)), "{said}");
    }
}
