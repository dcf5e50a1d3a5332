//! The `[plugins.*]` tables, as the settings file now has them.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use crate::Config;
use crate::config::{PluginSettings, Settings};

/// Half a settings file is often valid, so a change counts once it has stood for this long.
const QUIET: Duration = Duration::from_millis(100);

pub(super) struct WatchedSettings {
    config: Config,
    pub plugins: BTreeMap<String, PluginSettings>,
    /// What is wrong with the file as it stands.
    pub problem: Option<String>,
}

impl WatchedSettings {
    pub fn new(config: Config) -> Self {
        Self { plugins: config.settings.plugins.clone(), problem: None, config }
    }

    pub fn poll(&mut self) {
        let settings = match self.config.reread() {
            Ok(settings) => settings,
            Err(error) => {
                // A warning is one line, and the TOML parser draws the place between its first line and its last.
                let error = error.to_string();
                let mut lines = error.lines();
                let cause = lines.next().into_iter().chain(lines.last()).collect::<Vec<_>>().join(": ");
                self.problem = Some(format!("the plugins keep their settings, since the file cannot be used: {cause}"));
                return;
            }
        };
        self.problem = self.fixed_keys_changed(&settings);
        if settings.plugins != self.plugins {
            thread::sleep(QUIET);
            if self.config.reread().is_ok_and(|again| again.plugins == settings.plugins) {
                self.plugins = settings.plugins;
            }
        }
    }

    fn fixed_keys_changed(&self, settings: &Settings) -> Option<String> {
        let [old, new] = [&self.config.settings, settings].map(|it| serde_json::to_value(it).unwrap_or_default());
        let changed = new.as_object()?.iter().filter(|(key, value)| *key != "plugins" && old[key] != **value);
        let keys: Vec<String> = changed.map(|(key, _)| format!("`{key}`")).collect();
        let warning = format!("this run ignores the change to {}: only [plugins.*] is reloaded", keys.join(", "));
        (!keys.is_empty()).then_some(warning)
    }
}
