//! The configuration of a run, and its builder.

use std::fmt;
use std::path::Path;

use toml::{Table, Value};

use super::keys;
use super::layers::{Layer, LayerSource, is_table, resolve};
use super::native::Native;
use super::setter::Setter;
use super::settings::Settings;
use crate::{Error, Result};

/// Checked settings, with the rewards and tasks that were given in Rust.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) settings: Settings,
    /// Where they came from, so that a run can read its files again.
    layers: Vec<Layer>,
}

impl Config {
    /// Starts from the defaults, which are the quickstart's.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// What was given, over the defaults.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// A builder that has all that this one was given, to make a variant of it.
    pub fn to_builder(&self) -> ConfigBuilder {
        ConfigBuilder { layers: self.layers.clone(), native: self.settings.native.clone() }
    }

    /// Whether a top-level setting was given, and is not just its default.
    #[cfg(feature = "train")]
    pub(crate) fn gives(&self, key: &str) -> bool {
        super::layers::merged(&self.layers).contains_key(key)
    }

    /// The settings with each file as it is now. What overrode a file still does.
    #[cfg(feature = "train")]
    pub(crate) fn reread(&self) -> Result<Settings> {
        let mut settings = resolve(&self.layers.iter().map(Layer::reread).collect::<Result<Vec<_>>>()?)?;
        // No layer names a native environment that `build` chose.
        if settings.environment.env.is_none() && self.settings.native_environment().is_some() {
            settings.environment.env.clone_from(&self.settings.environment.env);
        }
        Ok(settings)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Config").field("settings", &self.settings).finish_non_exhaustive()
    }
}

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
    pub(super) native: Native,
}

impl ConfigBuilder {
    /// Reads a TOML file. Paths in it are relative to its folder. A run reloads its `[plugins.*]` between steps.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.layers.push(Layer::of_file(path.as_ref())?);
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
            if !is_ours {
                continue;
            }
            match Layer::of_text(&key, &text, LayerSource::Variable) {
                Ok(layer) => self.layers.push(layer),
                Err(problem) => problems.push(problem.context(&name)),
            }
        }
        Error::refuse_any(problems)?;
        Ok(self)
    }

    /// Sets one dotted key. `value` is read as TOML where the setting takes that, and otherwise as plain text.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.layers.push(Layer::of_text(&split_key(key), value, LayerSource::Call)?);
        Ok(self)
    }

    /// Sets typed values, which are checked as those of [`set`](Self::set) are. `None` unsets a setting.
    ///
    /// Of `max_steps` and `num_train_epochs`, the later call decides. If one call gives both, the steps win, as in TRL.
    ///
    /// ```
    /// use rollout_engine::{Config, settings::LossType};
    ///
    /// let builder = Config::builder().with(|settings| {
    ///     settings.loss_type(LossType::Grpo).beta(0.04).max_steps(10);
    ///     settings.plugin("sql").weight(2.0);
    /// })?;
    /// assert_eq!(builder.build()?.settings().loss.beta, 0.04);
    /// # Ok::<(), rollout_engine::Error>(())
    /// ```
    pub fn with(mut self, assign: impl FnOnce(&mut Setter<'_>)) -> Result<Self> {
        let mut assignments = Vec::new();
        assign(&mut Setter::new(&mut assignments));
        self.layers.push(Layer::of_assignments(assignments)?);
        Ok(self)
    }

    /// Sets `plugin_paths`: `.wasm` and `.py` files, folders of them, or `builtin:NAME`.
    pub fn plugins(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let paths = paths.into_iter().map(|path| Value::String(path.into())).collect();
        let table = Table::from_iter([("plugin_paths".into(), Value::Array(paths))]);
        self.layers.push(Layer::new(table, LayerSource::Call));
        self
    }

    /// Takes a [file](Self::file), then [variables](Self::environment), then pairs to [set](Self::set). Unlike a chain
    /// of those calls, it reports the faults of all three at once.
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
                Err(problem) => problems.push(problem),
            }
        }
        Error::refuse_any(problems)?;
        Ok(self)
    }

    /// Lays what was given over the defaults.
    pub fn build(self) -> Result<Config> {
        let mut settings = Settings { native: self.native, ..resolve(&self.layers)? };
        settings.check_native().map_err(Error::bad_setting)?;
        settings.choose_native_environment().map_err(|problem| Error::bad_setting(problem).with_setting("env"))?;
        Ok(Config { settings, layers: self.layers })
    }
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
