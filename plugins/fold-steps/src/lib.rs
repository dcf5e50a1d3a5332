//! An origami environment: the model makes a crease pattern, one fold a turn.

mod expert;
mod reply;
mod sheet;
mod tasks;
#[cfg(test)]
mod tests;

use creases::pattern::Pattern;
use rollout_plugin::{Environment, Failure, Info, Message, Opening, Outcome, Prompt, Result, Split, Task, Turn};
use serde::Deserialize;

use sheet::{Effect, Sheet};
use tasks::Wording;

const SPARE_TURNS: usize = 2;
/// With the spare turns, this fits the host's default limit.
const MAX_CREASES: usize = 30;
/// The part of the return that is paid turn by turn. The rest is for completing the pattern.
const PROGRESS_SHARE: f64 = 0.6;
/// A guess between mountain and valley must lose much against knowing. A repeat costs as much, or it would beat trying.
const KEPT_AFTER_MISTAKE: f64 = 0.5;
const INSTRUCTIONS: &str = "(0, 0) is the bottom left corner and (1, 1) the top right. \
    Reply with one fold a turn, \"M\" for mountain or \"V\" for valley, like this:\n\
    {\"from\": [0, 0], \"to\": [1, 1], \"assignment\": \"M\"}";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    level: u32,
    prompts: Wording,
}

impl Default for Config {
    fn default() -> Self {
        Self { level: 1, prompts: Wording::Verbal }
    }
}

struct FoldSteps {
    sheet: Sheet,
    /// The turns that it takes to make the creases as the target lists them.
    par: usize,
    turns: usize,
    repeats: u8,
    wrong: u8,
    invalid: u8,
}

impl FoldSteps {
    /// The return, with this bonus. It is rounded to a binary fraction, so that its parts add up exactly.
    fn earned(&self, bonus: f64) -> f64 {
        const STEPS: f64 = (1_u64 << 40) as f64;
        // An invalid reply counts twice: in place of a right fold, it can also spare a later repeat.
        let kept = KEPT_AFTER_MISTAKE.powi(i32::from(self.repeats + self.wrong + 2 * self.invalid));
        ((PROGRESS_SHARE * self.sheet.progress() + bonus) * kept * STEPS).round() / STEPS
    }

    fn turns_left(&self) -> usize {
        self.par + SPARE_TURNS - self.turns
    }

    fn is_over(&self) -> bool {
        self.sheet.is_complete() || self.turns_left() == 0
    }
}

impl Environment for FoldSteps {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        match config.level {
            1..=3 => Ok(Info::new().with_columns(["target"]).with_tasks().with_demonstrations()),
            level => Err(Failure::config(format!("there are no tasks of `level` {level}: use 1, 2 or 3"))),
        }
    }

    fn reset(_: &Config, task: &Task, _: u64) -> Result<(Self, Opening)> {
        let column = task.column("target")?.ok_or_else(|| Failure::task("the task has no `target` column"))?;
        let unusable = |why: &str| Failure::task(format!("`target` is not usable: {why}"));
        let target = Pattern::from_column(column).map_err(|why| unusable(&why))?;
        let par = target.creases().count();
        if !(1..=MAX_CREASES).contains(&par) {
            return Err(unusable(&format!("it has {par} creases, and needs 1 to {MAX_CREASES}")));
        }
        let sheet = Sheet::new(&target).map_err(unusable)?;
        let episode = Self { sheet, par, turns: 0, repeats: 0, wrong: 0, invalid: 0 };
        Ok((episode, Opening::new(with_instructions(&task.prompt))))
    }

    fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
        if self.is_over() {
            return Ok(Turn::end());
        }
        let before = self.earned(0.0);
        self.turns += 1;
        let verdict = match reply::fold(&reply.content).and_then(|fold| Ok(self.sheet.fold(fold)?)) {
            Ok(Effect::Made) => "Made. Give the next fold.".into(),
            Ok(Effect::Repeated) => {
                self.repeats += 1;
                "That crease is already made. Give another.".into()
            }
            Ok(Effect::Wrong) => {
                self.wrong += 1;
                "Not made: its place or its kind is wrong.".into()
            }
            Err(why) => {
                self.invalid += 1;
                format!("Not made: {why}.")
            }
        };
        let percent = (100.0 * self.sheet.progress()).round().min(99.0);
        let left = self.turns_left();
        let turn = if self.is_over() {
            Turn::end()
        } else {
            Turn::say(format!("{verdict} Done: {percent}%. Turns left: {left}."))
        };
        Ok(turn.with_reward(self.earned(0.0) - before))
    }

    fn finish(self, _: &str) -> Result<Outcome> {
        let completion = f64::from(self.sheet.is_complete());
        let speed = self.par as f64 / self.turns.max(self.par) as f64;
        Ok(Outcome::new(self.earned((1.0 - PROGRESS_SHARE) * completion * speed) - self.earned(0.0))
            .with_metric("completion", completion)
            .with_metric("progress", self.sheet.progress())
            .with_metric("repeated_folds", self.repeats.into())
            .with_metric("wrong_folds", self.wrong.into())
            .with_metric("invalid_replies", self.invalid.into()))
    }

    fn task_count(config: &Config, split: Split) -> Result<u64> {
        Ok(tasks::count(config.level, split))
    }

    fn task(config: &Config, split: Split, index: u64) -> Result<Task> {
        tasks::task(config.level, config.prompts, split, index)
            .ok_or_else(|| Failure::plugin(format!("no task {index}")))
    }

    fn demonstrate(_: &Config, task: &Task, transcript: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(task.prompt.request(), transcript).map(Message::assistant))
    }
}

fn with_instructions(prompt: &Prompt) -> Vec<Message> {
    let mut chat = match prompt {
        Prompt::Text(text) => vec![Message::user(text)],
        Prompt::Chat(messages) => messages.clone(),
        _ => Vec::new(),
    };
    match chat.last_mut() {
        Some(last) if last.role == "user" => last.content += &format!("\n{INSTRUCTIONS}"),
        _ => chat.push(Message::user(INSTRUCTIONS)),
    }
    chat
}

rollout_plugin::export!(environment FoldSteps);
