//! One reply to one prompt.

use rollout_policy::{End, GenerationOptions, Request, Sampling, StopStrings, random};

use super::on_base_model;
use crate::config::Settings;
use crate::scoring::{Message, Prompt, Task};
use crate::train::events::{Event, Subscribers};
use crate::train::model::Model;
use crate::{Config, Result};

pub struct Prompting {
    pub prompt: String,
    /// Whether to leave out the chat template.
    pub raw: bool,
    pub greedy: bool,
}

/// The reply starts with what the chat template has already written of it.
pub fn generate(config: Config, asked: Prompting, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<String> {
    let system_prompt = config.settings.system_prompt.clone().filter(|_| !asked.raw);
    let settings = on_base_model(Settings { system_prompt, ..config.settings })?;
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);

    let model = Model::locate_frozen(&settings)?;
    let prompt = match asked.raw || !model.tokenizer.has_template() {
        true => Prompt::Text(asked.prompt),
        false => Prompt::Chat(vec![Message::new("user", asked.prompt)]),
    };
    let problem = model.pose(Task::new("1", prompt), &settings)?;
    let policy = model.load_policy(&settings, &mut subscribers)?;

    let (sampling, max_new_tokens) = (settings.sampling(), settings.max_completion_length);
    let (tokenizer, strings) = (&model.tokenizer, settings.stop_strings.as_slice());
    let mut generator = policy.generator(GenerationOptions {
        sampling: if asked.greedy { Sampling { temperature: 0.0, ..sampling } } else { sampling },
        eos: tokenizer.eos_ids(),
        stop: Some(StopStrings { tokenizer, strings }),
        max_sequences: 1,
        max_tokens_per_sequence: problem.ids.len() + max_new_tokens,
    })?;
    generator.submit(Request { id: 0, prompt: problem.ids, max_new_tokens, key: random::key(&[settings.seed]) })?;
    let completion = loop {
        if let Some(completion) = generator.advance()?.pop() {
            break completion;
        }
    };
    if completion.end == End::Length {
        subscribers.tell(&Event::Note(&format!("the reply was cut off at {max_new_tokens} tokens: see --max-tokens")));
    }
    Ok(problem.prefill + &tokenizer.decode(&completion.tokens)?)
}
