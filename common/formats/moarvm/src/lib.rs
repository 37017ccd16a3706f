//! MoarVM's instrumented profiles: SQL, JSON, HTML, and a SQLite database made from one.
//!
//! Every form is read into the same [`Tables`], and [`Run`] joins them. All times are microseconds.

mod database;
mod html;
mod json;
mod notes;
mod query;
mod run;
mod schema;
mod sql;
mod tables;
mod threads;

use std::path::Path;

use profpipe_io::{Error, Format, Input, Result, Text, open_all};

pub use database::DATABASE_VERSION;
pub use run::{CallRow, RoutineRow, Run, TypeRow};
pub use tables::{Allocation, Call, Deallocation, Gc, Routine, Tables, Thread, Type};
pub use {notes::Notes, notes::is_whole_sql, query::Answer};

impl Tables {
    /// Reads the one profile of a file, or of standard input, and joins its tables.
    ///
    /// # Errors
    /// Fails if the input is unreadable, cut short, or not a valid MoarVM profile.
    pub fn open(path: Option<&Path>) -> Result<Run> {
        let mut inputs = open_all(path.into_iter().map(Path::to_owned).collect());
        Self::read(inputs.next().ok_or_else(|| Error::new("there is no input"))??)
    }

    /// Reads a profile of any form, and joins its tables.
    ///
    /// # Errors
    /// Fails if the input is unreadable, cut short, or not a valid MoarVM profile.
    pub fn read(input: Input) -> Result<Run> {
        let text: Text = input.verbatim_text()?;
        let (name, found) = (text.name.clone(), Format::detect(text.head()));
        let mut notes = Notes::default();
        let is_script = [".raku", ".rakutest", ".p6"].iter().any(|ending| name.ends_with(ending));
        let found = is_script.then_some(Format::Raku).or(found);
        let tables = match text.head().trim_ascii_start() {
            [] => Err(Error::new("it is empty")),
            [b'[' | b'{', ..] => json::read(text),
            [b'<', ..] => html::embedded_json(text).and_then(json::read),
            head if head.starts_with(database::MAGIC) => database::read(text, &mut notes),
            _ => sql::read(text, &mut notes),
        };
        tables.and_then(Run::new).map(|run| run.with_notes(notes)).map_err(|error| {
            found
                .filter(|&found| found != Format::MoarVm)
                .map_or(error, Format::misplaced)
                .in_file(name)
        })
    }
}
