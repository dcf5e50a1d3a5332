//! The `[openenv]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::plugin::{OnFailure, PluginSettings};
use crate::config::units::duration;
use crate::types::{JsonObject, ScoreRange};

pub(crate) const HEADERS_RULE: &str = "`headers` is a table of header names and plain values. A secret goes in an \
    environment variable, which `headers_env` names in capitals: headers_env = { Authorization = \"MY_TOKEN\" }";

/// How to reach an OpenEnv server, and how replies and observations map to its messages.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a table; the server's address is `env`")]
#[non_exhaustive]
pub struct OpenEnvSettings {
    /// How the server is reached.
    pub transport: Transport,
    /// Headers with plain values. A name that suggests a secret is refused.
    pub headers: BTreeMap<String, String>,
    /// From a header to the variable that holds its value. A secret is never a setting, since a run records those.
    pub headers_env: BTreeMap<String, String>,
    /// The time limit of each connection and each answer.
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// Further attempts in an outage, after pauses that double from 0.5 s to 8 s.
    pub retries: usize,
    /// The most sessions open at once, and so the most episodes played at once.
    pub max_sessions: usize,
    /// How long to wait while other clients hold all the server's sessions.
    #[serde(with = "duration")]
    pub capacity_timeout: Duration,
    /// Chooses among the server's tasks: from a field to a value, or a list of values.
    pub task_filter: JsonObject,
    /// Reset arguments, which add to or replace `seed` and `task_id`.
    pub reset: JsonObject,
    /// A template for the first observation. Unset: the observation itself.
    pub prompt: Option<String>,
    /// A template for the later observations, likewise.
    pub feedback: Option<String>,
    /// False gives the first prompt to the model as plain text.
    pub chat: bool,
    /// From a metric's name to a path in the server's answer.
    pub metrics: BTreeMap<String, String>,
    /// The action's template. Unset: the reply is sent as `message`.
    pub action: Option<JsonObject>,
    /// Keeps what follows the first such marker in a reply.
    pub reply_after: Option<String>,
    /// Merges the JSON object in the reply into the action.
    pub reply_is_json: bool,
    /// An invalid action ends the episode with this reward. Unset: it fails the episode.
    pub invalid_action_reward: Option<f64>,
    /// Keeps what a truncated episode was paid, even where it may have escaped a negative reward.
    pub score_truncated: bool,
    /// The name of a plugin that translates between the model and the server.
    pub translator: Option<String>,
    /// Multiplies the server's reward in the total.
    pub weight: f64,
    /// The least and the greatest reward that the server gives. Unset: 0 to 1, and what is seen beyond.
    pub range: Option<ScoreRange>,
    /// What a failed episode is worth.
    pub on_failure: OnFailure,
    /// The run ends after this many steps with failures and no score. 0 is never.
    pub max_failed_steps: u64,
}

/// How an OpenEnv server is reached. `Auto` tries a WebSocket first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Transport {
    Auto,
    Websocket,
    Http,
}

impl Default for OpenEnvSettings {
    fn default() -> Self {
        let PluginSettings { weight, on_failure, max_failed_steps, .. } = PluginSettings::default();
        Self {
            transport: Transport::Auto,
            headers: BTreeMap::new(),
            headers_env: BTreeMap::new(),
            timeout: Duration::from_secs(60),
            retries: 8,
            max_sessions: 64,
            capacity_timeout: Duration::from_secs(300),
            task_filter: JsonObject::new(),
            reset: JsonObject::new(),
            prompt: None,
            feedback: None,
            chat: true,
            metrics: BTreeMap::new(),
            action: None,
            reply_after: None,
            reply_is_json: false,
            invalid_action_reward: None,
            score_truncated: false,
            translator: None,
            weight,
            range: None,
            on_failure,
            max_failed_steps,
        }
    }
}

impl OpenEnvSettings {
    pub(crate) fn broken_rule(&self) -> Option<String> {
        let is_header = |name: &str| name.parse::<HeaderName>().is_ok();
        let is_plain = |(name, value): (&String, &String)| {
            let is_secret = ["auth", "cookie", "key", "token", "secret"].map(|word| name.to_lowercase().contains(word));
            is_header(name) && value.parse::<HeaderValue>().is_ok() && !is_secret.contains(&true)
        };
        let names_variable = |(name, variable): (&String, &String)| {
            is_header(name)
                && variable.starts_with(|first: char| !first.is_ascii_digit())
                && variable.chars().all(|character| matches!(character, 'A'..='Z' | '0'..='9' | '_'))
        };
        let rules = [
            (self.headers.iter().all(is_plain) && self.headers_env.iter().all(names_variable), HEADERS_RULE),
            (self.retries <= 100, "it must be from 0 to 100"),
            ((1..=4096).contains(&self.max_sessions), "it must be from 1 to 4096"),
            (self.invalid_action_reward.is_none_or(f64::is_finite), "it must be a finite number"),
            (self.weight.is_finite(), "it must be a finite number"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
    }
}

/// The rule that `env` breaks, if it is meant as an address.
pub(crate) fn broken_address_rule(env: &str) -> Option<String> {
    let is_plain = Url::parse(env).is_ok_and(|url| {
        let has_extras = !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some();
        matches!(url.scheme(), "http" | "https" | "ws" | "wss") && !has_extras
    });
    (env.contains([':', '?']) && !is_plain).then(|| {
        "it must be a plugin's name, or an http, https, ws or wss address such as \"http://localhost:8000\" with no \
         user, password or query. A secret goes in a variable that `openenv.headers_env` names"
            .to_owned()
    })
}
