//! The SQL form, read as data. MoarVM quotes in three ways, and SQLite accepts only one of them.

use std::fmt::Display;
use std::io::Read;

use foldhash::HashMap;
use profpipe_io::{Error, Place, Result, Text, plural, warn};
use profpipe_stream::{limits, lossy};

use crate::Notes;
use crate::schema::match_columns;
use crate::tables::{Tables, Value};

/// Enough to see what follows a quote.
const LOOKAHEAD: usize = 64;
const READ_BYTES: u64 = 128 << 10;

const MAX_BYTES_WITHOUT_ROW: u64 = 4 * limits::LINE_BYTES as u64;
/// Further keys of a `json_object` are ignored.
const MAX_JSON_KEYS: usize = 64;
/// How much of the unexpected text an error quotes.
const QUOTED_BYTES: usize = 16;

/// How a string's quotes are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    /// `'it''s'`, as in standard SQL.
    Doubled,
    /// `'it\'s'`, inside `json_object`.
    Backslash,
    /// `'it's'`, in a routine's file. That is the last value of its row, which tells where it ends.
    Unescaped,
}

struct Parser {
    text: Text,
    window: Vec<u8>,
    at: usize,
    line: u64,
    is_at_end: bool,
    bytes_since_row: u64,
    notes: Notes,
}

impl Parser {
    fn error(&self, what: impl Display) -> Error {
        Error::new(what).at(Place::Line(self.line))
    }

    fn expected(&self, wanted: &str) -> Error {
        match &self.window[self.at..] {
            [] => self.error("the SQL ends too early").remedy("the file may be cut short"),
            rest => self.error(format!(
                "expected {wanted}, found `{}`",
                lossy(&rest[..rest.len().min(QUOTED_BYTES)]).lines().next().unwrap_or("")
            )),
        }
    }

    /// What comes next: at least [`LOOKAHEAD`] bytes, unless the input ends.
    #[inline]
    fn rest(&mut self) -> Result<&[u8]> {
        if self.window.len() - self.at < LOOKAHEAD && !self.is_at_end {
            self.bytes_since_row += READ_BYTES;
            if self.bytes_since_row > MAX_BYTES_WITHOUT_ROW {
                return Err(self.error(format!(
                    "there is no row in the limit of {} MiB",
                    MAX_BYTES_WITHOUT_ROW >> 20
                )));
            }
            self.window.drain(..std::mem::take(&mut self.at));
            self.is_at_end = (&mut self.text).take(READ_BYTES).read_to_end(&mut self.window)?
                < READ_BYTES as usize;
        }
        Ok(&self.window[self.at..])
    }

    #[inline]
    fn next(&mut self) -> Result<u8> {
        let Some(&byte) = self.rest()?.first() else { return Err(self.expected("more")) };
        self.at += 1;
        self.line += u64::from(byte == b'\n');
        Ok(byte)
    }

    /// The next byte that is not white space or in a comment.
    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.rest()? {
                [byte, ..] if byte.is_ascii_whitespace() => _ = self.next()?,
                [b'-', b'-', ..] => self.comment()?,
                rest => return Ok(rest.first().copied()),
            }
        }
    }

    #[cold]
    fn comment(&mut self) -> Result<()> {
        let mut comment: Vec<u8> = Vec::new();
        while !self.rest()?.is_empty() && comment.last() != Some(&b'\n') {
            comment.push(self.next()?);
        }
        self.notes.read(&lossy(&comment));
        Ok(())
    }

    /// Takes `byte` if it comes next, and returns whether it did.
    #[inline]
    fn eat(&mut self, byte: u8) -> Result<bool> {
        let is_there = self.peek()? == Some(byte);
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    fn take(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte)? {
            Ok(())
        } else {
            Err(self.expected(&format!("`{}`", char::from(byte))))
        }
    }

    /// A keyword, a name or a number.
    #[inline]
    fn raw_word(&mut self) -> Result<&[u8]> {
        self.peek()?;
        let len = self
            .rest()?
            .iter()
            .take(LOOKAHEAD)
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || b"_-\"".contains(&byte))
            .count();
        if len == 0 {
            return Err(self.expected("a name or a value"));
        }
        self.at += len;
        Ok(&self.window[self.at - len..self.at])
    }

    fn word(&mut self) -> Result<String> {
        Ok(lossy(self.raw_word()?).trim_matches('"').to_lowercase())
    }

    /// Whether what follows a quote is the end of a row, and then another row or none.
    fn ends_row(rest: &[u8]) -> bool {
        let Some(rest) = rest.trim_ascii_start().strip_prefix(b")") else { return false };
        match rest.trim_ascii_start() {
            [b',', rest @ ..] => matches!(
                rest.trim_ascii_start(),
                [b'(', b'\'', b'0'..=b'9', ..] | [b'(', b'0'..=b'9', ..]
            ),
            [b';', rest @ ..] => rest.first().is_none_or(u8::is_ascii_whitespace),
            _ => false,
        }
    }

    /// The rest of a string whose quote has been taken.
    fn string(&mut self, quoting: Quoting) -> Result<String> {
        let mut bytes = Vec::new();
        loop {
            let byte = match (self.next()?, quoting) {
                (b'\\', Quoting::Backslash) => match self.next()? {
                    b'n' => b'\n',
                    b't' => b'\t',
                    escaped => escaped,
                },
                (b'\'', Quoting::Unescaped) if Self::ends_row(self.rest()?) => break,
                (b'\'', Quoting::Unescaped) => b'\'',
                (b'\'', _) if self.rest()?.first() == Some(&b'\'') => self.next()?,
                (b'\'', _) => break,
                (byte, _) => byte,
            };
            if bytes.len() == limits::LINE_BYTES {
                return Err(self.error(format!(
                    "a string is longer than the limit of {} MiB",
                    limits::LINE_BYTES >> 20
                )));
            }
            bytes.push(byte);
        }
        let text = lossy(&bytes);
        // SQLite's own dump does double the quotes of a file.
        let is_doubled = quoting == Quoting::Unescaped && !text.replace("''", "").contains('\'');
        Ok(if is_doubled { text.replace("''", "'") } else { text.into_owned() })
    }

    /// Skips to the first of the bytes `ends` that is outside strings and parentheses.
    fn skip_until(&mut self, ends: &[u8]) -> Result<()> {
        let mut depth = 0_u64;
        while !self.peek()?.is_some_and(|byte| depth == 0 && ends.contains(&byte)) {
            match self.next()? {
                b'\'' => _ = self.string(Quoting::Doubled)?,
                b'(' => depth += 1,
                b')' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(())
    }

    /// The arguments of `json_object`, as JSON text. A nested call gives null.
    fn json_object(&mut self) -> Result<String> {
        let (mut object, mut key) = (serde_json::Map::new(), None);
        while !self.eat(b')')? {
            let value = match self.eat(b'\'')? {
                true => self.string(Quoting::Backslash)?.into(),
                false => self.word()?.parse::<i64>().ok().into(),
            };
            let mut depth = u64::from(self.eat(b'(')?);
            while depth > 0 {
                match self.next()? {
                    b'\'' => _ = self.string(Quoting::Backslash)?,
                    b'(' => depth += 1,
                    b')' => depth -= 1,
                    _ => {}
                }
            }
            match key.take() {
                Some(serde_json::Value::String(key)) if object.len() < MAX_JSON_KEYS => {
                    _ = object.insert(key, value)
                }
                Some(_) => {}
                None => key = Some(value),
            }
            self.eat(b',')?;
        }
        Ok(serde_json::Value::from(object).to_string())
    }

    #[inline]
    fn value(&mut self, quoting: Quoting) -> Result<Value> {
        if self.eat(b'\'')? {
            return self.string(quoting).map(Value::Text);
        }
        let word = self.raw_word()?;
        if let Some(number) = str::from_utf8(word).ok().and_then(|digits| digits.parse().ok()) {
            return Ok(Value::Integer(number));
        }
        match &*lossy(word).to_lowercase() {
            "null" => Ok(Value::Null),
            "json_object" => self.take(b'(').and_then(|()| self.json_object()).map(Value::Text),
            other => Err(self.error(format!("`{other}` is no value that a profile has"))),
        }
    }

    /// The names of a parenthesised list, without table constraints.
    fn columns(&mut self) -> Result<Vec<String>> {
        let mut columns = Vec::new();
        while columns.len() < limits::SAMPLE_TYPES {
            columns.push(self.word()?);
            columns.pop_if(|name| {
                ["primary", "foreign", "unique", "check", "constraint"].contains(&name.as_str())
            });
            self.skip_until(b",)")?;
            if self.next()? == b')' {
                return Ok(columns);
            }
        }
        Err(self.error("a table has too many columns"))
    }

    /// Reads an INSERT statement, or returns `None` after its start if no profile has that table.
    fn insert(
        &mut self,
        tables: &mut Tables,
        schema: &HashMap<String, Vec<String>>,
    ) -> Result<Option<()>> {
        let (_into, table) = (self.word()?, self.word()?);
        let listed = if self.eat(b'(')? { Some(self.columns()?) } else { None };
        let Some(rows) = tables.named(&table) else { return Ok(None) };
        let names = listed
            .as_ref()
            .or(schema.get(&table))
            .ok_or_else(|| self.error(format!("there is no CREATE TABLE for `{table}`")))?;
        let columns = match_columns(&self.text.name, &table, rows, names)
            .map_err(|error| error.at(Place::Line(self.line)))?;
        let quoting = |name: &String| {
            if table == "routines" && name == "file" && names.last() == Some(name) {
                Quoting::Unescaped
            } else {
                Quoting::Doubled
            }
        };
        let columns: Vec<(Option<usize>, Quoting)> =
            columns.into_iter().zip(names.iter().map(quoting)).collect();
        let _values = self.word()?;
        loop {
            let row = rows.add()?;
            self.bytes_since_row = 0;
            for (number, &(column, quoting)) in columns.iter().enumerate() {
                if !self.eat(if number == 0 { b'(' } else { b',' })? {
                    return Err(self.expected(&format!(
                        "`{table}.{}`, of {} values in a row",
                        names[number],
                        names.len()
                    )));
                }
                let value = self.value(quoting)?;
                let is_set = column.is_none_or(|column| rows.set(row, column, value).is_some());
                if !is_set {
                    return Err(self
                        .error(format!("`{table}.{}` is no number in row {row}", names[number])));
                }
            }
            self.take(b')')?;
            if !self.eat(b',')? {
                return self.take(b';').map(Some);
            }
        }
    }
}

pub(crate) fn read(text: Text, notes: &mut Notes) -> Result<Tables> {
    let mut sql = Parser {
        text,
        window: Vec::new(),
        at: 0,
        line: 1,
        is_at_end: false,
        bytes_since_row: 0,
        notes: Notes::default(),
    };
    let (mut tables, mut schema) = (Tables::default(), HashMap::default());
    let (mut open_transactions, mut ignored) = (0, 0);
    while sql.peek()?.is_some() {
        match &*sql.word()? {
            "insert" if sql.insert(&mut tables, &schema)?.is_some() => continue,
            "create" if sql.word()? == "table" => {
                let mut name = sql.word()?;
                while sql.peek()? != Some(b'(') {
                    name = sql.word()?;
                }
                sql.take(b'(')?;
                let columns = sql.columns()?;
                if tables.named(&name).is_some() && schema.insert(name, columns).is_some() {
                    return Err(sql
                        .error("a table is created twice")
                        .remedy("give each profile as a file of its own"));
                }
            }
            "begin" => open_transactions += 1,
            "end" | "commit" => open_transactions -= 1,
            "pragma" | "create" => {}
            _ if schema.is_empty() && open_transactions == 0 => {
                return Err(sql
                    .error("it is no MoarVM profile")
                    .remedy("record one with: moarvm-record SCRIPT"));
            }
            _ => ignored += 1,
        }
        sql.skip_until(b";")?;
        sql.take(b';')?;
    }
    if open_transactions > 0 {
        return Err(sql
            .error("the SQL has a BEGIN and no END")
            .remedy("the file may be cut short"));
    }
    *notes = sql.notes;
    if ignored > 0 {
        warn(format!(
            "{}: ignored {} that no profile has",
            sql.text.name,
            plural(ignored, "statement")
        ));
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use profpipe_io::{Arrival, Input};

    use super::*;

    fn tables(sql: String) -> Tables {
        let bytes = Box::new(std::io::Cursor::new(sql));
        let input = Input { name: "test".to_owned(), arrival: Arrival::Stored, bytes };
        read(input.verbatim_text().unwrap(), &mut Notes::default()).unwrap()
    }

    #[test]
    fn a_routines_file_may_have_quotes_that_are_not_escaped() {
        for (written, file) in [
            ("'a.raku'", "a.raku"),
            ("'it's.raku'", "it's.raku"),
            ("'it''s.raku'", "it's.raku"),
            ("'a('b').raku'", "a('b').raku"),
        ] {
            let rows = format!("(1, 'f''s', {written}), (2, 'g', {written})");
            let tables = tables(format!("INSERT INTO routines (id, name, file) VALUES {rows};"));
            let found: Vec<_> = tables.routines.iter().map(|r| (&*r.name, &*r.file)).collect();
            assert_eq!(found, [("f's", file), ("g", file)]);
        }
    }

    #[test]
    fn json_object_becomes_json_text() {
        for (arguments, json) in [
            ("'size', 24", r#"{"size":24}"#),
            (r"'name', 'it\'s'", r#"{"name":"it's"}"#),
            ("'inner', json_object('a', ')')", r#"{"inner":null}"#),
        ] {
            let sql =
                format!("INSERT INTO types (id, extra_info) VALUES (1, json_object({arguments}));");
            assert_eq!(tables(sql).types[0].extra_info, json);
        }
    }
}
