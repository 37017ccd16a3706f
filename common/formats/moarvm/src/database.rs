//! SQLite databases with MoarVM's tables: those that `sqlite3` makes from its SQL, and our own.

use std::io::{self, Read, Write};

use profpipe_io::{Error, Result, Text, interrupt};
use profpipe_stream::{limits, lossy};
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};
use tempfile::NamedTempFile;

use crate::Notes;
use crate::schema::match_columns;
use crate::tables::{Rows, Tables, Value};

pub(crate) const MAGIC: &[u8] = b"SQLite format 3\0";
/// The `user_version` of the databases that we write. Those of `sqlite3` have 0.
pub const DATABASE_VERSION: i64 = 1;
/// The table of [`Notes`]. A database need not have it.
const NOTES: &str = "profpipe_notes";

pub(crate) fn sqlite_error(error: rusqlite::Error) -> Error {
    Error::new(format!("SQLite: {error}"))
}

/// A statement's own `column_names` panics on a name that is not UTF-8.
fn column_names(database: &Connection, table: &str) -> rusqlite::Result<Vec<String>> {
    let mut query = database.prepare("SELECT name FROM pragma_table_xinfo(?1) ORDER BY cid")?;
    query.query_map([table], |row| Ok(lossy(row.get_ref(0)?.as_bytes()?).into_owned()))?.collect()
}

fn has_plain_table(database: &Connection, name: &str) -> rusqlite::Result<bool> {
    // A view, a virtual table or a generated column would have the file's own SQL run.
    let stored = "SELECT count(*) FROM pragma_table_list WHERE name = ?1 AND type = 'table'
        AND NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(?1) WHERE hidden)";
    database.query_row(stored, [name], |row| row.get(0))
}

fn read_notes(database: &Connection, notes: &mut Notes) -> rusqlite::Result<()> {
    if has_plain_table(database, NOTES)? {
        let mut query = database.prepare(&format!("SELECT comment FROM {NOTES}"))?;
        for comment in query.query_map([], |row| row.get::<_, String>(0))? {
            notes.read(&comment?);
        }
    }
    Ok(())
}

fn write_notes(database: &Connection, notes: &Notes) -> rusqlite::Result<()> {
    database.execute(&format!("CREATE TABLE {NOTES}(comment TEXT)"), [])?;
    let mut insert = database.prepare(&format!("INSERT INTO {NOTES} VALUES (?1)"))?;
    notes.comments().try_for_each(|comment| insert.execute([comment]).map(drop))
}

fn read_table(file: &str, database: &Connection, name: &str, rows: &mut dyn Rows) -> Result<()> {
    if !has_plain_table(database, name).map_err(sqlite_error)? {
        let is_optional = name == "deallocations";
        return if is_optional {
            Ok(())
        } else {
            Err(Error::new(format!(
                "the database has no plain table `{name}`, so it is no MoarVM profile"
            )))
        };
    }
    let names = column_names(database, name).map_err(sqlite_error)?;
    let columns = match_columns(file, name, rows, &names)?;
    let mut query = database.prepare(&format!("SELECT * FROM {name}")).map_err(sqlite_error)?;
    let mut found = query.query([]).map_err(sqlite_error)?;
    while let Some(stored) = found.next().map_err(sqlite_error)? {
        let row = rows.add()?;
        for (place, column) in
            columns.iter().enumerate().filter_map(|(place, column)| Some((place, (*column)?)))
        {
            let value = match stored.get_ref(place).map_err(sqlite_error)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => Value::Integer(number),
                ValueRef::Real(number) => Value::Integer(number.round() as i64),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    Value::Text(lossy(bytes).into_owned())
                }
            };
            rows.set(row, column, value).ok_or_else(|| {
                Error::new(format!(
                    "`{name}.{}` is no number in row {row}",
                    rows.columns()[column].0
                ))
            })?;
        }
    }
    Ok(())
}

/// SQLite needs a file, and the input may be a pipe or gzipped.
pub(crate) fn read(text: Text, notes: &mut Notes) -> Result<Tables> {
    let file = text.name.clone();
    let mut copy = NamedTempFile::new().map_err(Error::of_temporary_file)?;
    interrupt::remove_if_killed(copy.path());
    if io::copy(&mut text.take(limits::DATABASE_BYTES + 1), &mut copy)? > limits::DATABASE_BYTES {
        return Err(Error::new(format!(
            "the database is larger than the limit of {} GiB",
            limits::DATABASE_BYTES >> 30
        )));
    }
    let database = Connection::open_with_flags(copy.path(), OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(sqlite_error)?;
    let version: i64 = database
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .map_err(sqlite_error)?;
    if version > DATABASE_VERSION {
        return Err(Error::new(format!(
            "the database has version {version}, and this release reads up to {DATABASE_VERSION}"
        )));
    }
    read_notes(&database, notes).map_err(sqlite_error)?;
    let mut tables = Tables::default();
    for name in tables.all().map(|(name, _)| name) {
        tables.named(name).map_or(Ok(()), |rows| read_table(&file, &database, name, rows))?;
    }
    Ok(tables)
}

fn write_table(database: &Connection, name: &str, rows: &dyn Rows) -> rusqlite::Result<()> {
    let column = |&(name, kind): &(&str, &str)| {
        if name == "id" {
            "id INTEGER PRIMARY KEY".to_owned()
        } else {
            format!("\"{name}\" {kind}")
        }
    };
    let columns: Vec<String> = rows.columns().iter().map(column).collect();
    database.execute(&format!("CREATE TABLE {name}({})", columns.join(", ")), [])?;
    let mut insert = database
        .prepare(&format!("INSERT INTO {name} VALUES ({})", vec!["?"; columns.len()].join(", ")))?;
    for row in 0..rows.len() {
        let stored = |(value, (column, _)): (Value, &(&str, &str))| match value {
            Value::Integer(number) => Stored::Integer(number),
            // The other text columns hold JSON, and an empty text is not valid JSON.
            Value::Text(text) if !text.is_empty() || ["name", "file"].contains(column) => {
                Stored::Text(text)
            }
            Value::Null | Value::Text(_) => Stored::Null,
        };
        insert.execute(params_from_iter(
            rows.values(row).into_iter().zip(rows.columns()).map(stored),
        ))?;
    }
    Ok(())
}

impl Tables {
    pub(crate) fn fill(&self, database: &Connection) -> rusqlite::Result<()> {
        database.execute_batch("BEGIN")?;
        self.all().into_iter().try_for_each(|(name, rows)| write_table(database, name, rows))?;
        database.execute_batch("COMMIT")
    }

    /// Writes them and their notes as a SQLite database.
    ///
    /// # Errors
    /// Fails if the output, or the temporary file in which it is built, cannot be written.
    pub fn write_database(&self, notes: &Notes, out: &mut impl Write) -> Result<()> {
        let mut file = NamedTempFile::new().map_err(Error::of_temporary_file)?;
        interrupt::remove_if_killed(file.path());
        let build = || {
            let database = Connection::open(file.path())?;
            database.execute_batch(&format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = {DATABASE_VERSION}"))?;
            self.fill(&database)?;
            write_notes(&database, notes)
        };
        build().map_err(sqlite_error)?;
        Ok(io::copy(&mut file, out).map(drop)?)
    }
}
