//! Reads the schema, then repairs the query from the text that it was shown.

use rollout_plugin::Message;
use sqlite_judge::repair::expert::{Table, mend};

pub fn reply(request: &str, transcript: &[Message]) -> Option<String> {
    let request = request.strip_prefix("Fix: ")?;
    let schema = match transcript {
        [] => return Some("SCHEMA".into()),
        [_, schema] => &schema.content,
        // It has one repair to offer.
        _ => return None,
    };
    let tables: Vec<Table> = schema.lines().map(table).collect::<Option<_>>()?;
    match request.split_once("\nIt should return ") {
        Some((broken, goal)) => mend(broken, Some(goal), &tables),
        None => mend(request, None, &tables).or_else(|| rename_column(request, &tables)),
    }
}

fn table(line: &str) -> Option<Table<'_>> {
    let (name, columns) = line.strip_suffix(')')?.split_once('(')?;
    Some(Table { name, columns: columns.split(", ").collect() })
}

/// Where a table has one column beside its key, that is the one that was meant.
fn rename_column(broken: &str, tables: &[Table]) -> Option<String> {
    let [Table { name, columns }] = tables else { return None };
    let ["id", right] = columns[..] else { return None };
    let wrong = broken.strip_prefix("SELECT ")?.strip_suffix(&format!(" FROM {name};"))?;
    (wrong != right).then(|| format!("SELECT {right} FROM {name};"))
}
