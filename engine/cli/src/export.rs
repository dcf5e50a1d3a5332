//! `engine export`: writes a run's result as one model.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rollout_engine::internal::printable;
use rollout_engine::internal::trained::{Export, Exported, RetainedUpdate, export};

use crate::{print_result, report};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, or an adapter's folder or name on the hub
    run: PathBuf,
    /// The folder to write [default: RUN/merged, or RUN/merged-step-N for a checkpoint, or NAME-merged for OWNER/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The base model [default: the one that the adapter names]
    #[arg(long)]
    model: Option<String>,
    /// The type of the weights. float32 is exact, but only for a program that loads it in f32
    #[arg(long, default_value = "bfloat16", value_parser = ["bfloat16", "float32"])]
    dtype: String,
}

pub fn execute(args: Args) -> Result<()> {
    let out = args.out.unwrap_or_else(|| default_folder(&args.run));
    let in_f32 = args.dtype == "float32";
    let Exported { kept, prompt_settings } =
        export(Export { source: args.run, out: out.clone(), model: args.model, in_f32 })?;
    report(&describe(kept, in_f32));
    if !prompt_settings.is_empty() {
        let names = prompt_settings.join("` and `");
        report(&format!("the run's prompts were made with `{names}`: apply the same to each request"));
    }
    Ok(print_result(&printable(&out.to_string_lossy()))?)
}

fn describe(kept: Option<RetainedUpdate>, in_f32: bool) -> String {
    let Some(kept) = kept else {
        return "the share of the update that is kept is unknown without the base model".into();
    };
    if kept.is_empty() {
        return "there is no update to keep: the result is its base model".into();
    }
    let share = format!("the export keeps {:.1}% of the update", 100.0 * kept.share());
    if !in_f32 {
        return share;
    }
    let in_bf16 = 100.0 * kept.share_in_bf16();
    format!("{share}, and {in_bf16:.1}% if it is loaded in bf16. For a server, export it without --dtype")
}

/// Never inside a checkpoint, which its run may delete.
fn default_folder(source: &Path) -> PathBuf {
    // A folder OWNER/NAME would hide the repository of that name.
    if let Some(name) = source.file_name().filter(|_| !source.exists()) {
        return format!("{}-merged", name.display()).into();
    }
    let checkpoint =
        source.ancestors().take(2).find(|path| path.parent().is_some_and(|parent| parent.ends_with("checkpoints")));
    match checkpoint.and_then(|path| Some((path.parent()?.parent()?, path.file_name()?))) {
        Some((run, step)) => run.join(format!("merged-{}", step.display())),
        None => source.join("merged"),
    }
}
