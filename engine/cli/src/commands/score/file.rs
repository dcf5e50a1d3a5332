//! A line of JSON for each row of a file.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rollout_engine::{Config, Failure, FileScores, Outcome, printable_lines};
use serde_json::{Map, json};

use super::outcome_json;
use crate::output::{note, report};

pub fn score(file: &Path, config: &Config) -> Result<()> {
    let scores = FileScores::open_with_notes(file, config, note)?;
    for warning in scores.warnings() {
        report(&format!("warning: {warning}"));
    }
    let mut all_stats: Vec<PluginStats> =
        scores.plugins().map(|(name, columns)| PluginStats::new(name, columns)).collect();
    let mut change = Change::default();
    for row in scores {
        let mut plugins = Map::new();
        for (stats, outcome) in all_stats.iter_mut().zip(&row.outcomes) {
            for logged in &outcome.log {
                report(&format!("line {}: {}: {logged}", row.line, stats.name));
            }
            stats.add(row.line, outcome);
            plugins.insert(stats.name.clone(), outcome_json(outcome));
        }
        let line = match row.old_reward {
            Some(old) => {
                change.add(old, row.reward);
                json!({"reward": row.reward, "old_reward": old, "plugins": plugins})
            }
            None => json!({"reward": row.reward, "plugins": plugins}),
        };
        match writeln!(io::stdout(), "{}", printable_lines(&line.to_string())) {
            // A reader such as `head` has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write the scores")?,
        }
    }
    for warning in all_stats.iter().filter_map(PluginStats::warning) {
        report(&format!("warning: {warning}"));
    }
    if let Some(summary) = change.summary() {
        report(&summary);
    }
    Ok(())
}

/// How the rewards of a run's samples differ from those that the run gave.
#[derive(Default)]
struct Change {
    samples: usize,
    changed: usize,
    /// The samples that have both rewards, and the sums over them.
    compared: usize,
    old: f64,
    new: f64,
}

impl Change {
    fn add(&mut self, old: Option<f64>, new: Option<f64>) {
        self.samples += 1;
        self.changed += usize::from(old != new);
        if let Some((old, new)) = old.zip(new) {
            self.compared += 1;
            self.old += old;
            self.new += new;
        }
    }

    fn summary(&self) -> Option<String> {
        let Self { samples, changed, compared, old, new } = *self;
        let mut summary = format!("the reward changed for {changed} of {samples} samples");
        if compared > 0 {
            let old = old / compared as f64;
            let new = new / compared as f64;
            summary += &format!("; the mean of the {compared} that have both was {old:.4}, and is now {new:.4}");
        }
        (samples > 0).then_some(summary)
    }
}

/// How one plugin fared over the file.
struct PluginStats {
    name: String,
    columns: Vec<String>,
    rows: usize,
    scored: usize,
    failed: usize,
    first_failure: Option<(usize, Failure)>,
}

impl PluginStats {
    fn new(name: &str, columns: &[String]) -> Self {
        Self { name: name.to_owned(), columns: columns.to_vec(), rows: 0, scored: 0, failed: 0, first_failure: None }
    }

    fn add(&mut self, line: usize, outcome: &Outcome) {
        self.rows += 1;
        self.scored += usize::from(outcome.value().is_some());
        if let Some(failure) = outcome.failure() {
            self.failed += 1;
            self.first_failure.get_or_insert_with(|| (line, failure.clone()));
        }
    }

    fn warning(&self) -> Option<String> {
        let Self { name, columns, rows, scored, failed, first_failure } = self;
        if let Some((line, failure)) = first_failure {
            Some(format!("`{name}` failed on {failed} of {rows} rows, first on line {line}: {failure}"))
        } else if *scored > 0 {
            None
        } else if columns.is_empty() {
            Some(format!("`{name}` applied to no row"))
        } else {
            Some(format!("`{name}` applied to no row; it reads the columns {}", columns.join(", ").escape_debug()))
        }
    }
}
