//! `engine completions`: the script that teaches a shell our commands and flags.

use anyhow::Result;
use clap_complete::Shell;

use crate::output::print_result;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub fn execute(Args { shell }: Args, mut command: clap::Command) -> Result<()> {
    // Not straight to standard output: the generator panics when its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "engine", &mut script);
    Ok(print_result(String::from_utf8(script)?.trim_end())?)
}
