//! An environment in which a model inspects a database and repairs a query.

mod action;
mod expert;
mod inspect;
mod opening;
mod tasks;
#[cfg(test)]
mod tests;

use rollout_plugin::{Environment, Failure, Info, Message, Opening, Outcome, Result, Split, Task, Turn};
use serde::Deserialize;
use sqlite_judge::{Rule, Suite, Verdict, repair};

use action::Action;

/// What is left of the reward after each turn that does not solve the task.
const DISCOUNT: f64 = 0.9;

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
    fn level(&self) -> Result<u32> {
        match self.level {
            1..=5 => Ok(self.level),
            level => Err(Failure::config(format!("there are no tasks of `level` {level}: use 1, 2, 3, 4 or 5"))),
        }
    }
}

struct SqlDebug {
    suite: Suite,
    /// Of the last query submitted, and before that of the broken one.
    error: String,
    inspections: u32,
    failed_submissions: u32,
    read_schema: bool,
    correct: bool,
}

impl Environment for SqlDebug {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        config.level()?;
        let columns = ["broken_sql", "gold_sql", "goal", "database", "setup_sql", "ordered_columns"];
        Ok(Info::new().with_columns(columns).with_tasks().with_demonstrations())
    }

    fn reset(_: &Config, task: &Task, _seed: u64) -> Result<(Self, Opening)> {
        let broken = required(task, "broken_sql")?;
        let gold = required(task, "gold_sql")?;
        let mut suite = Suite::new(task, &gold, "sql-debug")?;
        let error = error_of(&mut suite, &broken)?.ok_or_else(|| {
            Failure::task("`broken_sql` already returns what `gold_sql` returns, so there is nothing to repair")
        })?;
        let opening = Opening::new(opening::chat(&broken, task.column::<String>("goal")?.as_deref()));
        Ok((Self { suite, error, inspections: 0, failed_submissions: 0, read_schema: false, correct: false }, opening))
    }

    fn step(&mut self, reply: &Message, _stop_reason: &str) -> Result<Turn> {
        let observation = match Action::read(&reply.content) {
            Action::Submit => return self.submit(&reply.content),
            Action::Schema => {
                self.read_schema = true;
                inspect::schema(&mut self.suite)?
            }
            Action::Sample(table) => inspect::sample(&mut self.suite, table)?,
            Action::Error => self.error.clone(),
        };
        self.inspections += 1;
        Ok(Turn::say(observation))
    }

    fn finish(self, _stop_reason: &str) -> Result<Outcome> {
        let other_turns = f64::from(self.inspections + self.failed_submissions);
        Ok(Outcome::new(if self.correct { DISCOUNT.powf(other_turns) } else { 0.0 })
            .with_metric("correct", self.correct.into())
            .with_metric("read_schema", self.read_schema.into())
            .with_metric("inspections", self.inspections.into())
            .with_metric("failed_submissions", self.failed_submissions.into()))
    }

    fn task_count(_: &Config, split: Split) -> Result<u64> {
        Ok(repair::count(split))
    }

    fn task(config: &Config, split: Split, index: u64) -> Result<Task> {
        tasks::task(config.level()?, split, index)
    }

    fn demonstrate(_: &Config, task: &Task, transcript: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(task.prompt.request(), transcript).map(Message::assistant))
    }
}

impl SqlDebug {
    fn submit(&mut self, reply: &str) -> Result<Turn> {
        let query = self.suite.query(reply);
        let Some(error) = error_of(&mut self.suite, query)? else {
            self.correct = true;
            return Ok(Turn::end());
        };
        self.failed_submissions += 1;
        self.error = error;
        Ok(Turn::say(&self.error))
    }
}

fn required(task: &Task, column: &str) -> Result<String> {
    task.column(column)?.ok_or_else(|| Failure::task(format!("the task has no column `{column}`")))
}

/// What is wrong with a query, if anything is.
fn error_of(suite: &mut Suite, query: &str) -> Result<Option<String>> {
    Ok(match suite.judge(query, Rule::TestSuite)? {
        Verdict::Correct => None,
        Verdict::Differs { place, difference, .. } => Some(format!("Wrong result: {place}, {}", difference.hint())),
        Verdict::Fails(why) => Some(inspect::error(&why)),
    })
}

rollout_plugin::export!(environment SqlDebug);
