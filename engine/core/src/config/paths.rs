//! Which settings are paths, and what they are relative to.

use std::path::Path;

use toml::Value;

use super::sections::dataset::hub_name;
#[cfg(feature = "train")]
use super::settings::Settings;

/// Makes a path that a file in `folder` gives usable from the working folder.
pub(super) fn rebase(key: &[String], value: &mut Value, folder: &Path) {
    let text = match value {
        Value::Array(items) => return items.iter_mut().for_each(|item| rebase(key, item, folder)),
        Value::String(text) if !text.is_empty() => text,
        _ => return,
    };
    let is_path = match key.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["data" | "eval_data"] | ["sft", "data" | "eval_data"] => hub_name(Path::new(text)).is_none(),
        ["adapter"] => text.starts_with('.') || folder.join(&text).parent().is_some_and(Path::is_dir),
        ["output_dir"] | ["plugins", _, "files"] => true,
        ["plugins", _, "python"] => text.contains('/'),
        ["plugin_paths"] => !text.starts_with("builtin:"),
        ["model"] | ["models", "embedding" | "entailment"] => text.starts_with('.') || folder.join(&text).is_dir(),
        _ => false,
    };
    if is_path {
        *text = folder.join(&text).to_string_lossy().into_owned();
    }
}

#[cfg(feature = "train")]
impl Settings {
    /// The same settings, usable from any folder.
    pub(crate) fn with_absolute_paths(&self) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let data = |path: &Path| if hub_name(path).is_some() { path.to_owned() } else { absolute(path) };
        let if_local = |name: &String| match Path::new(name) {
            path if path.exists() => absolute(path).to_string_lossy().into_owned(),
            _ => name.clone(),
        };
        let mut settings = self.clone();
        settings.policy.model = if_local(&self.policy.model);
        settings.policy.adapter =
            self.policy.adapter.clone().map(|path| if path.exists() { absolute(&path) } else { path });
        settings.models.embedding = if_local(&self.models.embedding);
        settings.models.entailment = if_local(&self.models.entailment);
        settings.plugin_paths = self.plugin_paths.iter().map(if_local).collect();
        settings.dataset.data = self.dataset.data.as_deref().map(data);
        settings.eval.eval_data = self.eval.eval_data.as_deref().map(data);
        if let Some(sft) = &mut settings.sft {
            sft.data = sft.data.as_deref().map(data);
            sft.eval_data = sft.eval_data.as_deref().map(data);
        }
        settings.output.output_dir = absolute(&self.output.output_dir);
        for plugin in settings.plugins.values_mut() {
            *plugin = plugin.with_absolute_paths();
        }
        settings
    }
}
