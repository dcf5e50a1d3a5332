//! Generated tasks: a query to repair. At level 1 it is one line with one syntax fault.

pub mod expert;
mod faults;
mod joins;
pub mod subjects;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use rollout_plugin::{Failure, Message, Result, Split, Task};

use subjects::Subject;

const SYSTEM: &str = "You fix SQL queries.";
/// A request and its answer. Small models ignore "reply with the query only", but follow an example.
pub const EXAMPLE: [&str; 2] = ["SELECT a, b FORM c WHERE d > 1", "SELECT a, b FROM c WHERE d > 1;"];
const DATABASES: usize = 3;

/// `{name}`, `{kind}`, `{a}` and `{b}` are columns. `{value}` is a kind, and `{pivot}` splits both numbers in half.
const SHAPES: [&str; 13] = [
    "SELECT {name} FROM {table} WHERE {a} {compare} {pivot}",
    "SELECT {name}, {a} FROM {table} WHERE {b} {compare} {pivot}",
    "SELECT {name} FROM {table} WHERE {kind} = '{value}'",
    "SELECT COUNT(*) FROM {table} WHERE {a} {compare} {pivot}",
    "SELECT {name} FROM {table} ORDER BY {a} DESC",
    "SELECT {name}, {b} FROM {table} ORDER BY {b} LIMIT {few}",
    "SELECT {kind}, COUNT(*) FROM {table} GROUP BY {kind}",
    "SELECT {kind}, {total}({a}) FROM {table} GROUP BY {kind}",
    "SELECT DISTINCT {kind} FROM {table} ORDER BY {kind}",
    "SELECT {total}({b}) FROM {table} WHERE {kind} = '{value}'",
    "SELECT {name} FROM {table} WHERE {a} BETWEEN {pivot} AND {high}",
    "SELECT * FROM {table} WHERE {a} > {pivot} AND {kind} = '{value}'",
    "SELECT {name} FROM {table} WHERE {a} {compare} {pivot} ORDER BY {b}",
];

pub fn count(split: Split) -> u64 {
    if split == Split::Train { 4096 } else { 256 }
}

/// Fails for an index past the end of the split.
pub fn check_index(split: Split, index: u64) -> Result<()> {
    if index >= count(split) {
        return Err(Failure::task(format!("there is no task {index}: the split has {}", count(split))));
    }
    Ok(())
}

pub fn task(level: u32, split: Split, index: u64) -> Result<Task> {
    task_and_goal(level, split, index).map(|(task, _)| task)
}

/// A task, and what its query should return. A fault of syntax needs no such words.
pub fn task_and_goal(level: u32, split: Split, index: u64) -> Result<(Task, Option<String>)> {
    check_index(split, index)?;
    let (label, subjects, seed) = match split {
        Split::Train => ("train", subjects::TRAIN, index),
        _ => ("eval", subjects::EVAL, !index),
    };
    let mut random = Random::new(seed ^ (u64::from(level - 1) << 32));
    let id = format!("sql-{level}-{label}-{index}");
    // The two counts share no factor, so any run of tasks is an even mix of both.
    let subject = Subject::parse(subjects[index as usize % subjects.len()], &mut random);
    if level > 1 {
        let (task, goal) = joins::task_and_goal(id, level, split, &subject, &mut random);
        return Ok((task, Some(goal)));
    }
    let shape = SHAPES[index as usize % SHAPES.len()];
    let pivot = 20 + random.below(50);

    let blanks = [
        ("{table}", subject.table),
        ("{name}", subject.name),
        ("{kind}", subject.kind),
        ("{a}", subject.numbers[0]),
        ("{b}", subject.numbers[1]),
        ("{value}", subject.values[0]),
        ("{compare}", random.pick(&[">", "<", ">", "<", ">=", "<="])),
        ("{total}", random.pick(&["SUM", "AVG", "MIN", "MAX"])),
        ("{few}", random.pick(&["2", "3", "4", "5"])),
        ("{pivot}", &pivot.to_string()),
        ("{high}", &(pivot + 5 + random.below(8)).to_string()),
    ];
    let gold = fill(shape, &blanks);
    let broken = faults::break_syntax(&gold, &mut random);
    let scripts: Vec<String> = (0..DATABASES).map(|size| script(&subject, pivot, size, &mut random)).collect();

    let request = |query: &str| Message::new("user", format!("Correct this query: {query};"));
    let prompt = vec![
        Message::new("system", SYSTEM),
        request(EXAMPLE[0]),
        Message::new("assistant", EXAMPLE[1]),
        request(&broken),
    ];
    let task = Task::new(id, prompt)
        .with_level("1")
        .with_column("gold_sql", gold)
        .with_column("broken_sql", broken)
        .with_column("setup_sql", scripts);
    Ok((task, None))
}

fn fill(text: &str, blanks: &[(&str, &str)]) -> String {
    blanks.iter().fold(text.to_owned(), |text, (blank, word)| text.replace(blank, word))
}

/// A table on which every shape has rows and no ties. Counts, kinds and names differ by `size`, so constants fail.
fn script(subject: &Subject, pivot: usize, size: usize, random: &mut Random) -> String {
    let each_side = 3 + 2 * size;
    let kinds = 2 + size;
    let first = around(pivot, each_side, random);
    let mut second = around(pivot, each_side, random);
    random.shuffle(&mut second);
    // Kinds take turns along the first number, so that each is on both sides of the pivot.
    let mut rows: Vec<String> = (0..first.len())
        .map(|row| {
            let initial = char::from(b'A' + random.below(26) as u8);
            format!("('{initial}{size}{row}','{}',{},{})", subject.values[row % kinds], first[row], second[row])
        })
        .collect();
    random.shuffle(&mut rows);
    let Subject { table, name, kind, numbers: [a, b], .. } = subject;
    let columns = format!("{name} TEXT, {kind} TEXT, {a} INTEGER, {b} INTEGER");
    format!("CREATE TABLE {table} ({columns}); INSERT INTO {table} VALUES {};", rows.join(","))
}

/// Rising numbers with the pivot in the middle, which tells `<` from `<=`. The last is far above the rest.
fn around(pivot: usize, each_side: usize, random: &mut Random) -> Vec<usize> {
    let mut numbers = vec![pivot];
    for step in 0..each_side {
        numbers.push(pivot - 1 - 2 * step - random.below(2));
        numbers.push(pivot + 1 + 4 * step + random.below(4) + if step + 1 == each_side { 20 } else { 0 });
    }
    numbers.sort_unstable();
    numbers
}

/// The tasks are a fixed dataset. The sampling is ours, as a library's may change with its version.
pub struct Random(SplitMix64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
