//! `engine init`: a project that runs as it is.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rollout_engine::builtin_plugin;

use crate::error::UsageError;
use crate::output::print_result;
use crate::settings::DEFAULT_FILE;

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    dir: PathBuf,
    /// What to start from
    #[arg(long, value_enum, default_value_t = Recipe::Quickstart)]
    recipe: Recipe,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Recipe {
    /// A 135M model learns to repair SQL, in minutes on a CPU
    Quickstart,
    /// Think, then explain: format and coherence rewards on open questions
    Reasoning,
    /// Repair joins and filters, judged by running the query
    Sql,
    /// Turn a description of creases into folds
    Origami,
    /// Act in a role, and forecast the next event of a timeline
    Forecast,
    /// Find and mend the cause of an outage, over many turns
    Incident,
}

struct Contents {
    settings: &'static str,
    plugins: &'static [&'static str],
    /// A file's name and text.
    data: Option<(&'static str, &'static str)>,
}

impl Recipe {
    fn contents(self) -> Contents {
        let without_data = |settings, plugins| Contents { settings, plugins, data: None };
        match self {
            Self::Quickstart => without_data(include_str!("../../recipes/quickstart.toml"), &["sql"]),
            Self::Sql => without_data(include_str!("../../recipes/sql.toml"), &["sql"]),
            Self::Origami => without_data(include_str!("../../recipes/origami.toml"), &["fold"]),
            Self::Forecast => without_data(include_str!("../../recipes/forecast.toml"), &["forecast"]),
            Self::Incident => without_data(include_str!("../../recipes/incident.toml"), &["incident"]),
            Self::Reasoning => Contents {
                settings: include_str!("../../recipes/reasoning.toml"),
                plugins: &["format", "coherence"],
                data: Some(("questions.jsonl", include_str!("../../recipes/reasoning.jsonl"))),
            },
        }
    }
}

pub fn execute(Args { dir, recipe }: Args) -> Result<()> {
    let Contents { settings, plugins, data } = recipe.contents();
    let rewards = dir.join("rewards");
    let mut files = vec![(dir.join(DEFAULT_FILE), settings.as_bytes())];
    files.extend(data.map(|(name, text)| (dir.join(name), text.as_bytes())));
    for name in plugins {
        let component = builtin_plugin(name).with_context(|| format!("this build lacks the plugin {name}"))?;
        files.push((rewards.join(format!("{name}.wasm")), component));
    }

    // A file that is already as we would write it is fine, so that the command can be repeated.
    let is_taken = |(path, bytes): &&(PathBuf, &[u8])| {
        path.symlink_metadata().is_ok() && fs::read(path).ok().as_deref() != Some(bytes)
    };
    if let Some((path, _)) = files.iter().find(is_taken) {
        return Err(UsageError(format!("{} already exists. Choose another folder, or move it", path.display())).into());
    }
    fs::create_dir_all(&rewards)
        .map_err(|cause| UsageError(format!("cannot make the folder {}: {cause}", rewards.display())))?;
    for (path, bytes) in &files {
        fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        print_result(&format!("wrote {}", path.display()))?;
    }
    Ok(print_result(&format!("To train, go to {} and run: engine run", dir.display()))?)
}
