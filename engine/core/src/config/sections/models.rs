//! The `[models]` table.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::units::duration;

/// How many guests may wait for models at once. Each holds a thread and its instance's memory.
pub(crate) const MAX_WAITING_GUESTS: usize = 64;

/// The models that the `models` grant gives to plugins.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a table; the model to train is `model`")]
#[non_exhaustive]
pub struct HostModelSettings {
    /// The embedding model: a name on the hub, or a folder. It takes memory beside the policy's.
    pub embedding: String,
    /// The entailment model, likewise.
    pub entailment: String,
    /// The LLM judge.
    pub judge: JudgeSettings,
}

impl Default for HostModelSettings {
    fn default() -> Self {
        Self {
            embedding: "sentence-transformers/all-MiniLM-L6-v2".into(),
            entailment: "cross-encoder/nli-deberta-v3-small".into(),
            judge: JudgeSettings::default(),
        }
    }
}

/// The server that answers a plugin which asks for an LLM judge.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JudgeSettings {
    /// The base of an OpenAI-compatible API, with no user, password or query.
    pub url: Option<String>,
    /// The model's name there. A server with one model may need none.
    pub model: Option<String>,
    /// The name of the variable that holds the key. The key itself is never a setting, since a run records those.
    pub api_key_env: Option<String>,
    /// The time limit of one attempt. The plugin's `models_timeout` bounds all of them together.
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// Further attempts after a temporary fault, while the step waits.
    pub retries: usize,
    /// Requests under way at once. More score faster, until the server limits the rate.
    pub max_concurrent_calls: usize,
    /// Used where a plugin gives none. Unset: the server's own, since reasoning models refuse one.
    pub temperature: Option<f64>,
    /// The longest reply, where a plugin gives no limit. Unset: the server's own. Thinking counts towards it.
    pub max_tokens: Option<usize>,
    /// The name under which that limit is sent. Unset: `max_completion_tokens`.
    pub max_tokens_field: Option<MaxTokensField>,
}

/// The name of a request's limit on tokens, on which servers disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

impl Default for JudgeSettings {
    fn default() -> Self {
        Self {
            url: None,
            model: None,
            api_key_env: None,
            timeout: Duration::from_secs(30),
            retries: 3,
            max_concurrent_calls: 8,
            temperature: None,
            max_tokens: None,
            max_tokens_field: None,
        }
    }
}

impl JudgeSettings {
    /// A run of format 1 has that format's defaults in its `saved` settings, and goes on with them.
    #[cfg(feature = "train")]
    pub(crate) fn keep_old_defaults(&mut self, saved: &Self) {
        self.temperature = self.temperature.or(saved.temperature.filter(|&temperature| temperature == 0.0));
        self.max_tokens = self.max_tokens.or(saved.max_tokens.filter(|&limit| limit == 1024));
        self.max_tokens_field = self.max_tokens_field.or(saved.max_tokens_field);
    }
}

impl HostModelSettings {
    /// The first rule that a value breaks.
    pub(crate) fn broken_rule(&self) -> Option<String> {
        let judge = &self.judge;
        let rules = [
            (
                !self.embedding.is_empty() && !self.entailment.is_empty(),
                "it must be a name on the Hugging Face hub, or a folder",
            ),
            (
                judge.url.as_deref().is_none_or(is_plain_address),
                "it must be an http or https address such as \"http://localhost:8080/v1\", with no user, password or \
                 query. A key goes in the variable that `api_key_env` names",
            ),
            (
                judge.api_key_env.as_deref().is_none_or(is_variable_name),
                "it must be the name of an environment variable in capitals, such as \"OPENAI_API_KEY\", not the key",
            ),
            (judge.retries <= 100, "it must be from 0 to 100"),
            (
                (1..=MAX_WAITING_GUESTS).contains(&judge.max_concurrent_calls),
                &format!("it must be from 1 to {MAX_WAITING_GUESTS}"),
            ),
            (
                judge.temperature.is_none_or(|temperature| temperature >= 0.0 && temperature.is_finite()),
                "it must be 0 or more",
            ),
            (judge.max_tokens != Some(0), "it must be 1 or more"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
    }
}

fn is_plain_address(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        let has_extras = !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some();
        matches!(url.scheme(), "http" | "https") && !has_extras
    })
}

/// Only capitals, so that a key which was put here by mistake is refused before anything repeats it.
fn is_variable_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|character| matches!(character, 'A'..='Z' | '0'..='9' | '_'))
}
