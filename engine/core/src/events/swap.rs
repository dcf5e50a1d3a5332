//! A change of plugins between two steps.

use std::fmt;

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
    pub(crate) new_settings: Vec<String>,
    /// False if only limits or grants changed, so that rewards from before and after still compare.
    pub(crate) changes_scores: bool,
}

impl PluginSwap {
    /// What changed, without when.
    pub(crate) fn change(&self) -> String {
        let mut parts = match (&self.old_sha256, &self.new_sha256) {
            (_, None) => vec!["is removed".to_owned()],
            (None, Some(new)) => vec![format!("is added, as version {new:.12}")],
            (Some(old), Some(new)) if old != new => vec![format!("is swapped from version {old:.12} to {new:.12}")],
            _ => Vec::new(),
        };
        if !self.new_settings.is_empty() {
            parts.push(format!("has {}", self.new_settings.join(", ")));
        }
        format!("the plugin `{}` {}", self.plugin, parts.join(" and "))
    }
}

impl fmt::Display for PluginSwap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "from step {}, {}", self.step, self.change())
    }
}
