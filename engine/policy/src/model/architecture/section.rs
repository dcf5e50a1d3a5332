//! One object of `config.json`. Every complaint names its key.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(super) enum Fault {
    /// A valid model that we cannot run.
    Unsupported(String),
    Malformed(String),
}

pub(super) type Read<T> = Result<T, Fault>;

pub(super) struct ConfigSection<'a> {
    /// The keys that lead here, each with a dot after it.
    path: String,
    values: &'a Map<String, Value>,
}

impl<'a> ConfigSection<'a> {
    pub fn root(values: &'a Map<String, Value>) -> Self {
        Self { path: String::new(), values }
    }

    /// `None` if it is missing, null or empty.
    pub fn section(&self, key: &str) -> Read<Option<Self>> {
        match self.get(key) {
            None => Ok(None),
            Some(Value::Object(values)) => {
                Ok((!values.is_empty()).then(|| Self { path: format!("{}{key}.", self.path), values }))
            }
            Some(_) => Err(self.malformed(key, "must be an object")),
        }
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Read<Option<T>> {
        let read = self.get(key).map(T::deserialize).transpose();
        read.map_err(|error| self.malformed(key, &format!("cannot be read ({error})")))
    }

    /// Where a null means something else than a missing key does.
    pub fn nullable<T: DeserializeOwned>(&self, key: &str, if_missing: Option<T>) -> Read<Option<T>> {
        if self.values.contains_key(key) { self.optional(key) } else { Ok(if_missing) }
    }

    pub fn flag(&self, key: &str) -> Read<bool> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    pub fn positive<T: DeserializeOwned + Default + PartialOrd>(&self, key: &str) -> Read<T> {
        match self.optional(key)? {
            Some(value) if value > T::default() => Ok(value),
            Some(_) => Err(self.malformed(key, "must be above 0")),
            None => Err(self.malformed(key, "is missing")),
        }
    }

    pub fn positive_or<T: DeserializeOwned + Default + PartialOrd>(&self, key: &str, default: T) -> Read<T> {
        if self.get(key).is_some() { self.positive(key) } else { Ok(default) }
    }

    /// Refuses any value but this one. The key may be missing or null.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Read<()> {
        let supported = supported.into();
        let same = |value: &Value| *value == supported || (value.is_number() && value.as_f64() == supported.as_f64());
        if self.get(key).is_none_or(same) { Ok(()) } else { Err(self.unsupported(key, &supported.to_string())) }
    }

    /// Refuses any other key that has a value.
    pub fn only_keys(&self, known: &[&str]) -> Read<()> {
        let mut others = self.values.keys().filter(|key| !known.contains(&key.as_str()));
        others.try_for_each(|key| self.only(key, Value::Null))
    }

    pub fn unsupported(&self, key: &str, supported: &str) -> Fault {
        let path = &self.path;
        let value = self.values.get(key).unwrap_or(&Value::Null);
        Fault::Unsupported(format!(
            "its config.json sets {path}{key} to {value}, and only {supported} is supported. Choose a model without it"
        ))
    }

    pub fn malformed(&self, key: &str, problem: &str) -> Fault {
        Fault::Malformed(format!("{}{key} {problem}", self.path))
    }
}
