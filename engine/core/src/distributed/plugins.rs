//! Gives the other ranks rank 0's plugins, so that they need no file of them.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::process_group::{Command, ProcessGroup};
use crate::config::PluginSettings;
use crate::plugins::{LoadedPlugin, Loader, Plugins};
use crate::{Error, Result};

/// A plugin without its component, which is sent only to ranks that lack it.
#[derive(PartialEq, Deserialize, Serialize)]
struct PluginHeader {
    name: String,
    sha256: String,
    /// That of its file on rank 0, where a Python file's packages are looked for.
    folder: PathBuf,
    /// As TOML.
    settings: String,
}

/// Plugins as a rank has received them, before it loads them.
pub(crate) struct ReceivedPlugins(Vec<(PluginHeader, Arc<[u8]>)>);

/// Returns once all ranks score with the `new` versions.
pub(crate) fn replace_on_followers(ranks: &ProcessGroup, old: &Plugins, new: &Plugins) -> Result<()> {
    if ranks.size() == 1 || headers(old)? == headers(new)? {
        return Ok(());
    }
    ranks.command(Command::ReplacePlugins)?;
    send_plugins(ranks, new, Some(old))?;
    ranks.gather::<()>().map(drop)
}

/// The other ranks answer with [`ReceivedPlugins::receive`], knowing the same plugins.
pub(crate) fn send_plugins(ranks: &ProcessGroup, plugins: &Plugins, known: Option<&Plugins>) -> Result<()> {
    ranks.broadcast(&headers(plugins)?)?;
    for plugin in plugins.iter().filter(|plugin| known_component(known, plugin.sha256()).is_none()) {
        ranks.broadcast_bytes(plugin.bytes());
    }
    Ok(())
}

impl ReceivedPlugins {
    pub fn receive(ranks: &ProcessGroup, known: Option<&Plugins>) -> Result<Self> {
        let mut plugins = Vec::new();
        for header in ranks.receive::<Vec<PluginHeader>>()? {
            let component = match known_component(known, &header.sha256) {
                Some(component) => Arc::clone(component),
                None => ranks.receive_bytes()?.into(),
            };
            plugins.push((header, component));
        }
        Ok(Self(plugins))
    }

    /// A `known` plugin is not loaded again if only its weight, or the like, has changed.
    pub fn load(self, loader: &Loader, known: Option<&Plugins>) -> Result<Plugins> {
        let mut loaded = Vec::new();
        for (PluginHeader { name, sha256, folder, settings }, component) in self.0 {
            let settings: PluginSettings = toml::from_str(&settings).map_err(|error| other_build(error.message()))?;
            let same = known.and_then(|known| known.get(&name)).filter(|plugin| plugin.sha256() == sha256);
            let plugin = match same.and_then(|same| same.reweighted(&settings)) {
                Some(reweighted) => reweighted,
                None => loader
                    .load(&name, &folder, component, &settings)
                    .map_err(|error| error.context(&format!("cannot load the plugin `{name}`")))?,
            };
            loaded.push(Arc::new(plugin));
        }
        Ok(Plugins::new(loaded, Vec::new()))
    }
}

/// For settings of rank 0's that this rank cannot read.
pub(crate) fn other_build(problem: &str) -> Error {
    Error::Engine(format!("cannot read rank 0's settings: {problem}. All ranks must run the same build"))
}

fn known_component<'a>(known: Option<&'a Plugins>, sha256: &str) -> Option<&'a Arc<[u8]>> {
    known?.iter().find(|plugin| plugin.sha256() == sha256).map(LoadedPlugin::bytes)
}

fn headers(plugins: &Plugins) -> Result<Vec<PluginHeader>> {
    let header = |plugin: &LoadedPlugin| {
        let settings = toml::to_string(plugin.settings()).map_err(|error| Error::bad_plugin(error.to_string()))?;
        let folder = plugin.folder.to_string_lossy().into_owned().into();
        Ok(PluginHeader { name: plugin.name().to_owned(), sha256: plugin.sha256().to_owned(), folder, settings })
    };
    plugins.iter().map(header).collect()
}
