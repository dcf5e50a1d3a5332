//! Runs a file of cases against one component.

use anyhow::Result;
use rollout_engine::{Case, Failure, LogLine, Outcome, Plugin};
use serde_json::json;

use super::expect::Expectation;
use super::script::{EPISODE_KEYS, Script, Transcript};
use crate::openenv::metrics_json;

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

/// What a case's result is held against.
struct Check {
    line: usize,
    expectation: Expectation,
}

/// Checks every case, and then runs each.
pub fn run_cases(plugin: &Plugin, cases: Vec<Case>) -> Result<Vec<CaseReport>> {
    let info = plugin.info();
    let mut episodes = Vec::new();
    let mut completions = Vec::new();
    let mut completion_checks = Vec::new();
    for mut case in cases {
        if info.is_environment() && (case.columns_mut().contains_key("replies") || !info.is_reward()) {
            let script = Script::take(case.columns_mut()).map_err(|problem| case.error(&problem))?;
            let check = Check::take(&mut case, EPISODE_KEYS)?;
            episodes.push((check, script, plugin.episode_task(case)?));
        } else {
            completion_checks.push(Check::take(&mut case, SCORE_KEYS)?);
            completions.push(case);
        }
    }

    let mut reports = Vec::new();
    for (check, outcome) in completion_checks.iter().zip(plugin.score(completions)?) {
        reports.push(check.score_report(outcome));
    }
    for (check, script, task) in episodes {
        let transcript = script.play(&mut *plugin.episode(script.seed), &task);
        reports.push(check.episode_report(transcript, script.len()));
    }
    reports.sort_by_key(|report| report.line);
    Ok(reports)
}

impl Check {
    fn take(case: &mut Case, keys: &[&str]) -> Result<Self> {
        let expectation = Expectation::take(case.columns_mut(), keys).map_err(|problem| case.error(&problem))?;
        Ok(Self { line: case.line(), expectation })
    }

    fn score_report(&self, outcome: Outcome) -> CaseReport {
        let score = outcome.score();
        let result = json!({
            "value": outcome.value(),
            "metrics": score.map(|score| metrics_json(&score.metrics)),
            "note": score.and_then(|score| score.note.as_ref()),
            "error": outcome.failure(),
        });
        self.report(self.expectation.differences(&result), outcome)
    }

    fn episode_report(&self, Transcript { json, turns, outcome }: Transcript, replies: usize) -> CaseReport {
        let mut differences = self.expectation.differences(&json);
        if outcome.failure().is_none() && turns < replies {
            differences.push(format!("the episode ended after {turns} of the {replies} replies"));
        }
        self.report(differences, outcome)
    }

    fn report(&self, differences: Vec<String>, outcome: Outcome) -> CaseReport {
        CaseReport { line: self.line, differences, failure: outcome.result.err(), log: outcome.log }
    }
}
