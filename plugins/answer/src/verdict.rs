//! Compares what a reply states with one right answer: as a choice, as a formula, or as text.

use std::collections::BTreeMap;
use std::slice;

use equivalence::{Checker, Error, Formula};

use crate::find::Statement;
use crate::gold::Gold;
use crate::number::Reader;
use crate::prose::{self, Conjunctions, Passage};
use crate::reply::Question;
use crate::unworked::is_unworked;
use crate::{NONE, Reading, SEVERAL, choice, markup, text, unit};

const QUALIFIED: &str = "the final answer is a bound, a denial or a guess";

pub enum Verdict {
    Right,
    Wrong,
    /// Equal to the right answer, but still to be worked out.
    Unworked,
    /// A limit stopped the comparison.
    Undecided(Error),
}

impl From<bool> for Verdict {
    fn from(is_right: bool) -> Self {
        if is_right { Self::Right } else { Self::Wrong }
    }
}

pub struct Grader<'a> {
    pub question: &'a Question<'a>,
    pub reader: &'a Reader,
    checker: Checker,
    /// What each statement offers, by whether a number is wanted. Many accepted answers share one reading.
    offered: BTreeMap<(Statement<'a>, bool), Reading<Vec<Formula>>>,
}

impl<'a> Grader<'a> {
    pub fn new(question: &'a Question<'a>, reader: &'a Reader, checker: Checker) -> Self {
        Self { question, reader, checker, offered: BTreeMap::new() }
    }

    pub fn verdict(&mut self, statements: &[Statement<'a>], gold: &Gold) -> Reading<Verdict> {
        if let Some(letter) = gold.choice {
            let stated = statements.iter().filter_map(|statement| choice::stated(statement.text).transpose());
            let letters = stated.collect::<Reading<Vec<char>>>()?;
            match letters.last() {
                Some(last) if letters.iter().any(|other| other != last) => return Err(SEVERAL),
                Some(last) => return Ok((*last == letter).into()),
                None => {}
            }
        }
        let Some(formula) = &gold.formula else { return as_text(statements, &gold.text) };
        // Letters alone may be a word, whose case does not count.
        if text::is_letters(&gold.text) && matches!(as_text(statements, &gold.text), Ok(Verdict::Right)) {
            return Ok(Verdict::Right);
        }
        let mut stated = Vec::new();
        let mut has_unread_box = false;
        // A value may come with the letter of its choice.
        let capital = |text: &str| choice::alone(text).filter(|letter| text.contains(*letter));
        let letter = statements.iter().find_map(|statement| capital(statement.text));
        let letter = letter.filter(|_| self.question.has_choices() && !formula.is_name() && !formula.has_parts());
        for statement in statements.iter().filter(|one| letter.is_none() || capital(one.text) != letter) {
            let key = (*statement, gold.is_number());
            if !self.offered.contains_key(&key) {
                self.offered.insert(key, self.formulas(statement, gold.is_number()));
            }
            let formulas = self.offered[&key].clone()?;
            has_unread_box |= formulas.is_empty() && statement.is_boxed && text::has_digit(statement.text);
            stated.extend(formulas);
        }
        if has_unread_box && !stated.is_empty() {
            return Err(SEVERAL);
        }
        if stated.is_empty() {
            return if gold.is_number() {
                Err("the final answer holds no number")
            } else {
                as_text(statements, &gold.text)
            };
        }
        if !formula.has_parts() {
            self.merge_approximations(&mut stated, formula);
        }
        self.as_formula(&stated, formula).unwrap_or_else(|limit| Ok(Verdict::Undecided(limit)))
    }

    /// An exact value and its decimal are one answer, as they are on either side of `≈`.
    fn merge_approximations(&mut self, stated: &mut Vec<Formula>, gold: &Formula) {
        let Some(place) = stated.iter().position(|formula| !formula.is_decimal()) else { return };
        let exact = stated.remove(place);
        let decimals: Vec<_> = stated.extract_if(.., |formula| self.checker.approximates(formula, &exact)).collect();
        let is_right = |decimal: &Formula| stated.is_empty() && self.checker.is_right(decimal, gold) == Ok(true);
        let kept = decimals.into_iter().find(is_right).unwrap_or(exact);
        stated.insert(place.min(stated.len()), kept);
    }

    fn as_formula(&mut self, stated: &[Formula], gold: &Formula) -> Result<Reading<Verdict>, Error> {
        let last = &stated[stated.len() - 1];
        let mut all_agree = true;
        for earlier in &stated[..stated.len() - 1] {
            all_agree = all_agree && self.checker.agree(earlier, last)?;
        }
        let given = match (all_agree, gold.has_parts()) {
            (true, _) => last.clone(),
            (false, true) => Formula::joined(stated),
            (false, false) => return Ok(Err(SEVERAL)),
        };
        if self.checker.is_right(&given, gold)? {
            return Ok(Ok(self.if_worked(if all_agree { stated } else { slice::from_ref(&given) }, gold)));
        }
        // The question may ask for m + n, and be told that m + n = 5.
        if let Some(value) = given.value_of(|side| self.question.holds(side)) {
            let is_right = self.checker.is_right(&value, gold)?;
            return Ok(Ok(if is_right { self.if_worked(&[value], gold) } else { Verdict::Wrong }));
        }
        Ok(if given.is_list() && !gold.has_parts() { Err(SEVERAL) } else { Ok(Verdict::Wrong) })
    }

    /// The verdict on an answer of the right value, which may be stated in several forms.
    fn if_worked(&mut self, forms: &[Formula], gold: &Formula) -> Verdict {
        let is_unworked = forms.iter().all(|form| is_unworked(form, gold, self.question, &mut self.checker));
        if is_unworked { Verdict::Unworked } else { Verdict::Right }
    }

    /// What a statement offers as the answer, chosen without a look at the right value.
    fn formulas(&self, statement: &Statement, wants_number: bool) -> Reading<Vec<Formula>> {
        let text = markup::without_tags(statement.text);
        let text = choice::without_label(&text);
        let text = prose::without_approximation(text);
        // Outside a formula, "18!" is an exclamation.
        let text = if statement.is_boxed || !wants_number { text } else { text.trim_end().trim_end_matches('!') };
        match Formula::given(text) {
            Err(Error::TooDeep) => return Err("the final answer is nested too deeply to read"),
            Err(Error::TooLarge) => return Err("the final answer has too many digits to work out"),
            Ok(formula) if !wants_number || statement.is_boxed || !is_everyday_number(text) => {
                return Ok(vec![formula]);
            }
            _ => {}
        }
        if let Some(value) = prose::after_label(text).and_then(|value| Formula::given(value).ok()) {
            return Ok(vec![value]);
        }
        if wants_number {
            return Ok(self.number_in_prose(&Statement { text, ..*statement })?.into_iter().collect());
        }
        let passages = self.passages(text);
        if passages.iter().any(|(passage, _)| passage.is_qualified) {
            return Err(QUALIFIED);
        }
        Ok(passages.into_iter().map(|(_, formula)| formula).collect::<Option<_>>().unwrap_or_default())
    }

    /// The number reader knows more of how sentences give numbers, but reads only plain ones.
    fn number_in_prose(&self, &Statement { text, is_boxed }: &Statement) -> Reading<Option<Formula>> {
        let is_plain = |text: &str, formula: &Formula| {
            let has_markup = ["_", "\\overline", "\\dot", "mod"].iter().any(|mark| text.contains(mark));
            let has_decimal_comma = formula.is_number() && formula.is_list();
            let has_only_numbers = formula.is_number() || formula.is_list();
            has_only_numbers && !has_markup && !has_decimal_comma || !is_boxed && is_everyday_number(text)
        };
        match &self.passages(text)[..] {
            [(passage, Some(formula))] if !is_plain(passage.text, formula) => {
                if passage.is_qualified {
                    Err(QUALIFIED)
                } else {
                    Ok(Some(formula.clone()))
                }
            }
            [(_, None)] if is_boxed && !prose::has_words(text) && !text.contains("\\text") => {
                Err("the final answer is not a formula that can be read")
            }
            _ => self.reader.stated(text, self.question.last()),
        }
    }

    /// Where a sentence has several formulas, those that only name the answer or repeat the question are set aside.
    fn passages<'t>(&self, text: &'t str) -> Vec<(Passage<'t>, Option<Formula>)> {
        let parsed = prose::passages(text, Conjunctions::Join).into_iter().map(|passage| {
            let formula = Formula::given(passage.text).ok();
            (passage, formula)
        });
        let mut passages: Vec<_> = parsed.collect();
        let tests: [&dyn Fn(&Formula) -> bool; 2] = [&Formula::is_name, &|formula| self.question.holds(formula)];
        for test in tests {
            let is_kept = |(_, formula): &(_, Option<Formula>)| !formula.as_ref().is_some_and(test);
            if passages.len() > 1 && passages.iter().any(is_kept) {
                passages.retain(is_kept);
            }
        }
        for (passage, formula) in &mut passages {
            let unit = unit::leading(passage.after).filter(|_| formula.as_ref().is_some_and(Formula::is_amount));
            if let Some(measured) =
                unit.and_then(|unit| Formula::given(&format!("{} \\text{{{unit}}}", passage.text)).ok())
            {
                *formula = Some(measured);
            }
        }
        passages
    }
}

/// Outside mathematics, `18m`, `125K`, `1,25,000` and `18 (9 + 9)` are numbers, and not products or lists.
fn is_everyday_number(text: &str) -> bool {
    let text = text.trim().trim_matches(['*', '.']).trim_start_matches(['$', '-']);
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || ",./".contains(c));
    let has_aside = rest.starts_with(" (") && rest.ends_with(')') && !rest.contains('\\');
    let has_lakhs = rest.is_empty() && text.split(',').rev().map(str::len).take(2).eq([3, 2]);
    rest.len() < text.len() && (has_aside || has_lakhs || matches!(rest, "m" | "g" | "s" | "h" | "l" | "L" | "k" | "K"))
}

fn as_text(statements: &[Statement], gold: &str) -> Reading<Verdict> {
    let given = statements.last().ok_or(NONE)?.text;
    if !statements.iter().all(|statement| text::same(text::stated(statement.text), text::stated(given))) {
        return Err(SEVERAL);
    }
    let is_same =
        text::same(given, gold) || text::same(text::stated(given), gold) || text::same(given, text::assigned(gold));
    let has_same_choices = choice::several(gold).is_some_and(|letters| choice::several(given) == Some(letters));
    // In "So $\text{Oslo}$ is the answer", the markup sets the answer apart.
    let is_set_apart = |passage: &Passage| passage.text.contains('\\') && passage.is_asserted && !passage.is_qualified;
    let passages = prose::passages(given, Conjunctions::Join);
    let is_in_sentence = matches!(&passages[..], [only] if is_set_apart(only) && text::same(only.text, gold));
    Ok((is_same || has_same_choices || is_in_sentence).into())
}
