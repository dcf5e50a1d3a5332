//! Level 1 misnames a column. The levels above it are the `sql` reward's tasks, with the schema out of sight.

use rollout_plugin::{Result, Split, Task};
use sqlite_judge::repair::{self, Random, subjects};

use crate::{opening, required};

/// Names for level 1's column. They are drawn apart from the table and the wrong name, so neither gives a hint.
const TRAIN_COLUMNS: &str = "name title city country color brand model owner author status code email phone street \
    state region team genre topic type grade rank role class unit zone room floor month day year season \
    price size weight age score level speed amount total rate note tag link image source target";
const EVAL_COLUMNS: &str = "label port route station style crop material flavor coach factory sender carrier height \
    width length depth volume power mass distance shape origin purpose version format sector degree period theme \
    symbol channel border surface pattern signal captain driver island river village";

pub fn task(level: u32, split: Split, index: u64) -> Result<Task> {
    let (mut task, goal) = match level {
        1 => (misnamed_column(split, index)?, None),
        _ => repair::task_and_goal(level - 1, split, index)?,
    };
    task.id = format!("sql-debug-{level}-{}-{index}", if split == Split::Train { "train" } else { "eval" });
    task.prompt = opening::chat(&required(&task, "broken_sql")?, goal.as_deref()).into();
    Ok(task.with_level(level.to_string()).with_column("goal", goal))
}

fn misnamed_column(split: Split, index: u64) -> Result<Task> {
    repair::check_index(split, index)?;
    let (subjects, columns, mut random) = match split {
        Split::Train => (subjects::TRAIN, TRAIN_COLUMNS, Random::new(index)),
        _ => (subjects::EVAL, EVAL_COLUMNS, Random::new(!index)),
    };
    let table = subjects::Subject::parse(subjects[index as usize % subjects.len()], &mut random).table;
    let mut columns: Vec<&str> = columns.split(' ').collect();
    random.shuffle(&mut columns);
    let right = columns[0];
    let wrong = columns[1];
    // The hidden databases have other layouts, so that a column's place cannot stand in for its name.
    let layouts: [(u64, &[&str]); 3] = [(3, &["id", right]), (4, &[right, "id"]), (5, &["id", "extra", right])];
    let scripts = layouts.map(|(rows, columns)| {
        let mut code = |row| format!("'{}{}{row}'", char::from(b'A' + random.below(26) as u8), random.below(10));
        let mut values = |row| columns.iter().map(|_| code(row)).collect::<Vec<_>>().join(",");
        let rows: Vec<String> = (0..rows).map(|row| format!("({})", values(row))).collect();
        format!(
            "CREATE TABLE {table} ({} TEXT); INSERT INTO {table} VALUES {};",
            columns.join(" TEXT, "),
            rows.join(",")
        )
    });
    Ok(Task::new("", "")
        .with_column("gold_sql", format!("SELECT {right} FROM {table}"))
        .with_column("broken_sql", format!("SELECT {wrong} FROM {table}"))
        .with_column("setup_sql", scripts.to_vec()))
}
