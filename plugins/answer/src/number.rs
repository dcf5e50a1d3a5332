//! Reads numbers as people and LaTeX write them.

use std::ops::Range;

use regex_lite::{Captures, Regex};

use crate::markup::plain;
use crate::text::{has_digit, hedges, sentences, words};
use crate::{Reading, SEVERAL};

/// Digits may be grouped in threes, or in India's way.
const DECIMAL: &str = r"(?:\d{1,3}(?:(?:,\d\d)+,\d{3}|(?:[, ']\d{3})+)\b|\d+)(?:\.\d+)?|\.\d+";
const SCALES: [(&str, f64); 6] =
    [("hundred", 1e2), ("thousand", 1e3), ("k", 1e3), ("million", 1e6), ("billion", 1e9), ("trillion", 1e12)];
/// The power of a unit, as in cm^2 or inches^2, is no number.
const IN_PROSE: [(&str, &str); 5] = [("m^2", "m"), ("m^3", "m"), ("s^2", "s"), ("s^3", "s"), (" equals ", " = ")];
/// Only a question's end is searched for the numbers that it gives.
const QUESTION_CHARS: usize = 4000;

#[derive(Clone)]
pub struct Number {
    /// As written, so 25 for 25%.
    value: f64,
    percent: bool,
    /// A whole number's digits, of which a float keeps too few.
    digits: Option<String>,
    place: Range<usize>,
}

impl Number {
    /// A percent sign on one side alone may be a unit or a hundredth: datasets write 25% both as 25 and as 0.25.
    pub fn matches(&self, gold: &Self, tolerance: f64) -> bool {
        let close = |value: f64, gold: f64| (value - gold).abs() <= tolerance.max(1e-14) * gold.abs();
        let as_written = match (&self.digits, &gold.digits) {
            (Some(one), Some(other)) if tolerance == 0.0 => one == other && self.value == gold.value,
            _ => close(self.value, gold.value),
        };
        as_written || close(self.share(), gold.share()) && self.percent != gold.percent
    }

    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| self.matches(other, 0.0))
    }

    fn share(&self) -> f64 {
        if self.percent { self.value / 100.0 } else { self.value }
    }

    fn read(parts: &Captures) -> Option<Self> {
        let part = |name| parts.name(name).map(|part| part.as_str().replace([',', ' ', '\''], ""));
        let float = |name, absent: f64| part(name).map_or(Some(absent), |text| text.parse().ok());
        let unit = part("unit").unwrap_or_default();
        let scale = SCALES.iter().find(|(name, _)| *name == unit).map_or(1.0, |(_, scale)| *scale);
        let scale = scale * 10_f64.powf(float("power", 0.0)?);
        let fraction = float("top", 0.0)? / float("bottom", 1.0)? + float("plain", 0.0)? / float("under", 1.0)?;
        let size = (float("whole", 0.0)? + fraction) * scale;
        let is_whole =
            |text: &String| text.bytes().all(|b| b.is_ascii_digit()) && part("under").is_none() && scale == 1.0;
        Some(Self {
            value: if part("minus").is_some() { -size } else { size },
            percent: unit == "%" || unit == "percent",
            digits: part("plain").filter(is_whole).map(|digits| digits.trim_start_matches('0').into()),
            place: parts.get(0)?.range(),
        })
    }
}

pub struct Reader {
    number: Regex,
}

impl Reader {
    pub fn new() -> Self {
        let mixed = r"(?<whole>\d+) (?<top>\d+)/(?<bottom>\d+)";
        let plain = format!(r"(?<plain>(?:{DECIMAL})(?:e[-+]?\d+)?)(?: ?/ ?(?<under>{DECIMAL}))?");
        let power = r"(?: ?[×x*] ?10\^(?<power>-?\d+))?";
        let unit = format!(r"(?: *(?<unit>%|(?:percent|{})\b))?", SCALES.map(|(name, _)| name).join("|"));
        let number = format!(r"(?<minus>^ *- +|-|\bnegative )?(?:{mixed}|{plain}){power}{unit}");
        Self { number: Regex::new(&number).expect("the pattern is fixed") }
    }

    /// The number of a text that holds nothing else.
    pub fn bare(&self, text: &str) -> Option<Number> {
        if !has_digit(text) {
            return None;
        }
        let text = plain(text);
        let text = text.trim().trim_end_matches('.');
        self.scan(text).next().filter(|number| number.place == (0..text.len()) && number.value.is_finite())
    }

    /// The number of a right answer, which MATH may follow with a unit, as in `5\text{ cm}`.
    pub fn gold(&self, text: &str) -> Option<Number> {
        self.bare(text).or_else(|| {
            let (value, unit) = text.split_once("\\text{ ").or_else(|| text.split_once("\\mbox{ "))?;
            let (unit, power) = unit.split_once('}')?;
            self.bare(value).filter(|_| !has_digit(unit) && matches!(power, "" | "^2" | "^3"))
        })
    }

    /// The numbers of the sentence that asks, and those of the whole question.
    pub fn given(&self, question: &str) -> [Vec<Number>; 2] {
        let start = question.char_indices().rev().nth(QUESTION_CHARS).map_or(0, |(place, _)| place);
        let question = &question[start..];
        let asking = question.lines().flat_map(sentences).rfind(|sentence| sentence.ends_with('?'));
        [asking.unwrap_or(""), question].map(|text| self.all(text))
    }

    /// The one number that a statement gives as its result. Beside it may stand a sum, and numbers of the question.
    pub fn stated(&self, statement: &str, given: &[Vec<Number>]) -> Reading<Option<Number>> {
        let text = IN_PROSE.iter().fold(plain(statement), |text, (written, meant)| text.replace(written, meant));
        let mut numbers: Vec<Number> = self.scan(&text).collect();
        if !agree(&numbers) && (hedges(&text) || self.chains_guesses(&text)) {
            return Err(SEVERAL);
        }
        // An aside in brackets counts only where there is no other number.
        let is_aside = |number: &Number| {
            let before = &text[..number.place.start];
            before.rfind(" (") > before.rfind(')')
        };
        if !numbers.iter().all(is_aside) {
            numbers.retain(|number| !is_aside(number));
        }
        let end = numbers.last().map_or(0, |last| last.place.end);
        let is_cut_short = text.rfind('=').is_some_and(|place| place > end && !text[end..place].contains('('));
        let start = text[..end].rfind('=').map_or(0, |place| place + 1);
        numbers.retain(|number| number.place.start >= start && !is_cut_short);

        let is_listed = |pair: &[Number]| {
            let lead = |number: &Number| words(&text[..number.place.start]).rev().take(2).collect::<Vec<_>>();
            let gap = &text[pair[0].place.end..pair[1].place.start];
            words(gap).all(|word| word == "and" || word == "to") || lead(&pair[0]) == lead(&pair[1])
        };
        if !agree(&numbers) && numbers.windows(2).any(is_listed) {
            return Err(SEVERAL);
        }
        let bold: Vec<Number> = statement.split("**").skip(1).step_by(2).flat_map(|part| self.all(part)).collect();
        let mut narrow = |keep: &dyn Fn(&Number) -> bool| {
            if !agree(&numbers) && numbers.iter().any(keep) {
                numbers.retain(keep);
            }
        };
        narrow(&|number| number.is_among(&bold));
        for known in given {
            narrow(&|number| !number.is_among(known));
        }
        if !agree(&numbers) {
            return Err(SEVERAL);
        }
        match numbers.pop() {
            Some(number) if is_qualified(&text[start..number.place.start], &text[number.place.end..]) => {
                Err("the final answer is a bound, a denial or a formula, and not a number")
            }
            result => Ok(result),
        }
    }

    /// As in "x = 17, x = 18" or "17 = 18".
    fn chains_guesses(&self, text: &str) -> bool {
        let mut names = text.split('=').rev().skip(1).map(|left| left.split_whitespace().next_back().unwrap_or(""));
        let is_name = |name: &&str| name.len() == 1 && name.ends_with(char::is_alphabetic);
        let whole = text.split('=').filter_map(|side| self.bare(side)).filter(|number| number.digits.is_some());
        names.next().filter(is_name).is_some_and(|last| names.any(|name| name == last))
            || !agree(&whole.collect::<Vec<_>>())
    }

    fn all(&self, text: &str) -> Vec<Number> {
        self.scan(&plain(text)).collect()
    }

    fn scan(&self, text: &str) -> impl Iterator<Item = Number> {
        self.number.captures_iter(text).filter_map(|parts| Number::read(&parts))
    }
}

pub fn agree(numbers: &[Number]) -> bool {
    numbers.iter().all(|number| number.matches(&numbers[0], 0.0))
}

/// Whether the text on either side of a number makes it part of something else.
fn is_qualified(before: &str, after: &str) -> bool {
    let is_variable = |word: &str| matches!(word.as_bytes(), [b'a'..=b'z']) || word == "π";
    let lead: Vec<&str> = words(before).rev().take(3).collect();
    let left = before.trim_end_matches([' ', '(']);
    let right = after.trim_start();
    let is_operand = left.ends_with(['<', '>', '≤', '≥', '≠', '±', '√', '^', '/', '×', '÷', ']'])
        || left.ends_with(['+', '-', '*']) && lead.first().is_some_and(|word| is_variable(word))
        || before.ends_with(|c: char| c.is_ascii_alphabetic())
        || left.rsplit(' ').next().is_some_and(|word| word.contains('\\'))
        || right.starts_with(['^', 'π', '√', '+', '×', '<', '≤'])
        || right.trim_start_matches('.').starts_with('\\') && !right.starts_with("\\\\") && !right.starts_with("\\end")
        || right.starts_with(['/', '-', '*']) && words(after).next().is_some_and(|w| is_variable(w) && !is_unit(w))
        || words(after).next().is_some_and(|word| is_variable(word) && !is_unit(word) && after.starts_with(word));
    let is_bound = matches!(lead[..], ["than" | "under" | "sqrt", ..] | ["least" | "most", "at"] | ["over"]);
    let is_denied =
        matches!(lead[..], ["not" | "t" | "never", ..] | ["be" | "equal", "not" | "t", ..] | [_, "equal", "not"]);
    is_operand || is_bound || is_denied || words(after).next().is_some_and(|word| word == "or" || word == "pi")
}

fn is_unit(letter: &str) -> bool {
    matches!(letter, "m" | "g" | "s" | "h" | "l")
}
