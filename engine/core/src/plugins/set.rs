//! The loaded set of plugins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, sync::Arc};

use rollout_sandbox::{Episode, Plugin, printable};

use super::groupwise::isolate_failures;
use super::{NativeCode, NativeReward, PluginError};
#[cfg(feature = "train")]
use crate::Error;
#[cfg(feature = "train")]
use crate::config::Settings;
use crate::config::{PluginSettings, table_name};
#[cfg(feature = "train")]
use crate::events::PluginRecord;
use crate::types::{
    Ending, Environment, Failure, Info, LogLine, Message, Opening, Outcome, Rollout, Split, StopReason, Task, Turn,
};
use crate::{Remedy, Result};

/// The enabled plugins, in the order given. A clone is cheap and keeps the same versions.
#[derive(Clone, Debug)]
pub(crate) struct Plugins {
    loaded: Vec<Arc<LoadedPlugin>>,
    native: Arc<NativeCode>,
    warnings: Vec<String>,
    /// By warning, for those that have one.
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    remedies: BTreeMap<String, Remedy>,
}

impl Plugins {
    pub fn new(loaded: Vec<Arc<LoadedPlugin>>, warnings: Vec<String>) -> Self {
        Self { loaded, native: Arc::default(), warnings, remedies: BTreeMap::new() }
    }

    #[cfg(feature = "train")]
    pub fn with_remedies(self, remedies: BTreeMap<String, Remedy>) -> Self {
        Self { remedies, ..self }
    }

    #[cfg(feature = "train")]
    pub fn remedy_for(&self, warning: &str) -> Option<&Remedy> {
        self.remedies.get(warning)
    }

    pub fn with_native(self, native: Arc<NativeCode>) -> Self {
        Self { native, ..self }
    }

    /// The outcomes of its rewards follow those of [`Self::rewards`].
    pub fn native(&self) -> &Arc<NativeCode> {
        &self.native
    }

    pub fn iter(&self) -> impl Iterator<Item = &LoadedPlugin> {
        self.loaded.iter().map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Option<&LoadedPlugin> {
        self.iter().find(|plugin| plugin.name == name)
    }

    /// The plugins that score. Their outcomes are in this order.
    pub fn rewards(&self) -> impl Iterator<Item = &LoadedPlugin> {
        self.shared_rewards().map(Arc::as_ref)
    }

    /// The name and settings of each of [`Self::rewards`], and then of each native reward.
    pub fn reward_settings(&self) -> impl Iterator<Item = (&str, &PluginSettings)> {
        let native = self.native.rewards.iter().map(|reward| (reward.name.as_str(), &reward.settings));
        self.rewards().map(|plugin| (plugin.name(), plugin.settings())).chain(native)
    }

    /// The environment among them: the only one, or the one that `env` names. `None` too if that is the program's own.
    #[cfg(feature = "train")]
    pub fn environment(&self, settings: &Settings) -> Result<Option<&LoadedPlugin>> {
        let offered: Vec<_> = self.iter().filter(|plugin| plugin.info().is_environment()).collect();
        let native = settings.native.environments.iter().map(|(name, _)| name.as_str());
        let names = offered.iter().map(|plugin| plugin.name()).chain(native).collect::<Vec<_>>().join(", ");
        match (&settings.environment.env, offered.as_slice()) {
            _ if self.native.environment.is_some() => Ok(None),
            (None, [] | [_]) => Ok(offered.first().copied()),
            (None, _) => Err(Error::bad_setting(format!("several plugins are environments: {names}"))
                .with_setting("env")
                .with_remedies([Remedy::ChooseEnvironment])),
            (Some(_), []) if names.is_empty() => {
                Err(Error::bad_plugin("`env` is set, but none of the plugins is an environment".into())
                    .with_setting("env")
                    .with_remedies([Remedy::AddPlugin]))
            }
            (Some(name), _) => match offered.iter().find(|plugin| plugin.name() == name) {
                Some(plugin) => Ok(Some(plugin)),
                None => Err(Error::bad_setting(format!("`env` names {name:?}, but the environments are: {names}"))
                    .with_setting("env")),
            },
        }
    }

    /// As the run folder records them.
    #[cfg(feature = "train")]
    pub fn records(&self) -> Vec<PluginRecord> {
        let record = |plugin: &LoadedPlugin| PluginRecord {
            name: plugin.name.clone(),
            sha256: plugin.sha256().to_owned(),
            component: Arc::clone(&plugin.bytes),
            settings: plugin.settings.to_json(),
            gives_reward: plugin.info().is_reward() || plugin.info().is_environment(),
        };
        self.iter().map(record).collect()
    }

    /// All reward functions, in the order of their outcomes.
    pub fn reward_functions(&self) -> impl Iterator<Item = LoadedReward> {
        let plugins = self.shared_rewards().cloned().map(LoadedReward::Plugin);
        plugins.chain(self.native.rewards.iter().cloned().map(LoadedReward::Native))
    }

    /// Whether one of the reward functions needs a whole group at once.
    pub fn is_groupwise(&self) -> bool {
        self.reward_functions().any(|reward| reward.is_groupwise())
    }

    pub fn gives_reward(&self) -> bool {
        self.reward_settings().next().is_some()
    }

    /// What a user should be told, though loading went through.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn add_warnings(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.extend(warnings);
    }

    #[cfg(feature = "train")]
    pub fn shared(&self) -> impl Iterator<Item = &Arc<LoadedPlugin>> {
        self.loaded.iter()
    }

    pub fn shared_rewards(&self) -> impl Iterator<Item = &Arc<LoadedPlugin>> {
        self.loaded.iter().filter(|plugin| plugin.info().is_reward())
    }
}

/// A reward function, wherever it runs.
#[derive(Clone, Debug)]
pub(crate) enum LoadedReward {
    Plugin(Arc<LoadedPlugin>),
    Native(Arc<NativeReward>),
}

impl LoadedReward {
    pub fn is_groupwise(&self) -> bool {
        match self {
            Self::Plugin(plugin) => plugin.info().is_groupwise(),
            Self::Native(native) => native.is_groupwise(),
        }
    }

    /// One outcome for each rollout.
    pub fn evaluate(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        match self {
            Self::Plugin(plugin) => plugin.evaluate(task, rollouts),
            Self::Native(native) if native.is_groupwise() => {
                isolate_failures(rollouts, |some| native.evaluate(task, some))
            }
            Self::Native(native) => native.evaluate(task, rollouts),
        }
    }
}

/// One version of a plugin, with its settings.
pub(crate) struct LoadedPlugin {
    name: String,
    settings: PluginSettings,
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    bytes: Arc<[u8]>,
    /// That of its file.
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    pub(crate) folder: PathBuf,
    pub(crate) component: Arc<Plugin>,
}

impl LoadedPlugin {
    pub fn new(name: &str, folder: &Path, settings: &PluginSettings, bytes: Arc<[u8]>, component: Plugin) -> Self {
        let folder = folder.to_owned();
        Self { name: name.to_owned(), settings: settings.clone(), bytes, folder, component: Arc::new(component) }
    }

    /// The same component under `settings`, if they differ only in what the sandbox never sees.
    #[cfg(feature = "train")]
    pub fn reweighted(&self, settings: &PluginSettings) -> Option<Self> {
        let PluginSettings { weight, range, on_failure, max_failed_steps, .. } = *settings;
        (*settings == PluginSettings { weight, range, on_failure, max_failed_steps, ..self.settings.clone() }).then(
            || Self {
                name: self.name.clone(),
                settings: settings.clone(),
                bytes: Arc::clone(&self.bytes),
                folder: self.folder.clone(),
                component: Arc::clone(&self.component),
            },
        )
    }

    /// The stem of its file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn settings(&self) -> &PluginSettings {
        &self.settings
    }

    /// The SHA-256 of [`Self::bytes`], in hex.
    pub fn sha256(&self) -> &str {
        self.component.sha256()
    }

    /// The component as it was loaded, whatever has become of its file.
    #[cfg(feature = "train")]
    pub fn bytes(&self) -> &Arc<[u8]> {
        &self.bytes
    }

    pub fn info(&self) -> &Info {
        self.component.info()
    }

    /// One outcome for each rollout.
    pub fn evaluate(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        let evaluate = |rollouts: &[Rollout]| self.component.evaluate(task, rollouts);
        if self.info().is_groupwise() { isolate_failures(rollouts, evaluate) } else { evaluate(rollouts) }
    }

    /// What its user should be told as it loads.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let own = self.info().warnings.iter().map(|text| format!("the plugin `{}`: {}", self.name, printable(text)));
        self.lacks().into_iter().chain(own)
    }

    /// Says which of the imports inside its functions cannot work, if any.
    pub fn lacks(&self) -> Option<String> {
        let lacks = printable(&self.info().lacks.join("; "));
        (!lacks.is_empty()).then(|| {
            format!(
                "the plugin `{}` may fail on what the sandbox lacks: {lacks}. Take that out, or set {}.sandbox = \
                 false for a Python file that you trust",
                self.name,
                table_name(&self.name)
            )
        })
    }

    /// For a message, as a sentence without its full stop.
    #[cfg(feature = "train")]
    pub fn columns_read(&self) -> String {
        match self.info().columns.as_slice() {
            [] => "It names no columns that it reads".to_owned(),
            columns => format!("It reads the columns {columns:?}"),
        }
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

impl Environment for Episode {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        Episode::reset(self, task)
    }

    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        Episode::step(self, reply, stop_reason)
    }

    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        Episode::finish(self, stop_reason)
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        Episode::take_log(self)
    }
}
