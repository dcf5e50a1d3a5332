use std::cmp::Ordering;

use rollout_plugin::{Environment, Info, Message, NoConfig, Opening, Outcome, Result, Task, Turn};

/// One episode of guessing a number.
struct Guess {
    secret: u64,
    guesses: u32,
}

impl Environment for Guess {
    type Config = NoConfig;

    fn describe(_config: &NoConfig) -> Result<Info> {
        Ok(Info::new().with_demonstrations())
    }

    fn reset(_config: &NoConfig, _task: &Task, seed: u64) -> Result<(Self, Opening)> {
        let secret = seed % 100 + 1;
        let prompt = vec![Message::user("Guess my number, from 1 to 100.")];
        Ok((Self { secret, guesses: 0 }, Opening::new(prompt)))
    }

    fn step(&mut self, reply: &Message, _stop_reason: &str) -> Result<Turn> {
        self.guesses += 1;
        let Some(guess) = first_number(&reply.content) else {
            return Ok(Turn::say("Reply with a number."));
        };
        Ok(match guess.cmp(&self.secret) {
            Ordering::Less => Turn::say("Higher."),
            Ordering::Greater => Turn::say("Lower."),
            Ordering::Equal => Turn::end().with_reward(1.0),
        })
    }

    fn finish(self, _stop_reason: &str) -> Result<Outcome> {
        Ok(Outcome::new(0.0).with_metric("guesses", self.guesses.into()))
    }

    /// Optional: an expert's next reply, for `engine sft`. It halves the range at each hint.
    fn demonstrate(
        _config: &NoConfig,
        _task: &Task,
        transcript: &[Message],
        _seed: u64,
    ) -> Result<Option<Message>> {
        let mut low = 1;
        let mut high = 100;
        for message in transcript {
            match message.content.as_str() {
                "Higher." => low = (low + high) / 2 + 1,
                "Lower." => high = (low + high) / 2 - 1,
                _ => {}
            }
        }
        Ok(Some(Message::assistant(((low + high) / 2).to_string())))
    }
}

fn first_number(text: &str) -> Option<u64> {
    let mut runs = text.split(|character: char| !character.is_ascii_digit());
    let digits = runs.find(|run| !run.is_empty())?;
    // A number too large to hold is still too high a guess.
    Some(digits.parse().unwrap_or(u64::MAX))
}

rollout_plugin::export!(environment Guess);

#[cfg(test)]
mod tests {
    use rollout_plugin::testing::play_expert;

    use super::*;

    fn start(seed: u64) -> Guess {
        let task = Task::new("1", "");
        Guess::reset(&NoConfig::default(), &task, seed).unwrap().0
    }

    fn answer(episode: &mut Guess, reply: &str) -> Turn {
        episode.step(&Message::assistant(reply), "stop").unwrap()
    }

    #[test]
    fn hints_lead_to_the_secret() {
        let mut episode = start(41);
        assert_eq!(answer(&mut episode, "Is it 50?"), Turn::say("Lower."));
        assert_eq!(answer(&mut episode, "25"), Turn::say("Higher."));
        assert_eq!(answer(&mut episode, "42"), Turn::end().with_reward(1.0));
        assert_eq!(episode.finish("stop").unwrap().metric("guesses"), Some(3.0));
    }

    #[test]
    fn a_reply_without_a_number_earns_nothing() {
        let turn = answer(&mut start(0), "No idea.");
        assert_eq!(turn, Turn::say("Reply with a number."));
    }

    #[test]
    fn the_expert_finds_every_secret_in_seven_guesses() {
        for seed in 0..100 {
            let played = play_expert::<Guess>(&NoConfig::default(), &Task::new("1", ""), seed);
            let played = played.unwrap().unwrap();
            assert_eq!(played.reward, 1.0);
            assert!(played.outcome.metric("guesses").unwrap() <= 7.0);
        }
    }
}
