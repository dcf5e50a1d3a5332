//! Currency signs, which stand before their amounts and so are no part of the grammar.

use crate::expr::Expr;
use crate::units::Unit;

const SIGNS: [(char, &str); 5] = [('$', "USD"), ('€', "EUR"), ('£', "GBP"), ('¥', "yen"), ('₹', "INR")];

/// The place of each currency sign, with the name of its unit. A `$` that delimits mathematics is none.
pub fn currency_signs(text: &str) -> Vec<(usize, &'static str)> {
    let is_escaped = |place: usize| text[..place].ends_with('\\');
    let opens_amount = |place: usize| {
        let after = &text[place + 1..];
        let digits = after.strip_prefix(['-', '.']).unwrap_or(after);
        digits.starts_with(|c: char| c.is_ascii_digit())
    };
    let mut dollars = text.rmatch_indices('$').map(|(place, _)| place);
    let last_delimiter = dollars.find(|&place| !is_escaped(place) && !opens_amount(place));
    let currency = |(place, character): (usize, char)| {
        let (_, name) = SIGNS.iter().find(|(sign, _)| *sign == character)?;
        let is_delimiter = character == '$' && !is_escaped(place) && last_delimiter.is_some_and(|last| place <= last);
        (!is_delimiter).then_some((place, *name))
    };
    text.char_indices().filter_map(currency).collect()
}

/// Makes the signs of `text` the units of its values, where it is plain which sign belongs to which.
pub fn attach(expr: Expr, text: &str) -> Expr {
    let names = Vec::from_iter(currency_signs(text).into_iter().map(|(_, name)| name));
    let Some(&last) = names.last() else { return expr };
    match expr {
        Expr::List(items, conjunction) if items.len() == names.len() => {
            Expr::List(items.into_iter().zip(names).map(|(item, name)| priced(item, name)).collect(), conjunction)
        }
        _ if names.iter().all(|name| *name == last) => priced(expr, last),
        _ => expr,
    }
}

fn priced(expr: Expr, currency: &str) -> Expr {
    match expr {
        Expr::Relation(mut sides, operators) => {
            let last = sides.pop().map(|last| priced(last, currency));
            sides.extend(last);
            Expr::Relation(sides, operators)
        }
        Expr::Quantity(amount, unit) => Expr::Quantity(amount, unit.after_sign(currency)),
        _ if expr.is_scalar() && expr.is_constant() => Expr::Quantity(Box::new(expr), Unit::currency(currency)),
        _ => expr,
    }
}
