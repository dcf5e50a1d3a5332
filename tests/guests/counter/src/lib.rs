//! An environment that says how many turns its instance has seen, and pays for replies that have an "a".

use std::sync::atomic::{AtomicU32, Ordering};

use rollout_plugin::{Environment, Info, Message, Opening, Outcome, Result, Task, Turn};
use serde::Deserialize;

/// Global, so that episodes which shared an instance would show.
static COUNT: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Config {
    /// 0 is never.
    done_at: u32,
    fresh: bool,
    padding: String,
    bonus: f64,
    ballast_bytes: usize,
    /// On this task, the first step never returns.
    hang_on: String,
    broken: bool,
    /// Has an expert, which says "a" and the number of its turn.
    demonstrations: bool,
}

struct Counter {
    config: Config,
    hangs: bool,
    ballast: Vec<u8>,
}

impl Environment for Counter {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        Ok(if config.demonstrations { Info::new().with_demonstrations() } else { Info::new() })
    }

    fn reset(config: &Config, task: &Task, seed: u64) -> Result<(Self, Opening)> {
        assert!(!config.broken, "broken on purpose");
        let ballast = vec![1; config.ballast_bytes];
        let counter = Self { config: config.clone(), hangs: task.id == config.hang_on, ballast };
        Ok((counter, Opening::new(vec![Message::user(format!("Count from {}", seed % 1000))])))
    }

    fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
        while std::hint::black_box(self.hangs) {}
        let count = COUNT.fetch_add(1, Ordering::Relaxed) + 1;
        let said = [Message::user(format!("{count}{}", self.config.padding))];
        let mut turn = if self.config.fresh { Turn::fresh(said) } else { Turn::new(said) };
        turn.done = count == self.config.done_at;
        Ok(turn.with_reward(reply.content.contains('a').into()).with_metric("count", count.into()))
    }

    fn finish(self, stop_reason: &str) -> Result<Outcome> {
        std::hint::black_box(self.ballast);
        Ok(Outcome::new(self.config.bonus).with_metric(format!("ended_by_{stop_reason}"), 1.0))
    }

    fn demonstrate(_: &Config, _: &Task, transcript: &[Message], _: u64) -> Result<Option<Message>> {
        let turn = 1 + transcript.iter().filter(|message| message.role == "assistant").count();
        Ok(Some(Message::assistant(format!("a{turn}"))))
    }
}

rollout_plugin::export!(environment Counter);
