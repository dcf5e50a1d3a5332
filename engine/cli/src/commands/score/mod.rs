//! `engine score`: a line of JSON for each ready-made completion.

mod file;
mod stream;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rollout_engine::settings::PluginSettings;
use rollout_engine::{ConfigBuilder, Outcome};
use serde_json::{Map, Value, json};

use crate::error::UsageError;
use crate::settings::ConfigArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Rows with a `completion` (JSONL, JSON, CSV, TSV, Parquet or hf:OWNER/NAME), a run's samples.jsonl, or - to
    /// answer each line of standard input as it comes
    file: PathBuf,
    #[command(flatten)]
    config: ConfigArgs,
    /// Sets a key of a plugin's table, or else of its `config`. With this, the Python module needs no list of the keys
    #[arg(long, hide = true, value_name = "NAME.KEY=VALUE")]
    set_plugin: Vec<String>,
}

pub fn execute(args: Args) -> Result<()> {
    let config =
        args.set_plugin.iter().try_fold(args.config.builder()?, |builder, it| set_plugin(builder, it))?.build()?;
    if args.file == Path::new("-") { stream::serve(&config) } else { file::score(&args.file, &config) }
}

fn set_plugin(builder: ConfigBuilder, assignment: &str) -> Result<ConfigBuilder> {
    let parts = assignment.split_once('=').and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
    let ((plugin, key), value) = parts.ok_or_else(|| UsageError("write --set-plugin as NAME.KEY=VALUE".into()))?;
    let refusal = serde_json::from_value::<PluginSettings>(json!({key: null})).err();
    let is_own = refusal.is_some_and(|refusal| refusal.to_string().starts_with("unknown field"));
    let table = if is_own { ".config" } else { "" };
    Ok(builder.set(&format!("plugins.\"{plugin}\"{table}.{key}"), value)?)
}

fn outcome_json(outcome: &Outcome) -> Value {
    let score = outcome.score();
    let metrics = score.iter().flat_map(|score| &score.metrics);
    json!({
        "value": outcome.value(),
        "metrics": metrics.map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
        "note": score.and_then(|score| score.note.as_ref()),
        "error": outcome.failure(),
    })
}
