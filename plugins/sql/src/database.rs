//! A read-only SQLite database on which a query gets a bounded amount of work. Errors are notes for a person.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, Error, ErrorCode};

use crate::compare::Cell;

/// Instructions of SQLite's virtual machine. Unlike time, they run out at the same place on every machine.
const MAX_STEPS: u64 = 10_000_000;
const STEPS_PER_CHECK: i32 = 1_000;
const MAX_ROWS: usize = 100_000;
const MAX_RESULT_BYTES: u64 = 32 << 20;
const MAX_VALUE_BYTES: i32 = 1 << 20;
/// SQLite compiles by recursion, and a longer chain of subqueries could exhaust the sandbox's stack.
const MAX_QUERY_BYTES: usize = 10_000;
/// Leaves room for two results within the sandbox's default memory limit.
const MAX_HEAP_BYTES: i64 = 96 << 20;
const MAX_NOTE_CHARS: usize = 200;
const READ_ONLY: &str = "the database is read-only: only a SELECT may run";

/// The work and memory spent so far, over all of a task's databases.
#[derive(Default)]
pub struct Budget {
    steps: Arc<AtomicU64>,
    result_bytes: AtomicU64,
}

impl Budget {
    fn meter(&self, connection: &mut Connection) -> rusqlite::Result<()> {
        let steps = Arc::clone(&self.steps);
        let exhausted = move || steps.fetch_add(STEPS_PER_CHECK as u64, Relaxed) >= MAX_STEPS;
        connection.progress_handler(STEPS_PER_CHECK, Some(exhausted))
    }
}

/// A query's result.
pub struct Rows {
    /// The values of the rows that were kept, column by column.
    pub columns: Vec<Vec<Cell>>,
    /// How many rows there were, kept or not.
    pub count: usize,
    /// The tables that the query read.
    pub tables: BTreeSet<String>,
}

pub struct Database {
    connection: Connection,
    tables_read: Arc<Mutex<BTreeSet<String>>>,
}

impl Database {
    /// An in-memory database, filled by `script` and then locked.
    pub fn from_script(script: &str, budget: &Budget) -> Result<Self, String> {
        let build = || {
            let mut connection = Connection::open_in_memory()?;
            connection.pragma_update(None, "hard_heap_limit", MAX_HEAP_BYTES)?;
            // As in SQLite's own shell, so that a dump loads whatever the order of its tables.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
            // Many datasets write strings in double quotes.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true)?;
            connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
            budget.meter(&mut connection)?;
            connection.execute_batch(script)?;
            Self::locked(connection)
        };
        build().map_err(explain)
    }

    fn locked(mut connection: Connection) -> rusqlite::Result<Self> {
        connection.pragma_update(None, "query_only", true)?;
        let tables_read = Arc::<Mutex<BTreeSet<String>>>::default();
        let tables = Arc::clone(&tables_read);
        connection.authorizer(Some(move |context: AuthContext<'_>| match context.action {
            AuthAction::Read { table_name, .. } => {
                tables.lock().expect("no holder panics").insert(table_name.to_ascii_lowercase());
                Authorization::Allow
            }
            AuthAction::Select | AuthAction::Function { .. } | AuthAction::Recursive => Authorization::Allow,
            _ => Authorization::Deny,
        }))?;
        Ok(Self { connection, tables_read })
    }

    /// Whether `text` is SQL by its grammar and length, even if it could not run.
    pub fn parses(&self, text: &str) -> bool {
        if text.len() > MAX_QUERY_BYTES {
            return false;
        }
        self.connection.prepare(text).err().is_none_or(|error| {
            let message = message(&error);
            !(message.ends_with("syntax error")
                || message.starts_with("unrecognized token")
                || message == "incomplete input")
        })
    }

    /// Runs one query to its end, and keeps the first `keep` rows.
    pub fn run(&mut self, query: &str, keep: usize, budget: &Budget) -> Result<Rows, String> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
        }
        // SQLite would stop reading there, and judge only a part of the query.
        if query.contains('\0') {
            return Err("the query holds a NUL character".into());
        }
        budget.meter(&mut self.connection).map_err(explain)?;
        self.take_tables_read();
        let mut statement = self.connection.prepare(query).map_err(explain)?;
        // Maintenance such as VACUUM asks the authorizer nothing.
        if statement.column_count() == 0 {
            return Err(READ_ONLY.into());
        }
        let columns = vec![Vec::new(); statement.column_count()];
        let mut result = Rows { columns, count: 0, tables: self.take_tables_read() };
        let mut rows = statement.query([]).map_err(explain)?;
        while let Some(row) = rows.next().map_err(explain)? {
            result.count += 1;
            if result.count > MAX_ROWS {
                return Err(format!("the query was stopped after {MAX_ROWS} rows"));
            }
            if result.count > keep {
                continue;
            }
            for (index, column) in result.columns.iter_mut().enumerate() {
                let cell = Cell::from(row.get_ref(index).map_err(explain)?);
                if budget.result_bytes.fetch_add(cell.bytes(), Relaxed) > MAX_RESULT_BYTES {
                    return Err(format!("the query was stopped after {} MiB of results", MAX_RESULT_BYTES >> 20));
                }
                column.push(cell);
            }
        }
        Ok(result)
    }

    fn take_tables_read(&self) -> BTreeSet<String> {
        take(&mut self.tables_read.lock().expect("no holder panics"))
    }
}

/// SQLite's own words, without the copy of the query that rusqlite adds.
fn message(error: &Error) -> String {
    match error {
        Error::SqlInputError { msg, .. } => msg.clone(),
        _ => error.to_string(),
    }
}

fn explain(error: Error) -> String {
    match (&error, error.sqlite_error_code()) {
        (Error::Empty, _) => "there is no query".into(),
        (Error::MultipleStatement, _) => "there is more than one statement".into(),
        (_, Some(ErrorCode::OperationInterrupted)) => format!("the query was stopped after {MAX_STEPS} steps"),
        (_, Some(ErrorCode::OutOfMemory)) => format!("the query was stopped at {} MiB of memory", MAX_HEAP_BYTES >> 20),
        (_, Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly)) => READ_ONLY.into(),
        _ => format!("SQLite says: {}", message(&error).chars().take(MAX_NOTE_CHARS).collect::<String>()),
    }
}
