//! What differs between two sets of plugins.

use std::fmt;

use crate::scoring::{LoadedPlugin, Plugins};

/// A plugin that was added or removed, or whose component or settings changed. `Display` says which.
#[derive(Clone, Debug)]
pub struct PluginSwap {
    /// The first step that is scored the new way, counted from 1.
    pub step: u64,
    pub plugin: String,
    /// The component's SHA-256 until now. `None` if the plugin is new.
    pub old_sha256: Option<String>,
    /// Its SHA-256 from now on. `None` if the plugin was removed.
    pub new_sha256: Option<String>,
    new_settings: Vec<String>,
}

impl fmt::Display for PluginSwap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = match (&self.old_sha256, &self.new_sha256) {
            (_, None) => vec!["is removed".to_owned()],
            (None, Some(new)) => vec![format!("is added, as version {new:.12}")],
            (Some(old), Some(new)) if old != new => vec![format!("is swapped from version {old:.12} to {new:.12}")],
            _ => Vec::new(),
        };
        if !self.new_settings.is_empty() {
            parts.push(format!("has {}", self.new_settings.join(", ")));
        }
        write!(formatter, "from step {}, the plugin `{}` {}", self.step, self.plugin, parts.join(" and "))
    }
}

pub(crate) fn changes(old: &Plugins, new: &Plugins, step: u64) -> Vec<PluginSwap> {
    let names = old.iter().chain(new.iter().filter(|plugin| old.get(plugin.name()).is_none())).map(LoadedPlugin::name);
    let swaps = names.map(|name| {
        let (old, new) = (old.get(name), new.get(name));
        PluginSwap {
            step,
            plugin: name.to_owned(),
            old_sha256: old.map(|plugin| plugin.sha256().to_owned()),
            new_sha256: new.map(|plugin| plugin.sha256().to_owned()),
            new_settings: old.zip(new).map(|(old, new)| new_settings(old, new)).unwrap_or_default(),
        }
    });
    swaps.filter(|swap| swap.old_sha256 != swap.new_sha256 || !swap.new_settings.is_empty()).collect()
}

fn new_settings(old: &LoadedPlugin, new: &LoadedPlugin) -> Vec<String> {
    let (old, new) = (old.settings().to_json(), new.settings().to_json());
    let fields = new.as_object().into_iter().flatten();
    fields.filter(|(key, value)| old[key] != **value).map(|(key, value)| format!("{key} = {value}")).collect()
}
