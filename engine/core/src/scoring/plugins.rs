//! The loaded set of plugins.

use std::{borrow::Cow, collections::BTreeMap, fmt, path::Path, sync::Arc};

use rayon::prelude::*;
use rollout_sandbox::{Plugin, Sandbox, printable};

use super::{
    Failure, Info, PluginError, PluginSettings, Split, Task,
    scorer::worker_pool,
    sources::{self, Source},
};

/// The enabled plugins, in the order given. A clone is cheap and keeps the same versions.
#[derive(Clone, Debug)]
pub struct Plugins {
    loaded: Vec<Arc<LoadedPlugin>>,
    warnings: Vec<String>,
}

impl Plugins {
    /// Loads each argument: a `.wasm` file, a folder of them, or `builtin:NAME`. `settings` go by plugin name.
    pub fn load(
        arguments: &[impl AsRef<Path>],
        settings: &BTreeMap<String, PluginSettings>,
    ) -> Result<Self, PluginError> {
        let sources = sources::resolve(arguments)?;
        let defaults = PluginSettings::default();
        let enabled: Vec<(&Source, &PluginSettings)> = sources
            .iter()
            .map(|source| (source, settings.get(&source.name).unwrap_or(&defaults)))
            .filter(|(_, settings)| settings.enabled)
            .collect();
        if enabled.is_empty() {
            return Err(PluginError::Usage(format!(
                "every plugin is switched off. Set plugins.{}.enabled = true, or give another plugin",
                sources[0].name
            )));
        }

        let sandbox = Sandbox::new().map_err(|error| PluginError::Host(error.to_string()))?;
        // The compiler uses whichever rayon pool it is called in, and must not start the global one.
        let results: Vec<_> = worker_pool(0)?.install(|| {
            enabled.par_iter().map(|(source, settings)| LoadedPlugin::load(&sandbox, source, settings)).collect()
        });
        let loaded = results.into_iter().map(|result| result.map(Arc::new)).collect::<Result<Vec<_>, _>>()?;

        let names: Vec<&str> = sources.iter().map(|source| source.name.as_str()).collect();
        let unused = settings.keys().filter(|name| !names.contains(&name.as_str())).map(|name| {
            format!("the settings in plugins.{} are unused: the plugins are {}", printable(name), names.join(", "))
        });
        let ungranted = loaded.iter().filter(|plugin| !plugin.info().needs.is_empty()).map(|plugin| {
            let needs = printable(&plugin.info().needs.join(" and "));
            format!("the plugin `{}` needs {needs}, which this host denies", plugin.name)
        });
        let warnings = unused.chain(ungranted).collect();
        Ok(Self { loaded, warnings })
    }

    pub fn iter(&self) -> impl Iterator<Item = &LoadedPlugin> {
        self.loaded.iter().map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Option<&LoadedPlugin> {
        self.iter().find(|plugin| plugin.name == name)
    }

    /// The plugins that score. Outcomes and weights follow this order.
    pub fn rewards(&self) -> impl Iterator<Item = &LoadedPlugin> {
        self.shared_rewards().map(Arc::as_ref)
    }

    /// The weight of each of [`Self::rewards`].
    pub fn weights(&self) -> Vec<f64> {
        self.rewards().map(LoadedPlugin::weight).collect()
    }

    /// What a user should be told, though loading went through.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn shared_rewards(&self) -> impl Iterator<Item = &Arc<LoadedPlugin>> {
        self.loaded.iter().filter(|plugin| plugin.info().is_reward())
    }
}

/// One version of a plugin, with its settings.
pub struct LoadedPlugin {
    name: String,
    weight: f64,
    bytes: Cow<'static, [u8]>,
    pub(super) component: Plugin,
}

impl LoadedPlugin {
    fn load(sandbox: &Sandbox, source: &Source, settings: &PluginSettings) -> Result<Self, PluginError> {
        let failed = |reason: String| PluginError::Load { origin: source.to_string(), reason };
        if !settings.weight.is_finite() {
            return Err(failed("its weight must be a finite number".to_owned()));
        }
        let bytes = source.read().map_err(|error| failed(error.to_string()))?;
        let component = sandbox
            .load(&bytes, &settings.config, settings.limits(), Default::default())
            .map_err(|error| failed(error.to_string()))?;
        Ok(Self { name: source.name.clone(), weight: settings.weight, bytes, component })
    }

    /// The stem of its file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// The SHA-256 of [`Self::bytes`], in hex.
    pub fn sha256(&self) -> &str {
        self.component.sha256()
    }

    /// The component as it was loaded, whatever has become of its file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn info(&self) -> &Info {
        self.component.info()
    }

    /// How many tasks of its own it has in `split`: 0 if it brings none.
    pub fn task_count(&self, split: Split) -> Result<u64, PluginError> {
        let what = || format!("the number of its {} tasks", split.as_str());
        self.component.task_count(split).map_err(|failure| self.tasks_error(what(), failure))
    }

    /// One of its own tasks, for an index below [`Self::task_count`].
    pub fn task(&self, split: Split, index: u64) -> Result<Task, PluginError> {
        let what = || format!("{} task {index}", split.as_str());
        self.component.task(split, index).map_err(|failure| self.tasks_error(what(), failure))
    }

    fn tasks_error(&self, what: String, failure: Failure) -> PluginError {
        PluginError::Tasks { plugin: self.name.clone(), what, failure }
    }
}

impl fmt::Debug for LoadedPlugin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("LoadedPlugin");
        fields.field("name", &self.name).field("sha256", &self.sha256()).finish_non_exhaustive()
    }
}
