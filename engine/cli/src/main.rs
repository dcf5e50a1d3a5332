//! The `engine` command. Results go to standard output, and progress and warnings to standard error.

mod allocator;
mod bench;
mod completions;
mod doctor;
mod eval;
mod export;
mod generate;
mod init;
#[cfg(feature = "mpi")]
mod mpi_job;
mod play;
mod plugin;
mod progress;
mod ranks;
mod report;
mod run;
mod score;
mod serve;
mod settings;
mod signals;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use rollout_engine::internal::{printable, printable_lines};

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

/// A fault in what the user asked of the command itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

fn main() -> ExitCode {
    if let Some(status) = rollout_engine::isolate_compiler() {
        return status;
    }
    allocator::keep_freed_memory();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // It may quote an argument, such as a file's name.
        Err(error) if error.use_stderr() => {
            report(error.to_string().trim_end());
            return 2.into();
        }
        Err(help) => help.exit(),
    };
    let outcome = match cli.command {
        Command::Init(args) => init::execute(args),
        Command::Run(args) => ranks::lead(|team| run::execute(args, team)),
        Command::Eval(args) => ranks::lead(|team| eval::execute(args, team)),
        Command::Report(args) => report::execute(args),
        Command::Generate(args) => generate::execute(args),
        Command::Export(args) => export::execute(args),
        Command::Score(args) => score::execute(args),
        Command::Play(args) => play::execute(args),
        Command::Serve(args) => serve::execute(args),
        Command::Plugin(command) => plugin::execute(command),
        Command::Bench(args) => ranks::lead(|team| bench::execute(args, team)),
        Command::Doctor(args) => doctor::execute(args),
        Command::Completions(args) => completions::execute(args),
    };
    outcome.map_or_else(|error| report_failure(&error).into(), |()| ExitCode::SUCCESS)
}

/// Returns the exit status.
fn report_failure(error: &anyhow::Error) -> u8 {
    if let Some(stopped) = error.downcast_ref::<signals::Stopped>() {
        report(&stopped.to_string());
        return stopped.exit_status;
    }
    let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
    report(&format!("error: {}", lines.join("\n")));
    let is_input = error.is::<UsageError>() || error.downcast_ref().is_some_and(rollout_engine::Error::is_input);
    if is_input { 2 } else { 1 }
}

/// Writes to standard error, with nothing that could steer a terminal.
/// Unlike `eprintln!`, it does not panic when that is closed.
fn report(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable_lines(text));
}

/// Reports a line from the library, which may quote a setting.
fn note(text: &str) {
    report(&printable(text));
}

/// Writes a command's result, as text or JSON, with nothing that could steer a terminal.
fn print_result(text: &str) -> io::Result<()> {
    print_verbatim(&printable_lines(text))
}

/// A reader that has gone, such as `head`, is no fault.
fn print_verbatim(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
