//! What is said of a column that a plugin reads and no row has.
//! Rewards in TRL's style need a build, and are tested in sdk/python/tests.

use serde_json::json;

use crate::support::Project;

fn project_with_column(name: &str) -> Project {
    let project = Project::tiny();
    let row =
        |index| format!("{}\n", json!({"prompt": format!("Say {index}"), name: "4", "topic": "a", "completion": "4"}));
    project.write("tasks.jsonl", (0..20).map(row).collect::<String>());
    project.configure("data = 'tasks.jsonl'");
    project
}

#[test]
fn a_plugin_that_applies_to_no_task_gets_the_nearest_column() {
    let project = project_with_column("final_answer");
    for command in ["run", "run --dry-run", "eval"] {
        let line = format!("{command} --plugins builtin:answer");
        project.refuses(&line, &[r#"The nearest to "answer" is "final_answer""#]);
    }
}

#[test]
fn a_plugin_that_can_do_without_a_column_warns_of_a_misspelt_one() {
    let warning = "`fold` reads the column `target`, which no row has; the nearest is `targte`";
    for command in ["run --dry-run", "score tasks.jsonl"] {
        let line = format!("{command} --plugins builtin:fold --set plugins.fold.timeout=60s");
        assert!(project_with_column("targte").succeeds(&line).stderr.contains(warning), "{command}");
        assert!(!project_with_column("answer").succeeds(&line).stderr.contains("which no row has"), "{command}");
    }
}
