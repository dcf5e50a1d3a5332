//! Reads the request of a generated task, and replies with the repaired query: in a block if it asks for one.

use sqlite_judge::repair::expert::{Table, mend};

pub fn reply(request: &str) -> Option<String> {
    if let Some((_, broken)) = request.rsplit_once("Correct this query: ") {
        return mend(broken.lines().next()?, None, &[]);
    }
    let (schema, rest) = request.split_once("This query should return ")?;
    let (goal, rest) = rest.split_once(":\n\n")?;
    let tables: Vec<Table> = schema.lines().filter_map(table).collect();
    let query = mend(rest.lines().next()?, Some(goal), &tables)?;
    Some(if rest.contains("```sql") { format!("```sql\n{query}\n```") } else { query })
}

fn table(statement: &str) -> Option<Table<'_>> {
    let (name, columns) = statement.split_once("CREATE TABLE ")?.1.split_once(" (")?;
    Some(Table { name, columns: columns.split(", ").filter_map(|column| column.split(' ').next()).collect() })
}
