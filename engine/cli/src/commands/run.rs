//! `engine run`: trains, and prints the summary.

use anyhow::Result;
use rollout_engine::{
    ConfigBuilder, Estimate, HeldOutLoss, HeldOutReward, ProcessGroup, SftSummary, Summary, Training, TrainingReward,
};

use crate::output::print_result;
use crate::progress::Progress;
use crate::settings::{ConfigArgs, with_flag};
use crate::signals::Signals;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    /// Tasks, as JSONL [default: those that the plugins bring]
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// How many steps of GRPO to train
    #[arg(long, value_name = "N")]
    steps: Option<String>,
    #[command(flatten)]
    run: RunArgs,
}

/// The flags that `engine sft` has too.
#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub config: ConfigArgs,
    /// A name on the Hugging Face hub, or a folder
    #[arg(long)]
    model: Option<String>,
    /// The environment to play: a plugin's name, or the address of an OpenEnv server
    #[arg(long, value_name = "NAME|URL")]
    env: Option<String>,
    /// The run folder [default: runs/default]
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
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
    let builder = with_flag(args.run.builder()?, "data", args.data.as_deref())?;
    args.run.train(with_flag(builder, "max_steps", args.steps.as_deref())?, ranks)
}

impl RunArgs {
    pub fn builder(&self) -> Result<ConfigBuilder> {
        let mut builder = self.config.builder()?;
        for (key, value) in [("model", &self.model), ("env", &self.env), ("output_dir", &self.out)] {
            builder = with_flag(builder, key, value.as_deref())?;
        }
        Ok(builder)
    }

    pub fn train(self, builder: ConfigBuilder, ranks: ProcessGroup) -> Result<()> {
        let mut progress = Progress::new();
        let mut training =
            Training::new(builder.build()?).fresh(self.fresh).ranks(ranks).subscribe(move |event| progress.show(event));
        if let Some(checkpoint) = self.from {
            training = training.branch_from(checkpoint);
        }
        if self.dry_run {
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
}

fn describe(summary: &Summary) -> String {
    let steps = if summary.steps == 1 { "step" } else { "steps" };
    let mut lines = vec![format!("Finished {} {steps} in {:.0} s.", summary.steps, summary.seconds)];
    lines.extend(summary.sft.as_ref().map(describe_sft));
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
        let has_grpo = summary.sft.as_ref().is_some_and(|sft| sft.steps < summary.steps);
        let between = summary.eval.after_sft.as_ref().filter(|_| has_grpo).map(|results| ("after SFT", results));
        // A branch that began at the warm start has never seen the model without it.
        let began_warm =
            between.is_some() && summary.sft.as_ref().is_some_and(|sft| sft.steps == summary.eval.before_step);
        let columns = [(!began_warm).then_some(("before", before)), between, Some(("after", after))];
        let (names, evaluations): (Vec<_>, Vec<_>) = columns.into_iter().flatten().unzip();
        let mut rows = table::rows("sampled ", &Vec::from_iter(evaluations.iter().map(|results| &results.sampled)));
        if let Some(greedy) = evaluations.iter().map(|results| results.greedy.as_ref()).collect::<Option<Vec<_>>>() {
            rows.extend(table::rows("greedy ", &greedy));
        }
        lines.push(table::draw(&format!("{} held-out tasks", after.sampled.tasks), &names, rows));
    }
    if let Some(Estimate { mean, interval, .. }) = summary.eval.grpo_gain {
        let interval = interval.map(|[low, high]| format!(" [{low:+.3}, {high:+.3}]")).unwrap_or_default();
        lines.push(format!("GRPO changed the warm start's sampled reward by {mean:+.3}{interval}, paired by task."));
    }
    lines.join("\n")
}

fn describe_sft(sft: &SftSummary) -> String {
    let mut text = format!("{} were supervised, on {} examples.", sft.steps, sft.examples);
    if let (Some(first), Some(last)) = (sft.first_loss, sft.last_loss) {
        text += &format!(" Loss in training: first {first:.3}, last {last:.3}.");
    }
    if let [HeldOutLoss { loss: Some(before), .. }, .., HeldOutLoss { loss: Some(after), .. }] = sft.held_out_loss[..] {
        text += &format!(" Held-out loss: before {before:.3}, after {after:.3}.");
    }
    text
}

fn dry_run(training: Training) -> Result<()> {
    let replies = training.dry_run()?;
    if replies.is_empty() {
        return Ok(print_result("The checks passed.")?);
    }
    let names: Vec<_> = replies.iter().map(|reply| reply.name).collect();
    let scores: Vec<_> = replies.iter().map(|reply| &reply.scores).collect();
    let corner = format!("{} tasks", scores[0].tasks);
    let table = table::draw(&corner, &names, table::rows("", &scores));
    Ok(print_result(&format!("The checks passed. Trivial replies score:\n{table}"))?)
}
