//! Makes plugins from bytes and settings.

use std::path::Path;
use std::{collections::BTreeMap, sync::Arc};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use rollout_sandbox::{LoadError, PythonOptions, Sandbox, is_python_source};

use super::LoadedPlugin;
use super::error::PluginError;
use super::http::http_grant;
use super::models::HostModels;
use super::native::NativeCode;
use super::set::Plugins;
use super::sources::{Source, resolve};
use crate::config::{PluginSettings, Settings, table_name};
use crate::events::Notes;
use crate::{Error, Remedy, Result};

/// One sandbox, for every version of every plugin of a command.
pub(crate) struct Loader {
    sandbox: Sandbox,
    models: Arc<HostModels>,
    /// In this process, the compiler uses whichever rayon pool it is called in, and must not start the global one.
    pub workers: ThreadPool,
}

impl Loader {
    pub fn new(models: Arc<HostModels>) -> Result<Self, PluginError> {
        let sandbox = Sandbox::new().map_err(|error| PluginError::Host(error.to_string()))?;
        Ok(Self { sandbox, models, workers: worker_pool(0)? })
    }

    /// Loads those of `sources` that are enabled, and adds the native rewards that are.
    pub fn load_all(&self, sources: &[Source], all: &Settings) -> Result<Plugins> {
        let settings = &all.plugins;
        let defaults = PluginSettings::default();
        let mut names: Vec<&str> = sources.iter().map(|source| source.name.as_str()).collect();
        for name in all.native.names() {
            if names.contains(&name) {
                let is_reward = all.native.rewards.iter().any(|(reward, _)| reward == name);
                let what = if is_reward { "reward" } else { "environment" };
                let problem = format!("a plugin and a native {what} are both named `{name}`. Rename one");
                return Err(PluginError::Usage(problem).into());
            }
            names.push(name);
        }
        let native = Arc::new(NativeCode::of(all));
        let enabled: Vec<(&Source, &PluginSettings)> = sources
            .iter()
            .map(|source| (source, settings.get(&source.name).unwrap_or(&defaults)))
            .filter(|(_, settings)| settings.enabled)
            .collect();
        if enabled.is_empty() && native.is_empty() && all.native.environments.is_empty() && !names.is_empty() {
            return Err(PluginError::Usage(format!(
                "every plugin is switched off. Set {}.enabled = true, or give another plugin",
                table_name(names[0])
            ))
            .into());
        }
        enabled.iter().try_for_each(|(_, settings)| self.check_models(settings))?;
        let load = |&(source, settings): &(&Source, &PluginSettings)| {
            let bytes = source.read().map_err(|error| Error::bad_plugin(error.to_string()));
            let loaded = bytes.and_then(|bytes| self.load(&source.name, source.folder(), bytes, settings));
            loaded
                .map(Arc::new)
                .map_err(|error| error.context(&format!("cannot load the plugin {source}")).with_plugin(&source.name))
        };
        let results: Vec<_> = self.workers.install(|| enabled.par_iter().map(load).collect());
        let loaded: Vec<_> = results.into_iter().collect::<Result<_, _>>()?;
        let mut warnings = unused_settings(settings, &names);
        warnings.extend(loaded.iter().flat_map(|plugin| plugin.warnings()));
        Ok(Plugins::new(loaded, warnings).with_native(native))
    }

    /// `folder` is that of the plugin's file. The error does not name the plugin.
    pub fn load(&self, name: &str, folder: &Path, bytes: Arc<[u8]>, settings: &PluginSettings) -> Result<LoadedPlugin> {
        self.check_models(settings)?;
        let grants = settings.grants(self.models.clone(), http_grant(name, settings)?);
        let is_python = is_python_source(&bytes);
        if !settings.sandbox && !is_python {
            let problem = "it has `sandbox = false`, which is only for a .py file".to_owned();
            return Err(Error::bad_setting(problem).with_setting(&format!("{}.sandbox", table_name(name))));
        }
        let load = || {
            if is_python {
                let options = python_options(folder, settings, &**self.models.notes());
                self.sandbox.load_python(&bytes, &options, &settings.config, settings.limits(), grants)
            } else {
                self.sandbox.load(&bytes, &settings.config, settings.limits(), grants)
            }
        };
        let component = self.workers.install(load).map_err(|error| match error {
            LoadError::MissingGrant(grant) => missing_grant(name, &grant),
            other => Error::bad_plugin(other.to_string()),
        })?;
        Ok(LoadedPlugin::new(name, folder, settings, bytes, component))
    }

    /// On a worker, since the hub's client cannot block on a thread of an app's tokio runtime.
    fn check_models(&self, settings: &PluginSettings) -> Result<()> {
        if settings.models { self.workers.install(|| self.models.check_settings()) } else { Ok(()) }
    }
}

pub(crate) fn python_options<'a>(
    folder: &Path,
    settings: &PluginSettings,
    notes: &'a (dyn Fn(&str) + Sync),
) -> PythonOptions<'a> {
    PythonOptions {
        folder: folder.to_owned(),
        python: settings.python.clone(),
        workers: (!settings.sandbox).then_some(settings.workers),
        load_timeout: settings.load_timeout,
        notes,
    }
}

/// A warning for each table that belongs to none of `names`.
pub(crate) fn unused_settings(settings: &BTreeMap<String, PluginSettings>, names: &[&str]) -> Vec<String> {
    let unused = settings.keys().filter(|name| !names.contains(&name.as_str()));
    unused
        .map(|name| format!("the settings in {} are unused: the plugins are {}", table_name(name), names.join(", ")))
        .collect()
}

fn missing_grant(name: &str, grant: &str) -> Error {
    let (what, value) = match grant {
        "files" => ("read a folder", "FOLDER"),
        "http" => ("send requests to a server", r#"["HOST:PORT"]"#),
        _ => ("use the host's models", "true"),
    };
    let key = format!("{}.{grant}", table_name(name));
    let error = Error::bad_plugin(format!("it needs the grant `{grant}`, to {what}")).with_setting(&key);
    error.with_remedies([Remedy::Set { key, value: value.into() }])
}

/// Threads to call plugins on; 0 is one for each core.
pub(crate) fn worker_pool(threads: usize) -> Result<ThreadPool, PluginError> {
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("plugin-{index}"));
    builder.build().map_err(|error| PluginError::Host(error.to_string()))
}

/// Loads each argument: a `.wasm` or `.py` file, a folder of them, or `builtin:NAME`.
pub(crate) fn load_plugins(arguments: &[impl AsRef<Path>], settings: &Settings, notes: Notes) -> Result<Plugins> {
    let needs_none = arguments.is_empty() && !settings.native.names().is_empty();
    let sources = if needs_none { Vec::new() } else { resolve(arguments)? };
    Loader::new(HostModels::new(settings, notes))?.load_all(&sources, settings)
}
