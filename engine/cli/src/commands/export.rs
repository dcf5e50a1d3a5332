//! `engine export`: writes a run's result as one model.

use std::path::PathBuf;

use anyhow::Result;
use rollout_engine::settings::Dtype;
use rollout_engine::{Export, RetainedUpdate};

use crate::output::{print_result, printable_path, report};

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
    let dtype = if args.dtype == "float32" { Dtype::Float32 } else { Dtype::Bfloat16 };
    let mut export = Export::new(args.run).dtype(dtype);
    if let Some(folder) = args.out {
        export = export.output_dir(folder);
    }
    if let Some(model) = args.model {
        export = export.base_model(model);
    }
    let exported = export.run()?;
    report(&describe(exported.retained_update, dtype));
    if !exported.prompt_settings.is_empty() {
        let names = exported.prompt_settings.join("` and `");
        report(&format!("the run's prompts were made with `{names}`: apply the same to each request"));
    }
    Ok(print_result(&printable_path(&exported.output_dir))?)
}

fn describe(retained: Option<RetainedUpdate>, dtype: Dtype) -> String {
    let Some(retained) = retained else {
        return "the share of the update that is kept is unknown without the base model".into();
    };
    if retained.is_empty() {
        return "there is no update to keep: the result is its base model".into();
    }
    let share = format!("the export keeps {:.1}% of the update", 100.0 * retained.share());
    if dtype != Dtype::Float32 {
        return share;
    }
    let in_bf16 = 100.0 * retained.share_in_bf16();
    format!("{share}, and {in_bf16:.1}% if it is loaded in bf16. For a server, export it without --dtype")
}
