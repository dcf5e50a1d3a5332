//! Puts one fault into a query. Each can be repaired from the query alone, with no schema.

use super::Random;

/// COUNT is left out: one of its misspellings is an obscenity.
pub const KEYWORDS: [&str; 8] = ["SELECT", "FROM", "WHERE", "ORDER", "GROUP", "LIMIT", "DISTINCT", "BETWEEN"];

/// Slips other than spelling, as what was meant and what was typed.
const SLIPS: [(&str, &str); 4] = [(" FROM ", ", FROM "), (" BY ", " "), (" BY ", "BY "), (" FROM ", " FROM FROM ")];

pub fn break_syntax(query: &str, random: &mut Random) -> String {
    if random.below(6) == 0 {
        let slips: Vec<_> = SLIPS.into_iter().filter(|(meant, _)| query.contains(meant)).collect();
        let (meant, typed) = random.pick(&slips);
        return query.replacen(meant, typed, 1);
    }
    let keywords: Vec<_> = KEYWORDS.into_iter().filter(|keyword| query.contains(keyword)).collect();
    let keyword = random.pick(&keywords);
    query.replacen(keyword, &misspell(keyword, random), 1)
}

/// Drops, doubles or swaps a letter after the first.
fn misspell(keyword: &str, random: &mut Random) -> String {
    let mut letters: Vec<char> = keyword.chars().collect();
    let place = 1 + random.below(letters.len() - 1);
    match random.below(3) {
        0 => letters.insert(place, letters[place]),
        1 if place > 1 && letters[place - 1] != letters[place] => letters.swap(place - 1, place),
        _ => drop(letters.remove(place)),
    }
    letters.into_iter().collect()
}
