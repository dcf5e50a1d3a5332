//! Lays files, variables and single settings over the defaults.

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::settings::hub_name;
use super::{Config, Settings, keys, openenv};
use crate::{Error, Result};

/// LoRA's default would wreck a model that is trained in full.
const FULL_LEARNING_RATE: f64 = 2e-5;

/// Collects settings. A later call overrides an earlier one, key by key, and each is checked as it is given.
/// An error has a line for each of that call's faults.
///
/// ```
/// let config = rollout_engine::Config::builder().set("max_steps", "10")?.set("plugins.sql.weight", "2")?.build()?;
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigBuilder {
    layers: Vec<Layer>,
    pub(super) native: super::native::Native,
}

/// Checked settings from one source.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    table: Table,
    source: Source,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// With where it can be read again. A pipe cannot.
    File(Option<PathBuf>),
    Variable,
    Call,
}

impl ConfigBuilder {
    /// Reads a TOML file. Paths in it are relative to its folder. A run reloads its `[plugins.*]` between steps.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let source = Source::File(path.is_file().then(|| path.to_owned()));
        self.layers.push(Layer { table: read_file(path)?, source });
        Ok(self)
    }

    /// Takes the `ENGINE_*` variables among `variables`: `ENGINE_MAX_STEPS`, `ENGINE_PLUGINS__SQL__WEIGHT`.
    ///
    /// Other programs use that prefix too, so a name that resembles no setting is passed over.
    pub fn environment(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut problems = Vec::new();
        for (name, text) in variables {
            let Some(key) = name.strip_prefix("ENGINE_") else { continue };
            let key: Vec<String> = key.split("__").map(str::to_lowercase).collect();
            let is_ours = is_table(&key[..1]) || !keys::check(&key).is_err_and(|unknown| !unknown.is_near_miss);
            if is_ours && let Err(problem) = self.insert_text(&key, &text, Source::Variable) {
                problems.push(format!("{name}: {problem}"));
            }
        }
        refuse_any(problems).map(|()| self)
    }

    /// Sets one dotted key. `value` is read as TOML where the setting takes that, and otherwise as plain text.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.insert_text(&split_key(key), value, Source::Call).map_err(Error::Input)?;
        Ok(self)
    }

    /// Sets `plugin_paths`: `.wasm` files, folders of them, or `builtin:NAME`.
    pub fn plugins(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let paths = paths.into_iter().map(|path| Value::String(path.into())).collect();
        self.layers.push(Layer {
            table: Table::from_iter([("plugin_paths".into(), Value::Array(paths))]),
            source: Source::Call,
        });
        self
    }

    /// Takes a [file](Self::file), then [variables](Self::environment), then pairs to [set](Self::set). Unlike a chain of
    /// those calls, it reports the faults of all three at once.
    pub fn sources(
        mut self,
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (String, String)>,
        pairs: &[(String, String)],
    ) -> Result<Self> {
        let mut results = Vec::from_iter(file.map(|file| Self::default().file(file)));
        results.push(Self::default().environment(variables));
        results.extend(pairs.iter().map(|(key, value)| Self::default().set(key, value)));
        let mut problems = Vec::new();
        for result in results {
            match result {
                Ok(source) => self.layers.extend(source.layers),
                Err(Error::Input(problem)) => problems.push(problem),
                Err(error) => return Err(error),
            }
        }
        refuse_any(problems).map(|()| self)
    }

    pub fn build(self) -> Result<Config> {
        let settings = Settings { native: self.native, ..resolve(&self.layers)? };
        settings.native.check(&settings)?;
        Ok(Config { settings, layers: self.layers })
    }

    fn insert_text(&mut self, key: &[String], text: &str, source: Source) -> Result<(), String> {
        let table = match text.parse::<Value>() {
            // `output_dir=2024` parses as a number, and is meant as a name.
            Ok(value) => setting(key, value).or_else(|problem| setting(key, text.into()).or(Err(problem))),
            Err(_) => setting(key, text.into()),
        }?;
        self.layers.push(Layer { table, source });
        Ok(())
    }
}

impl Config {
    /// The settings with each file as it is now. What overrode a file still does.
    pub(crate) fn reread(&self) -> Result<Settings> {
        let reread = |layer: &Layer| {
            let Source::File(Some(path)) = &layer.source else { return Ok(layer.clone()) };
            let table = read_file(path)?;
            // An editor empties a file before it writes it.
            if table.is_empty() && !layer.table.is_empty() {
                return Err(Error::Input(format!("{} holds no settings", path.display())));
            }
            Ok(Layer { table, source: layer.source.clone() })
        };
        resolve(&self.layers.iter().map(reread).collect::<Result<Vec<_>>>()?)
    }
}

fn resolve(layers: &[Layer]) -> Result<Settings> {
    let mut settings = parse(merged(layers.iter().map(|layer| layer.table.clone()))).map_err(Error::Input)?;
    // The last source to give a run's length decides. If it gives both, the steps win, as in TRL.
    let gives = |source: &[Layer], key| source.iter().any(|layer| layer.table.contains_key(key));
    let mut sources = layers.chunk_by(|a, b| a.source == b.source);
    let last = sources.rfind(|source| gives(source, "max_steps") || gives(source, "num_train_epochs"));
    settings.training.num_train_epochs.take_if(|_| last.is_some_and(|source| gives(source, "max_steps")));
    Ok(settings)
}

fn read_file(path: &Path) -> Result<Table> {
    let in_file = |problem: String| format!("{}: {}", path.display(), problem.trim_end());
    let text = fs::read_to_string(path).map_err(Error::reading(path))?;
    let table = text.parse::<Table>().map_err(|error| Error::Input(in_file(error.to_string())))?;
    let mut settings = Table::new();
    let mut problems = Vec::new();
    for (key, mut value) in leaves(table) {
        rebase(&key, &mut value, path.parent().unwrap_or(Path::new("")));
        match setting(&key, value) {
            Ok(setting) => merge(&mut settings, setting),
            Err(problem) => problems.push(in_file(problem)),
        }
    }
    refuse_any(problems).map(|()| settings)
}

fn refuse_any(problems: Vec<String>) -> Result<()> {
    if problems.is_empty() { Ok(()) } else { Err(Error::Input(problems.join("\n"))) }
}

/// As in TOML, a part in double quotes may hold dots: `plugins."sql.v2".weight`.
fn split_key(key: &str) -> Vec<String> {
    let mut quoted = false;
    let parts = key.split(|character| {
        quoted ^= character == '"';
        character == '.' && !quoted
    });
    parts.map(|part| part.trim().trim_matches('"').to_owned()).collect()
}

/// A table of just this setting, once it is checked.
fn setting(key: &[String], value: Value) -> Result<Table, String> {
    keys::check(key).map_err(|unknown| unknown.message)?;
    let name = key.join(".");
    // A key may have been put there by mistake.
    let is_header = name.starts_with("openenv.headers");
    let may_be_secret =
        is_header || ["env", "openenv", "models.judge.url", "models.judge.api_key_env"].contains(&name.as_str());
    let setting =
        if may_be_secret || (key[0] == "models" && value.is_table()) { name } else { format!("{name} = {value}") };
    if key == ["plugins"] && !value.is_table() {
        return Err(format!("{setting}: `plugins` holds each plugin's settings; list the files as `plugin_paths`"));
    }
    if key == ["models", "judge"] && !value.is_table() {
        return Err("`models.judge` is a table: give the judge's `url` and `model` under [models.judge]".to_owned());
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

fn parse(table: Table) -> Result<Settings, String> {
    let has_rate = table.contains_key("learning_rate");
    let mut settings: Settings = table.try_into().map_err(|error: toml::de::Error| plain_words(error.message()))?;
    if !has_rate && !settings.policy.use_peft {
        settings.optimizer.learning_rate = FULL_LEARNING_RATE;
    }
    settings.broken_rule().map_or(Ok(settings), Err)
}

/// Serde names the Rust type that it wanted.
fn plain_words(message: &str) -> String {
    [("usize", "a whole number, 0 or more"), ("u64", "a whole number, 0 or more"), ("f64", "a number")]
        .into_iter()
        .chain([("a sequence", "a list, such as [\"a\", \"b\"]")])
        .fold(message.replace("unknown variant", "unknown value"), |message, (rust, plain)| {
            message.replace(&format!("expected {rust}"), &format!("expected {plain}"))
        })
}

/// Whether `key` holds settings, each of which is checked on its own.
fn is_table(key: &[String]) -> bool {
    matches!(
        key.iter().map(String::as_str).collect::<Vec<_>>()[..],
        ["plugins" | "models" | "openenv"] | ["plugins", _] | ["models", "judge"]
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

fn merged(layers: impl IntoIterator<Item = Table>) -> Table {
    let mut table = Table::new();
    layers.into_iter().for_each(|layer| merge(&mut table, layer));
    table
}

fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Makes a path that a file in `folder` gives usable from the working folder.
fn rebase(key: &[String], value: &mut Value, folder: &Path) {
    let text = match value {
        Value::Array(items) => return items.iter_mut().for_each(|item| rebase(key, item, folder)),
        Value::String(text) if !text.is_empty() => text,
        _ => return,
    };
    let is_path = match key.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["data" | "eval_data"] => hub_name(Path::new(text)).is_none(),
        ["adapter"] => text.starts_with('.') || folder.join(&text).parent().is_some_and(Path::is_dir),
        ["output_dir"] | ["plugins", _, "files"] => true,
        ["plugin_paths"] => !text.starts_with("builtin:"),
        ["model"] | ["models", "embedding" | "entailment"] => text.starts_with('.') || folder.join(&text).is_dir(),
        _ => false,
    };
    if is_path {
        *text = folder.join(&text).to_string_lossy().into_owned();
    }
}

#[cfg(feature = "train")]
impl Settings {
    /// The same settings, usable from any folder.
    pub fn with_absolute_paths(&self) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let data = |path: &Path| if hub_name(path).is_some() { path.to_owned() } else { absolute(path) };
        let if_local = |name: &String| match Path::new(name) {
            path if path.exists() => absolute(path).to_string_lossy().into_owned(),
            _ => name.clone(),
        };
        let mut settings = self.clone();
        settings.policy.model = if_local(&self.policy.model);
        settings.policy.adapter =
            self.policy.adapter.clone().map(|path| if path.exists() { absolute(&path) } else { path });
        settings.models.embedding = if_local(&self.models.embedding);
        settings.models.entailment = if_local(&self.models.entailment);
        settings.plugin_paths = self.plugin_paths.iter().map(if_local).collect();
        settings.dataset.data = self.dataset.data.as_deref().map(data);
        settings.eval.eval_data = self.eval.eval_data.as_deref().map(data);
        settings.output.output_dir = absolute(&self.output.output_dir);
        for plugin in settings.plugins.values_mut() {
            *plugin = plugin.with_absolute_paths();
        }
        settings
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|error| Error::Input(format!("the settings cannot be written as TOML: {error}")))
    }
}
