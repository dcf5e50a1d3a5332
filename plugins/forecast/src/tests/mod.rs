mod policies;
mod replays;
mod rules;

use rollout_plugin::{Environment, Message, Outcome, Prompt, Split, Task, Value};

use crate::episode::Episode;
use crate::settings::Config;

const VALID: &str = "action=defend topic=diplomacy actor=arden target=belmar wait=1 severity=medium confidence=0.5";

fn config(settings: Value) -> Config {
    serde_json::from_value(settings).unwrap()
}

fn tasks(config: &Config, split: Split, count: u64) -> Vec<Task> {
    (0..count).map(|index| Episode::task(config, split, index).unwrap()).collect()
}

struct Played {
    reward: f64,
    turns: usize,
    /// The last context.
    shown: String,
    outcome: Outcome,
}

/// The policy gets the text of its context, and nothing else.
fn play(config: &Config, task: &Task, mut policy: impl FnMut(&str) -> String) -> Played {
    let (mut episode, opening) = Episode::reset(config, task, 7).unwrap();
    let Prompt::Chat(messages) = opening.prompt else { panic!("the opening is not a chat") };
    let mut shown = messages[0].content.clone();
    let mut reward = 0.0;
    let mut turns = 0;
    loop {
        let turn = episode.step(&Message::assistant(policy(&shown)), "stop").unwrap();
        (reward, turns) = (reward + turn.reward, turns + 1);
        assert!((0.0..=1.0).contains(&reward), "{reward}");
        if turn.done {
            return Played { reward, turns, shown, outcome: episode.finish("stop").unwrap() };
        }
        if turn.fresh_context {
            shown.clear();
        }
        shown = format!("{shown}\n{}", turn.messages[0].content);
    }
}
