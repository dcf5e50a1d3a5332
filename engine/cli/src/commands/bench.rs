//! `engine bench`: times the step that `engine run` makes. It reads neither `engine.toml` nor `ENGINE_*`.

use anyhow::Result;
use clap::ValueEnum;
use rollout_engine::{Benchmark, BenchmarkReport, Config, ProcessGroup, RandomPrompts};
use serde_json::{Map, json};

use crate::output::print_result;
use crate::progress::Progress;
use crate::settings::{Overrides, with_flag};

/// After a space, each is one token in the usual vocabularies.
const WORDS: [&str; 20] = [
    "the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "with", "was", "on", "be", "by", "at", "this",
    "from", "or", "an",
];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Workload::PromptHeavy)]
    workload: Workload,
    /// A name on the Hugging Face hub, or a folder [default: the quickstart's]
    #[arg(long)]
    model: Option<String>,
    /// bfloat16 or float32 [default: bfloat16]
    #[arg(long)]
    dtype: Option<String>,
    /// Tokens in a prompt, or in an episode's opening [default: the workload's]
    #[arg(long, value_name = "N")]
    prompt_tokens: Option<u32>,
    /// Prompts per step
    #[arg(long, default_value_t = 2)]
    prompts: usize,
    /// Completions per prompt
    #[arg(long, default_value_t = 8)]
    group: usize,
    /// Timed steps, after one warm-up
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    steps: u16,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Prompts of 256 tokens, completions of 64
    PromptHeavy,
    /// Prompts of 64 tokens, completions of 256
    DecodeHeavy,
    /// Prompts of 1,536 tokens, completions of 64
    LongPrompt,
    /// Episodes that open with 256 tokens, and have 4 replies of 32 with observations of 64 between them
    MultiTurn,
}

/// The replies in an episode of `multi-turn`, and the tokens between two of them.
const TURNS: usize = 4;
const OBSERVATION_TOKENS: usize = 64;

impl Workload {
    fn prompt_tokens(self) -> u32 {
        match self {
            Self::PromptHeavy | Self::MultiTurn => 256,
            Self::DecodeHeavy => 64,
            Self::LongPrompt => 1536,
        }
    }

    fn completion_tokens(self) -> usize {
        match self {
            Self::PromptHeavy | Self::LongPrompt => 64,
            Self::DecodeHeavy => 256,
            Self::MultiTurn => 32,
        }
    }
}

pub fn execute(args: Args, ranks: ProcessGroup) -> Result<()> {
    let mut builder = Config::builder().with(|settings| {
        settings.max_completion_length(args.workload.completion_tokens()).max_turns(TURNS);
        settings.prompts_per_step(args.prompts).num_generations(args.group);
        // The default of TRL, so that a random reward leaves the model as it is on both sides of a comparison.
        settings.learning_rate(1e-6);
    })?;
    builder = with_flag(builder, "model", args.model.as_deref())?;
    builder = with_flag(builder, "dtype", args.dtype.as_deref())?;
    builder = args.overrides.apply(builder)?.with(|settings| {
        settings.max_steps(u64::from(args.steps) + 1);
    })?;
    let config = builder.build()?;

    let words = args.prompt_tokens.unwrap_or(args.workload.prompt_tokens());
    let prompts = RandomPrompts::new(&WORDS, words as usize);
    let mut progress = Progress::new();
    let mut benchmark = Benchmark::new(config, prompts).ranks(ranks).subscribe(move |event| progress.show(event));
    if args.workload == Workload::MultiTurn {
        benchmark = benchmark.episodes(OBSERVATION_TOKENS);
    }
    let BenchmarkReport { steps, peak_gpu_bytes, .. } = benchmark.run()?;

    let timed = |name: &str| median(steps[1..].iter().map(|metrics| metrics[name]).collect());
    let phases = steps[0].keys().filter_map(|name| Some((name.strip_prefix("time/")?.to_owned(), json!(timed(name)))));
    let result = json!({
        "workload": args.workload.to_possible_value().as_ref().map(|value| value.get_name()),
        "step_tokens": timed("step_tokens"),
        "completion_tokens": timed("completions/min_length"),
        "step_seconds": timed("step_time"),
        "all_steps": steps.iter().map(|metrics| metrics["step_time"]).collect::<Vec<_>>(),
        "phase_seconds": phases.collect::<Map<_, _>>(),
        "peak_rss_mib": peak_rss_mib(),
        "peak_gpu_mib": peak_gpu_bytes.map(|bytes| bytes >> 20),
    });
    Ok(print_result(&result.to_string())?)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Only Linux tells.
fn peak_rss_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? / 1024)
}
