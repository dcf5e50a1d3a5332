//! The `engine` command, a client of the public API of `rollout-engine`.

mod allocator;
mod commands;
mod error;
#[cfg(feature = "mpi")]
mod mpi_job;
mod openenv;
mod output;
mod plugin_logs;
mod progress;
mod ranks;
mod remedies;
mod settings;
mod signals;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    bench, completions, doctor, eval, export, generate, init, play, plugin, report, run, score, serve, sft,
};
use crate::error::report_failure;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

/// Train a language model with GRPO, from rewards that are sandboxed WASM plugins
#[derive(Parser)]
#[command(name = "engine", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a working project: engine.toml and its reward plugins
    Init(init::Args),
    /// Train, and evaluate before and after
    Run(run::Args),
    /// Train on examples or on the plugins' demonstrations, with no GRPO
    Sft(sft::Args),
    /// Score a model, with or without an adapter, on held-out tasks
    Eval(eval::Args),
    /// Draw a run's report again, or compare runs
    Report(report::Args),
    /// Prompt a model, with or without an adapter
    Generate(generate::Args),
    /// Write a run's result as one model, with the adapter merged in
    Export(export::Args),
    /// Score ready-made completions; loads no policy
    Score(score::Args),
    /// Play an episode of an environment, by hand or from a file of replies
    Play(play::Args),
    /// Offer an environment to other trainers, as an OpenEnv server
    Serve(serve::Args),
    /// Start, build, test and inspect plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Time training steps on a fixed workload
    Bench(bench::Args),
    /// Show the device and the kernels in use, and check them
    Doctor(doctor::Args),
    /// Print the completion script for a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    if let Some(status) = rollout_engine::isolate_compiler() {
        return status;
    }
    allocator::keep_freed_memory();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // It may quote an argument, such as a file's name.
        Err(error) if error.use_stderr() => {
            output::report(error.to_string().trim_end());
            return 2.into();
        }
        Err(help) => help.exit(),
    };
    let outcome = match cli.command {
        Command::Init(args) => init::execute(args),
        Command::Run(args) => ranks::lead(|group| run::execute(args, group)),
        Command::Sft(args) => ranks::lead(|group| sft::execute(args, group)),
        Command::Eval(args) => ranks::lead(|group| eval::execute(args, group)),
        Command::Report(args) => report::execute(args),
        Command::Generate(args) => generate::execute(args),
        Command::Export(args) => export::execute(args),
        Command::Score(args) => score::execute(args),
        Command::Play(args) => play::execute(args),
        Command::Serve(args) => serve::execute(args),
        Command::Plugin(command) => plugin::execute(command),
        Command::Bench(args) => ranks::lead(|group| bench::execute(args, group)),
        Command::Doctor(args) => doctor::execute(args),
        Command::Completions(args) => completions::execute(args, Cli::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error).into(),
    }
}
