mod baselines;
mod demonstrations;
mod rules;

use rollout_plugin::Prompt;

use super::*;
use crate::expert::{alerted, blame};

const HELD_OUT: u64 = 200;
const ROLES: [Role; 5] = [Role::Holmes, Role::Argus, Role::Forge, Role::Hermes, Role::Oracle];

/// A held-out episode, and the last message of its opening.
fn start(role: Role, level: Option<u32>, index: u64) -> (Incident, String) {
    let config = Config { level, role };
    let task = Incident::task(&config, Split::Eval, index).unwrap();
    let (episode, opening) = Incident::reset(&config, &task, 0).unwrap();
    let Prompt::Chat(chat) = opening.prompt else { panic!("the opening is not a chat") };
    (episode, chat.last().unwrap().content.clone())
}

/// What the environment answers, or `None` at the end.
fn say(episode: &mut Incident, reply: &str) -> Option<String> {
    let turn = episode.step(&Message::assistant(reply), "stop").unwrap();
    assert_eq!(turn.reward, 0.0);
    (!turn.done).then(|| turn.messages[0].content.clone())
}

/// Plays to the end. The policy gets only the texts shown so far.
fn play((mut episode, opening): (Incident, String), mut policy: impl FnMut(&[String]) -> String) -> Outcome {
    let mut shown = vec![opening];
    while let Some(text) = say(&mut episode, &policy(&shown)) {
        shown.push(text);
    }
    let outcome = episode.finish("stop").unwrap();
    assert!((0.0..=1.0).contains(&outcome.reward), "{outcome:?}");
    outcome
}

/// The expert's next reply, given the texts shown so far.
fn demonstrated(role: Role, shown: &[String]) -> Option<String> {
    let transcript: Vec<_> = shown[1..].iter().flat_map(|text| [Message::assistant(""), Message::user(text)]).collect();
    let reply = Incident::demonstrate(&Config { level: None, role }, &Task::new("", shown[0].as_str()), &transcript, 0);
    reply.unwrap().map(|reply| reply.content)
}
