//! `engine generate`: prompts a model.

use std::io::{IsTerminal, stdout};

use anyhow::Result;
use rollout_engine::internal::trained::{Prompting, generate};

use crate::progress::Progress;
use crate::settings::{ModelArgs, SettingsArgs, with_flag};
use crate::{print_result, print_verbatim};

#[derive(clap::Args)]
pub struct Args {
    /// The user's message, or the one column that prompt_template reads
    prompt: String,
    #[command(flatten)]
    model: ModelArgs,
    /// The most tokens in the reply [default: max_completion_length]
    #[arg(long, value_name = "N")]
    max_tokens: Option<String>,
    /// Take the likeliest token each time
    #[arg(long)]
    greedy: bool,
    /// Continue the prompt as plain text, with no chat template
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(args: Args) -> Result<()> {
    let builder = args.settings.builder()?;
    let config = args.model.build(with_flag(builder, "max_completion_length", args.max_tokens.as_deref())?)?;
    let (asked, mut progress) =
        (Prompting { prompt: args.prompt, raw: args.raw, greedy: args.greedy }, Progress::new());
    let reply = generate(config, asked, move |event| progress.show(event))?;
    // A terminal would obey control characters. A pipe gets the text as it is.
    Ok(if stdout().is_terminal() { print_result(&reply) } else { print_verbatim(&reply) }?)
}
