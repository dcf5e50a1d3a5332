//! `chats MODEL` reads a JSON list of chats from standard input, and prints what the engine makes of each: its ids as a
//! prompt, and the same chat played as an episode. `tests/oracles/check_templates.py` compares them with transformers'.

use std::error::Error;
use std::{env, io};

use rollout_policy::{ChatHeader, ModelFiles, Reply, Tokenizer, tool_calls};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct Chat {
    messages: Vec<Value>,
    tools: Vec<Value>,
    /// The template's variables.
    arguments: Map<String, Value>,
    /// For each of the assistant's messages, what the model would sample. With none, no episode is played.
    replies: Vec<Vec<u32>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = env::args().nth(1).ok_or("usage: chats MODEL < chats.json")?;
    let loaded = Tokenizer::load(&ModelFiles::locate(&model)?)?;
    let chats: Vec<Chat> = serde_json::from_reader(io::stdin().lock())?;
    let mut results = Vec::new();
    for same_arguments in chats.chunk_by(|a, b| a.arguments == b.arguments) {
        let tokenizer = loaded.clone().with_template_arguments(same_arguments[0].arguments.clone())?;
        for chat in same_arguments {
            let prompt = tokenizer.encode_chat_with(&chat.messages, &chat.tools, Reply::New);
            results.push(json!({
                "prompt": prompt.map_or_else(refusal, |prompt| json!({"ids": prompt.ids})),
                "episode": play(&tokenizer, chat).unwrap_or_else(refusal),
            }));
        }
    }
    println!("{}", Value::from(results));
    Ok(())
}

/// All of the episode's ids, and for each reply its prefill and its calls.
fn play(tokenizer: &Tokenizer, chat: &Chat) -> rollout_policy::Result<Value> {
    let mut between_replies = chat.messages.split(|message| message["role"] == "assistant");
    let opening = between_replies.next().unwrap_or_default();
    let header = ChatHeader::new(opening, &chat.tools);
    let mut prompt = tokenizer.open_chat(opening, &chat.tools)?;
    let mut ids = prompt.ids;
    let mut turns = Vec::new();
    for (sampled, answers) in chat.replies.iter().zip(between_replies) {
        let content = tokenizer.decode(sampled)?;
        let text = format!("{}{content}", prompt.prefill);
        let found = tool_calls(&text, &chat.tools);
        turns.push(json!({"prefill": prompt.prefill, "calls": found.calls, "unreadable": found.unreadable}));
        let reply = json!({"role": "assistant", "content": content, "tool_calls": found.calls});
        prompt = tokenizer.continue_chat_with(&header, sampled, &reply, answers)?;
        ids.extend(sampled);
        ids.extend(&prompt.ids);
    }
    Ok(json!({"ids": ids, "turns": turns}))
}

fn refusal(error: rollout_policy::Error) -> Value {
    json!({"error": error.to_string()})
}
