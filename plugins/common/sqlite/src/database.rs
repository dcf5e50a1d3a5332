//! A read-only SQLite database on which a query gets a bounded amount of work. Errors are notes for a person.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::{Arc, Mutex};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, Error, ErrorCode, ffi};

use crate::compare::Cell;
use crate::{vfs, work};

const MAX_ROWS: usize = 1_000_000;
const MAX_RESULT_BYTES: u64 = 32 << 20;
const MAX_VALUE_BYTES: i32 = 16 << 20;
const MAX_QUERY_BYTES: usize = 10_000;
/// SQLite compiles by recursion, on the sandbox's small stack. It merges subqueries, which stacks their expressions,
/// so the SELECTs of a query share one depth.
const MAX_SELECTS: usize = 100;
const SHARED_DEPTH: usize = 1_000;
const MAX_DEPTH: usize = 250;
/// Each use of a WITH table copies it, so a short query can name millions.
const MAX_TABLE_USES: i32 = 500;
/// Leaves room for two results within the sandbox's default memory limit.
const MAX_HEAP_BYTES: i64 = 96 << 20;
const MAX_NOTE_CHARS: usize = 200;
const READ_ONLY: &str = "the database is read-only: only a SELECT may run";

/// The memory that a query may still take, over all of a task's databases.
pub struct Allowance {
    /// In each result.
    rows: usize,
    result_bytes: u64,
    value_bytes: i32,
}

impl Allowance {
    /// How much longer values may be at each new try of a query.
    pub const GROWTH: i32 = 16;

    pub fn new(rows: usize, value_bytes: i32) -> Self {
        Self { rows: rows.min(MAX_ROWS), result_bytes: MAX_RESULT_BYTES, value_bytes: value_bytes.min(MAX_VALUE_BYTES) }
    }
}

/// A query's result.
pub struct Rows {
    /// The values of the rows that were kept, column by column.
    pub columns: Vec<Vec<Cell>>,
    /// How many rows there were, kept or not.
    pub count: usize,
    pub named: Named,
    /// Whether the query looked into a table as it ran. With `WHERE 0` or `LIMIT 0`, it only names one.
    pub reads_data: bool,
    /// No value along the way was longer.
    pub value_bytes: i32,
}

/// What a query takes from the database, in lower case.
#[derive(Default)]
pub struct Named {
    pub tables: BTreeSet<String>,
    /// Each after its table.
    pub columns: BTreeSet<(String, String)>,
}

pub struct Database {
    connection: Connection,
    named: Arc<Mutex<Named>>,
}

impl Database {
    /// An in-memory database, filled by `script` and then locked.
    pub fn from_script(script: &str) -> Result<Self, String> {
        let build = || {
            let connection = Self::limited(Connection::open_in_memory()?)?;
            // As in SQLite's own shell, so that a dump loads whatever the order of its tables.
            connection.execute_batch("PRAGMA foreign_keys = OFF")?;
            connection.execute_batch(script)?;
            Self::locked(connection)
        };
        build().map_err(explain)
    }

    /// A file below the granted folder.
    pub fn from_file(path: &str) -> Result<Self, String> {
        let open = || {
            let connection = Self::limited(vfs::connect(path)?)?;
            // Reads the schema now, so that a damaged file is not taken for a bad query.
            connection.prepare("SELECT 1 FROM sqlite_schema")?;
            Self::locked(connection)
        };
        open().map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::ReadOnly) => "a write to it was cut off: open it once with SQLite to recover it".into(),
            _ => explain(error),
        })
    }

    fn limited(mut connection: Connection) -> rusqlite::Result<Connection> {
        connection.pragma_update(None, "hard_heap_limit", MAX_HEAP_BYTES)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Many datasets write strings in double quotes.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        work::charge_instructions(&mut connection, 1, work::SHORT_VALUE_BYTES)?;
        Ok(connection)
    }

    fn locked(mut connection: Connection) -> rusqlite::Result<Self> {
        work::charge_searches(&mut connection)?;
        connection.set_limit(Limit::SQLITE_LIMIT_CTES, MAX_TABLE_USES)?;
        connection.pragma_update(None, "query_only", true)?;
        let named = Arc::<Mutex<Named>>::default();
        let shared = Arc::clone(&named);
        connection.authorizer(Some(move |context: AuthContext<'_>| match context.action {
            AuthAction::Read { table_name, column_name } => {
                let mut named = shared.lock().expect("no holder panics");
                named.tables.insert(table_name.to_ascii_lowercase());
                if !column_name.is_empty() {
                    named.columns.insert((table_name.to_ascii_lowercase(), column_name.to_ascii_lowercase()));
                }
                Authorization::Allow
            }
            AuthAction::Select | AuthAction::Function { .. } | AuthAction::Recursive => Authorization::Allow,
            _ => Authorization::Deny,
        }))?;
        Ok(Self { connection, named })
    }

    /// Whether `text` is SQL by its grammar and length, even if it could not run.
    pub fn parses(&mut self, text: &str) -> bool {
        if text.len() > MAX_QUERY_BYTES {
            return false;
        }
        if work::exhausted() || self.limit_nesting(text).is_err() {
            return true;
        }
        self.connection.prepare(text).err().is_none_or(|error| {
            if error.sqlite_error_code() == Some(ErrorCode::OutOfMemory) {
                // Filling the memory takes too long to repeat for each candidate.
                work::spend(work::BASE_STEPS + 1);
            }
            let message = message(&error);
            !(message.ends_with("syntax error")
                || message.starts_with("unrecognized token")
                || message == "incomplete input")
        })
    }

    fn limit_nesting(&mut self, query: &str) -> Result<(), String> {
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let selects =
            words.filter(|word| ["select", "values"].iter().any(|key| word.eq_ignore_ascii_case(key))).count();
        if selects > MAX_SELECTS {
            return Err(format!("the query has more than {MAX_SELECTS} SELECTs"));
        }
        let depth = MAX_DEPTH.min(SHARED_DEPTH / selects.max(1));
        self.connection.set_limit(Limit::SQLITE_LIMIT_EXPR_DEPTH, depth as i32).map(drop).map_err(explain)
    }

    /// Runs one query to its end, and keeps the first `keep` rows.
    pub fn run(&mut self, query: &str, keep: usize, allowance: &mut Allowance) -> Result<Rows, String> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
        }
        // SQLite would stop reading there, and judge only a part of the query.
        if query.contains('\0') {
            return Err("the query holds a NUL character".into());
        }
        self.limit_nesting(query)?;
        // SQLite does not tell how long its values are, but it does stop at a limit. So the query starts with short
        // values and cheap instructions, and runs again at a higher price if it needs more.
        let mut value_bytes = work::SHORT_VALUE_BYTES;
        let price = work::instruction_price(&self.connection, query);
        loop {
            work::charge_instructions(&mut self.connection, price, value_bytes).map_err(explain)?;
            let outcome = self.attempt(query, keep, value_bytes, allowance);
            self.connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES).map_err(explain)?;
            match outcome {
                Ok(rows) => return Ok(rows),
                Err(Stop::TooBig) if value_bytes < allowance.value_bytes => value_bytes *= Allowance::GROWTH,
                Err(Stop::TooBig) => return Err(format!("a value is too big: the limit is {} KiB", value_bytes >> 10)),
                Err(Stop::Other(why)) => return Err(why),
            }
        }
    }

    fn attempt(&mut self, query: &str, keep: usize, value_bytes: i32, allowance: &mut Allowance) -> Result<Rows, Stop> {
        self.take_named();
        let mut statement = self.connection.prepare(query)?;
        // Maintenance such as VACUUM asks the authorizer nothing.
        if statement.column_count() == 0 {
            return Err(Stop::Other(READ_ONLY.into()));
        }
        // SAFETY: the connection is open. The limit falls only now, as it also bounds the compiler's names and messages.
        unsafe { ffi::sqlite3_limit(self.connection.handle(), ffi::SQLITE_LIMIT_LENGTH, value_bytes) };
        let columns = vec![Vec::new(); statement.column_count()];
        let mut result = Rows { columns, count: 0, named: self.take_named(), reads_data: false, value_bytes };
        self.take_pages_fetched();
        let mut bytes = 0;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            result.count += 1;
            if result.count > allowance.rows {
                return Err(Stop::Other(format!("the query was stopped after {} rows", allowance.rows)));
            }
            if result.count > keep {
                continue;
            }
            for (index, column) in result.columns.iter_mut().enumerate() {
                let cell = Cell::from(row.get_ref(index)?);
                bytes += cell.bytes();
                if bytes > allowance.result_bytes {
                    let limit = MAX_RESULT_BYTES >> 20;
                    return Err(Stop::Other(format!("the query was stopped after {limit} MiB of results")));
                }
                column.push(cell);
            }
        }
        allowance.result_bytes -= bytes;
        // Every transaction fetches the first page.
        result.reads_data = self.take_pages_fetched() > 1;
        Ok(result)
    }

    pub fn column_names(&self, query: &str) -> Result<Vec<String>, String> {
        let statement = self.connection.prepare(query).map_err(explain)?;
        let names = (0..statement.column_count()).map(|index| statement.column_name(index).map(str::to_owned));
        names.collect::<rusqlite::Result<_>>().map_err(explain)
    }

    fn take_named(&self) -> Named {
        take(&mut self.named.lock().expect("no holder panics"))
    }

    /// From the database itself, since the last call. Temporary tables do not count.
    fn take_pages_fetched(&self) -> i32 {
        let take_counter = |counter| {
            let mut count = 0;
            // SAFETY: the connection is open, and both numbers outlive the call.
            unsafe { ffi::sqlite3_db_status(self.connection.handle(), counter, &mut count, &mut 0, 1) };
            count
        };
        take_counter(ffi::SQLITE_DBSTATUS_CACHE_HIT) + take_counter(ffi::SQLITE_DBSTATUS_CACHE_MISS)
    }
}

enum Stop {
    TooBig,
    Other(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.sqlite_error_code() == Some(ErrorCode::TooBig) { Self::TooBig } else { Self::Other(explain(error)) }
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
        _ if work::exhausted() => format!("the query was stopped after {} steps", work::meter().limit),
        (_, Some(ErrorCode::OutOfMemory)) => format!("the query was stopped at {} MiB of memory", MAX_HEAP_BYTES >> 20),
        (_, Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly)) => READ_ONLY.into(),
        _ => format!("SQLite says: {}", message(&error).chars().take(MAX_NOTE_CHARS).collect::<String>()),
    }
}
