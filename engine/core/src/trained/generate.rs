//! One reply to one prompt.

use rollout_policy::{FinishReason, GenerationOptions, Request, SamplingParams, StopStrings, random};

use super::{on_base_model, with_newest_weights};
use crate::config::Settings;
use crate::data::TaskReader;
use crate::scoring::{JsonObject, Prompt, Task};
use crate::train::events::{Event, Subscribers};
use crate::train::model::Model;
use crate::{Config, Error, Result};

const ID: &str = "1";
const COLUMN: &str = "question";

pub struct Prompting {
    pub prompt: String,
    /// Whether to leave out the chat template.
    pub raw: bool,
    pub greedy: bool,
}

/// The reply starts with its prefill.
pub fn generate(config: Config, asked: Prompting, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<String> {
    let settings = on_base_model(with_newest_weights(config.settings)?)?;
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);
    let (task, settings) = if asked.raw {
        let settings = Settings { system_prompt: None, apply_chat_template: Some(false), ..settings };
        (Task::new(ID, Prompt::Text(asked.prompt)), settings)
    } else {
        question(asked.prompt, settings, &mut subscribers)?
    };

    let model = Model::locate_frozen(&settings)?;
    let problem = model.pose(task, &settings)?;
    let policy = model.load_policy(&settings, &mut subscribers)?;

    let (sampling, max_new_tokens) = (settings.sampling(), settings.max_completion_length);
    let (tokenizer, strings) = (&model.tokenizer, settings.stop_strings.as_slice());
    let mut generator = policy.generator(GenerationOptions {
        sampling: if asked.greedy { SamplingParams { temperature: 0.0, ..sampling } } else { sampling },
        eos: tokenizer.eos_ids(),
        stop: Some(StopStrings { tokenizer, strings }),
        max_sequences: 1,
        max_tokens_per_sequence: problem.ids.len() + max_new_tokens,
    })?;
    generator.add_request(Request {
        id: 0,
        prompt: problem.ids,
        max_new_tokens,
        key: random::key(&[settings.seed]),
    })?;
    let completion = loop {
        if let Some(completion) = generator.step()?.pop() {
            break completion;
        }
    };
    if completion.finish_reason == FinishReason::Length {
        subscribers.tell(&Event::Note(&format!("the reply was cut off at {max_new_tokens} tokens: see --max-tokens")));
    }
    Ok(problem.prefill + &tokenizer.decode(&completion.tokens)?)
}

/// The text as a run would read it from a column of questions.
fn question(text: String, settings: Settings, subscribers: &mut Subscribers) -> Result<(Task, Settings)> {
    let filled = TaskReader::new(&settings, &[])?.fill_template(&text);
    if settings.prompt_template.is_some() {
        subscribers.tell(&Event::Note(match filled {
            Some(_) => "the prompt goes through `prompt_template`",
            None => "`prompt_template` takes more than one text, so the prompt does not go through it",
        }));
    }
    let settings = Settings { prompt_column: COLUMN.into(), prompt_template: None, ..settings };
    let columns = JsonObject::from_iter([(COLUMN.into(), filled.unwrap_or(text).into())]);
    let task = TaskReader::new(&settings, &[])?.task_of_columns(ID.into(), columns).map_err(Error::Input)?;
    Ok((task, settings))
}
