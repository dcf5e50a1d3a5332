//! One reply to one prompt.

use rollout_policy::{FinishReason, GenerationOptions, Request, SamplingParams, StopStrings, random};

use crate::config::DatasetSettings;
use crate::data::TaskReader;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::{use_base_model, use_newest_weights};
use crate::types::{JsonObject, Prompt, Task};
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
    let mut settings = config.settings;
    use_newest_weights(&mut settings.policy)?;
    use_base_model(&mut settings.policy)?;
    let mut subscribers = Subscribers::of(subscriber);
    let task = if asked.raw {
        settings.dataset.system_prompt = None;
        settings.dataset.apply_chat_template = Some(false);
        Task::new(ID, Prompt::Text(asked.prompt))
    } else {
        question(asked.prompt, &mut settings.dataset, &mut subscribers)?
    };

    let model = Model::locate_frozen(&settings)?;
    let prompt = model.tokenize(task)?;
    let policy = model.load_policy(&settings, &mut subscribers)?;

    let sampling = settings.sampling.params();
    let max_new_tokens = settings.sampling.max_completion_length;
    let tokenizer = &model.tokenizer;
    let strings = settings.sampling.stop_strings.as_slice();
    let mut generator = policy.generator(GenerationOptions {
        sampling: if asked.greedy { SamplingParams { temperature: 0.0, ..sampling } } else { sampling },
        eos: tokenizer.eos_ids(),
        stop: Some(StopStrings { tokenizer, strings }),
        max_sequences: 1,
        max_tokens_per_sequence: prompt.ids.len() + max_new_tokens,
    })?;
    generator.add_request(Request { id: 0, prompt: prompt.ids, max_new_tokens, key: random::key(&[settings.seed]) })?;
    let completion = loop {
        if let Some(completion) = generator.step()?.pop() {
            break completion;
        }
    };
    if completion.finish_reason == FinishReason::Length {
        subscribers.tell(&Event::Note(&format!("the reply was cut off at {max_new_tokens} tokens: see --max-tokens")));
    }
    Ok(prompt.prefill + &tokenizer.decode(&completion.tokens)?)
}

/// The text as a run would read it from a column of questions.
fn question(text: String, settings: &mut DatasetSettings, subscribers: &mut Subscribers) -> Result<Task> {
    let filled = TaskReader::new(settings, &[])?.fill_template(&text);
    if settings.prompt_template.is_some() {
        subscribers.tell(&Event::Note(match filled {
            Some(_) => "the prompt goes through `prompt_template`",
            None => "`prompt_template` takes more than one text, so the prompt does not go through it",
        }));
    }
    settings.prompt_column = COLUMN.into();
    settings.prompt_template = None;
    let columns = JsonObject::from_iter([(COLUMN.into(), filled.unwrap_or(text).into())]);
    TaskReader::new(settings, &[])?.task_of_columns(ID.into(), columns).map_err(Error::Input)
}
