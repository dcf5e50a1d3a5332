//! Runs a file of cases against one component.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;

use super::expect::{Expectation, metrics_json};
use super::play::{EPISODE_KEYS, Script};
use crate::data::prompt::{self, ModelKind};
use crate::data::{TaskReader, named_columns, read_rows, row_error};
use crate::plugins::load_plugins;
use crate::reward::completions::{Group, groups_of, task_of};
use crate::types::{Failure, LogLine, Outcome};
use crate::{Config, Error, Result};

const SCORE_KEYS: &[&str] = &["value", "metrics", "note", "error"];

/// How one case went. Its texts may be a plugin's, and are not escaped.
#[derive(Debug)]
pub struct CaseReport {
    pub line: usize,
    /// Empty if the case passed.
    pub differences: Vec<String>,
    pub failure: Option<Failure>,
    pub log: Vec<LogLine>,
}

/// Checks every row, and then runs each. Gives the warnings about the settings too.
pub fn run_cases(
    component: &Path,
    cases: &Path,
    config: &Config,
    notes: fn(&str),
) -> Result<(Vec<CaseReport>, Vec<String>)> {
    let rows = read_rows(cases)?;
    if rows.is_empty() {
        let example = r#"{"completion": "...", "expect": 1}"#;
        return Err(Error::Input(format!("{} has no cases. Add a line such as {example}", cases.display())));
    }
    let settings = &config.settings;
    let plugins = load_plugins(&[component], settings, Box::new(notes))?;
    let plugin = &plugins.iter().next().expect("loading fails where it finds no plugin").component;
    let is_environment = plugin.info().is_environment();
    let reader = TaskReader::new(&settings.dataset, &named_columns(settings, &plugins))?;
    let model = ModelKind::without_loading(settings);

    let (mut expectations, mut completions, mut episodes) = (HashMap::new(), Vec::new(), Vec::new());
    for mut row in rows {
        let line = row.line;
        let bad = |problem: String| row_error(cases, line, &problem);
        if is_environment && (row.columns.contains_key("replies") || !plugin.info().is_reward()) {
            let script = Script::take(&mut row.columns).map_err(bad)?;
            expectations.insert(line, Expectation::take(&mut row.columns, EPISODE_KEYS).map_err(bad)?);
            let task = task_of(row, cases, &plugins, &reader)?;
            episodes.push((line, script, prompt::for_environment(task, &settings.dataset, model)));
        } else {
            expectations.insert(line, Expectation::take(&mut row.columns, SCORE_KEYS).map_err(bad)?);
            completions.push(row);
        }
    }

    let mut reports = Vec::new();
    for Group { task, lines, rollouts } in groups_of(completions, cases, &plugins, settings)? {
        let outcomes = lines.into_iter().zip(plugin.evaluate(&task, &rollouts));
        reports.extend(outcomes.map(|(line, outcome)| score_report(line, &expectations[&line], outcome)));
    }
    for (line, script, task) in episodes {
        let (result, failure, log) = script.play(plugin, &task);
        let mut differences = expectations[&line].differences(&result);
        let played = result["turns"].as_array().map_or(0, Vec::len);
        if failure.is_none() && played < script.len() {
            differences.push(format!("the episode ended after {played} of the {} replies", script.len()));
        }
        reports.push(CaseReport { line, differences, failure, log });
    }
    reports.sort_by_key(|report| report.line);
    Ok((reports, plugins.warnings().to_vec()))
}

fn score_report(line: usize, expectation: &Expectation, outcome: Outcome) -> CaseReport {
    let score = outcome.score();
    let result = json!({
        "value": outcome.value(),
        "metrics": score.map(|score| metrics_json(&score.metrics)),
        "note": score.and_then(|score| score.note.as_ref()),
        "error": outcome.failure(),
    });
    CaseReport { line, differences: expectation.differences(&result), failure: outcome.result.err(), log: outcome.log }
}
