//! Checks one setting at a time, so that an error names it, and reads a table of them.

use toml::{Table, Value};

use super::keys;
use super::sections::openenv;
use super::settings::Settings;
use crate::{Error, Result};

/// LoRA's default would wreck a model that is trained in full.
const FULL_LEARNING_RATE: f64 = 2e-5;

/// A table of just this setting, once it is checked.
pub(super) fn setting(key: &[String], value: Value) -> Result<Table> {
    if let Err(unknown) = keys::check(key) {
        return Err(refusal(key, unknown.message).with_remedies(unknown.remedy));
    }
    known_setting(key, value).map_err(|problem| refusal(key, problem))
}

pub(super) fn refusal(key: &[String], problem: String) -> Error {
    let quoted = |part: &String| if part.contains('.') { format!("\"{part}\"") } else { part.clone() };
    Error::bad_setting(problem).with_setting(&key.iter().map(quoted).collect::<Vec<_>>().join("."))
}

fn known_setting(key: &[String], value: Value) -> Result<Table, String> {
    let name = key.join(".");
    // A key may have been put there by mistake.
    let is_header = name.starts_with("openenv.headers");
    let is_http_grant =
        key[0] == "plugins" && key.get(2).is_some_and(|field| field == "http" || field == "http_headers_env");
    let may_be_secret = is_header
        || is_http_grant
        || ["env", "openenv", "models.judge.url", "models.judge.api_key_env"].contains(&name.as_str());
    let setting =
        if may_be_secret || (key[0] == "models" && value.is_table()) { name } else { format!("{name} = {value}") };
    if key == ["plugins"] && !value.is_table() {
        return Err(format!("{setting}: `plugins` holds each plugin's settings; list the files as `plugin_paths`"));
    }
    if key == ["models", "judge"] && !value.is_table() {
        return Err("`models.judge` is a table: give the judge's `url` and `model` under [models.judge]".to_owned());
    }
    if key == ["sft"] && !value.is_table() {
        return Err("`sft` is a table: give its file as `sft.data`, or its length as `sft.steps`".to_owned());
    }
    if key == ["openenv"] && !value.is_table() {
        return Err("`openenv` is a table: give the server's address as `env`".to_owned());
    }
    let nest = |value, part: &String| Value::Table(Table::from_iter([(part.clone(), value)]));
    let alone = Table::from_iter([(key[0].clone(), key[1..].iter().rfold(value, nest))]);
    parse(alone.clone()).map_err(|problem| {
        // Serde repeats a value of the wrong type.
        format!("{setting}: {}", if is_header { openenv::HEADERS_RULE } else { &problem })
    })?;
    Ok(alone)
}

pub(super) fn parse(table: Table) -> Result<Settings, String> {
    let has_rate = table.contains_key("learning_rate");
    let mut settings: Settings = table.try_into().map_err(|error: toml::de::Error| plain_words(error.message()))?;
    if !has_rate && !settings.policy.use_peft {
        settings.optimizer.learning_rate = FULL_LEARNING_RATE;
    }
    match settings.broken_rule() {
        Some(rule) => Err(rule),
        None => Ok(settings),
    }
}

/// Serde names the Rust type that it wanted.
fn plain_words(message: &str) -> String {
    let types = [
        ("usize", "a whole number, 0 or more"),
        ("u64", "a whole number, 0 or more"),
        ("f64", "a number"),
        ("a sequence", "a list, such as [\"a\", \"b\"]"),
        // These two are said of an enum in a flattened section.
        ("string or map", "a name, as a string"),
        ("map with a single key", "a name, as a string"),
    ];
    types.into_iter().fold(message.replace("unknown variant", "unknown value"), |message, (rust, plain)| {
        message.replace(&format!("expected {rust}"), &format!("expected {plain}"))
    })
}

impl Settings {
    /// Reads what [`to_toml`](Self::to_toml) wrote. Serde lets an unknown key pass beside flattened sections.
    #[cfg(feature = "train")]
    pub(crate) fn from_toml(text: &str) -> Result<Self, String> {
        let table: Table = text.parse().map_err(|error: toml::de::Error| error.message().to_owned())?;
        for key in table.keys() {
            keys::check(std::slice::from_ref(key)).map_err(|unknown| unknown.message)?;
        }
        table.try_into().map_err(|error: toml::de::Error| plain_words(error.message()))
    }

    #[cfg(feature = "train")]
    pub(crate) fn to_toml(&self) -> Result<String> {
        toml::to_string(self)
            .map_err(|error| Error::bad_setting(format!("the settings cannot be written as TOML: {error}")))
    }

    /// The defaults, with these lines of TOML over them.
    #[cfg(all(test, feature = "train"))]
    pub(crate) fn with(toml: &str) -> Self {
        Self::from_toml(toml).unwrap()
    }
}
