//! Makes the creases that the opening lists, one a turn.

use rollout_plugin::Message;

pub fn reply(opening: &str, transcript: &[Message]) -> Option<String> {
    let turn = transcript.iter().filter(|message| message.role == "assistant").count();
    Some(creases::request::creases(opening)?.get(turn)?.to_string())
}
