//! `engine generate`: prompts a model.

use std::io::{IsTerminal, stdout};

use anyhow::Result;
use rollout_engine::{Decoding, Generation, PromptFormat, StopReason};

use crate::output::{print_result, print_verbatim, report};
use crate::progress::Progress;
use crate::settings::{ModelArgs, SettingsArgs, with_flag};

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
    let config = with_flag(builder, "max_completion_length", args.max_tokens.as_deref())?.build()?;

    let mut progress = Progress::new();
    let mut generation = Generation::new(config, args.prompt).subscribe(move |event| progress.show(event));
    if let Some(model) = args.model.model {
        generation = generation.model(model);
    }
    if let Some(adapter) = args.model.adapter {
        generation = generation.adapter(adapter);
    }
    if args.greedy {
        generation = generation.decoding(Decoding::Greedy);
    }
    if args.raw {
        generation = generation.prompt_format(PromptFormat::Raw);
    }
    let completion = generation.run()?;
    if completion.stop_reason == StopReason::Length {
        report(&format!("the reply was cut off at {} tokens: see --max-tokens", completion.tokens));
    }
    // A terminal would obey control characters. A pipe gets the text as it is.
    let print = if stdout().is_terminal() { print_result } else { print_verbatim };
    Ok(print(&completion.text)?)
}
