//! `--list` and `--query`, which print one answer in place of the report.

use std::collections::BTreeSet;
use std::io::Write;

use profpipe_cli::{self as cli, Align, Cell, Layout, Table};
use profpipe_io::{Output, Result, escape};
use profpipe_moarvm::{Answer, Routine};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum List {
    Files,
    Names,
}

/// The distinct files or names, sorted. A block has no name.
pub fn list<'a>(routines: impl Iterator<Item = &'a Routine>, list: List) -> BTreeSet<&'a str> {
    let text = |routine: &'a Routine| match list {
        List::Files => routine.path(),
        List::Names => &routine.name,
    };
    routines.map(text).filter(|text| !text.is_empty()).collect()
}

pub fn write_list(out: &mut Output, texts: &BTreeSet<&str>) -> Result<()> {
    Ok(texts.iter().try_for_each(|text| writeln!(out, "{}", escape::printable(text)))?)
}

pub fn write_table(out: &mut Output, Answer { columns, rows }: &Answer) -> Result<()> {
    let has_text = |column: usize| rows.iter().any(|row| row[column].is_string());
    let align = |column: usize| if has_text(column) { Align::Left } else { Align::Right };
    let mut table =
        Table::new(columns.iter().enumerate().map(|(at, name)| (name.as_str(), align(at))));
    let cell =
        |value: &Value| Cell::from(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    rows.iter().for_each(|row| table.row(row.iter().map(cell)));
    let layout = Layout::Text(out.screen());
    Ok(table.write(out, layout)?)
}

/// A row as an object, with its keys in the order of the columns.
struct Object<'a>(&'a [String], &'a [Value]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        self.0.iter().zip(self.1).try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

pub fn write_json(out: &mut Output, Answer { columns, rows }: &Answer) -> Result<()> {
    if let Some((_, name)) = columns.iter().enumerate().find(|&(at, it)| columns[..at].contains(it))
    {
        let error = profpipe_io::Error::new(format!("two columns of the query are called {name}"));
        return Err(error.remedy("rename one with AS"));
    }
    let objects: Vec<Object<'_>> = rows.iter().map(|row| Object(columns, row)).collect();
    Ok(cli::write_json(out, &objects)?)
}
