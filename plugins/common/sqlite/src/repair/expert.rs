//! Repairs a generated task's query from what its prompt shows, with as few edits as it can.

use super::faults::KEYWORDS;

/// What was typed and what was meant. Every `BY` is taken out and put back, which restores a missing one.
const SLIPS: [(&str, &str); 7] = [
    (", FROM ", " FROM "),
    (" FROM FROM ", " FROM "),
    (" BY ", " "),
    (" ORDERBY ", " ORDER "),
    (" GROUPBY ", " GROUP "),
    (" ORDER ", " ORDER BY "),
    (" GROUP ", " GROUP BY "),
];

/// Words of the goal, and an edit that they call for.
const EDITS: [[&str; 3]; 19] = [
    ["may be 0", " t JOIN", " t LEFT JOIN"],
    ["may be 0", "COUNT(*)", "COUNT(x.id)"],
    ["may be 0", " WHERE x.", " AND x."],
    ["may be 0", "GROUP BY t.{kind}", "GROUP BY t.id"],
    ["more than", " < ", " > "],
    ["have no", " t JOIN", " t LEFT JOIN"],
    ["have no", "= NULL", "IS NULL"],
    ["and whose", " OR ", " AND "],
    ["at least", " > ", " >= "],
    ["at least", " < ", " >= "],
    ["the sum", "MAX(", "SUM("],
    [" or ", "' AND t.", "' OR t."],
    ["number of its", "COUNT(t.id)", "COUNT(DISTINCT t.id)"],
    ["number of its", "GROUP BY t.id", "GROUP BY t.{kind}"],
    ["have any", "NOT EXISTS", "EXISTS"],
    ["have any", "x WHERE x.{amount}", "x WHERE x.{key} = t.id AND x.{amount}"],
    ["highest", " DESC", ""],
    ["highest", ";", " DESC;"],
    ["", "x.id = t.id", "x.{key} = t.id"],
];

pub struct Table<'a> {
    pub name: &'a str,
    pub columns: Vec<&'a str>,
}

/// A table of amounts that refer to the main table.
struct Ledger<'a> {
    table: &'a str,
    key: &'a str,
    amount: &'a str,
}

/// The repair of a query that ends in `;`, or `None` if no fault is found. A fault of syntax needs no goal or tables.
pub fn mend(broken: &str, goal: Option<&str>, tables: &[Table]) -> Option<String> {
    let mut query = mend_syntax(broken);
    if let Some(goal) = goal {
        let [main, first, second] = tables else { return None };
        let first = Ledger::of(first)?;
        query = if goal.contains("with the total") {
            Ledger::of(second)?.sum_apart(&first.sum_apart(&query, "x"), "y")
        } else {
            mend_logic(query, goal, main.columns.get(2)?, &first)
        };
    }
    (query != broken).then_some(query)
}

fn mend_syntax(query: &str) -> String {
    let spell = |piece: &str| {
        let word = piece.trim_end_matches([' ', '(', ';']);
        let keyword = KEYWORDS.into_iter().find(|keyword| misspells(word, keyword));
        keyword.map_or(piece.into(), |keyword| piece.replace(word, keyword))
    };
    let query: String = query.split_inclusive([' ', '(']).map(spell).collect();
    SLIPS.iter().fold(query, |query, (typed, meant)| query.replace(typed, meant))
}

/// Whether a word is the keyword with a letter dropped, doubled or swapped.
fn misspells(word: &str, keyword: &str) -> bool {
    let letters = keyword.as_bytes();
    (1..letters.len()).any(|place| {
        let dropped = [&letters[..place], &letters[place + 1..]].concat();
        let doubled = [&letters[..=place], &letters[place..]].concat();
        let mut swapped = letters.to_vec();
        swapped.swap(place - 1, place);
        [dropped, doubled, swapped].iter().any(|typed| typed == word.as_bytes())
    })
}

fn mend_logic(query: String, goal: &str, kind: &str, ledger: &Ledger) -> String {
    let blanks = [("{kind}", kind), ("{key}", ledger.key), ("{amount}", ledger.amount)];
    let edits = EDITS.iter().filter(|[words, ..]| goal.contains(words));
    edits.fold(query, |query, [_, typed, meant]| {
        query.replace(&super::fill(typed, &blanks), &super::fill(meant, &blanks))
    })
}

impl<'a> Ledger<'a> {
    fn of(table: &Table<'a>) -> Option<Self> {
        let [_, key, amount] = table.columns[..] else { return None };
        Some(Self { table: table.name, key, amount })
    }

    /// Turns its join into a subquery, so that it repeats no other table's rows.
    fn sum_apart(&self, query: &str, alias: &str) -> String {
        let Self { table, key, amount } = self;
        let sum = format!("(SELECT SUM({amount}) FROM {table} WHERE {key} = t.id)");
        let join = format!(" LEFT JOIN {table} {alias} ON {alias}.{key} = t.id");
        query.replace(&join, "").replace(&format!("SUM({alias}.{amount})"), &format!("SUM({sum})"))
    }
}
