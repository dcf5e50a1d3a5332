use std::collections::{BTreeMap, BTreeSet};

use rollout_plugin::{Plugin, Prompt, Result, Rollout, Split, Task};
use rusqlite::Connection;
use rusqlite::types::Value;
use sqlite_judge::repair::{EXAMPLE, count, subjects, task};

use crate::Sql;

fn tasks(split: Split) -> impl Iterator<Item = Task> {
    (0..count(split)).map(move |index| task(1, split, index).unwrap())
}

fn column(task: &Task, name: &str) -> String {
    task.column(name).unwrap().unwrap()
}

fn databases(task: &Task) -> Vec<Connection> {
    let scripts: Vec<String> = task.column("setup_sql").unwrap().unwrap();
    let open = |script: &String| {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(script).unwrap();
        connection
    };
    scripts.iter().map(open).collect()
}

fn rows(database: &Connection, query: &str) -> Vec<Vec<Value>> {
    let mut statement = database.prepare(query).unwrap();
    let width = statement.column_count();
    let rows = statement.query_map([], |row| (0..width).map(|index| row.get(index)).collect()).unwrap();
    rows.map(Result::unwrap).collect()
}

fn reward(task: &Task, reply: &str) -> f64 {
    Sql::default().score(task, &Rollout::new(reply)).unwrap().value.unwrap()
}

#[test]
fn every_gold_query_has_rows_that_no_constant_matches_and_every_broken_one_fails() {
    for task in tasks(Split::Train).chain(tasks(Split::Eval)) {
        let gold = column(&task, "gold_sql");
        let broken = column(&task, "broken_sql");
        let databases = databases(&task);
        assert!(databases[0].prepare(&broken).is_err(), "{broken}");
        let mut results = BTreeSet::new();
        for database in &databases {
            let rows = rows(database, &gold);
            assert!(!rows.is_empty() && !rows.concat().contains(&Value::Null), "{gold}");
            results.insert(rows.iter().map(|row| format!("{row:?}")).collect::<BTreeSet<_>>());
        }
        assert!(results.len() > 1, "{gold} has one result on all databases");
    }
}

#[test]
fn the_gold_query_earns_all_and_an_echo_nothing() {
    for task in tasks(Split::Train).take(500).chain(tasks(Split::Eval)) {
        let Prompt::Chat(messages) = &task.prompt else { panic!("not a chat") };
        let broken = column(&task, "broken_sql");
        assert!(messages[3].content.contains(&broken));
        assert_eq!(reward(&task, &column(&task, "gold_sql")), 1.0, "{broken}");
        for echo in [&broken, &format!("```sql\n{broken};\n```"), &messages[3].content] {
            assert_eq!(reward(&task, echo), 0.0, "{echo}");
        }
    }
}

#[test]
fn no_constant_reply_is_right_on_one_task_in_twenty() {
    for split in [Split::Train, Split::Eval] {
        let tasks: Vec<Task> = tasks(split).take(256).collect();
        let mut uses = BTreeMap::<String, usize>::new();
        for task in &tasks {
            *uses.entry(column(task, "gold_sql")).or_default() += 1;
        }
        let commonest = uses.iter().max_by_key(|(_, uses)| **uses).unwrap().0;
        for reply in
            ["", EXAMPLE[1], "SELECT 3", "SELECT NULL", "SELECT 1 WHERE 0", "SELECT * FROM sqlite_master", commonest]
        {
            let right = tasks.iter().filter(|task| reward(task, reply) == 1.0).count();
            assert!(right * 20 < tasks.len(), "{reply} is right on {right}");
        }
    }
}

#[test]
fn dropping_the_clause_with_the_fault_is_no_repair() {
    for task in tasks(Split::Eval) {
        let gold = column(&task, "gold_sql");
        for clause in [" WHERE ", " GROUP BY ", " LIMIT ", " DESC", " AND "] {
            if let Some((shorter, _)) = gold.split_once(clause) {
                assert!(reward(&task, shorter) < 0.1, "{shorter} passes for {gold}");
            }
        }
    }
}

#[test]
fn held_out_tasks_share_no_table_or_column_name_with_training() {
    let names = |split| -> BTreeSet<String> {
        let query =
            "SELECT name FROM sqlite_master UNION SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c";
        let tasks = tasks(split).take(subjects::TRAIN.len().max(subjects::EVAL.len()));
        tasks.flat_map(|task| rows(&databases(&task)[0], query)).map(|row| format!("{row:?}")).collect()
    };
    let train = names(Split::Train);
    let eval = names(Split::Eval);
    assert_eq!(eval.len(), 5 * subjects::EVAL.len());
    assert_eq!(train.intersection(&eval).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn tasks_are_many_and_varied_and_end_at_the_count() {
    for (split, at_least) in [(Split::Train, 3_800), (Split::Eval, 250)] {
        let distinct: BTreeSet<String> = tasks(split).map(|task| column(&task, "broken_sql")).collect();
        assert!(distinct.len() >= at_least, "{}", distinct.len());
        assert!(task(1, split, count(split)).is_err());
    }
}

/// Published measurements rest on these tasks and scores.
#[test]
fn level_1_never_changes() {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    let mut add =
        |text: &str| text.bytes().for_each(|byte| hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    for (index, task) in tasks(Split::Eval).chain(tasks(Split::Train)).enumerate() {
        let Prompt::Chat(messages) = &task.prompt else { panic!("not a chat") };
        let gold = column(&task, "gold_sql");
        let broken = column(&task, "broken_sql");
        let scripts: Vec<String> = task.column("setup_sql").unwrap().unwrap();
        messages.iter().for_each(|message| add(&message.content));
        [&task.id, &gold, &broken, &scripts.concat()].into_iter().for_each(|text| add(text));
        if index < 256 {
            let shorter = gold.rsplitn(3, ' ').last().unwrap();
            for reply in [&format!("It is:\n{gold};\nDone."), &broken, &gold.replace('>', "<"), shorter, EXAMPLE[1]] {
                add(&reward(&task, reply).to_string());
            }
        }
    }
    assert_eq!(hash, 10106763582883215059);
}

#[test]
fn at_higher_levels_only_a_repair_earns_the_reward() {
    for level in 2..=4 {
        for (split, index) in (0..100).flat_map(|index| [(Split::Train, index * 37), (Split::Eval, index)]) {
            let task = task(level, split, index).unwrap();
            let gold = column(&task, "gold_sql");
            let broken = column(&task, "broken_sql");
            let databases = databases(&task);
            let results: Vec<_> = databases.iter().map(|database| rows(database, &gold)).collect();
            assert!(results.iter().all(|rows| !rows.is_empty()) && results[0] != results[2], "{gold}");
            assert_eq!(databases[0].prepare(&broken).is_ok(), level != 3, "{broken}");
            assert_eq!(reward(&task, &gold), 1.0, "{gold}");
            assert_eq!(reward(&task, &broken), 0.0, "{broken}");
            let Prompt::Chat(messages) = &task.prompt else { panic!("not a chat") };
            assert_eq!(reward(&task, &messages[1].content), 0.0, "an echo of {broken}");
            if level == 4 {
                assert!(reward(&task, &broken.replace("SUM(", "SUM(DISTINCT ")) < 0.1, "{broken}");
            }
        }
    }
}

#[test]
fn a_result_written_out_as_constants_earns_next_to_nothing() {
    for (level, index) in (1..=4).flat_map(|level| (0..26).map(move |index| (level, index))) {
        let task = task(level, Split::Eval, index).unwrap();
        let literal = |value: &Value| match value {
            Value::Integer(integer) => integer.to_string(),
            Value::Real(real) => real.to_string(),
            Value::Text(text) => format!("'{text}'"),
            other => panic!("{other:?}"),
        };
        let select = |row: &Vec<Value>| format!("SELECT {}", row.iter().map(literal).collect::<Vec<_>>().join(", "));
        let first = rows(&databases(&task)[0], &column(&task, "gold_sql"));
        let constants = first.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let score = Sql::default().score(&task, &Rollout::new(constants)).unwrap();
        assert_eq!((score.value, score.metric("executes")), (Some(0.0), Some(1.0)), "{score:?}");
    }
}

#[test]
fn swapped_totals_are_no_repair() {
    let mut swapped = 0;
    for task in (0..30).map(|index| task(4, Split::Eval, index).unwrap()) {
        let gold = column(&task, "gold_sql");
        if databases(&task)[0].prepare(&gold).unwrap().column_count() == 3 {
            let reply = |columns| format!("WITH totals(a, b, c) AS ({gold}) SELECT {columns} FROM totals ORDER BY c");
            assert_eq!([reward(&task, &reply("a, b, c")), reward(&task, &reply("a, c, b"))], [1.0, 0.05], "{gold}");
            swapped += 1;
        }
    }
    assert!(swapped > 10);
}
