//! A task's databases, and the verdict on a query over all of them.

use rollout_plugin::{Failure, Result, Task};
use serde::Deserialize;

use crate::compare::{Cell, Difference, Order, Rule};
use crate::database::{Allowance, Database, Rows};
use crate::rounding::Reals;
use crate::{squeezed, vfs, work};

/// A reply may do this many times the gold query's work, where that is more than `work::BASE_STEPS`.
const GOLD_MULTIPLE: u64 = 4;
/// The gold query's further steps for each byte of the task's files.
const GOLD_STEPS_PER_BYTE: u64 = 16;
/// A reply's values may always be this long, and otherwise one size longer than the gold query's.
const REPLY_VALUE_BYTES: i32 = 64 << 10;
/// A reply's result may always have this many rows, and otherwise `GOLD_MULTIPLE` times the gold query's.
const REPLY_ROWS: usize = 100_000;

/// At least one database, each with the gold query's result on it.
pub struct Suite {
    cases: Vec<Case>,
    order: Order,
    reply_steps: u64,
}

struct Case {
    database: Database,
    expected: Rows,
    reals: Reals,
}

pub enum Verdict {
    Correct,
    /// The query runs, but its result is wrong. It is on topic if it reads every table that the gold query reads.
    Differs {
        /// Such as "on database 1 of 3".
        place: String,
        difference: Difference,
        on_topic: bool,
    },
    Fails(String),
}

/// A result to show.
pub struct View {
    pub names: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a SQL script or a file's path, or a list of them with one for each database")]
enum Sources {
    One(String),
    Several(Vec<String>),
}

fn sources(task: &Task, column: &str) -> Result<Vec<String>> {
    Ok(match task.column(column)? {
        Some(Sources::One(source)) if !source.is_empty() || column == "setup_sql" => vec![source],
        Some(Sources::Several(sources)) => sources,
        _ => Vec::new(),
    })
}

impl Suite {
    /// `plugin` is the name under which a missing grant should be added.
    pub fn new(task: &Task, gold: &str, plugin: &str) -> Result<Self> {
        let paths = sources(task, "database")?;
        let scripts = sources(task, "setup_sql")?;
        if paths.is_empty() && scripts.is_empty() {
            return Err(Failure::task(
                "`gold_sql` has no database: add `setup_sql`, a script that makes its tables, or `database`, a SQLite file",
            ));
        }
        let bytes = paths.iter().map(|path| vfs::size(path, plugin)).sum::<Result<u64>>()?;
        let gold_steps = work::BASE_STEPS + GOLD_STEPS_PER_BYTE * bytes;
        let broken = |what: &str, number: usize, why: String| {
            vfs::check_reads()
                .err()
                .unwrap_or_else(|| Failure::task(format!("{what} fails on database {number}: {why}")))
        };

        work::start_trusted(gold_steps);
        let files = paths.iter().map(|path| (format!("`database` {path:?}"), Database::from_file(path)));
        let scripted = scripts.iter().map(|script| ("`setup_sql`".into(), Database::from_script(script)));
        let databases = (1..)
            .zip(files.chain(scripted))
            .map(|(number, (what, database))| database.map_err(|why| broken(&what, number, why)))
            .collect::<Result<Vec<_>>>()?;

        work::start_trusted(gold_steps);
        let mut allowance = Allowance::new(usize::MAX, i32::MAX);
        let mut cases = Vec::new();
        for (number, mut database) in (1..).zip(databases) {
            let expected = database.run(gold, usize::MAX, &mut allowance);
            let mut expected = expected.map_err(|why| broken("`gold_sql`", number, why))?;
            let reals = Reals::of(&expected);
            reals.round(&mut expected);
            cases.push(Case { database, expected, reals });
        }
        let reply_steps = work::BASE_STEPS.max(GOLD_MULTIPLE * work::cost_to_a_reply());
        let columns = task.column("ordered_columns")?.unwrap_or(false);
        Ok(Self { cases, order: Order { rows: squeezed(gold).contains("order by"), columns }, reply_steps })
    }

    /// Takes the query out of a reply.
    pub fn query<'a>(&mut self, reply: &'a str) -> &'a str {
        work::start(work::BASE_STEPS);
        crate::extract::query(reply, |text| self.cases[0].database.parses(text))
    }

    /// Runs a query on the first database alone. The inner error is the query's, and the outer one the host's.
    pub fn view(&mut self, query: &str) -> Result<Result<View, String>> {
        work::start_trusted(self.reply_steps);
        let database = &mut self.cases[0].database;
        let view = database.run(query, usize::MAX, &mut Allowance::new(REPLY_ROWS, i32::MAX)).and_then(|result| {
            let row = |index: usize| result.columns.iter().map(|column| column[index].clone()).collect();
            Ok(View { names: database.column_names(query)?, rows: (0..result.count).map(row).collect() })
        });
        vfs::check_reads().map(|()| view)
    }

    pub fn judge(&mut self, query: &str, rule: Rule) -> Result<Verdict> {
        let databases = self.cases.len();
        let gold_value_bytes = self.cases.iter().map(|case| case.expected.value_bytes).max().unwrap_or(0);
        let gold_rows = self.cases.iter().map(|case| case.expected.count).max().unwrap_or(0);
        let rows = REPLY_ROWS.max(GOLD_MULTIPLE as usize * gold_rows);
        let mut allowance = Allowance::new(rows, REPLY_VALUE_BYTES.max(gold_value_bytes * Allowance::GROWTH));
        work::start(self.reply_steps);
        let mut doubt = None;
        let mut is_shown_right = false;
        for (number, Case { database, expected, reals }) in (1..).zip(&mut self.cases) {
            let mut actual = match database.run(query, rule.rows_needed(expected), &mut allowance) {
                Ok(actual) => actual,
                Err(why) => return vfs::check_reads().map(|()| Verdict::Fails(why)),
            };
            reals.round(&mut actual);
            let differs = |difference| Verdict::Differs {
                place: format!("on database {number} of {databases}"),
                difference,
                on_topic: actual.reads_data && actual.named.tables.is_superset(&expected.named.tables),
            };
            if let Some(difference) = rule.difference(expected, &actual, self.order) {
                return Ok(differs(difference));
            }
            match lucky_match(expected, &actual) {
                Some(difference) => doubt = doubt.or(Some(differs(difference))),
                None => is_shown_right = true,
            }
        }
        Ok(doubt.filter(|_| !is_shown_right).unwrap_or(Verdict::Correct))
    }
}

/// Why equal results do not show that the query is right, if they do not.
fn lucky_match(expected: &Rows, actual: &Rows) -> Option<Difference> {
    let gold = &expected.named;
    if gold.tables.is_empty() || !found_nothing(expected) {
        None
    } else if !actual.reads_data {
        Some(Difference::Other("the query reads nothing from the database"))
    } else if expected.count > 0 {
        None
    } else if actual.columns.len() != expected.columns.len() {
        Some(Difference::Count { of: "columns", actual: actual.columns.len(), expected: expected.columns.len() })
    } else if actual.named.tables.is_superset(&gold.tables) && actual.named.columns.is_superset(&gold.columns) {
        None
    } else {
        Some(Difference::Other("the query leaves out a table or column that the gold query uses"))
    }
}

/// No rows, or the one row that aggregates make of none.
fn found_nothing(rows: &Rows) -> bool {
    rows.count <= 1 && rows.columns.iter().flatten().all(|cell| matches!(cell, Cell::Null | Cell::Integer(0)))
}
