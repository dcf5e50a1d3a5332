//! `engine eval`: scores a model on held-out tasks.

use anyhow::Result;
use rollout_engine::{Evaluator, ProcessGroup, TrainedTasks};

use crate::output::print_result;
use crate::progress::Progress;
use crate::settings::{ConfigArgs, ModelArgs, with_flag};
use crate::table;

/// The most that `eval_tasks` can be.
const ALL_TASKS: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Evaluate the rows that a run on this file holds out
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// Evaluate every row of this file that passes eval_filter
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    file: Option<String>,
    /// Also evaluate the tasks that the model or its adapter was trained on
    #[arg(long)]
    include_trained: bool,
    /// The environment to play: a plugin's name, or the address of an OpenEnv server
    #[arg(long, value_name = "NAME|URL")]
    env: Option<String>,
    /// Sampled completions for each task, and so the largest k of pass@k [default: num_generations_eval]
    #[arg(long, value_name = "N")]
    samples: Option<String>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn execute(args: Args, ranks: ProcessGroup) -> Result<()> {
    let flags = [
        ("data", args.data.as_deref()),
        ("eval_data", args.file.as_deref()),
        ("env", args.env.as_deref()),
        ("num_generations_eval", args.samples.as_deref()),
    ];
    let mut builder = args.config.builder()?;
    for (key, value) in flags {
        builder = with_flag(builder, key, value)?;
    }
    if args.file.is_some() {
        builder = builder.with(|settings| {
            settings.eval_tasks(ALL_TASKS);
        })?;
    }
    let config = builder.build()?;

    let mut progress = Progress::new();
    let mut evaluator = Evaluator::new(config).ranks(ranks).subscribe(move |event| progress.show(event));
    if let Some(model) = args.model.model {
        evaluator = evaluator.model(model);
    }
    if let Some(adapter) = args.model.adapter {
        evaluator = evaluator.adapter(adapter);
    }
    if args.include_trained {
        evaluator = evaluator.trained_tasks(TrainedTasks::Include);
    }
    let results = evaluator.run()?;
    if args.json {
        return Ok(print_result(&serde_json::to_string(&results)?)?);
    }
    let columns: Vec<_> = [&results.sampled].into_iter().chain(&results.greedy).collect();
    let corner = format!("{} held-out tasks", results.sampled.tasks);
    let names = ["sampled", "greedy"];
    Ok(print_result(&table::draw(&corner, &names[..columns.len()], table::rows("", &columns)))?)
}
