//! One plugin's newest good version.

use std::sync::Arc;
use std::time::Instant;

use super::trial::{self, Recent};
use super::watched_file::{Content, WatchedFile};
use crate::config::PluginSettings;
use crate::plugins::loader::Loader;
use crate::plugins::set::LoadedPlugin;
use crate::plugins::sources::Source;

/// What a version is built and tried with.
pub(super) struct ReloadContext {
    pub loader: Loader,
    pub recent: Vec<Recent>,
}

pub(super) struct Slot {
    pub source: Source,
    pub missing_since: Option<Instant>,
    /// About the last change, and not yet given.
    pub warning: Option<String>,
    /// Whether its file came into a watched folder during the run. Nobody has vouched for such a file.
    pub has_appeared: bool,
    /// A built-in plugin has none.
    file: Option<WatchedFile>,
    /// From the file or from the API, whichever spoke last.
    wanted: Content,
    /// As asked for. `good` has others if these were refused.
    settings: PluginSettings,
    good: Option<Arc<LoadedPlugin>>,
}

impl Slot {
    pub fn new(source: Source, loaded: Option<Arc<LoadedPlugin>>) -> Self {
        let file = source.path().map(|path| WatchedFile::new(path.to_owned()));
        let builtin = file.is_none().then(|| source.read().ok()).flatten();
        let off = || PluginSettings { enabled: false, ..PluginSettings::default() };
        Self {
            source,
            missing_since: None,
            warning: None,
            has_appeared: false,
            file,
            wanted: builtin.map_or(Content::Missing, Content::Bytes),
            settings: loaded.as_ref().map_or_else(off, |plugin| plugin.settings().clone()),
            good: loaded,
        }
    }

    /// The version to score with, if there is one and the plugin is enabled.
    pub fn version(&self) -> Option<&Arc<LoadedPlugin>> {
        self.good.as_ref().filter(|_| self.settings.enabled)
    }

    /// Catches up with the file and with `settings`. Each change is tried once.
    pub fn refresh(&mut self, settings: &PluginSettings, context: &ReloadContext) {
        let content = self.file.as_mut().filter(|_| settings.enabled).and_then(WatchedFile::poll);
        if content.is_none() && *settings == self.settings {
            return;
        }
        if let Some(content) = content {
            self.missing_since = (content == Content::Missing).then(Instant::now);
            self.wanted = content;
        }
        self.settings = settings.clone();
        self.warning = None;
        if !settings.enabled {
            return;
        }
        let outcome = match self.wanted.clone() {
            Content::Bytes(bytes) => self.accept(bytes, context),
            Content::Missing => Err("the file is missing".to_owned()),
            Content::Unreadable(reason) => Err(reason),
        };
        let Err(reason) = outcome else { return };
        let Some(old) = self.good.as_ref().map(|plugin| Arc::clone(plugin.bytes())) else {
            self.warning = Some(format!("cannot add the plugin {}: {reason}", self.source));
            return;
        };
        // A bad file must not hold back a new weight or config. If those are refused too, the warning covers it.
        if self.wanted != Content::Bytes(Arc::clone(&old)) {
            let _ = self.accept(old, context);
        }
        self.warning = Some(format!("keeping the old version of the plugin {}: {reason}", self.source));
    }

    /// Takes a component from the API. It stays until the file changes.
    pub fn offer(&mut self, bytes: Arc<[u8]>, context: &ReloadContext) -> Result<String, String> {
        if !self.settings.enabled {
            return Err("it is switched off".to_owned());
        }
        let sha256 = self.accept(Arc::clone(&bytes), context)?;
        self.wanted = Content::Bytes(bytes);
        self.missing_since = None;
        Ok(sha256)
    }

    /// Makes `bytes`, with the present settings, the good version. Gives its hash, or why it is refused.
    fn accept(&mut self, bytes: Arc<[u8]>, ReloadContext { loader, recent }: &ReloadContext) -> Result<String, String> {
        if self.has_appeared && !self.settings.sandbox {
            return Err("`sandbox = false` is only for a file that the run started with".to_owned());
        }
        let old = self.good.as_deref();
        let same_component = old.filter(|old| *old.bytes() == bytes).and_then(|old| old.reweighted(&self.settings));
        let new = match same_component {
            Some(new) => new,
            None => {
                let new = loader.load(&self.source.name, self.source.folder(), bytes, &self.settings);
                let new = new.map_err(|error| error.to_string())?;
                if let Some(old) = old.filter(|old| old.info().is_environment()) {
                    trial::check_environment(&new, old, recent)?;
                } else if !new.info().is_reward() {
                    return Err(
                        "it gives no reward, and a run's tasks and environment are chosen at its start".to_owned()
                    );
                }
                let applies = !new.info().is_reward() || loader.workers.install(|| trial::check(&new, old, recent))?;
                let applies_to_none = (!applies).then(|| {
                    format!("the plugin `{}` applies to none of the recent tasks. {}", new.name(), new.columns_read())
                });
                self.warning =
                    applies_to_none.into_iter().chain(new.warnings()).reduce(|all, next| format!("{all}; {next}"));
                new
            }
        };
        Ok(self.good.insert(Arc::new(new)).sha256().to_owned())
    }
}
