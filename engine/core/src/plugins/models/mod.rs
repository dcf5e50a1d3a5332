//! The models behind the `models` grant. `docs/reference/host-models.md` says what a plugin may ask of them.
//!
//! | file | job |
//! |---|---|
//! | `encoders` | loading the embedding and entailment models; `no_encoders` stands in without the `train` feature |
//! | `input`, `batcher`, `cache` | what they are given; the thread that computes for all guests; its kept answers |
//! | `judge` | retries, and who is to blame for a failure; `no_judge` stands in without the `http` feature |
//! | `endpoint`, `chat` | one request to the judge; its JSON |
//! | `failure` | the failures that a plugin sees |

#[cfg(feature = "train")]
mod batcher;
#[cfg(feature = "train")]
mod cache;
#[cfg(feature = "http")]
mod chat;
#[cfg_attr(not(feature = "train"), path = "no_encoders.rs")]
mod encoders;
#[cfg(feature = "http")]
mod endpoint;
mod failure;
mod input;
#[cfg_attr(not(feature = "http"), path = "no_judge.rs")]
mod judge;

use std::sync::Arc;

use rollout_sandbox::{Caller, Claim, Entailment, Failure, JsonObject, Message, Models, printable};

use self::encoders::Encoders;
use self::failure::refused;
use self::input::Input;
use self::judge::Judge;
use crate::Result;
use crate::config::Settings;
use crate::events::Notes;

const MAX_INPUTS: usize = 4096;
/// Far past any encoder's limit in tokens. It spares the tokenizer.
const MAX_INPUT_BYTES: usize = 64 << 10;

/// One set for all plugins of a command. Nothing is loaded or started before it is needed.
pub(crate) struct HostModels {
    encoders: Encoders,
    judge: Judge,
    notes: Arc<Notes>,
}

impl HostModels {
    pub fn new(settings: &Settings, notes: Notes) -> Arc<Self> {
        let notes = Arc::new(notes);
        let shared = Arc::clone(&notes);
        Arc::new(Self {
            encoders: Encoders::new(&settings.models, &settings.hardware, Box::new(move |line| shared(line))),
            notes,
            judge: Judge::new(&settings.models.judge),
        })
    }

    /// Where lines about a long wait go.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Finds the mistakes in `[models]`, before a plugin is granted them.
    pub fn check_settings(&self) -> Result<()> {
        self.judge.check_settings()?;
        self.encoders.load_chosen()
    }

    /// Fails if a judge is set up and does not answer. For a run, once its plugins have scored a made-up reply.
    #[cfg(feature = "train")]
    pub fn check_judge(&self) -> Result<()> {
        self.judge.check()
    }

    fn encode(&self, inputs: Vec<Input>, options: &JsonObject, caller: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        if let Some(option) = options.keys().next() {
            return Err(refused(format!("`embed` and `entail` take no options, but got `{:.40}`", printable(option))));
        }
        if let Some(index) = inputs.iter().position(|input| input.bytes() > MAX_INPUT_BYTES) {
            return Err(refused(format!("input {index} is over the limit of {} KiB. Split it", MAX_INPUT_BYTES >> 10)));
        }
        self.encoders.answer(&inputs, caller)
    }
}

impl Models for HostModels {
    fn embed(&self, texts: &[String], options: &JsonObject, caller: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        self.encode(inputs(texts, |text| Input::Text(text.clone()))?, options, caller)
    }

    fn entail(&self, claims: &[Claim], options: &JsonObject, caller: &Caller) -> Result<Vec<Entailment>, Failure> {
        let answers = self.encode(inputs(claims, |claim| Input::Claim(claim.clone()))?, options, caller)?;
        Ok(answers.iter().map(|it| Entailment { entails: it[0], neutral: it[1], contradicts: it[2] }).collect())
    }

    fn judge(&self, messages: &[Message], options: &JsonObject, caller: &Caller) -> Result<Message, Failure> {
        self.judge.ask(messages, options, caller)
    }
}

fn inputs<T>(items: &[T], input: impl Fn(&T) -> Input) -> Result<Vec<Input>, Failure> {
    if items.len() > MAX_INPUTS {
        return Err(refused(format!("{} inputs are over the limit of {MAX_INPUTS} for one call", items.len())));
    }
    Ok(items.iter().map(input).collect())
}
