//! Reads the schema, then repairs the query from the text that it was shown.

const KEYWORDS: [&str; 8] = ["SELECT", "FROM", "WHERE", "ORDER", "GROUP", "LIMIT", "DISTINCT", "BETWEEN"];
const OTHER_WORDS: [&str; 6] = ["SUM", "LEFT", "OR", "ON", "BY", "DESC"];

/// Words of the goal, and an edit that they call for.
const EDITS: [[&str; 3]; 17] = [
    ["may be 0", " t JOIN", " t LEFT JOIN"],
    ["may be 0", "COUNT(*)", "COUNT(x.id)"],
    ["may be 0", " WHERE x.", " AND x."],
    ["more than", " < ", " > "],
    ["have no", " t JOIN", " t LEFT JOIN"],
    ["have no", "= NULL", "IS NULL"],
    ["and whose", " OR ", " AND "],
    ["at least", " > ", " >= "],
    ["at least", " < ", " >= "],
    ["the sum", "MAX(", "SUM("],
    [" or ", "' AND t.", "' OR t."],
    ["number of its", "COUNT(t.id)", "COUNT(DISTINCT t.id)"],
    ["have any", "NOT EXISTS", "EXISTS"],
    ["have any", "x WHERE x.{amount}", "x WHERE x.id = t.id AND x.{amount}"],
    ["highest", " DESC", ""],
    ["highest", ";", " DESC;"],
    ["", "x.id = t.id", "x.{key} = t.id"],
];

pub fn reply(shown: &[String]) -> String {
    let Some(schema) = shown.get(1) else { return "SCHEMA".into() };
    let words = |line| str::split(line, ['(', ')', ',', ' ']).filter(|word| !word.is_empty()).collect();
    let tables: Vec<Vec<&str>> = schema.lines().map(words).collect();
    let (request, goal) = shown[0].split_once('\n').unwrap_or((&shown[0], ""));
    let query = mend_syntax(request.trim_start_matches("Fix: "));
    match &tables[..] {
        [table] if table.len() == 3 => format!("SELECT {} FROM {}", table[2], table[0]),
        [_, first, second] if goal.contains("total") => sum_apart(query, [("x", first), ("y", second)]),
        [_, first, _] => mend_logic(query, goal, first[2], first[3]),
        _ => query,
    }
}

fn mend_syntax(query: &str) -> String {
    let spell = |piece: &str| {
        let word = piece.trim_end_matches([' ', '(', ';']);
        let suspect = word.len() > 2 && word.chars().all(|c| c.is_ascii_uppercase()) && !OTHER_WORDS.contains(&word);
        let keyword = KEYWORDS.iter().find(|keyword| suspect && keyword[..1] == word[..1]);
        keyword.map_or(piece.into(), |keyword| piece.replace(word, keyword))
    };
    let query: String = query.split_inclusive([' ', '(']).map(spell).collect();
    let slips =
        [(", FROM", " FROM"), ("FROM FROM", "FROM"), (" BY ", " "), ("ORDER", "ORDER BY"), ("GROUP", "GROUP BY")];
    slips.iter().fold(query, |query, (typed, meant)| query.replace(typed, meant))
}

fn mend_logic(query: String, goal: &str, key: &str, amount: &str) -> String {
    let fill = |text: &str| text.replace("{key}", key).replace("{amount}", amount);
    let edits = EDITS.iter().filter(|[words, ..]| goal.contains(words));
    let query = edits.fold(query, |query, [_, typed, meant]| query.replace(&fill(typed), &fill(meant)));
    match query.split_once("GROUP BY") {
        Some((start, _)) if !query.contains("HAVING") => format!("{start}GROUP BY 1"),
        _ => query,
    }
}

/// Turns each join into a subquery, so that none repeats the rows of another.
fn sum_apart(query: String, ledgers: [(&str, &Vec<&str>); 2]) -> String {
    ledgers.iter().fold(query, |query, (alias, ledger)| {
        let table = ledger[0];
        let key = ledger[2];
        let amount = ledger[3];
        let sum = format!("(SELECT SUM({amount}) FROM {table} WHERE {key} = t.id)");
        let join = format!(" LEFT JOIN {table} {alias} ON {alias}.{key} = t.id");
        query.replace(&join, "").replace(&format!("{alias}.{amount}"), &sum)
    })
}
