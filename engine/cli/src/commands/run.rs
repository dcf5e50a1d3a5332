//! `engine run`: trains, and prints the summary.

use anyhow::Result;
use rollout_engine::{HeldOutReward, ProcessGroup, Summary, Training, TrainingReward};

use crate::output::print_result;
use crate::progress::Progress;
use crate::settings::{ConfigArgs, with_flag};
use crate::signals::Signals;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// A name on the Hugging Face hub, or a folder
    #[arg(long)]
    model: Option<String>,
    /// Tasks, as JSONL [default: those that the plugins bring]
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// The environment to play: a plugin's name, or the address of an OpenEnv server
    #[arg(long, value_name = "NAME|URL")]
    env: Option<String>,
    /// The run folder [default: runs/default]
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
    /// How many steps to train
    #[arg(long, value_name = "N")]
    steps: Option<String>,
    /// Branch from a checkpoint into a new folder
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<std::path::PathBuf>,
    /// If the run folder holds a run, move that aside in place of resuming it
    #[arg(long)]
    fresh: bool,
    /// Check everything and score trivial replies; loads no policy and writes nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn execute(args: Args, ranks: ProcessGroup) -> Result<()> {
    let mut builder = args.config.builder()?;
    let flags = [
        ("model", args.model),
        ("data", args.data),
        ("env", args.env),
        ("output_dir", args.out),
        ("max_steps", args.steps),
    ];
    for (key, value) in flags {
        builder = with_flag(builder, key, value.as_deref())?;
    }
    let mut progress = Progress::new();
    let mut training =
        Training::new(builder.build()?).fresh(args.fresh).ranks(ranks).subscribe(move |event| progress.show(event));
    if let Some(checkpoint) = args.from {
        training = training.branch_from(checkpoint);
    }
    if args.dry_run {
        return dry_run(training);
    }
    // Until the model is loaded there is nothing to save, and a signal ends the program at once.
    let stopper = training.stopper();
    let run = training.start()?;
    let signals = Signals::stop(stopper)?;
    let summary = run.finish()?;
    if !summary.is_finished() {
        return Err(signals.into_error(summary.steps).into());
    }
    Ok(print_result(&describe(&summary))?)
}

fn describe(summary: &Summary) -> String {
    let mut lines = vec![format!("Finished {} steps in {:.0} s.", summary.steps, summary.seconds)];
    if let TrainingReward { first: Some(first), best: Some(best), last_ten: Some(last), .. } = summary.reward {
        lines.push(format!("Reward in training: first {first:.3}, best {best:.3}, mean of the last ten {last:.3}."));
    }
    if let Some(HeldOutReward { step, reward: Some(reward), .. }) =
        summary.eval.best.filter(|best| best.step < summary.steps)
    {
        lines.push(format!("The best held-out reward, {reward:.3}, is that of checkpoints/step-{step}."));
    }
    let failures = summary.failures.iter();
    lines
        .extend(failures.map(|(plugin, count)| {
            format!("`{plugin}` failed on {count} completions in training: see samples.jsonl.")
        }));
    if summary.dropped_groups > 0 {
        lines.push(format!("{} groups were dropped, because of a broken task or an outage.", summary.dropped_groups));
    }
    if summary.eval.before_original.is_some() {
        lines.push("The rewards changed during the run. Before and after are both scored with the final ones.".into());
    }
    if let (Some(before), Some(after)) = (&summary.eval.before, &summary.eval.after) {
        let mut rows = table::rows("sampled ", &[&before.sampled, &after.sampled]);
        if let (Some(before), Some(after)) = (&before.greedy, &after.greedy) {
            rows.extend(table::rows("greedy ", &[before, after]));
        }
        lines.push(table::draw(&format!("{} held-out tasks", after.sampled.tasks), &["before", "after"], rows));
    }
    lines.join("\n")
}

fn dry_run(training: Training) -> Result<()> {
    let replies = training.dry_run()?;
    let names: Vec<_> = replies.iter().map(|reply| reply.name).collect();
    let scores: Vec<_> = replies.iter().map(|reply| &reply.scores).collect();
    let corner = format!("{} tasks", scores[0].tasks);
    let table = table::draw(&corner, &names, table::rows("", &scores));
    Ok(print_result(&format!("The checks passed. Trivial replies score:\n{table}"))?)
}
