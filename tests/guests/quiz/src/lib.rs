//! An environment with a tool and tasks, and a reward beside it, whose answers lie in the granted folder.

use rollout_plugin::{
    Environment, Info, Message, NoConfig, Opening, Outcome, Plugin, Result, Rollout, Score, Split, Task, Turn, files,
    json, models, println,
};

struct Quiz {
    answer: String,
}

impl Environment for Quiz {
    type Config = NoConfig;

    fn describe(_: &NoConfig) -> Result<Info> {
        Ok(Info::new().with_tasks().needs_files())
    }

    fn reset(_: &NoConfig, task: &Task, _: u64) -> Result<(Self, Opening)> {
        let opening = Opening::new(task.prompt.clone()).with_tool("read", "Reads a file", json!({"type": "object"}));
        Ok((Self { answer: files::read_text(&task.id)? }, opening))
    }

    fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
        if let Some(call) = reply.tool_calls().first() {
            let text = files::read_text(call.arguments["path"].as_str().unwrap_or_default())?;
            return Ok(Turn::new([Message::tool(call, text)]).with_metric("reads", 1.0));
        }
        let is_right = reply.content == self.answer;
        Ok(if is_right { Turn::end().with_reward(1.0) } else { Turn::fresh([Message::user("Again.")]) })
    }

    fn finish(self, stop_reason: &str) -> Result<Outcome> {
        Ok(Outcome::new(0.5).with_state("stop_reason", stop_reason))
    }

    fn task_count(_: &NoConfig, _: Split) -> Result<u64> {
        Ok(files::entries(".")?.len() as u64)
    }

    fn task(_: &NoConfig, _: Split, index: u64) -> Result<Task> {
        let name = &files::entries(".")?[index as usize];
        Ok(Task::new(name, format!("What is in {name}?")).with_level("easy"))
    }
}

/// Scores how many calls its instance has had, unless the reply names a model to ask.
struct Counter(std::cell::Cell<f64>);

impl Plugin for Counter {
    type Config = NoConfig;

    fn describe(_: &NoConfig) -> Result<Info> {
        Ok(Info::new().reusable().needs_models())
    }

    fn new(_: NoConfig) -> Result<Self> {
        Ok(Self(0.0.into()))
    }

    fn score(&self, _: &Task, rollout: &Rollout) -> Result<Score> {
        println!("scoring {}", rollout.reply());
        self.0.set(self.0.get() + 1.0);
        match rollout.reply() {
            "embed" => models::embed(&["a"]).map(drop)?,
            "entail" => models::entail(&[("a", "b")]).map(drop)?,
            "judge" => models::judge(&rollout.messages).map(drop)?,
            _ => {}
        }
        Ok(Score::new(self.0.get()))
    }
}

rollout_plugin::export!(Counter, environment Quiz);
