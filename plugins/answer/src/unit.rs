//! Finds the unit that follows a number in a sentence.

use equivalence::{is_rate_word, is_unit};

use crate::text::words;

const OF_DEGREES: [&str; 6] = ["degree", "degrees", "celsius", "fahrenheit", "kelvin", "radians"];
/// These are no unit without another word.
const MODIFIERS: [&str; 5] = ["sq", "square", "cubic", "squared", "cubed"];

/// The unit that the text begins with, in a form that `equivalence` reads.
pub fn leading(text: &str) -> Option<String> {
    let is_of_degrees = |word: &str| OF_DEGREES.iter().any(|name| word.eq_ignore_ascii_case(name));
    let is_modifier = |word: &str| is_rate_word(word) || MODIFIERS.contains(&word);
    let is_part = |word: &str| is_unit(word) || is_modifier(word) || is_of_degrees(word);
    // In a formula, "a" would be a variable.
    let phrase = text.split([',', '.', ';', ')']).next()?.trim().replace(" a ", " each ");
    let is_unit_piece = |piece: &&str| words(piece).next().is_some() && words(piece).all(is_part);
    let is_whole = words(&phrase).all(is_part);
    let unit =
        if is_whole { phrase } else { phrase.split(' ').take_while(is_unit_piece).collect::<Vec<_>>().join(" ") };
    let first = words(&unit).find(|word| !is_modifier(word))?;
    if unit.starts_with("a ") || first == "in" && !is_whole {
        return None;
    }
    // A word that is no unit says that the phrase goes on: "5 miles in one hour" is no length.
    Some(if is_whole || is_of_degrees(first) { unit } else { format!("{unit} etc") })
}
