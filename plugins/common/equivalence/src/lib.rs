//! Decides, with bounded work, whether two written mathematical answers are the same.
//!
//! `syntax` parses LaTeX and plain text. `compare` matches the structure of two answers: their lists, sets, intervals
//! and relations. `numeric` compares the expressions in them by value.

mod compare;
mod currency;
mod expr;
mod form;
mod numeric;
mod syntax;
#[cfg(test)]
mod tests;
mod units;

use std::hash::{DefaultHasher, Hash, Hasher};

use expr::Expr;
use syntax::{BareUnits, Commas, Dialect};

pub use currency::currency_signs;
pub use syntax::is_word;
pub use units::{SCALE_WORDS, is_rate_word, is_scale, is_unit};

/// Why a text was not parsed, or a comparison not decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    NotAFormula,
    Undefined,
    TooDeep,
    TooLarge,
    TooMuchWork,
}

impl Error {
    /// Completes the sentence "The answer ...".
    pub fn cause(self) -> &'static str {
        match self {
            Self::NotAFormula => "is not a formula",
            Self::Undefined => "has no value",
            Self::TooDeep => "is nested too deeply to read",
            Self::TooLarge => "has too many digits to work out",
            Self::TooMuchWork => "takes too much work to check",
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// A parsed answer. It has several readings where the notation is ambiguous, as in `100,200` or `2 mg`.
#[derive(Clone, Debug)]
pub struct Formula {
    readings: Vec<Expr>,
}

impl Formula {
    /// Parses an answer to be checked. In `5 m`, the letter may be a unit, and in `2,5` the comma a decimal mark.
    pub fn given(text: &str) -> Result<Self> {
        let mut formula = Self::parse(text, BareUnits::Likely)?;
        if formula.is_list() && text.matches(',').count() == 1 {
            let dialect = Dialect { commas: Commas::MarkDecimals, bare_units: BareUnits::Likely, has_euler: false };
            formula.readings.extend(read(text, dialect).ok().filter(Expr::is_number));
        }
        Ok(formula)
    }

    /// Parses a right answer. In `5 m`, the letter is a variable, since `5` must not match that.
    pub fn gold(text: &str) -> Result<Self> {
        Self::parse(text, BareUnits::Certain)
    }

    fn parse(text: &str, bare_units: BareUnits) -> Result<Self> {
        let usual = Dialect { commas: Commas::GroupDigits, bare_units: BareUnits::Never, has_euler: false };
        let dialects = [
            Some(Dialect { has_euler: true, ..usual }).filter(|_| text.contains("e-") || text.contains("e+")),
            Some(Dialect { bare_units, ..usual }).filter(|_| text.contains(char::is_alphabetic)),
            Some(Dialect { commas: Commas::Separate, ..usual }).filter(|_| text.contains(',')),
        ];
        let first = read(text, usual);
        let mut readings: Vec<Expr> = first.iter().cloned().collect();
        for reading in dialects.into_iter().flatten().filter_map(|dialect| read(text, dialect).ok()) {
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
        match first {
            Err(error) if readings.is_empty() => Err(error),
            _ => Ok(Self { readings }),
        }
    }

    /// The answer whose parts are these.
    pub fn joined(parts: &[Self]) -> Self {
        let parts = parts.iter().map(|part| part.usual().clone()).collect();
        Self { readings: vec![Expr::List(parts, expr::Conjunction::Comma)] }
    }

    /// Whether it is one number as such, perhaps with a unit: `-1.5`, `\frac34` or `5 cm`, but not `\sqrt2`.
    pub fn is_number(&self) -> bool {
        self.readings.iter().any(Expr::is_number)
    }

    /// Whether it is a constant, or ends in one as `x = 5\sqrt2` does, so that a unit may follow it.
    pub fn is_amount(&self) -> bool {
        let last = match self.usual() {
            Expr::Relation(sides, _) => sides.last(),
            whole => Some(whole),
        };
        last.is_some_and(|last| last.is_scalar() && last.is_constant())
    }

    /// Whether it only names something, as `x`, `f(x)` and `(p, q)` do.
    pub fn is_name(&self) -> bool {
        self.usual().is_name()
    }

    /// Whether it could be given in pieces, as a list of roots or the coordinates of a point can.
    pub fn has_parts(&self) -> bool {
        let has_parts = |expr: &Expr| {
            matches!(expr, Expr::List(..) | Expr::Set(_) | Expr::Bracketed(_) | Expr::PlusMinus(..) | Expr::Union(_))
        };
        self.usual().any(&has_parts)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.usual(), Expr::List(..))
    }

    /// Of `m + n = 5`, the `5`, if `is_asked` holds for `m + n`.
    pub fn value_of(&self, is_asked: impl Fn(&Self) -> bool) -> Option<Self> {
        let [left, right] = self.usual().equation()? else { return None };
        let [left, right] = [left, right].map(|side| Self { readings: vec![side.clone()] });
        Some(right).filter(|_| is_asked(&left))
    }

    fn usual(&self) -> &Expr {
        &self.readings[0]
    }
}

fn read(text: &str, dialect: Dialect) -> Result<Expr> {
    Ok(currency::attach(syntax::parse(text, dialect)?, text))
}

/// Compares answers. All its comparisons share one budget of work.
pub struct Checker {
    calculator: numeric::Calculator,
    tolerance: f64,
}

impl Checker {
    /// `tolerance` is how far off a number may be, as a share of the right one. `reply` seeds the values that variables
    /// take, so that a verdict repeats, and yet there are no fixed values for a policy to learn.
    pub fn new(tolerance: f64, reply: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        reply.hash(&mut hasher);
        Self { calculator: numeric::Calculator::new(hasher.finish()), tolerance }
    }

    pub fn is_right(&mut self, given: &Formula, gold: &Formula) -> Result<bool> {
        self.matches(given, gold, self.tolerance)
    }

    /// Whether two statements of one reply say the same. No tolerance applies, or near guesses would pay.
    pub fn agree(&mut self, one: &Formula, other: &Formula) -> Result<bool> {
        Ok(self.matches(one, other, 0.0)? || self.matches(other, one, 0.0)?)
    }

    /// Whether one is a decimal with a fractional part, and the other rounds to it: `4.47` and `2\sqrt5`.
    pub fn approximates(&mut self, decimal: &Formula, exact: &Formula) -> bool {
        let has_fraction = decimal.usual().any(&|part| matches!(part, Expr::Number(number) if !number.is_int()));
        let mut comparison = compare::Comparison { calculator: &mut self.calculator, tolerance: 0.0 };
        has_fraction && !exact.is_decimal() && comparison.is_rounded_to(exact.usual(), decimal.usual()) == Ok(true)
    }

    fn matches(&mut self, given: &Formula, gold: &Formula, tolerance: f64) -> Result<bool> {
        let mut comparison = compare::Comparison { calculator: &mut self.calculator, tolerance };
        let mut verdict = Ok(false);
        for gold in &gold.readings {
            for given in &given.readings {
                match comparison.answers(given, gold) {
                    Ok(true) => return Ok(true),
                    Ok(false) => {}
                    Err(error) => verdict = Err(error),
                }
            }
        }
        verdict
    }
}
