//! The user's own SQL, run on a copy of the tables in memory.

use profpipe_io::{Error, Result};
use profpipe_stream::lossy;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::Value;

use crate::Tables;
use crate::database::sqlite_error;

/// What a query has found.
pub struct Answer {
    /// The names of its columns.
    pub columns: Vec<String>,
    /// Each value is null, a number or a text.
    pub rows: Vec<Vec<Value>>,
}

fn value(stored: ValueRef<'_>) -> Value {
    match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => lossy(bytes).into(),
    }
}

impl Tables {
    /// Runs one statement.
    ///
    /// # Errors
    /// Fails if it is not valid, or if it would change something or open a file.
    pub fn query(&self, sql: &str) -> Result<Answer> {
        let database = Connection::open_in_memory().map_err(sqlite_error)?;
        self.fill(&database).map_err(sqlite_error)?;
        database.pragma_update(None, "query_only", true).map_err(sqlite_error)?;
        let mut statement = database.prepare(sql).map_err(sqlite_error)?;
        // SQLite calls ATTACH read-only too, but that has no columns.
        let columns: Vec<String> =
            statement.column_names().into_iter().map(str::to_owned).collect();
        if !statement.readonly() || columns.is_empty() {
            return Err(Error::new("the statement is not one that only reads, as SELECT does")
                .remedy("--db writes a database that you can change"));
        }
        let rows = statement.query_map([], |row| {
            (0..columns.len()).map(|column| row.get_ref(column).map(value)).collect()
        });
        let rows = rows.and_then(Iterator::collect).map_err(sqlite_error)?;
        Ok(Answer { columns, rows })
    }
}
