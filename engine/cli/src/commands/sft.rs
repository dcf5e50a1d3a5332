//! `engine sft`: a run with supervised steps alone.

use anyhow::Result;
use rollout_engine::ProcessGroup;

use super::run::RunArgs;
use crate::settings::with_flag;

/// There is only one phase that these can mean.
const OWN_SETTINGS: [(&str, &str); 7] = [
    ("max_steps", "sft.steps"),
    ("num_train_epochs", "sft.num_train_epochs"),
    ("learning_rate", "sft.learning_rate"),
    ("data_subset", "sft.data_subset"),
    ("data_split", "sft.data_split"),
    // These are no settings, and their advice differs from GRPO's.
    ("per_device_train_batch_size", "sft.per_device_train_batch_size"),
    ("gradient_accumulation_steps", "sft.gradient_accumulation_steps"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Chats, or prompts with completions [default: `sft.data`, or else the plugins' demonstrations]
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// How many steps to train [default: one pass through the data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    #[command(flatten)]
    run: RunArgs,
}

pub fn execute(mut args: Args, ranks: ProcessGroup) -> Result<()> {
    args.run.config.rename(&OWN_SETTINGS);
    let builder = args.run.builder()?.set("sft", "{}")?.set("max_steps", "0")?;
    let builder = with_flag(builder, "sft.data", args.data.as_deref())?;
    let builder = with_flag(builder, "sft.steps", args.steps.map(|steps| steps.to_string()).as_deref())?;
    args.run.train(builder, ranks)
}
