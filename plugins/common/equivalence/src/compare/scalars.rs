//! Compares numbers and expressions, with their units, and ratios.

use dashu_ratio::RBig;

use super::Comparison;
use crate::Result;
use crate::expr::Expr;
use crate::units::Unit;

/// How far a float that a program printed may be from the value that it stands for.
const FLOAT_ERROR: f64 = 1e-14;

impl Comparison<'_> {
    pub(super) fn scalars(&mut self, given: &Expr, gold: &Expr) -> Result<bool> {
        let has_float = |expr: &Expr| expr.any(&|part| matches!(part, Expr::Float(_)));
        let rounding = if has_float(gold) && !has_float(given) { FLOAT_ERROR } else { 0.0 };
        let tolerance = self.tolerance.max(rounding);
        if tolerance > 0.0 && given.is_constant() && gold.is_constant() {
            return self.calculator.close(given, gold, tolerance);
        }
        Ok(is_reordered(given, gold) || self.calculator.equal(given, gold)?)
    }

    /// A unit on one side alone is passed over, as the question has named it.
    pub(super) fn quantities(&mut self, given: &Expr, gold: &Expr) -> Result<bool> {
        let (given_amount, given_unit) = split(given);
        let (gold_amount, gold_unit) = split(gold);
        if let Some(factors) = given_unit.zip(gold_unit).and_then(|(given, gold)| given.conversions(gold)) {
            for factor in factors {
                let converted =
                    (factor != RBig::ONE).then(|| Expr::Product(vec![given_amount.clone(), Expr::Number(factor)]));
                if self.values(converted.as_ref().unwrap_or(&given_amount), &gold_amount)? {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
        let is_compatible = match (given_unit, gold_unit) {
            (Some(Unit::Words(one)), Some(Unit::Words(other))) => one.iter().any(|word| other.contains(word)),
            (Some(Unit::Words(words)), Some(Unit::Degree)) | (Some(Unit::Degree), Some(Unit::Words(words))) => {
                !is_radians(words)
            }
            (Some(Unit::Words(_)), Some(Unit::Measure { .. })) | (Some(Unit::Measure { .. }), Some(Unit::Words(_))) => {
                true
            }
            (Some(one), Some(other)) => one == other,
            _ => true,
        };
        if is_compatible && self.values(&given_amount, &gold_amount)? {
            return Ok(true);
        }
        // Data sets write 25% both as 25 and as 0.25, and 30° both as 30 and as π/6.
        let is_scaled = |unit| matches!(unit, Some(&Unit::Percent | &Unit::Degree));
        let is_plain = |unit: Option<&Unit>| unit.is_none_or(|unit| matches!(unit, Unit::Words(w) if is_radians(w)));
        match (given_unit, gold_unit) {
            _ if !given.is_scalar() || !gold.is_scalar() => Ok(false),
            (one, other) if is_scaled(one) && is_plain(other) => self.scalars(given, &gold_amount),
            (one, other) if is_plain(one) && is_scaled(other) => self.scalars(&given_amount, gold),
            _ => Ok(false),
        }
    }

    pub(super) fn ratios(&mut self, given: &Expr, gold: &Expr) -> Result<bool> {
        let quotient = |terms: &[Expr]| terms[0].clone().over(terms[1].clone());
        match (given, gold) {
            (Expr::Ratio(one), Expr::Ratio(other)) => {
                if self.in_order(&given.children(), &gold.children(), Self::values)? {
                    return Ok(true);
                }
                if one.len() != other.len() || is_clock_time(one) && is_clock_time(other) {
                    return Ok(false);
                }
                let [one, other] = [one, other].map(|terms| terms.windows(2).map(quotient).collect::<Vec<_>>());
                self.in_order(&Vec::from_iter(&one), &Vec::from_iter(&other), Self::values)
            }
            (Expr::Ratio(terms), _) if terms.len() == 2 => self.values(&quotient(terms), gold),
            (_, Expr::Ratio(terms)) if terms.len() == 2 && terms[1] != Expr::integer(0) => {
                self.values(given, &quotient(terms))
            }
            _ => Ok(false),
        }
    }
}

/// The amount and its unit.
fn split(expr: &Expr) -> (Expr, Option<&Unit>) {
    match expr {
        Expr::Quantity(amount, unit) => ((**amount).clone(), Some(unit)),
        _ => (expr.clone(), None),
    }
}

fn is_radians(words: &[String]) -> bool {
    matches!(words, [word] if word == "rad" || word == "radian")
}

/// 4:30 is not 2:15.
fn is_clock_time(terms: &[Expr]) -> bool {
    let [Expr::Number(hours), Expr::Number(minutes)] = terms else { return false };
    let has_two_digits = minutes.is_zero() || *minutes >= RBig::from(10);
    *hours <= RBig::from(24) && *minutes < RBig::from(60) && has_two_digits
}

/// Whether two sums or products have the same operands, which holds even where those are too large to work out.
fn is_reordered(one: &Expr, other: &Expr) -> bool {
    let ((Expr::Sum(one), Expr::Sum(other)) | (Expr::Product(one), Expr::Product(other))) = (one, other) else {
        return false;
    };
    let count = |operands: &[Expr], operand: &Expr| operands.iter().filter(|other| *other == operand).count();
    one.len() == other.len() && one.iter().all(|operand| count(one, operand) == count(other, operand))
}
