use rollout_plugin::{Plugin, Prompt, Rollout, Split, Task};
use sqlite_judge::repair::{count, task};

use crate::Sql;

/// The expert gets the prompt, and no column.
fn demonstration(prompt: impl Into<Prompt>) -> Option<String> {
    Sql::default().demonstrate(&Task::new("", prompt), &[], 0).unwrap().map(|reply| reply.content)
}

#[test]
fn below_level_4_the_expert_undoes_the_faults_and_changes_nothing_else() {
    for (level, split) in (1..=3).flat_map(|level| [(level, Split::Train), (level, Split::Eval)]) {
        for task in (0..count(split)).map(|index| task(level, split, index).unwrap()) {
            let gold: String = task.column("gold_sql").unwrap().unwrap();
            // Only level 1 asks for no block.
            let expected = if level == 1 { format!("{gold};") } else { format!("```sql\n{gold};\n```") };
            assert_eq!(demonstration(task.prompt), Some(expected), "{}", task.id);
        }
    }
}

#[test]
fn the_expert_earns_the_whole_reward_at_every_level() {
    for (level, split) in (1..=4).flat_map(|level| [(level, Split::Train), (level, Split::Eval)]) {
        for task in (0..128).map(|index| task(level, split, index).unwrap()) {
            let reply = demonstration(task.prompt.clone()).unwrap();
            assert_eq!(Sql::default().score(&task, &Rollout::new(&reply)).unwrap().value, Some(1.0), "{reply}");
        }
    }
}

#[test]
fn the_expert_has_no_reply_to_what_it_cannot_read_or_repair() {
    for prompt in [
        "",
        "How many pets are there?",
        "Correct this query: ",
        "Correct this query: SELECT nam FROM pets WHERE name LIKE 'É%';",
        "CREATE TABLE a (b);\n\nThis query should return at least one:\n\nSELEC b FROM a;",
        "CREATE TABLE a (b);\nCREATE TABLE c (d);\nCREATE TABLE e (f);\nThis query should return it:\n\nSELECT 1;",
    ] {
        assert_eq!(demonstration(prompt), None, "{prompt}");
    }
}
