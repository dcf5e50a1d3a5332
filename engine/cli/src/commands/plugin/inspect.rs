//! `engine plugin inspect`: what a component says of itself.

use std::path::PathBuf;

use anyhow::Result;
use rollout_engine::{Plugin, printable};

use super::source::{PluginSource, is_builtin};
use crate::output::{print_result, report};
use crate::settings::SettingsArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm or .py file, a project's folder that has been built, or builtin:NAME
    plugin: PathBuf,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(Args { plugin, settings }: Args) -> Result<()> {
    let source = (!is_builtin(&plugin)).then(|| PluginSource::open(&plugin)).transpose()?;
    let component = source.filter(|source| !source.loads_as_it_is()).map_or(Ok(plugin), |source| source.component())?;
    let outline = Plugin::outline(&component, &settings.builder()?.build()?)?;
    let name = outline.name;
    let list = |items: &[String]| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
    let mut rows =
        vec![("name", name.clone()), ("sha256", outline.sha256), ("size", format!("{} bytes", outline.bytes))];
    rows.extend([("exports", list(&outline.exports)), ("imports", list(&outline.imports))]);
    match outline.info {
        Ok(info) => rows.extend([
            ("package", format!("{} {}", info.name, info.version)),
            ("provides", list(&info.provides)),
            ("needs", list(&info.needs)),
            ("columns", list(&info.columns)),
        ]),
        Err(failure) => report(&format!(
            "warning: the plugin does not describe itself with these settings: {failure}. \
             Give it its own with --set plugins.{name}.config.KEY=VALUE"
        )),
    }
    Ok(rows.iter().try_for_each(|(label, value)| print_result(&format!("{label:<9} {}", printable(value))))?)
}
