//! Works out which plugins there should be now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rollout_sandbox::printable;

use super::slot::{ReloadContext, Slot};
use super::trial::Recent;
use super::watched_settings::WatchedSettings;
use crate::config::PluginSettings;
use crate::plugins::loader::{Loader, unused_settings};
use crate::plugins::models::HostModels;
use crate::plugins::python_files::is_python;
use crate::plugins::set::{LoadedPlugin, Plugins};
use crate::plugins::sources::{Source, plugins_in, resolve};
use crate::{Config, Error, Remedy, Result};

/// Warnings, each with the remedy that its text leaves out.
type Conditions = BTreeMap<String, Option<Remedy>>;

/// A version of a plugin that a run's tasks came from.
pub(crate) struct Pinned {
    pub name: String,
    pub bytes: Arc<[u8]>,
    pub settings: PluginSettings,
}

pub(crate) struct Reloader {
    context: ReloadContext,
    settings: WatchedSettings,
    slots: Vec<Slot>,
    /// Those that were given as plugins.
    folders: Vec<PathBuf>,
    /// Those of the files that were named one by one.
    parents: BTreeSet<PathBuf>,
    in_use: Plugins,
    /// The plugin that every episode needs.
    played: Option<String>,
    needs_reward: bool,
    /// The name of each native reward and environment, in use or not, with the settings that it keeps.
    native: BTreeMap<String, PluginSettings>,
    /// The warnings that held last time. One is given when it starts to hold.
    standing: Conditions,
    /// The `[plugins.*]` tables of last time. An unused one is warned of when it is new.
    tables: BTreeSet<String>,
}

impl Reloader {
    /// Loads the versions that a run starts with.
    pub fn load(config: Config, models: Arc<HostModels>) -> Result<(Self, Plugins)> {
        let arguments = &config.settings.plugin_paths;
        let has_server = config.settings.environment.server().is_some();
        let is_only_supervised = config.settings.is_only_supervised();
        let needs_plugin = !has_server && config.settings.native.names().is_empty() && !is_only_supervised;
        let sources = if !needs_plugin && arguments.is_empty() { Vec::new() } else { resolve(arguments)? };
        let loader = Loader::new(models)?;
        let plugins = loader.load_all(&sources, &config.settings)?;
        let played = if has_server {
            config.settings.openenv.translator.clone()
        } else {
            plugins.environment(&config.settings)?.map(|plugin| plugin.name().to_owned())
        };

        let folders = arguments.iter().map(PathBuf::from).filter(|path| path.is_dir()).collect();
        let named = sources.iter().filter(|source| !source.in_folder).filter_map(Source::path);
        let parents = named.map(|path| path.parent().unwrap_or(Path::new("")).to_owned()).collect();
        let slot = |source: Source| {
            let loaded = plugins.shared().find(|plugin| plugin.name() == source.name).cloned();
            Slot::new(source, loaded)
        };
        let table = |name: &str| (name.to_owned(), config.settings.plugins.get(name).cloned().unwrap_or_default());
        let mut reloader = Self {
            native: config.settings.native.names().into_iter().map(table).collect(),
            context: ReloadContext { loader, recent: Vec::new() },
            tables: config.settings.plugins.keys().cloned().collect(),
            settings: WatchedSettings::new(config),
            slots: sources.into_iter().map(slot).collect(),
            needs_reward: !has_server && played.is_none() && plugins.native().is_empty() && plugins.gives_reward(),
            played,
            folders,
            parents,
            in_use: plugins.clone(),
            standing: Conditions::new(),
        };
        reloader.standing = reloader.conditions();
        Ok((reloader, plugins))
    }

    /// Loads these versions. Where the plugin is still there, its grants and limits are the present ones.
    pub fn pin(&self, versions: &[Pinned]) -> Result<Plugins> {
        let load = |Pinned { name, bytes, settings }: &Pinned| {
            let present = self.in_use.shared().find(|plugin| plugin.name() == name);
            if let Some(same) = present.filter(|it| it.bytes() == bytes && it.settings().config == settings.config) {
                return Ok(Arc::clone(same));
            }
            // What a run folder says is no reason to leave the sandbox, or to send a key anywhere.
            let PluginSettings { sandbox, python, http, http_headers_env, .. } = PluginSettings::default();
            let recorded = PluginSettings { sandbox, python, http, http_headers_env, ..settings.clone() };
            let limits = present.map_or(&recorded, |plugin| plugin.settings());
            let folder = self.slot(name).map_or(Path::new(""), |slot| slot.source.folder());
            let settings = PluginSettings { config: settings.config.clone(), ..limits.clone() };
            self.context.loader.load(name, folder, Arc::clone(bytes), &settings).map(Arc::new).map_err(|error| {
                error
                    .context(&format!("cannot load the version of `{name}` that the run's tasks come from"))
                    .with_plugin(name)
            })
        };
        Ok(Plugins::new(versions.iter().map(load).collect::<Result<_>>()?, Vec::new()))
    }

    pub(super) fn set_recent(&mut self, recent: Vec<Recent>) {
        self.context.recent = recent;
    }

    /// Compiles and tries whatever has changed. Nothing takes effect, and nothing is said, before [`Self::commit`].
    pub(super) fn prepare(&mut self) {
        self.settings.poll();
        for source in self.folders.iter().flat_map(|folder| plugins_in(folder).unwrap_or_default()) {
            if self.slot(&source.name).is_none() && !self.native.contains_key(&source.name) {
                let mut slot = Slot::new(source, None);
                slot.has_appeared = true;
                self.slots.push(slot);
            }
        }
        let defaults = PluginSettings::default();
        for slot in &mut self.slots {
            slot.refresh(self.settings.plugins.get(&slot.source.name).unwrap_or(&defaults), &self.context);
        }
    }

    /// The plugins for the next step, with what a user should be told. The last step began at `step_began`.
    pub(super) fn commit(&mut self, step_began: Instant) -> Plugins {
        self.prepare();
        self.slots.retain(|slot| {
            let gone = |since| since < step_began || self.in_use.get(&slot.source.name).is_none();
            !(slot.source.in_folder && slot.missing_since.is_some_and(gone))
        });
        let mut conditions = self.conditions();
        let versions: Vec<_> = self.slots.iter().filter_map(Slot::version).cloned().collect();
        let versions = match self.lacking(&versions) {
            None => versions,
            Some(what) => {
                conditions.insert(format!("no {what} would be left, so the plugins stay as they were"), None);
                self.in_use.shared().cloned().collect()
            }
        };
        let arisen = conditions.iter().filter(|(warning, _)| !self.standing.contains_key(*warning));
        let mut warnings: Vec<String> = arisen.clone().map(|(warning, _)| warning.clone()).collect();
        let remedies = arisen.filter_map(|(warning, remedy)| Some((warning.clone(), remedy.clone()?))).collect();
        let mut new_tables = self.settings.plugins.clone();
        let old_tables = std::mem::replace(&mut self.tables, new_tables.keys().cloned().collect());
        new_tables.retain(|name, _| !old_tables.contains(name));
        warnings.extend(unused_settings(&new_tables, &self.names()));
        warnings.extend(self.slots.iter_mut().filter_map(|slot| slot.warning.take()));
        let native = Arc::clone(self.in_use.native());
        self.standing = conditions;
        self.in_use = Plugins::new(versions, warnings).with_native(native).with_remedies(remedies);
        self.in_use.clone()
    }

    pub(super) fn offer(&mut self, name: &str, bytes: Arc<[u8]>) -> Result<String> {
        // Otherwise an earlier change of the file, not yet noticed, would overrule this.
        self.prepare();
        let refused = |reason: String| {
            Error::bad_plugin(format!("cannot swap the plugin `{}`: {reason}", printable(name))).with_plugin(name)
        };
        match self.slots.iter_mut().find(|slot| slot.source.name == name) {
            Some(slot) => slot.offer(bytes, &self.context).map_err(refused),
            None if self.native.contains_key(name) => Err(refused(format!("it is a {}", self.native_kind(name)))),
            None => Err(refused(format!("the plugins are {}", self.names().join(", ")))),
        }
    }

    fn lacking(&self, versions: &[Arc<LoadedPlugin>]) -> Option<&'static str> {
        match &self.played {
            Some(name) => versions.iter().all(|plugin| plugin.name() != name).then_some("environment"),
            None => (self.needs_reward && !versions.iter().any(|plugin| plugin.info().is_reward())).then_some("reward"),
        }
    }

    /// What is amiss now, apart from the plugins' own files.
    fn conditions(&self) -> Conditions {
        let list = |folder: &PathBuf| plugins_in(folder).unwrap_or_default();
        // Scripts come and go in a working folder, whereas a component is built to be used.
        let beside = self.parents.iter().flat_map(list).filter(|file| !file.path().is_some_and(is_python));
        let listed = self.folders.iter().flat_map(list).chain(beside);
        let mut conditions = Conditions::new();
        for file in listed {
            let mut remedy = None;
            let reason = match self.slot(&file.name) {
                None if self.native.contains_key(&file.name) => {
                    format!("a {} has its name. Rename it", self.native_kind(&file.name))
                }
                None => {
                    let folder = file.path().and_then(Path::parent).filter(|folder| !folder.as_os_str().is_empty());
                    remedy = Some(Remedy::ListPluginFolder { folder: folder.unwrap_or(Path::new(".")).to_owned() });
                    "the plugins beside it were named one by one, and not by their folder".to_owned()
                }
                Some(slot) if slot.source.is_same_file(&file) => continue,
                Some(slot) => format!("{} has the name `{}`. Rename it", slot.source, file.name),
            };
            conditions.insert(format!("the new file {file} is not used, since {reason}"), remedy);
        }
        let defaults = PluginSettings::default();
        let edited =
            self.native.iter().filter(|(name, kept)| self.settings.plugins.get(*name).unwrap_or(&defaults) != *kept);
        let edited = edited.map(|(name, _)| {
            format!("the {} `{name}` keeps the settings that it started with", self.native_kind(name))
        });
        conditions.extend(edited.chain(self.settings.problem.clone()).map(|warning| (warning, None)));
        conditions
    }

    fn native_kind(&self, name: &str) -> &'static str {
        let is_played = self.in_use.native().environment.as_ref().is_some_and(|environment| environment.name == name);
        if is_played { "native environment" } else { "native reward" }
    }

    fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.source.name == name)
    }

    fn names(&self) -> Vec<&str> {
        self.slots.iter().map(|slot| slot.source.name.as_str()).chain(self.native.keys().map(String::as_str)).collect()
    }
}
