//! `engine bench`: times the step that `engine run` makes. It reads neither `engine.toml` nor `ENGINE_*`.

use std::collections::BTreeMap;
use std::sync::mpsc;

use anyhow::Result;
use clap::ValueEnum;
use rollout_engine::ProcessGroup;
use rollout_engine::{Config, Event, internal};
use serde_json::{Map, json};

use crate::print_result;
use crate::progress::Progress;
use crate::settings::{Overrides, with_flag};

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
    /// Tokens in a prompt [default: the workload's]
    #[arg(long, value_name = "N")]
    prompt_tokens: Option<u32>,
    /// Prompts per step
    #[arg(long, default_value_t = 2)]
    prompts: u32,
    /// Completions per prompt
    #[arg(long, default_value_t = 8)]
    group: u32,
    /// Timed steps, after one warm-up
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    steps: u16,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// Prompts of 256 tokens, completions of 64
    PromptHeavy,
    /// Prompts of 64 tokens, completions of 256
    DecodeHeavy,
}

pub fn execute(args: Args, ranks: ProcessGroup) -> Result<()> {
    let (prompt_words, completion_tokens) = match args.workload {
        Workload::PromptHeavy => (256, 64),
        Workload::DecodeHeavy => (64, 256),
    };
    let mut builder = Config::builder()
        .set("max_completion_length", &completion_tokens.to_string())?
        .set("prompts_per_step", &args.prompts.to_string())?
        .set("num_generations", &args.group.to_string())?
        // The default of TRL, so that a random reward leaves the model as it is on both sides of a comparison.
        .set("learning_rate", "1e-6")?;
    builder = with_flag(builder, "model", args.model.as_deref())?;
    builder = with_flag(builder, "dtype", args.dtype.as_deref())?;
    let config = args.overrides.apply(builder)?.set("max_steps", &(u32::from(args.steps) + 1).to_string())?.build()?;

    let (mut progress, (sender, receiver)) = (Progress::new(), mpsc::channel());
    let peak_gpu_bytes =
        internal::bench(config, ranks, args.prompt_tokens.map_or(prompt_words, u64::from), move |event| {
            progress.show(event);
            if let Event::Stepped(report) = event {
                sender.send(report.metrics.clone()).expect("the receiver outlives the benchmark");
            }
        })?;
    let steps: Vec<BTreeMap<String, f64>> = receiver.try_iter().collect();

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
