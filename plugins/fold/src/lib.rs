//! Rewards a crease pattern for folding flat, and for matching the task's target.

mod expert;
mod extract;
mod faces;
mod folded;
mod layers;
mod scoring;
mod tasks;
#[cfg(test)]
mod tests;
mod vertex_rules;

use creases::pattern::Pattern;
use rollout_plugin::{Failure, Info, Message, Plugin, Prompt, Result, Rollout, Score, Split, Task};
use serde::Deserialize;

use scoring::Target;
use tasks::Wording;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fold {
    level: u32,
    prompts: Wording,
}

impl Default for Fold {
    fn default() -> Self {
        Self { level: 1, prompts: Wording::Verbal }
    }
}

impl Plugin for Fold {
    type Config = Self;

    fn describe(config: &Self) -> Result<Info> {
        match config.level {
            1..=3 => Ok(Info::new().with_columns(["target"]).with_tasks().with_demonstrations()),
            level => Err(Failure::config(format!("there are no tasks of `level` {level}: use 1, 2 or 3"))),
        }
    }

    fn new(config: Self) -> Result<Self> {
        Self::describe(&config).map(|_| config)
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let target =
            task.column("target")?.map(|column| Pattern::from_column(column).and_then(Target::new)).transpose();
        let target = target.map_err(|why| Failure::task(format!("`target` is not usable: {why}")))?;
        let reply = without_echo(format!("{}{}", rollout.prefill, rollout.reply()), &task.prompt);
        let pattern = extract::pattern(&reply).and_then(|written| Pattern::read(&written));
        let score = pattern.and_then(|pattern| scoring::score(&pattern, target.as_ref()));
        Ok(score.unwrap_or_else(|why| scoring::rejected(&why, target.is_some())))
    }

    fn task_count(&self, split: Split) -> Result<u64> {
        Ok(tasks::count(self.level, split))
    }

    fn task(&self, split: Split, index: u64) -> Result<Task> {
        tasks::task(self.level, self.prompts, split, index).ok_or_else(|| Failure::plugin(format!("no task {index}")))
    }

    fn demonstrate(&self, task: &Task, _: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(task.prompt.request()).map(Message::assistant))
    }
}

/// Drops copies of a prompt that shows a pattern, so that its example is not taken for the answer.
fn without_echo(reply: String, prompt: &Prompt) -> String {
    let texts = match prompt {
        Prompt::Text(text) => vec![text],
        Prompt::Chat(messages) => messages.iter().filter(|m| m.role != "assistant").map(|m| &m.content).collect(),
        _ => Vec::new(),
    };
    let with_pattern = texts.into_iter().filter(|text| extract::pattern(text).is_ok());
    with_pattern.fold(reply, |reply, text| reply.replace(text.trim(), ""))
}

rollout_plugin::export!(Fold);
