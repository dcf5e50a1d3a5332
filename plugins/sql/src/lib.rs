//! Rewards a query for returning what the gold query returns, on every database of the task.

mod compare;
mod database;
mod extract;
#[cfg(target_arch = "wasm32")]
mod hooks;
mod repair;
#[cfg(test)]
mod tests;

use rollout_plugin::{Failure, Info, Plugin, Prompt, Result, Rollout, Score, Split, Task};
use serde::Deserialize;

use database::{Budget, Database, Rows};

/// What a wrong query earns for running on the right tables. It is small, so that the reward tracks `correct`.
const PARTIAL_CREDIT: f64 = 0.05;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    level: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self { level: 1 }
    }
}

impl Config {
    fn check(&self) -> Result<()> {
        match self.level {
            1 => Ok(()),
            level => Err(Failure::config(format!("there are no tasks of `level` {level}: use 1"))),
        }
    }
}

struct Sql;

impl Plugin for Sql {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        config.check().map(|()| Info::new().with_columns(["gold_sql", "setup_sql"]).with_tasks())
    }

    fn new(config: Config) -> Result<Self> {
        config.check().map(|()| Self)
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let Some(gold) = task.column::<String>("gold_sql")? else {
            return Ok(Score::not_applicable());
        };
        let mut suite = Suite::new(task, &gold)?;
        let reply = format!("{}{}", rollout.prefill, rollout.reply());
        let query = extract::query(&reply, |text| suite.cases[0].0.parses(text));
        let (value, correct, executes, mut note) = match suite.judge(query) {
            Verdict::Correct => (1.0, true, true, "the result matches the gold query's".into()),
            Verdict::Fails(why) => (0.0, false, false, why),
            Verdict::Differs { .. } if repeats(query, &task.prompt) => {
                (0.0, false, true, "the query is copied from the prompt, and its result is wrong".into())
            }
            Verdict::Differs { why, on_topic } => (if on_topic { PARTIAL_CREDIT } else { 0.0 }, false, true, why),
        };
        if suite.cases.iter().all(|(_, expected)| expected.count == 0) {
            note.push_str("; warning: the gold query returns no rows, so any empty result passes");
        }
        Ok(Score::new(value)
            .with_metric("correct", f64::from(correct))
            .with_metric("executes", f64::from(executes))
            .with_note(note))
    }

    fn task_count(&self, split: Split) -> Result<u64> {
        Ok(repair::count(split))
    }

    fn task(&self, split: Split, index: u64) -> Result<Task> {
        repair::task(split, index)
    }
}

/// A task's databases, at least one, each with the gold query's result on it.
struct Suite {
    cases: Vec<(Database, Rows)>,
    ordered: bool,
}

enum Verdict {
    Correct,
    /// The query runs, but its result is wrong. It is on topic if it reads every table that the gold query reads.
    Differs {
        why: String,
        on_topic: bool,
    },
    Fails(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a SQL script, or a list of them with one for each database")]
enum Scripts {
    One(String),
    Several(Vec<String>),
}

impl Suite {
    fn new(task: &Task, gold: &str) -> Result<Self> {
        let scripts = match task.column("setup_sql")? {
            Some(Scripts::One(script)) => vec![script],
            Some(Scripts::Several(scripts)) if !scripts.is_empty() => scripts,
            _ => {
                return Err(Failure::task(
                    "`gold_sql` has no database: add `setup_sql`, a script that makes its tables",
                ));
            }
        };
        let budget = Budget::default();
        let mut cases = Vec::new();
        for (number, script) in (1..).zip(&scripts) {
            let broken = |column, why| Failure::task(format!("`{column}` fails on database {number}: {why}"));
            let mut database = Database::from_script(script, &budget).map_err(|why| broken("setup_sql", why))?;
            let expected = database.run(gold, usize::MAX, &budget).map_err(|why| broken("gold_sql", why))?;
            cases.push((database, expected));
        }
        Ok(Self { cases, ordered: squeezed(gold).contains("order by") })
    }

    fn judge(&mut self, query: &str) -> Verdict {
        let databases = self.cases.len();
        let budget = Budget::default();
        for (number, (database, expected)) in (1..).zip(&mut self.cases) {
            let actual = match database.run(query, expected.count, &budget) {
                Ok(actual) => actual,
                Err(why) => return Verdict::Fails(why),
            };
            if let Some(difference) = compare::difference(expected, &actual, self.ordered) {
                let why = format!("on database {number} of {databases}, {difference}");
                let on_topic = !actual.tables.is_empty() && actual.tables.is_superset(&expected.tables);
                return Verdict::Differs { why, on_topic };
            }
        }
        Verdict::Correct
    }
}

fn repeats(query: &str, prompt: &Prompt) -> bool {
    let query = squeezed(query.trim_end_matches(';'));
    match prompt {
        Prompt::Text(text) => squeezed(text).contains(&query),
        Prompt::Chat(messages) => messages.iter().any(|message| squeezed(&message.content).contains(&query)),
        _ => false,
    }
}

/// Lower case, with single spaces.
fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase()
}

rollout_plugin::export!(Sql);
