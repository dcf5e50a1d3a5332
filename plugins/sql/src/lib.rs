//! Rewards a query for returning what the gold query returns, on every database of the task.

mod expert;
#[cfg(test)]
mod tests;

use rollout_plugin::{Failure, Info, Message, Plugin, Prompt, Result, Rollout, Score, Split, Task};
use serde::Deserialize;
use sqlite_judge::{Rule, Suite, Verdict, repair, squeezed};

/// What a wrong query earns for running on the right tables. It is small, so that the reward tracks `correct`.
const PARTIAL_CREDIT: f64 = 0.05;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    level: u32,
    rule: Rule,
}

impl Default for Config {
    fn default() -> Self {
        Self { level: 1, rule: Rule::TestSuite }
    }
}

impl Config {
    fn check(&self) -> Result<()> {
        match self.level {
            1..=4 => Ok(()),
            level => Err(Failure::config(format!("there are no tasks of `level` {level}: use 1, 2, 3 or 4"))),
        }
    }
}

#[derive(Default)]
struct Sql(Config);

impl Plugin for Sql {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        config.check()?;
        let columns = ["gold_sql", "database", "setup_sql", "ordered_columns"];
        Ok(Info::new().with_columns(columns).with_tasks().with_demonstrations())
    }

    fn new(config: Config) -> Result<Self> {
        config.check().map(|()| Self(config))
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let Some(gold) = task.column::<String>("gold_sql")? else {
            return Ok(Score::not_applicable());
        };
        let mut suite = Suite::new(task, &gold, "sql")?;
        let reply = format!("{}{}", rollout.prefill, rollout.reply());
        let query = suite.query(&reply);
        let (value, correct, executes, note) = match suite.judge(query, self.0.rule)? {
            Verdict::Correct => (1.0, true, true, "the result matches the gold query's".into()),
            Verdict::Fails(why) => (0.0, false, false, why),
            Verdict::Differs { .. } if repeats(query, &task.prompt) => {
                (0.0, false, true, "the query is copied from the prompt, and its result is wrong".into())
            }
            Verdict::Differs { place, difference, on_topic } => {
                (if on_topic { PARTIAL_CREDIT } else { 0.0 }, false, true, format!("{place}, {difference}"))
            }
        };
        Ok(Score::new(value)
            .with_metric("correct", f64::from(correct))
            .with_metric("executes", f64::from(executes))
            .with_note(note))
    }

    fn task_count(&self, split: Split) -> Result<u64> {
        Ok(repair::count(split))
    }

    fn task(&self, split: Split, index: u64) -> Result<Task> {
        repair::task(self.0.level, split, index)
    }

    fn demonstrate(&self, task: &Task, _: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(task.prompt.request()).map(Message::assistant))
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

rollout_plugin::export!(Sql);
