//! Rewards an answer to an open question by how much of the reference it says, in prose and without contradiction.
//!
//! The parts multiply, so style can scale what the content earns and can earn nothing alone.

mod meaning;
mod pieces;
mod reply;
#[cfg(test)]
mod tests;
mod wording;
mod words;

use rollout_plugin::{Failure, Info, Plugin, Result, Rollout, Score, Task, Value};
use serde::Deserialize;

use meaning::{Clash, Meaning};
use reply::{Question, after_reasoning};
use words::{Terms, words};

const MAX_TEXT_BYTES: usize = 256 << 10;
/// Some reward is left, so that answers with one fault still rank by the rest.
const CONTRADICTION_COST: f64 = 0.8;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Coherence {
    column: String,
    mode: Mode,
    terms: Terms,
    explanations: Terms,
    hollow: Terms,
    function_words: Terms,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Full,
    Robust,
    Legacy,
}

#[derive(Default)]
struct Parts {
    entailment: f64,
    contradiction: f64,
    consistency: f64,
    similarity: f64,
    relevance: f64,
    completeness: f64,
    structure: f64,
    depth: f64,
    terminology: f64,
}

impl Default for Coherence {
    fn default() -> Self {
        Self {
            column: "answer".into(),
            mode: Mode::Full,
            terms: Terms::default(),
            explanations: Terms::listed(words::EXPLANATIONS),
            hollow: Terms::listed(words::HOLLOW),
            function_words: Terms::listed(words::FUNCTION_WORDS),
        }
    }
}

impl Plugin for Coherence {
    type Config = Self;

    fn describe(config: &Self) -> Result<Info> {
        Ok(Info::new().with_columns([&config.column]).needs_models())
    }

    fn new(config: Self) -> Result<Self> {
        Ok(config)
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let Some(reference) = self.reference(task)? else {
            return Ok(Score::not_applicable());
        };
        let nothing = |why: &str| Ok(Parts::default().score(&self.mode).with_note(why));
        let whole = format!("{}{}", rollout.prefill, rollout.reply());
        let answer = match after_reasoning(&whole) {
            None => return nothing("the reasoning is never closed, so no answer follows it"),
            Some(answer) if answer.len() > MAX_TEXT_BYTES => return nothing("the answer is longer than 256 KiB"),
            Some(answer) => pieces::cut(answer),
        };
        if answer.is_empty() || rollout.reply().trim().is_empty() {
            return nothing("the answer is empty");
        }
        let question = Question::new(&task.prompt);
        let statements = question.statements(&answer, &reference, &self.function_words);
        if statements.is_empty() {
            return nothing("the answer only asks, or repeats the prompt");
        }

        let own_text = statements.join(" ");
        let whole_text = answer.join(" ");
        let own = words(&own_text);
        let expected = words(&reference.join(" "));
        let key_words = self.key_words(&own, &expected, &question);
        // A reworded question is as close to the reference as a near miss is, but has none of its key words.
        let near_miss = 0.15 + 0.55 * key_words;
        let meaning = meaning::measure(&statements, &reference, question.ending.as_deref(), near_miss)?;
        let relevance = meaning.relevance * own_text.len() as f64 / whole_text.len() as f64;
        let structure = self.structure(&statements, &reference);
        let parts = Parts {
            entailment: meaning.entailment,
            contradiction: meaning.against_reference.strength,
            consistency: 1.0 - meaning.against_itself.strength,
            similarity: meaning.similarity,
            relevance,
            completeness: meaning.completeness,
            structure,
            // "Because" and "therefore" count only where something is explained.
            depth: self.depth(&own, &expected) * structure * relevance * ramp(meaning.completeness, 0.0, 0.5),
            terminology: self.domain_terms(&own, &expected).unwrap_or(key_words) * structure,
        };
        Ok(parts.score(&self.mode).with_note(parts.note(&meaning)))
    }
}

impl Coherence {
    fn reference(&self, task: &Task) -> Result<Option<Vec<String>>> {
        let fault = |cause: &str| Failure::task(format!("column `{}` {cause}", self.column));
        let text = match task.column(&self.column)? {
            None => return Ok(None),
            Some(Value::String(text)) => text,
            Some(Value::Number(number)) => number.to_string(),
            Some(_) => return Err(fault("must be one text: the reference answer")),
        };
        if text.len() > MAX_TEXT_BYTES {
            return Err(fault("is longer than 256 KiB: shorten the reference answer"));
        }
        let reference = pieces::cut(after_reasoning(&text).unwrap_or(&text));
        if reference.is_empty() {
            return Err(fault("has no words: give a reference answer, or null to leave the task out"));
        }
        Ok(Some(reference))
    }
}

impl Parts {
    fn score(&self, mode: &Mode) -> Score {
        let quality = match mode {
            Mode::Full => 0.5 * self.entailment + 0.2 * self.similarity + 0.15 * (self.depth + self.terminology),
            Mode::Robust => self.entailment,
            Mode::Legacy => self.similarity.midpoint(self.terminology),
        };
        let soundness = 1.0 - CONTRADICTION_COST * self.contradiction.max(1.0 - self.consistency);
        let focus = ramp(self.relevance, 0.0, 0.8);
        Score::new(self.completeness * self.structure * focus * soundness * quality.midpoint(1.0).min(1.0))
            .with_metric("entailment", self.entailment)
            .with_metric("contradiction", self.contradiction)
            .with_metric("consistency", self.consistency)
            .with_metric("similarity", self.similarity)
            .with_metric("relevance", self.relevance)
            .with_metric("completeness", self.completeness)
            .with_metric("structure", self.structure)
            .with_metric("depth", self.depth)
            .with_metric("terminology", self.terminology)
    }

    fn note(&self, meaning: &Meaning) -> String {
        let clash = |clash: Clash, whose: &str| {
            (clash.strength > 0.25).then(|| format!("{:?} contradicts {whose} {:?}", clash.said, clash.other))
        };
        let remarks = [
            Some(format!("the answer covers {:.0}% of the reference", 100.0 * self.completeness)),
            (self.completeness < 0.9).then(|| format!("it says least of {:?}", meaning.weakest)),
            clash(meaning.against_reference, "the reference's"),
            clash(meaning.against_itself, "its own"),
            (self.structure < 0.75).then(|| "it strings words together or loops".into()),
            (self.relevance < 0.6).then(|| "much of it is off the topic, repeated, or copied from the prompt".into()),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

/// 0 up to `low`, 1 from `high`, and a straight line between.
fn ramp(value: f64, low: f64, high: f64) -> f64 {
    ((value - low) / (high - low)).clamp(0.0, 1.0)
}

rollout_plugin::export!(Coherence);
