//! Reads numbers as people and LaTeX write them.

use std::ops::Range;

use regex_lite::{Captures, Regex};

use crate::text::{hedges, words};
use crate::{Reading, SEVERAL};

const DECIMAL: &str = r"(?:\d{1,3}(?:[, ]\d{3})+|\d+)(?:\.\d+)?|\.\d+";
const DROPPED: [&str; 17] = [
    "\\!",
    "\\,",
    "\\$",
    "\\(",
    "\\)",
    "\\[",
    "\\]",
    "^\\circ",
    "^{\\circ}",
    "**",
    "$",
    "€",
    "£",
    "¥",
    "₹",
    "\u{202f}",
    "\u{2009}",
];
const REWRITTEN: [(&str, &str); 12] = [
    ("{,}", ","),
    ("\\%", "%"),
    ("−", "-"),
    ("\u{a0}", " "),
    ("\\dfrac", "\\frac"),
    ("\\tfrac", "\\frac"),
    ("\\textbf", ""),
    ("\\text", " "),
    ("\\mathbf", ""),
    ("\\mathrm", " "),
    ("\\ ", " "),
    ("m^2", "m"),
];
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

    fn share(&self) -> f64 {
        if self.percent { self.value / 100.0 } else { self.value }
    }

    fn read(parts: &Captures) -> Option<Self> {
        let part = |name| parts.name(name).map(|part| part.as_str().replace([',', ' '], ""));
        let float = |name, absent: f64| part(name).map_or(Some(absent), |text| text.parse().ok());
        let unit = part("unit").unwrap_or_default();
        let scale = match unit.as_str() {
            "thousand" => 1e3,
            "million" => 1e6,
            "billion" => 1e9,
            _ => 1.0,
        };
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
    fraction: Regex,
}

impl Reader {
    pub fn new() -> Self {
        let mixed = r"(?<whole>\d+) (?<top>\d+)/(?<bottom>\d+)";
        let plain = format!(r"(?<plain>(?:{DECIMAL})(?:e[-+]?\d+)?)(?: ?/ ?(?<under>{DECIMAL}))?");
        let unit = r"(?: *(?<unit>%|(?:percent|thousand|million|billion)\b))?";
        let compile = |pattern: &str| Regex::new(pattern).expect("the pattern is fixed");
        Self {
            number: compile(&format!("(?<minus>-)?(?:{mixed}|{plain}){unit}")),
            fraction: compile(r"\\frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))"),
        }
    }

    /// The number of a text that holds nothing else.
    pub fn bare(&self, text: &str) -> Option<Number> {
        if !text.contains(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let text = self.without_markup(text);
        let text = text.trim().trim_end_matches('.');
        self.scan(text).next().filter(|number| number.place == (0..text.len()) && number.value.is_finite())
    }

    pub fn all(&self, question: &str) -> Vec<Number> {
        let start = question.char_indices().rev().nth(QUESTION_CHARS).map_or(0, |(place, _)| place);
        self.scan(&self.without_markup(&question[start..])).collect()
    }

    /// The one number that a statement gives as its result. Beside it may stand a sum, and numbers of the question.
    pub fn stated(&self, statement: &str, known: &[Number]) -> Reading<Option<Number>> {
        let text = self.without_markup(statement);
        let numbers: Vec<Number> = self.scan(&text).collect();
        let Some(first) = numbers.first() else {
            return Ok(None);
        };
        let differ = numbers.iter().any(|number| !number.matches(first, 0.0));
        let is_listed = |pair: &[Number]| {
            let gap = &text[pair[0].place.end..pair[1].place.start];
            words(gap).all(|word| word == "and" || word == "to") && !gap.contains(['=', '('])
        };
        let start = text.rfind('=').map_or(0, |place| place + 1);
        let mut results: Vec<Number> = numbers.iter().filter(|number| number.place.start >= start).cloned().collect();
        let agree = |results: &[Number]| results.iter().all(|number| number.matches(&results[0], 0.0));
        if differ && (hedges(&text) || reassigns(&text)) || !agree(&results) && results.windows(2).any(is_listed) {
            return Err(SEVERAL);
        }
        if !agree(&results) {
            results.retain(|number| !known.iter().any(|known| number.matches(known, 0.0)));
            if results.is_empty() || !agree(&results) {
                return Err(SEVERAL);
            }
        }
        match results.pop() {
            Some(number) if is_qualified(&text[start..number.place.start], &text[number.place.end..]) => {
                Err("the final answer is a bound, a denial or a formula, and not a number")
            }
            result => Ok(result),
        }
    }

    fn scan(&self, text: &str) -> impl Iterator<Item = Number> {
        self.number.captures_iter(text).filter_map(|parts| Number::read(&parts))
    }

    fn without_markup(&self, text: &str) -> String {
        // GSM8K's solutions note each sum for a calculator, as in <<9*2=18>>.
        let text: String =
            text.split("<<").map(|piece| piece.split_once(">>").map_or(piece, |(_, rest)| rest)).collect();
        let text = DROPPED.iter().fold(text.to_lowercase(), |text, markup| text.replace(markup, ""));
        let text = REWRITTEN.iter().fold(text, |text, (markup, plain)| text.replace(markup, plain));
        let text = self.fraction.replace_all(&text, |parts: &Captures| {
            let start = parts.get(0).map_or(0, |all| all.start());
            let gap = if text[..start].ends_with(|c: char| c.is_ascii_digit()) { " " } else { "" };
            let terms: Vec<&str> = parts.iter().skip(1).flatten().map(|term| term.as_str()).collect();
            format!("{gap}{}", terms.join("/"))
        });
        text.replace(['{', '}'], " ")
    }
}

/// As in "x = 17, x = 18".
fn reassigns(text: &str) -> bool {
    let mut names = text.split('=').rev().skip(1).map(|left| left.split_whitespace().next_back().unwrap_or(""));
    names
        .next()
        .is_some_and(|last| last.ends_with(char::is_alphabetic) && last.len() == 1 && names.any(|name| name == last))
}

fn is_qualified(before: &str, after: &str) -> bool {
    let is_variable = |word: &str| matches!(word, "x" | "y" | "z" | "n" | "i" | "k") && after.starts_with(word);
    before.trim_end().ends_with(['<', '>', '≤', '≥', '≠', '±', '√', '^', '/'])
        || after.trim_start().starts_with(['^', '²', 'π', '√', '\\', '+'])
        || matches!(
            words(before).next_back(),
            Some("not" | "t" | "than" | "sqrt" | "pm" | "log" | "ln" | "sin" | "cos" | "frac")
        )
        || words(after).next().is_some_and(|word| word == "or" || word == "pi" || is_variable(word))
}
