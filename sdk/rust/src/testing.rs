//! Plays a plugin's expert through the plugin itself, as the engine does before it trains on a demonstration.

use crate::{Environment, Failure, Message, Outcome, Plugin, Result, Rollout, Score, Task};

/// An expert that needs more turns than this is taken to be stuck.
const MAX_TURNS: usize = 1000;

/// An episode that the expert played to its end.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Demonstration {
    /// All that followed the opening.
    pub messages: Vec<Message>,
    /// The return: the turns' rewards and the outcome's.
    pub reward: f64,
    pub outcome: Outcome,
}

/// What a reward gives its own expert's reply. `None` if the expert has none for this task.
pub fn score_expert(plugin: &impl Plugin, task: &Task, seed: u64) -> Result<Option<Score>> {
    let Some(reply) = plugin.demonstrate(task, &[], seed)? else { return Ok(None) };
    let rollout = Rollout { messages: vec![reply], seed, ..Rollout::new("") };
    let score = plugin.score_group(task, &[rollout])?.pop();
    score.ok_or_else(|| Failure::plugin("`score_group` returned no score"))?.map(Some)
}

/// Plays an episode with the environment's own expert. `None` if at some turn the expert has no reply.
pub fn play_expert<E: Environment>(config: &E::Config, task: &Task, seed: u64) -> Result<Option<Demonstration>> {
    play::<E>(config, task, task.clone(), seed)
}

/// Like [`play_expert`], but hides the task's id, level and columns from the expert, as they are from a model.
pub fn play_blind_expert<E: Environment>(config: &E::Config, task: &Task, seed: u64) -> Result<Option<Demonstration>> {
    play::<E>(config, task, Task::new("", ""), seed)
}

fn play<E: Environment>(config: &E::Config, task: &Task, mut shown: Task, seed: u64) -> Result<Option<Demonstration>> {
    if !E::describe(config)?.demonstrations {
        return Err(Failure::plugin("the engine never asks this expert: `describe` lacks `with_demonstrations()`"));
    }
    let (mut episode, opening) = E::reset(config, task, seed)?;
    shown.prompt = opening.prompt;
    let mut messages = Vec::new();
    let mut reward = 0.0;
    for _ in 0..MAX_TURNS {
        let Some(reply) = E::demonstrate(config, &shown, &messages, seed)? else { return Ok(None) };
        let turn = episode.step(&reply, "stop")?;
        messages.push(reply);
        messages.extend(turn.messages);
        reward += turn.reward;
        if turn.done {
            let outcome = episode.finish("stop")?;
            return Ok(Some(Demonstration { messages, reward: reward + outcome.reward, outcome }));
        }
    }
    Err(Failure::plugin(format!("the expert has not ended the episode after {MAX_TURNS} turns")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Info, NoConfig, Opening, Turn};

    /// Pays for the word of its opening, said twice. Its expert says the column `word`, or else the opening.
    struct Echo(u32);

    impl Environment for Echo {
        /// Whether it declares its demonstrations.
        type Config = bool;

        fn describe(declares: &bool) -> Result<Info> {
            Ok(if *declares { Info::new().with_demonstrations() } else { Info::new() })
        }

        fn reset(_: &bool, _: &Task, _: u64) -> Result<(Self, Opening)> {
            Ok((Self(0), Opening::new("oak")))
        }

        fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
            self.0 += u32::from(reply.content == "oak");
            Ok(if self.0 == 2 { Turn::end() } else { Turn::say("Again.") }.with_reward(0.25))
        }

        fn finish(self, _: &str) -> Result<Outcome> {
            Ok(Outcome::new(1.0))
        }

        fn demonstrate(_: &bool, task: &Task, _: &[Message], _: u64) -> Result<Option<Message>> {
            let word = task.column::<String>("word")?.unwrap_or(task.prompt.request().into());
            Ok((!word.is_empty()).then(|| Message::assistant(word)))
        }
    }

    impl Plugin for Echo {
        type Config = NoConfig;

        fn new(_: NoConfig) -> Result<Self> {
            Ok(Self(0))
        }

        fn score(&self, _: &Task, rollout: &Rollout) -> Result<Score> {
            Ok(Score::new(rollout.reply().len() as f64 + rollout.seed as f64))
        }

        fn demonstrate(&self, task: &Task, _: &[Message], _: u64) -> Result<Option<Message>> {
            Ok(task.column::<String>("word")?.map(Message::assistant))
        }
    }

    fn saying(word: &str) -> Task {
        Task::new("1", "not the opening").with_column("word", word)
    }

    #[test]
    fn a_reward_scores_its_experts_reply() {
        assert_eq!(score_expert(&Echo(0), &saying("elm"), 10), Ok(Some(Score::new(13.0))));
        assert_eq!(score_expert(&Echo(0), &Task::new("1", ""), 10), Ok(None));
    }

    #[test]
    fn an_episode_is_played_to_its_end_or_given_up() {
        let played = play_expert::<Echo>(&true, &saying("oak"), 0).unwrap().unwrap();
        assert_eq!(played.messages, [Message::assistant("oak"), Message::user("Again."), Message::assistant("oak")]);
        assert_eq!(played.reward, 1.5);
        assert_eq!(play_expert::<Echo>(&true, &saying(""), 0), Ok(None));
        assert!(play_expert::<Echo>(&true, &saying("elm"), 0).unwrap_err().message.contains("1000 turns"));
        assert!(play_expert::<Echo>(&false, &saying("oak"), 0).unwrap_err().message.contains("with_demonstrations"));
    }

    #[test]
    fn a_blind_expert_sees_the_opening_and_no_column() {
        assert_eq!(play_blind_expert::<Echo>(&true, &saying("elm"), 0).unwrap().unwrap().reward, 1.5);
    }
}
