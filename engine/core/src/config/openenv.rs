//! The `[openenv]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::plugin::{OnFailure, PluginSettings, duration};
use crate::types::{JsonObject, ScoreRange};

pub(super) const HEADERS_RULE: &str = "`headers` is a table of header names and plain values. A secret goes in an \
    environment variable, which `headers_env` names in capitals: headers_env = { Authorization = \"MY_TOKEN\" }";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a table; the server's address is `env`")]
pub(crate) struct OpenEnvSettings {
    pub transport: Transport,
    pub headers: BTreeMap<String, String>,
    /// From a header to the variable that holds its value. A secret is never a setting, since a run records those.
    pub headers_env: BTreeMap<String, String>,
    #[serde(with = "duration")]
    pub timeout: Duration,
    pub retries: usize,
    pub max_sessions: usize,
    #[serde(with = "duration")]
    pub capacity_timeout: Duration,

    pub task_filter: JsonObject,
    pub reset: JsonObject,
    pub prompt: Option<String>,
    pub feedback: Option<String>,
    pub chat: bool,
    pub metrics: BTreeMap<String, String>,
    pub action: Option<JsonObject>,
    pub reply_after: Option<String>,
    pub reply_is_json: bool,
    pub invalid_action_reward: Option<f64>,
    /// Keeps what a truncated episode was paid, even where it may have escaped a negative reward.
    pub score_truncated: bool,
    pub translator: Option<String>,

    pub weight: f64,
    pub range: Option<ScoreRange>,
    pub on_failure: OnFailure,
    pub max_failed_steps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Transport {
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
    pub(super) fn broken_rule(&self) -> Option<String> {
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
pub(super) fn broken_address_rule(env: &str) -> Option<String> {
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
