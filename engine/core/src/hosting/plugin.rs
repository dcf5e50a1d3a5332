//! One plugin on its own, as its author tests it.

use std::path::Path;

use rollout_sandbox::{Sandbox, is_python_source};

use super::cases::Case;
use crate::config::Settings;
use crate::data::prompt::{self, ModelKind};
use crate::data::{TaskReader, named_columns};
use crate::plugins::sources::resolve;
use crate::plugins::{LoadedPlugin, PluginError, Plugins, load_plugins, python_options, worker_pool};
use crate::reward::completions::{CompletionGroup, Grouper, task_of};
use crate::types::{Environment, Failure, Info, Outcome, Task};
use crate::{Config, Result};

/// One plugin in the sandbox, with the limits, grants and `config` that a run would give it.
///
/// ```no_run
/// use rollout_engine::{Case, Config, Plugin};
///
/// let plugin = Plugin::load("rewards/brevity.wasm", &Config::default())?;
/// for outcome in plugin.score(Case::read_all("cases.jsonl")?)? {
///     println!("{:?}", outcome.value());
/// }
/// # Ok::<(), rollout_engine::Error>(())
/// ```
pub struct Plugin {
    /// A set of one.
    plugins: Plugins,
    settings: Settings,
}

/// What a component says of itself. Its texts are the plugin's own, and are not [`printable`](crate::printable).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PluginOutline {
    /// What its settings go by.
    pub name: String,
    pub sha256: String,
    /// The size of the component.
    pub bytes: usize,
    /// The names of its WIT interfaces.
    pub exports: Vec<String>,
    pub imports: Vec<String>,
    /// A failure if it refuses its `config`.
    pub info: Result<Info, Failure>,
}

impl Plugin {
    /// `path` is one `.wasm` or `.py` file, or `builtin:NAME`.
    pub fn load(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::load_with_notes(path, config, |_| ())
    }

    /// As [`Self::load`]. While a model for the plugin loads or downloads, `notes` gets lines to show, on any thread.
    pub fn load_with_notes(
        path: impl AsRef<Path>,
        config: &Config,
        notes: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        let path = path.as_ref();
        let plugins = load_plugins(&[path], &config.settings, Box::new(notes))?;
        if plugins.iter().count() != 1 {
            return Err(PluginError::Usage(format!("{} must give exactly one enabled plugin", path.display())).into());
        }
        Ok(Self { plugins, settings: config.settings.clone() })
    }

    /// Describes a plugin without starting it, so that it may lack its grants.
    pub fn outline(path: impl AsRef<Path>, config: &Config) -> Result<PluginOutline> {
        let source = resolve(&[path])?.remove(0);
        let failed = |reason: String| PluginError::Load { origin: source.to_string(), reason };
        let bytes = source.read().map_err(|error| failed(error.to_string()))?;
        let settings = config.settings.plugins.get(&source.name).cloned().unwrap_or_default();
        let sandbox = Sandbox::new().map_err(|error| PluginError::Host(error.to_string()))?;
        // Outside a pool, the compiler would start rayon's global one.
        let outline = worker_pool(0)?.install(|| {
            if is_python_source(&bytes) {
                let options = python_options(source.folder(), &settings, &|_| ());
                sandbox.outline_python(&bytes, &options, &settings.config, settings.limits(), settings.files.clone())
            } else {
                sandbox.outline(&bytes, &settings.config, settings.limits())
            }
        });
        let outline = outline.map_err(|error| failed(error.to_string()))?;
        Ok(PluginOutline {
            name: source.name,
            sha256: outline.sha256,
            bytes: bytes.len(),
            exports: outline.exports,
            imports: outline.imports,
            info: outline.info,
        })
    }

    /// What it provides and needs.
    pub fn info(&self) -> &Info {
        self.loaded().info()
    }

    /// What a user should be told about the settings, though the plugin loaded.
    pub fn warnings(&self) -> &[String] {
        self.plugins.warnings()
    }

    /// Checks every case, and then scores each one's `completion`. The outcomes are in the order of the cases.
    ///
    /// A groupwise reward gets neighbouring cases with the same task as one group.
    pub fn score(&self, cases: Vec<Case>) -> Result<Vec<Outcome>> {
        let mut groups = Vec::new();
        let mut cases = cases.into_iter().peekable();
        while let Some(Case { path, row }) = cases.next() {
            let mut grouper = Grouper::new(&path, &self.plugins, &self.settings)?;
            grouper.add(row)?;
            while let Some(case) = cases.next_if(|case| case.path == path) {
                grouper.add(case.row)?;
            }
            groups.append(&mut grouper.groups);
        }
        let score = |CompletionGroup { task, rollouts, .. }: &CompletionGroup| {
            self.loaded().component.evaluate(&task.unpack(), rollouts)
        };
        Ok(groups.iter().flat_map(score).collect())
    }

    /// The case's task, as a run would give it to an environment.
    pub fn episode_task(&self, case: Case) -> Result<Task> {
        let reader = TaskReader::new(&self.settings.dataset, &named_columns(&self.settings.eval, &self.plugins))?;
        let task = task_of(case.row, &case.path, &self.plugins, &reader)?;
        Ok(prompt::for_environment(task, &self.settings.dataset, ModelKind::without_loading(&self.settings.policy)))
    }

    /// A fresh instance for [`run_episode`](crate::run_episode). It fails at its reset if the plugin is no environment.
    pub fn episode(&self, seed: u64) -> Box<dyn Environment> {
        Box::new(self.loaded().component.episode(seed))
    }

    fn loaded(&self) -> &LoadedPlugin {
        self.plugins.iter().next().expect("loading checks that there is one")
    }
}
