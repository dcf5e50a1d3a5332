//! `engine report`: draws a run's report again, or compares runs.

use std::path::PathBuf;

use anyhow::Result;
use rollout_engine::{compare_runs, printable, redraw_report};

use crate::output::{note, print_result, printable_path};

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, finished or not
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page to write [default: RUN/report.html, with the plots; for several runs, comparison.html]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn execute(args: Args) -> Result<()> {
    if let ([run], None) = (&args.runs[..], &args.out) {
        return Ok(print_result(&printable_path(&redraw_report(run)?))?);
    }
    let out = args.out.unwrap_or_else(|| "comparison.html".into());
    print_result(&aligned(&compare_runs(&args.runs, &out)?))?;
    note(&format!("wrote {}", out.display()));
    Ok(())
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| printable(&row[column]).chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{:1$}  ", printable(cell), width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
