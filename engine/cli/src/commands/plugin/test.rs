//! `engine plugin test`: a line for each case, with what the plugin logged.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rollout_engine::{Case, Plugin, printable};

use super::build::build;
use super::cases::{CaseReport, run_cases};
use super::source::{CASES_FILE, PluginSource, is_builtin};
use crate::error::UsageError;
use crate::output::{note, print_result, printable_path, report};
use crate::settings::SettingsArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A project's folder, one source file, a .wasm component, or builtin:NAME
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// JSONL rows, each with what to `expect` [default: cases.jsonl, in the project or beside the file]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(Args { plugin, cases, settings }: Args) -> Result<()> {
    let config = settings.builder()?.build()?;
    let source = (!is_builtin(&plugin)).then(|| PluginSource::open(&plugin)).transpose()?;
    let cases = cases.unwrap_or_else(|| source.as_ref().map_or(CASES_FILE.into(), PluginSource::cases));
    if !cases.exists() {
        let fix = r#"Write it, with lines such as {"completion": "...", "expect": 1}, or name another with --cases"#;
        return Err(UsageError(format!("there is no file of cases {}. {fix}", cases.display())).into());
    }
    let source = source.filter(|source| !source.loads_as_it_is());
    let component = match &source {
        Some(source) => source.component()?,
        None => plugin,
    };
    if let Some(source) = source
        && source.needs_build()?
    {
        report(&format!("building {}", printable_path(&component)));
        build(&source, &component)?;
    }

    let rows = Case::read_all(&cases)?;
    if rows.is_empty() {
        let example = r#"{"completion": "...", "expect": 1}"#;
        bail!(UsageError(format!("{} has no cases. Add a line such as {example}", cases.display())));
    }
    let plugin = Plugin::load_with_notes(&component, &config, note)?;
    let reports = run_cases(&plugin, rows)?;
    for warning in plugin.warnings() {
        report(&format!("warning: {warning}"));
    }
    for case in &reports {
        print_case(&printable_path(&cases), case)?;
    }
    let failed = reports.iter().filter(|case| !case.differences.is_empty()).count();
    print_result(&format!("{} passed, {failed} failed", reports.len() - failed))?;
    ensure!(failed == 0, "{failed} of {} cases failed", reports.len());
    Ok(())
}

fn print_case(file: &str, CaseReport { line, differences, failure, log }: &CaseReport) -> Result<()> {
    print_result(&format!("{} {file}:{line}", if differences.is_empty() { "ok    " } else { "FAILED" }))?;
    let failure = failure.iter().filter(|_| !differences.is_empty()).map(|it| format!("{}: {}", it.kind, it.message));
    for detail in differences.iter().cloned().chain(failure) {
        print_result(&indented(&detail))?;
    }
    for logged in log {
        report(&indented(&format!("line {line}: {}: {}", logged.level, logged.text)));
    }
    Ok(())
}

/// A traceback keeps its lines, and none of them can pass for a verdict or steer the terminal.
fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {}", printable(line))).collect::<Vec<_>>().join("\n")
}
