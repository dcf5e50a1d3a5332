//! The flags that every command with settings shares, and the order in which settings override each other.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rollout_engine::{Config, ConfigBuilder, EnvironmentHost};

use crate::output::note;

pub const DEFAULT_FILE: &str = "engine.toml";

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Plugins: .py or .wasm files, folders of them, or builtin:NAME
    #[arg(long, num_args = 1.., value_name = "PLUGIN")]
    plugins: Vec<String>,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl ConfigArgs {
    pub fn builder(&self) -> Result<ConfigBuilder> {
        let builder = self.settings.builder()?;
        Ok(if self.plugins.is_empty() { builder } else { builder.plugins(&self.plugins) })
    }

    /// Has `--set KEY=` mean `--set TABLE.KEY=`, for each pair of names.
    pub fn rename(&mut self, names: &[(&str, &str)]) {
        for (key, _) in &mut self.settings.overrides.set {
            if let Some((_, meant)) = names.iter().find(|(given, _)| given == key) {
                *key = (*meant).to_owned();
            }
        }
    }
}

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// The settings file [default: engine.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl SettingsArgs {
    /// The file, then `ENGINE_*` variables, then these flags. A command adds its own flags last.
    pub fn builder(&self) -> Result<ConfigBuilder> {
        let file = self.config.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()));
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
        Ok(Config::builder().sources(file, variables, &self.overrides.set)?)
    }
}

#[derive(clap::Args)]
pub struct Overrides {
    /// Set any setting, such as learning_rate=1e-4 or plugins.sql.weight=2; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
}

impl Overrides {
    pub fn apply(&self, builder: ConfigBuilder) -> Result<ConfigBuilder> {
        Ok(builder.sources(None, [], &self.set)?)
    }
}

/// A model to use as it is.
#[derive(clap::Args)]
pub struct ModelArgs {
    /// A name on the Hugging Face hub, or a folder [default: the one that --adapter names, or else the setting]
    #[arg(long)]
    pub model: Option<String>,
    /// A LoRA adapter: its folder, a run folder that holds one, or a name on the Hugging Face hub
    #[arg(long, value_name = "DIR|NAME")]
    pub adapter: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct EnvironmentArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// The environment, if several of the plugins are one; play also takes an OpenEnv server's URL
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Rows to use as the environment's tasks, as in a run
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
}

impl EnvironmentArgs {
    pub fn load(&self) -> Result<EnvironmentHost> {
        let builder = with_flag(self.config.builder()?, "env", self.env.as_deref())?;
        let config = with_flag(builder, "data", self.data.as_deref())?.build()?;
        Ok(EnvironmentHost::load_with_notes(&config, note)?)
    }
}

/// Sets `key` to the text of a flag, if that was given.
pub fn with_flag(builder: ConfigBuilder, key: &str, value: Option<&str>) -> Result<ConfigBuilder> {
    Ok(match value {
        Some(value) => builder.set(key, value)?,
        None => builder,
    })
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as max_steps=10")?;
    Ok((key.to_owned(), value.to_owned()))
}
