//! The parts that need no model. Each is measured against the reference, so more of a thing than it has earns nothing.

use std::collections::BTreeSet;

use crate::reply::{Question, is_conjunction};
use crate::words::words;
use crate::{Coherence, ramp};

impl Coherence {
    /// How far these sentences are prose, and not strings of keywords or loops.
    pub fn structure(&self, answer: &[String], reference: &[String]) -> f64 {
        let loose = self.loose_share(answer) - self.loose_share(reference);
        let answer = words(&answer.join(" "));
        let reference = words(&reference.join(" "));
        let jumbled = self.jumbled_share(&answer) - self.jumbled_share(&reference);
        let repeated = repeated_share(&answer) - repeated_share(&reference);
        let is_function_word = |word: &String| self.function_words.has(word) || is_conjunction(word);
        let bare = share(&reference, is_function_word).min(0.3) - share(&answer, is_function_word);
        let is_glue = |word: &String| matches!(word.as_str(), "the" | "of" | "and");
        let glued = share(&answer, is_glue) - share(&reference, is_glue).max(0.3);
        // In a few words, any mix may be a sentence.
        let is_long = ramp(answer.len() as f64, 4.0, 7.0);
        let faults = [
            ramp(loose, 0.15, 0.75),
            ramp(jumbled, 0.1, 0.4),
            ramp(repeated, 0.2, 0.8),
            ramp(bare, 0.12, 0.24) * is_long,
            ramp(glued, 0.15, 0.3) * is_long,
        ];
        faults.into_iter().map(|fault| 1.0 - fault).product()
    }

    /// The share of words in long runs that no function word or full stop breaks.
    fn loose_share(&self, sentences: &[String]) -> f64 {
        let sentences: Vec<_> = sentences.iter().map(|sentence| words(sentence)).collect();
        let runs = sentences.iter().flat_map(|words| words.split(|word| self.function_words.has(word)));
        let lengths = runs.map(|run| run.iter().filter(|word| !is_conjunction(word)).count() as f64);
        let total = sentences.iter().map(Vec::len).sum::<usize>().max(1);
        lengths.map(|length| length * ramp(length, 6.0, 10.0)).sum::<f64>() / total as f64
    }

    /// The share of articles that no noun can follow, as in shuffled words.
    fn jumbled_share(&self, words: &[String]) -> f64 {
        let mut articles = 0;
        let mut stranded = 0;
        for (index, _) in words.iter().enumerate().filter(|(_, word)| matches!(word.as_str(), "the" | "an")) {
            let may_follow = |next: &String| {
                matches!(next.as_str(), "more" | "most" | "less" | "only" | "very" | "us")
                    || !(self.function_words.has(next) || is_conjunction(next))
            };
            articles += 1;
            stranded += usize::from(!words.get(index + 1).is_some_and(may_follow));
        }
        stranded as f64 / articles.max(3) as f64
    }

    /// Whether the answer explains as much as the reference does, without hollow phrases.
    pub fn depth(&self, answer: &[String], reference: &[String]) -> f64 {
        let explanations = |words| 1.0 + self.explanations.found(words).len() as f64;
        let hollow = self.hollow.found(answer).difference(&self.hollow.found(reference)).count();
        (explanations(answer) / explanations(reference)).min(1.0) * (1.0 - ramp(hollow as f64, 0.0, 4.0))
    }

    /// How many of the reference's domain terms the answer uses, if it has any.
    pub fn domain_terms(&self, answer: &[String], reference: &[String]) -> Option<f64> {
        let terms = self.terms.found(reference);
        (!terms.is_empty()).then(|| shared(&terms, &self.terms.found(answer)))
    }

    /// How far the answer uses the words that the reference adds to the question.
    pub fn key_words(&self, answer: &[String], reference: &[String], question: &Question) -> f64 {
        let news = |words| question.news(words, &self.function_words);
        // A paraphrase keeps about half of them.
        ramp(shared(&news(reference), &news(answer)), 0.0, 0.5)
    }
}

fn shared<T: Ord>(wanted: &BTreeSet<T>, given: &BTreeSet<T>) -> f64 {
    if wanted.is_empty() { 1.0 } else { wanted.intersection(given).count() as f64 / wanted.len() as f64 }
}

/// The share of runs of three words that came before.
fn repeated_share(words: &[String]) -> f64 {
    let runs = words.windows(3);
    (runs.len() - runs.clone().collect::<BTreeSet<_>>().len()) as f64 / runs.len().max(1) as f64
}

fn share(words: &[String], counts: impl Fn(&String) -> bool) -> f64 {
    words.iter().filter(|word| counts(word)).count() as f64 / words.len().max(1) as f64
}
