//! Picks the one number that a sentence gives as its result.

use std::cell::OnceCell;
use std::ops::Range;

use equivalence::{Formula, SCALE_WORDS};
use regex_lite::{Captures, Regex};

use crate::markup::{plain, plain_with_case};
use crate::text::{has_digit, hedges, is_bound_or_denied, is_operand_in_words, sentences, words};
use crate::{Reading, SEVERAL, unit};

/// Digits may be grouped in threes, or in India's way.
const DECIMAL: &str = r"(?:\d{1,3}(?:(?:,\d\d)+,\d{3}|(?:[, ']\d{3})+)\b|\d+)(?:\.\d+)?|\.\d+";
/// The power of a unit, as in cm^2 or inches^2, is no number.
const IN_PROSE: [(&str, &str); 8] = [
    ("m^2", "m squared"),
    ("m^3", "m cubed"),
    ("s^2", "s squared"),
    ("s^3", "s cubed"),
    ("千米", " km"),
    ("千克", " kg"),
    ("¢", " cents"),
    (" equals ", " = "),
];
/// How far from a currency sign its amount is looked for.
const MAX_AMOUNT_BYTES: usize = 40;

#[derive(Clone)]
struct Number {
    /// As written, so 25 for 25%. It serves to tell a sentence's numbers apart, and never decides what is right.
    value: f64,
    percent: bool,
    is_whole: bool,
    /// The exact value, in a form that `equivalence` reads.
    formula: String,
    place: Range<usize>,
}

impl Number {
    /// A percent sign on one side alone may be a unit or a hundredth.
    fn matches(&self, other: &Self) -> bool {
        let close = |one: f64, other: f64| (one - other).abs() <= 1e-14 * other.abs();
        if self.is_whole && other.is_whole {
            return self.formula.trim_start_matches('0') == other.formula.trim_start_matches('0');
        }
        close(self.value, other.value) || close(self.share(), other.share()) && self.percent != other.percent
    }

    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| self.matches(other))
    }

    fn share(&self) -> f64 {
        if self.percent { self.value / 100.0 } else { self.value }
    }

    fn read(parts: &Captures) -> Option<Self> {
        let part = |name| parts.name(name).map(|part| part.as_str().replace([',', ' ', '\''], ""));
        let float = |name, absent: f64| part(name).map_or(Some(absent), |text| text.parse().ok());
        let unit = part("unit").unwrap_or_default();
        let scale =
            SCALE_WORDS.iter().chain(&[("k", 3)]).find(|(name, _)| *name == unit).map_or(0, |(_, power)| *power);
        let power = float("power", 0.0)? + f64::from(scale);
        let fraction = float("top", 0.0)? / float("bottom", 1.0)? + float("plain", 0.0)? / float("under", 1.0)?;
        let size = (float("whole", 0.0)? + fraction) * 10_f64.powf(power);
        let percent = unit == "%" || unit == "percent";

        let digits = match (part("plain"), part("under")) {
            (Some(plain), Some(under)) => format!("{plain}/{under}"),
            (Some(plain), None) => plain,
            (None, _) => format!("({}+{}/{})", part("whole")?, part("top")?, part("bottom")?),
        };
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit()) && power == 0.0 && !percent;
        let sign = if part("minus").is_some() { "-" } else { "" };
        let formula = if power == 0.0 { format!("{sign}{digits}") } else { format!("{sign}{digits}*10^{{{power}}}") };
        Some(Self {
            value: if sign.is_empty() { size } else { -size },
            percent,
            is_whole,
            formula: if percent { format!("({formula})%") } else { formula },
            place: parts.get(0)?.range(),
        })
    }
}

/// Compiles its pattern only when a reply needs it, which a boxed answer does not.
#[derive(Default)]
pub struct Reader {
    number: OnceCell<Regex>,
}

impl Reader {
    fn pattern(&self) -> &Regex {
        self.number.get_or_init(|| {
            let mixed = r"(?<whole>\d+) (?<top>\d+)/(?<bottom>\d+)";
            let plain = format!(r"(?<plain>(?:{DECIMAL})(?:e[-+]?\d+)?)(?: ?/ ?(?<under>{DECIMAL}))?");
            let power = r"(?: ?[×x*] ?10\^(?<power>-?\d+))?";
            let (english, other): (Vec<_>, Vec<_>) =
                SCALE_WORDS.iter().map(|(name, _)| *name).partition(|name| name.is_ascii());
            let unit = format!(r"(?: *(?<unit>%|{}|(?:percent|k|{})\b))?", other.join("|"), english.join("|"));
            let number = format!(r"(?<minus>^ *- +|-|\bnegative )?(?:{mixed}|{plain}){power}{unit}");
            Regex::new(&number).expect("the pattern is fixed")
        })
    }

    /// Whether a text is a number and nothing else.
    pub fn is_bare(&self, text: &str) -> bool {
        self.bare(text).is_some()
    }

    fn bare(&self, text: &str) -> Option<Number> {
        if !has_digit(text) {
            return None;
        }
        let text = plain(text);
        let text = text.trim().trim_end_matches('.');
        self.scan(text).next().filter(|number| number.place == (0..text.len()) && number.value.is_finite())
    }

    /// The numbers of the sentence that asks, and those of the whole question.
    fn given(&self, question: &str) -> [Vec<Number>; 2] {
        let asking = question.lines().flat_map(sentences).rfind(|sentence| sentence.ends_with('?'));
        [asking.unwrap_or(""), question].map(|text| self.all(text))
    }

    /// The one number that a statement gives as its result. Beside it may stand a sum, and numbers of the question.
    pub fn stated(&self, statement: &str, question: &str) -> Reading<Option<Formula>> {
        let text = as_prose(plain(statement));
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
        let given = if agree(&numbers) { Default::default() } else { self.given(question) };
        let mut narrow = |keep: &dyn Fn(&Number) -> bool| {
            if !agree(&numbers) && numbers.iter().any(keep) {
                numbers.retain(keep);
            }
        };
        narrow(&|number| number.is_among(&bold));
        for known in &given {
            narrow(&|number| !number.is_among(known));
        }
        if !agree(&numbers) {
            return Err(SEVERAL);
        }
        match numbers.pop() {
            Some(number) if is_qualified(&text[start..number.place.start], &text[number.place.end..]) => {
                Err("the final answer is a bound, a denial or a formula, and not a number")
            }
            result => Ok(result.and_then(|number| self.with_unit(&number, statement, &text))),
        }
    }

    /// `text` is the statement as the number was found in it: in lower case, and without currency signs.
    fn with_unit(&self, number: &Number, statement: &str, text: &str) -> Option<Formula> {
        let amount = format!("{}{}", self.currency_sign(number, statement).unwrap_or_default(), number.formula);
        // The case of a symbol counts, as in kJ.
        let cased = Some(as_prose(plain_with_case(statement))).filter(|cased| cased.len() == text.len());
        let texts = cased.as_deref().into_iter().chain([text]);
        let units = texts.filter_map(|text| unit::leading(text.get(number.place.end..)?));
        let mut written = units.map(|unit| format!("{amount} \\text{{{unit}}}")).chain([amount.clone()]);
        written.find_map(|written| Formula::given(&written).ok())
    }

    /// The sign that stands before this number in the statement, or else after it, as in "50 €".
    fn currency_sign(&self, number: &Number, statement: &str) -> Option<String> {
        equivalence::currency_signs(statement).into_iter().rev().find_map(|(place, _)| {
            let (before, rest) = statement.split_at(place);
            let after = plain(&rest[..rest.floor_char_boundary(MAX_AMOUNT_BYTES)]);
            let before = plain(&before[before.ceil_char_boundary(place.saturating_sub(MAX_AMOUNT_BYTES))..]);
            let following = self.scan(after.trim_start()).next().filter(|next| next.place.start == 0);
            let preceding = || self.scan(&before).last().filter(|last| last.place.end == before.trim_end().len());
            let amount = following.or_else(preceding)?;
            let sign = rest.chars().next().filter(|_| amount.value.abs() == number.value.abs())?;
            Some(if sign == '$' { "\\$".to_owned() } else { sign.to_string() })
        })
    }

    /// As in "x = 17, x = 18" or "17 = 18".
    fn chains_guesses(&self, text: &str) -> bool {
        let mut names = text.split('=').rev().skip(1).map(|left| left.split_whitespace().next_back().unwrap_or(""));
        let is_name = |name: &&str| name.len() == 1 && name.ends_with(char::is_alphabetic);
        let whole = text.split('=').filter_map(|side| self.bare(side)).filter(|number| number.is_whole);
        names.next().filter(is_name).is_some_and(|last| names.any(|name| name == last))
            || !agree(&whole.collect::<Vec<_>>())
    }

    fn all(&self, text: &str) -> Vec<Number> {
        self.scan(&plain(text)).collect()
    }

    fn scan(&self, text: &str) -> impl Iterator<Item = Number> {
        self.pattern().captures_iter(text).filter_map(|parts| Number::read(&parts))
    }
}

fn as_prose(text: String) -> String {
    IN_PROSE.iter().fold(text, |text, (written, meant)| text.replace(written, meant))
}

fn agree(numbers: &[Number]) -> bool {
    numbers.iter().all(|number| number.matches(&numbers[0]))
}

/// Whether the text on either side of a number makes it part of something else.
fn is_qualified(before: &str, after: &str) -> bool {
    let is_variable = |word: &str| matches!(word.as_bytes(), [b'a'..=b'z']) || word == "π";
    let lead = words(before).next_back();
    let left = before.trim_end_matches([' ', '(']);
    let right = after.trim_start();
    let is_operand = left.ends_with(['<', '>', '≤', '≥', '≠', '±', '√', '^', '/', '×', '÷', ']'])
        || left.ends_with(['+', '-', '*']) && lead.is_some_and(is_variable)
        || before.ends_with(|c: char| c.is_ascii_alphabetic())
        || left.rsplit(' ').next().is_some_and(|word| word.contains('\\'))
        || right.starts_with(['^', 'π', '√', '+', '×', '<', '≤'])
        || right.trim_start_matches('.').starts_with('\\') && !right.starts_with("\\\\") && !right.starts_with("\\end")
        || right.starts_with(['/', '-', '*']) && words(after).next().is_some_and(|w| is_variable(w) && !is_unit(w))
        || words(after).next().is_some_and(|word| is_variable(word) && !is_unit(word) && after.starts_with(word));
    let attached = after.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or("");
    let is_suffix = matches!(attached, "" | "st" | "nd" | "rd" | "th" | "am" | "pm") || equivalence::is_unit(attached);
    let is_coefficient = !is_suffix && !equivalence::is_word(attached);
    let is_in_words = lead == Some("sqrt") || words(after).next() == Some("pi") || is_operand_in_words(before, after);
    is_operand || is_coefficient || is_in_words || is_bound_or_denied(before, after)
}

fn is_unit(letter: &str) -> bool {
    matches!(letter, "m" | "g" | "s" | "h" | "l")
}
