//! Rewards a reply whose final answer is the task's, as mathematics, as a choice or as text.
//!
//! The reply is narrowed to one answer without a look at the right value, so offering several can never pay.

mod choice;
mod claims;
mod find;
mod gold;
mod markup;
mod number;
mod prose;
mod reply;
#[cfg(test)]
mod tests;
mod text;
mod unit;
mod unworked;
mod verdict;

use std::collections::BTreeMap;

use equivalence::{Checker, Formula};
use rollout_plugin::{Failure, Info, Plugin, Result, Rollout, Score, Task};
use serde::Deserialize;

use find::Statement;
use gold::{Gold, Kind};
use number::Reader;
use reply::Question;
use verdict::{Grader, Verdict};

/// A longer text is no final answer.
const MAX_ANSWER_BYTES: usize = 1000;
const MAX_STATEMENTS: usize = 64;
/// Bounds the time spent on an answer that is stated many times.
const MAX_STATED_BYTES: usize = 4000;
const SEVERAL: &str = "the reply gives several different answers";
const NONE: &str = "the reply states no final answer";

/// What was read from a reply, or the note that says why nothing was.
type Reading<T> = std::result::Result<T, &'static str>;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Answer {
    column: String,
    compare: Compare,
    tolerance: f64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Compare {
    Auto,
    Text,
}

impl Default for Answer {
    fn default() -> Self {
        Self { column: "answer".into(), compare: Compare::Auto, tolerance: 0.0 }
    }
}

impl Plugin for Answer {
    type Config = Self;

    fn describe(config: &Self) -> Result<Info> {
        if !(0.0..1.0).contains(&config.tolerance) {
            return Err(Failure::config("`tolerance` is a share of the right answer: set it from 0 to below 1"));
        }
        Ok(Info::new().with_columns([&config.column]))
    }

    fn new(config: Self) -> Result<Self> {
        Ok(config)
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let Some(accepted) = Gold::accepted(task, &self.column, self.compare)? else {
            return Ok(Score::not_applicable());
        };
        let outcome = self.grade(&accepted, task, rollout);
        let correct = f64::from(matches!(outcome, Ok((Verdict::Right, _))));
        let score = Score::new(correct).with_metric("correct", correct).with_metric("answered", outcome.is_ok().into());
        Ok(score.with_note(match outcome {
            Ok((Verdict::Right, given)) => format!("the answer {given:?} is right"),
            Ok((Verdict::Wrong, given)) => format!("the answer is {given:?}, and should be {:?}", accepted[0].text),
            Ok((Verdict::Unworked, given)) => format!("the answer {given:?} is copied from the question, unworked"),
            Ok((Verdict::Undecided(limit), given)) => format!("the answer {given:?} {}", limit.cause()),
            Err(fault) => fault.into(),
        }))
    }
}

impl Answer {
    /// The best verdict against any accepted answer, and what the reply gave.
    fn grade(&self, accepted: &[Gold], task: &Task, rollout: &Rollout) -> Reading<(Verdict, String)> {
        let question = Question::new(&task.prompt);
        let visible = question.answering_part(rollout)?;
        let reader = Reader::default();
        let checker = Checker::new(self.tolerance, rollout.reply());
        let mut grader = Grader::new(&question, &reader, checker);
        let mut best = Err(NONE);
        let is_echo = question.is_repeated_by(rollout.reply(), 8);
        // A long reply is searched once for each kind, and not for each accepted answer.
        let mut searches = BTreeMap::new();
        for gold in accepted {
            // The right answer may itself be a passage of the prompt.
            let is_gold = |text: &str| text.len() <= MAX_ANSWER_BYTES && text::same(text, &gold.text);
            let search = searches.entry(gold.kind()).or_insert_with(|| search(&visible, gold.kind(), &grader, rollout));
            let outcome = match search {
                _ if is_echo && !is_gold(rollout.reply()) => Err(reply::ECHO),
                Ok(found) if !found.echoes.iter().all(|line| is_gold(line)) => Err(reply::ECHO),
                Ok(Found { statements, .. }) => statements
                    .last()
                    .ok_or(NONE)
                    .and_then(|last| Ok((grader.verdict(statements, gold)?, last.text.trim().to_owned()))),
                Err(fault) => Err(*fault),
            };
            match outcome {
                Ok((Verdict::Right, _)) => return outcome,
                _ if best.is_err() => best = outcome,
                _ => {}
            }
        }
        best
    }
}

struct Found<'a> {
    statements: Vec<Statement<'a>>,
    /// The closing lines that were taken for the answer, and are in the prompt too.
    echoes: Vec<&'a str>,
}

/// Finds each place where the reply states its final answer.
fn search<'a>(visible: &'a str, kind: Kind, grader: &Grader, rollout: &Rollout) -> Reading<Found<'a>> {
    let is_formula = |text: &str| !prose::has_words(text) && Formula::given(text).is_ok_and(|value| !value.is_name());
    let is_value = |text: &str| {
        // Below a number, `(1)` may be a heading, and `m + n = 5` only names the answer.
        let may_be_formula = kind.is_formula && (!kind.is_number || text.contains(['\\', '√']) && !text.contains('='));
        text.len() <= 64
            && (grader.reader.is_bare(text)
                || may_be_formula && is_formula(text)
                || kind.is_choice && choice::alone(text).is_some() && text.contains(char::is_uppercase))
    };
    let mut statements = find::explicit(visible, kind.is_number, &is_value);
    let mut echoes = Vec::new();
    if statements.is_empty() {
        if rollout.stop_reason == "length" {
            return Err("the reply was cut off before a final answer");
        }
        let lines = find::conclusion(visible, kind.is_formula);
        echoes.extend(lines.iter().filter(|line| grader.question.is_repeated_by(line, 3)));
        statements = lines.into_iter().map(Statement::unboxed).collect();
    }
    if statements.len() > MAX_STATEMENTS {
        return Err(SEVERAL);
    }
    statements.retain(|statement| !text::is_placeholder(statement.text));
    statements.dedup();
    let lengths = || statements.iter().map(|statement| statement.text.len());
    if lengths().any(|length| length > MAX_ANSWER_BYTES) || lengths().sum::<usize>() > MAX_STATED_BYTES {
        return Err("the final answer is too long to be one");
    }
    Ok(Found { statements, echoes })
}

rollout_plugin::export!(Answer);
