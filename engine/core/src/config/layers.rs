//! Lays files, variables and single settings over the defaults.

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::check::{parse, refusal, setting};
use super::paths::rebase;
use super::setter::Assignment;
use super::settings::Settings;
use crate::{Error, Result};

/// Checked settings from one source.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    /// Keys whose earlier values are dropped before `table` is merged in.
    cleared: Vec<Vec<String>>,
    table: Table,
    source: LayerSource,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum LayerSource {
    /// With where it can be read again. A pipe cannot.
    File(Option<PathBuf>),
    Variable,
    Call,
    Setter,
}

impl Layer {
    pub fn new(table: Table, source: LayerSource) -> Self {
        Self { cleared: Vec::new(), table, source }
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let source = LayerSource::File(path.is_file().then(|| path.to_owned()));
        Ok(Self::new(read_file(path)?, source))
    }

    /// `text` is read as TOML where the setting takes that, and otherwise as plain text.
    pub fn of_text(key: &[String], text: &str, source: LayerSource) -> Result<Self> {
        let table = match text.parse::<Value>() {
            // `output_dir=2024` parses as a number, and is meant as a name.
            Ok(value) => setting(key, value).or_else(|problem| setting(key, text.into()).or(Err(problem))),
            Err(_) => setting(key, text.into()),
        }?;
        Ok(Self::new(table, source))
    }

    pub fn of_assignments(assignments: Vec<Assignment>) -> Result<Self> {
        let mut layer = Self::new(Table::new(), LayerSource::Setter);
        let mut problems = Vec::new();
        for Assignment { key, value } in assignments {
            remove(&mut layer.table, &key);
            match value {
                Ok(Some(value)) => match setting(&key, value) {
                    Ok(setting) => merge(&mut layer.table, setting),
                    Err(problem) => problems.push(problem),
                },
                Ok(None) => {}
                Err(cause) => {
                    let problem = format!("{}: a settings file cannot hold this value: {cause}", key.join("."));
                    problems.push(refusal(&key, problem));
                }
            }
            layer.cleared.push(key);
        }
        Error::refuse_any(problems)?;
        Ok(layer)
    }

    /// The same layer, or its file as that is now.
    #[cfg(feature = "train")]
    pub fn reread(&self) -> Result<Self> {
        let LayerSource::File(Some(path)) = &self.source else { return Ok(self.clone()) };
        let table = read_file(path)?;
        // An editor empties a file before it writes it.
        if table.is_empty() && !self.table.is_empty() {
            return Err(Error::bad_setting(format!("{} holds no settings", path.display())));
        }
        Ok(Self::new(table, self.source.clone()))
    }
}

/// All that the layers give.
pub(super) fn merged(layers: &[Layer]) -> Table {
    let mut table = Table::new();
    for layer in layers {
        layer.cleared.iter().for_each(|key| remove(&mut table, key));
        merge(&mut table, layer.table.clone());
    }
    table
}

pub(super) fn resolve(layers: &[Layer]) -> Result<Settings> {
    let mut settings = parse(merged(layers)).map_err(Error::bad_setting)?;
    if length_is_in_steps(layers, |table| Some(table), "max_steps") == Some(true) {
        settings.training.num_train_epochs = None;
    }
    if let Some(sft) = &mut settings.sft {
        match length_is_in_steps(layers, |table| table.get("sft")?.as_table(), "steps") {
            Some(true) => sft.num_train_epochs = None,
            Some(false) => sft.steps = None,
            None => {}
        }
    }
    settings.sft.take_if(|sft| sft.steps == Some(0));
    if settings.training.max_steps == 0 && settings.sft.is_none() {
        let problem = "max_steps = 0: it must be 1 or more, unless `[sft]` gives the run supervised steps";
        return Err(Error::bad_setting(problem.into()).with_setting("max_steps"));
    }
    Ok(settings)
}

/// The last source to give a run's length decides. If it gives both, the steps win, as in TRL.
fn length_is_in_steps(layers: &[Layer], section: fn(&Table) -> Option<&Table>, steps: &str) -> Option<bool> {
    let gives = |source: &[Layer], key: &str| {
        source.iter().filter_map(|layer| section(&layer.table)).any(|table| table.contains_key(key))
    };
    // Variables and `set` make a layer for each key, so a row of them is one source.
    let mut sources = layers.chunk_by(|a, b| a.source == b.source && a.source != LayerSource::Setter);
    let last = sources.rfind(|source| gives(source, steps) || gives(source, "num_train_epochs"));
    last.map(|source| gives(source, steps))
}

fn read_file(path: &Path) -> Result<Table> {
    let in_file = |error: Error| error.context(&path.display().to_string()).with_path(path);
    let text = fs::read_to_string(path).map_err(Error::reading(path))?;
    let not_toml = |error: toml::de::Error| in_file(Error::bad_setting(error.to_string().trim_end().to_owned()));
    let table = text.parse::<Table>().map_err(not_toml)?;
    let mut settings = Table::new();
    let mut problems = Vec::new();
    for (key, mut value) in leaves(table) {
        rebase(&key, &mut value, path.parent().unwrap_or(Path::new("")));
        match setting(&key, value) {
            Ok(setting) => merge(&mut settings, setting),
            Err(problem) => problems.push(in_file(problem)),
        }
    }
    Error::refuse_any(problems)?;
    Ok(settings)
}

/// Whether `key` holds settings, each of which is checked on its own.
pub(super) fn is_table(key: &[String]) -> bool {
    matches!(
        key.iter().map(String::as_str).collect::<Vec<_>>()[..],
        ["plugins" | "models" | "openenv" | "sft"] | ["plugins", _] | ["models", "judge"]
    )
}

/// Each setting with its whole key.
fn leaves(table: Table) -> Vec<(Vec<String>, Value)> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = table.into_iter().map(|(key, value)| (vec![key], value)).collect();
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Table(inner) if is_table(&key) && !inner.is_empty() => {
                pending.extend(inner.into_iter().map(|(part, value)| ([key.clone(), vec![part]].concat(), value)));
            }
            value => found.push((key, value)),
        }
    }
    found.reverse();
    found
}

fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn remove(table: &mut Table, key: &[String]) {
    let [first, rest @ ..] = key else { return };
    if rest.is_empty() {
        table.remove(first);
    } else if let Some(Value::Table(inner)) = table.get_mut(first) {
        remove(inner, rest);
    }
}
