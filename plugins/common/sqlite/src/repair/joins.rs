//! Levels 2 to 4: queries over a table and two tables of amounts that refer to it, with faults of logic.

use rollout_plugin::{Message, Split, Task};

use super::subjects::Subject;
use super::{DATABASES, Random, SYSTEM, around, faults, fill};

/// Two tables of amounts, and the name of the amount.
const TRAIN_LEDGERS: &[[&str; 3]] = &[
    ["charges", "refunds", "cents"],
    ["deposits", "withdrawals", "dollars"],
    ["purchases", "repairs", "euros"],
    ["donations", "expenses", "pounds"],
    ["bills", "rebates", "yen"],
];
const EVAL_LEDGERS: &[[&str; 3]] = &[["subsidies", "fines", "francs"], ["loans", "tolls", "pesos"]];

struct Shape {
    request: &'static str,
    gold: &'static str,
    /// What was meant and what was typed. No two overlap.
    faults: &'static [(&'static str, &'static str)],
}

const WRONG_KEY: (&str, &str) = ("x.{key} = t.id", "x.id = t.id");
const INNER_JOIN: (&str, &str) = ("LEFT JOIN", "JOIN");

const LOGIC: [Shape; 7] = [
    Shape {
        request: "each {name} in {table} with its number of {first}, which may be 0",
        gold: "SELECT t.{name}, COUNT(x.id) FROM {table} t LEFT JOIN {first} x ON x.{key} = t.id GROUP BY t.id",
        faults: &[INNER_JOIN, ("COUNT(x.id)", "COUNT(*)"), ("GROUP BY t.id", "GROUP BY t.{kind}")],
    },
    Shape {
        request: "each {name} in {table} with its number of {first} of more than {pivot} {amount}, which may be 0",
        gold: "SELECT t.{name}, COUNT(x.id) FROM {table} t LEFT JOIN {first} x ON x.{key} = t.id \
               AND x.{amount} > {pivot} GROUP BY t.id",
        faults: &[INNER_JOIN, (" AND x.", " WHERE x."), ("> {pivot}", "< {pivot}")],
    },
    Shape {
        request: "the {name} of the {table} that have no {first} and whose {a} is not {pivot}",
        gold: "SELECT t.{name} FROM {table} t LEFT JOIN {first} x ON x.{key} = t.id WHERE x.id IS NULL AND t.{a} != {pivot}",
        faults: &[INNER_JOIN, ("IS NULL", "= NULL"), (" AND ", " OR ")],
    },
    Shape {
        request: "each {name} in {table} that has at least 2 {first}, with the sum of their {amount}",
        gold: "SELECT t.{name}, SUM(x.{amount}) FROM {table} t JOIN {first} x ON x.{key} = t.id \
               GROUP BY t.id HAVING COUNT(*) >= 2",
        faults: &[WRONG_KEY, (">= 2", "> 2"), ("SUM(", "MAX(")],
    },
    Shape {
        request: "the {name} and {amount} for all {first} of at least {pivot} {amount} whose {kind} is {value} or {other}",
        gold: "SELECT t.{name}, x.{amount} FROM {table} t JOIN {first} x ON x.{key} = t.id \
               WHERE (t.{kind} = '{value}' OR t.{kind} = '{other}') AND x.{amount} >= {pivot}",
        faults: &[WRONG_KEY, (" OR ", " AND "), (">= {pivot}", "> {pivot}")],
    },
    Shape {
        request: "each {kind} with the number of its {table} that have {first} and whose {a} is at least {pivot}",
        gold: "SELECT t.{kind}, COUNT(DISTINCT t.id) FROM {table} t JOIN {first} x ON x.{key} = t.id \
               WHERE t.{a} >= {pivot} GROUP BY t.{kind}",
        faults: &[("DISTINCT t.id", "t.id"), (">= {pivot}", "< {pivot}"), ("GROUP BY t.{kind}", "GROUP BY t.id")],
    },
    Shape {
        request: "the {name} of the {table} that have any {first} of more than {pivot} {amount}, highest {a} first",
        gold: "SELECT t.{name} FROM {table} t WHERE EXISTS (SELECT 1 FROM {first} x WHERE x.{key} = t.id \
               AND x.{amount} > {pivot}) ORDER BY t.{a} DESC",
        faults: &[("x.{key} = t.id AND ", ""), (" DESC", ""), ("WHERE EXISTS", "WHERE NOT EXISTS")],
    },
];

const BOTH_JOINS: &str = "FROM {table} t LEFT JOIN {first} x ON x.{key} = t.id LEFT JOIN {second} y ON y.{key} = t.id";
const SUM_OF_FIRST: &str = "(SELECT COALESCE(SUM({amount}), 0) FROM {first} WHERE {key} = t.id)";
const SUM_OF_SECOND: &str = "(SELECT COALESCE(SUM({amount}), 0) FROM {second} WHERE {key} = t.id)";

/// A request, its gold query, and a query whose joins repeat the rows that it sums.
const INFLATED: [[&str; 3]; 3] = [
    [
        "each {name} in {table} with the total {amount} of its {first} and of its {second}, each 0 if there are none",
        "SELECT t.{name}, {first sum}, {second sum} FROM {table} t",
        "SELECT t.{name}, COALESCE(SUM(x.{amount}), 0), COALESCE(SUM(y.{amount}), 0) {joins} GROUP BY t.id",
    ],
    [
        "each {name} in {table} whose {a} is above {pivot}, with the total {amount} of its {first} minus that of its \
         {second}, a missing total being 0",
        "SELECT t.{name}, {first sum} - {second sum} FROM {table} t WHERE t.{a} > {pivot}",
        "SELECT t.{name}, COALESCE(SUM(x.{amount}), 0) - COALESCE(SUM(y.{amount}), 0) {joins} \
         WHERE t.{a} > {pivot} GROUP BY t.id",
    ],
    [
        "each {kind} with the total {a} of its {table} and the total {amount} of their {first}, 0 if there are none",
        "SELECT t.{kind}, SUM(t.{a}), SUM({first sum}) FROM {table} t GROUP BY t.{kind}",
        "SELECT t.{kind}, SUM(t.{a}), COALESCE(SUM(x.{amount}), 0) FROM {table} t \
         LEFT JOIN {first} x ON x.{key} = t.id GROUP BY t.{kind}",
    ],
];

const SCHEMA: &str = "CREATE TABLE {table} (id INTEGER PRIMARY KEY, {name} TEXT, {kind} TEXT, {a} INTEGER);
CREATE TABLE {first} (id INTEGER PRIMARY KEY, {key} INTEGER REFERENCES {table}, {amount} INTEGER);
CREATE TABLE {second} (id INTEGER PRIMARY KEY, {key} INTEGER REFERENCES {table}, {amount} INTEGER);";

pub fn task_and_goal(id: String, level: u32, split: Split, subject: &Subject, random: &mut Random) -> (Task, String) {
    let [first, second, amount] = random.pick(if split == Split::Train { TRAIN_LEDGERS } else { EVAL_LEDGERS });
    let pivot = 30 + random.below(50);
    let blanks = [
        ("{joins}", BOTH_JOINS),
        ("{first sum}", SUM_OF_FIRST),
        ("{second sum}", SUM_OF_SECOND),
        ("{table}", subject.table),
        ("{name}", subject.name),
        ("{kind}", subject.kind),
        ("{a}", subject.numbers[0]),
        ("{value}", subject.values[0]),
        ("{other}", subject.values[1]),
        ("{first}", first),
        ("{second}", second),
        ("{amount}", amount),
        ("{key}", &format!("{}_id", subject.table)),
        ("{pivot}", &pivot.to_string()),
    ];
    let [goal, gold, mut broken] = if level == 4 {
        random.pick(&INFLATED).map(|text| fill(text, &blanks))
    } else {
        let shape = &LOGIC[random.below(LOGIC.len())];
        let mut faults = shape.faults.to_vec();
        random.shuffle(&mut faults);
        let chosen = &faults[..level as usize - 1];
        let broken = chosen.iter().fold(shape.gold.to_owned(), |query, (meant, typed)| query.replacen(meant, typed, 1));
        [shape.request, shape.gold, &broken].map(|text| fill(text, &blanks))
    };
    if level == 3 {
        broken = faults::break_syntax(&broken, random);
    }
    let schema = fill(SCHEMA, &blanks);
    let scripts: Vec<String> =
        (0..DATABASES).map(|size| schema.clone() + &inserts(subject, [first, second], pivot, size, random)).collect();
    let request = format!(
        "{schema}\n\nThis query should return {goal}:\n\n{broken};\n\nReply with the corrected query in a ```sql block."
    );
    let task = Task::new(id, vec![Message::new("system", SYSTEM), Message::new("user", request)])
        .with_level(level.to_string())
        .with_column("gold_sql", gold)
        .with_column("broken_sql", broken)
        .with_column("setup_sql", scripts)
        // Only its place tells one total from another.
        .with_column("ordered_columns", level == 4);
    (task, goal)
}

/// Rows have none, one or several amounts in each ledger. Some amounts are the pivot, and some repeat, so that
/// `SUM(DISTINCT ...)` repairs nothing.
fn inserts(subject: &Subject, ledgers: [&str; 2], pivot: usize, size: usize, random: &mut Random) -> String {
    let numbers = around(pivot, 5 + 2 * size, random);
    let mut ids: Vec<usize> = (1..=numbers.len()).collect();
    random.shuffle(&mut ids);
    let mut rows = [Vec::new(), Vec::new(), Vec::new()];
    for (row, (id, number)) in ids.iter().zip(numbers).enumerate() {
        let initial = char::from(b'A' + random.below(26) as u8);
        rows[0].push(format!("({id},'{initial}{size}{row}','{}',{number})", subject.values[row % (2 + size)]));
        for (ledger, pattern) in [(1, row % 5), (2, (row + row / 5) % 5)] {
            let low = pivot - 1 - random.below(20);
            let high = pivot + 1 + random.below(40);
            let patterns: [&[usize]; 5] = [&[high, high, low], &[pivot, low], &[], &[high], &[low, high]];
            rows[ledger].extend(patterns[pattern].iter().map(|amount| format!("(NULL,{id},{amount})")));
        }
    }
    let tables = [subject.table, ledgers[0], ledgers[1]].into_iter().zip(rows);
    tables.map(|(table, rows)| format!("\nINSERT INTO {table} VALUES {};", rows.join(","))).collect()
}
