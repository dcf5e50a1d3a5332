//! One reply to one prompt.

use std::path::PathBuf;

use rollout_policy::{Draws, FinishReason, GenerationOptions, Request, SamplingParams, StopStrings, random};

use crate::config::DatasetSettings;
use crate::data::TaskReader;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::{WeightOverrides, use_base_model};
use crate::types::{JsonObject, Prompt, StopReason, Task};
use crate::{Config, Error, Result};

const ID: &str = "1";
const COLUMN: &str = "question";

/// Loads a model and completes one prompt. For many prompts, use a [`RolloutSampler`](crate::RolloutSampler).
///
/// ```no_run
/// use rollout_engine::{Config, Decoding, Generation};
///
/// let generation = Generation::new(Config::default(), "What is 6 times 7?");
/// let completion = generation.adapter("runs/default").decoding(Decoding::Greedy).run()?;
/// println!("{}", completion.text);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[must_use]
pub struct Generation {
    config: Config,
    prompt: String,
    weights: WeightOverrides,
    prompt_format: PromptFormat,
    decoding: Decoding,
    subscribers: Subscribers,
}

/// How the text of a [`Generation`] becomes the model's prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PromptFormat {
    /// As a row of training data does: through `prompt_template`, `system_prompt` and the chat template.
    #[default]
    Templated,
    /// The model continues it as plain text.
    Raw,
}

/// How each token is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoding {
    /// It is drawn with the `temperature`, `top_p`, `top_k`, `min_p` and `seed` of the settings.
    #[default]
    Sampling,
    /// The likeliest one.
    Greedy,
}

/// What a [`Generation`] gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// It starts with the prompt's prefill, if that has one.
    pub text: String,
    /// How many tokens were generated.
    pub tokens: usize,
    /// [`StopReason::Length`] if it was cut off at `max_completion_length`.
    pub stop_reason: StopReason,
}

impl Generation {
    /// `prompt` is the user's message, or the one column that `prompt_template` reads.
    pub fn new(config: Config, prompt: impl Into<String>) -> Self {
        Self {
            config,
            prompt: prompt.into(),
            weights: WeightOverrides::default(),
            prompt_format: PromptFormat::default(),
            decoding: Decoding::default(),
            subscribers: Subscribers::default(),
        }
    }

    /// As [`Evaluator::model`](crate::Evaluator::model).
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.weights.model = Some(model.into());
        self
    }

    /// As [`Evaluator::adapter`](crate::Evaluator::adapter).
    pub fn adapter(mut self, adapter: impl Into<PathBuf>) -> Self {
        self.weights.adapter = Some(adapter.into());
        self
    }

    /// By default the prompt is templated.
    pub fn prompt_format(mut self, prompt_format: PromptFormat) -> Self {
        self.prompt_format = prompt_format;
        self
    }

    /// By default tokens are sampled.
    pub fn decoding(mut self, decoding: Decoding) -> Self {
        self.decoding = decoding;
        self
    }

    /// Calls `subscriber` with each note, warning and download.
    pub fn subscribe(mut self, subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        self.subscribers.add(subscriber);
        self
    }

    /// Loads the model, and generates at most `max_completion_length` tokens.
    pub fn run(self) -> Result<Completion> {
        let Self { config, prompt, weights, prompt_format, decoding, mut subscribers } = self;
        let mut settings = config.settings;
        weights.apply(&mut settings.policy)?;
        use_base_model(&mut settings.policy)?;
        let task = match prompt_format {
            PromptFormat::Templated => templated_task(prompt, &mut settings.dataset, &mut subscribers)?,
            PromptFormat::Raw => raw_task(prompt, &mut settings.dataset),
        };

        let model = Model::locate_frozen(&settings)?;
        let prompt = model.tokenize(task)?;
        let policy = model.load_policy(&settings, &mut subscribers)?;

        let sampling = match decoding {
            Decoding::Sampling => settings.sampling.params(),
            Decoding::Greedy => SamplingParams { temperature: 0.0, ..settings.sampling.params() },
        };
        let max_new_tokens = settings.sampling.max_completion_length;
        let tokenizer = &model.tokenizer;
        let mut generator = policy.generator(GenerationOptions {
            sampling,
            eos: tokenizer.eos_ids(),
            stop: Some(StopStrings { tokenizer, strings: &settings.sampling.stop_strings }),
            max_sequences: 1,
            max_tokens_per_sequence: prompt.ids.len() + max_new_tokens,
        })?;
        let draws = Draws::Keyed(random::key(&[settings.seed]));
        generator.add_request(Request { id: 0, prompt: prompt.ids, max_new_tokens, draws })?;
        let output = loop {
            if let Some(output) = generator.step()?.pop() {
                break output;
            }
        };
        let is_truncated = output.finish_reason == FinishReason::Length;
        Ok(Completion {
            text: prompt.prefill + &tokenizer.decode(&output.tokens)?,
            tokens: output.tokens.len(),
            stop_reason: if is_truncated { StopReason::Length } else { StopReason::Stop },
        })
    }
}

fn raw_task(text: String, settings: &mut DatasetSettings) -> Task {
    settings.system_prompt = None;
    settings.apply_chat_template = Some(false);
    Task::new(ID, Prompt::Text(text))
}

/// The text as a run would read it from a column of questions.
fn templated_task(text: String, settings: &mut DatasetSettings, subscribers: &mut Subscribers) -> Result<Task> {
    let filled = TaskReader::new(settings, &[])?.fill_template(&text);
    if settings.prompt_template.is_some() {
        subscribers.emit(&Event::Note(match filled {
            Some(_) => "the prompt goes through `prompt_template`",
            None => "`prompt_template` takes more than one text, so the prompt does not go through it",
        }));
    }
    settings.prompt_column = COLUMN.into();
    settings.prompt_template = None;
    let columns = JsonObject::from_iter([(COLUMN.into(), filled.unwrap_or(text).into())]);
    TaskReader::new(settings, &[])?.task_of_columns(ID.into(), columns).map_err(Error::bad_input)
}
