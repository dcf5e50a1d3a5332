//! The `forecast` environment. `docs/reference/builtin/forecast.md` gives its rules.

mod briefing;
mod episode;
mod event;
mod expert;
mod fiction;
mod random;
mod replay;
mod reply;
mod roles;
mod scoring;
mod settings;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;
mod world;

use rollout_plugin::{Environment, Failure, Info, Message, Opening, Outcome, Result, Split, Task, Turn};

use crate::episode::Episode;
use crate::settings::Config;

impl Environment for Episode {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        fiction::Level::find(config.level).map_err(Failure::config)?;
        settings::check_turns(config.max_turns).map_err(Failure::config)?;
        config.role.as_deref().map(roles::find).transpose().map_err(Failure::config)?;
        let info = Info::new().with_tasks().with_demonstrations();
        Ok(if config.replay_id.is_some() { info.needs_files() } else { info })
    }

    fn reset(config: &Config, task: &Task, seed: u64) -> Result<(Self, Opening)> {
        let episode = tasks::start(config, task, seed)?;
        let opening = Opening::new(episode.briefing());
        Ok((episode, opening))
    }

    fn step(&mut self, reply: &Message, _stop_reason: &str) -> Result<Turn> {
        Ok(self.answer(&reply.content))
    }

    fn finish(self, _stop_reason: &str) -> Result<Outcome> {
        Ok(self.outcome())
    }

    fn task_count(config: &Config, split: Split) -> Result<u64> {
        tasks::count(config, split == Split::Eval)
    }

    fn task(config: &Config, split: Split, index: u64) -> Result<Task> {
        tasks::get(config, split == Split::Eval, index)
    }

    fn demonstrate(_: &Config, task: &Task, transcript: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(task.prompt.request(), transcript).map(Message::assistant))
    }
}

rollout_plugin::export!(environment Episode);
