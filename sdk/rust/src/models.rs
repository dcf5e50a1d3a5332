//! Models that the host runs, for a plugin with the `models` grant. Waiting for one costs none of the plugin's time.
//!
//! Declare them with [`Info::needs_models`](crate::Info::needs_models).

use serde_json::{Map, Value};

use crate::{Message, Result, imports};

/// How likely a premise is to entail, leave open or contradict a hypothesis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entailment {
    pub entails: f32,
    pub neutral: f32,
    pub contradicts: f32,
}

/// A vector for each text.
pub fn embed(texts: &[&str]) -> Result<Vec<Vec<f32>>> {
    Options::new().embed(texts)
}

/// A verdict for each `(premise, hypothesis)`.
pub fn entail(claims: &[(&str, &str)]) -> Result<Vec<Entailment>> {
    Options::new().entail(claims)
}

/// The judge's reply to a chat.
pub fn judge(messages: &[Message]) -> Result<Message> {
    Options::new().judge(messages)
}

/// The same calls, with options for the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub(crate) Map<String, Value>);

impl Options {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        imports::embed(texts, self)
    }

    pub fn entail(&self, claims: &[(&str, &str)]) -> Result<Vec<Entailment>> {
        imports::entail(claims, self)
    }

    pub fn judge(&self, messages: &[Message]) -> Result<Message> {
        imports::judge(messages, self)
    }
}
