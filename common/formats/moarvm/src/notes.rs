//! What `moarvm-record` knows and MoarVM's tables have no place for. It travels in SQL comments,
//! which our databases keep in a table.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use profpipe_stream::Outcome;

const OUTCOME: &str = "-- profpipe outcome: ";
const CODE: &str = "-- profpipe code: ";

/// The facts of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// How the program ended.
    pub outcome: Option<Outcome>,
    /// The program, if it was given with `-e`.
    pub code: Option<String>,
}

/// Whether the SQL in `file` has its last statement.
pub fn is_whole_sql(mut file: &File) -> bool {
    let mut tail = Vec::new();
    let read = file.seek(SeekFrom::End(-16)).and_then(|_| file.read_to_end(&mut tail));
    read.and_then(|_| file.rewind()).is_ok() && tail.trim_ascii_end().ends_with(b"END;")
}

impl Notes {
    /// Copies `sql`, with the notes after its first line.
    ///
    /// # Errors
    /// Fails if `sql` cannot be read or `out` cannot be written.
    pub fn write_into(&self, sql: impl Read, out: &mut impl Write) -> io::Result<()> {
        let (mut sql, mut first_line) = (BufReader::new(sql), Vec::new());
        sql.read_until(b'\n', &mut first_line)?;
        out.write_all(&first_line)?;
        self.comments().try_for_each(|comment| writeln!(out, "{comment}"))?;
        io::copy(&mut sql, out).map(drop)
    }

    /// The comments that hold the notes.
    pub(crate) fn comments(&self) -> impl Iterator<Item = String> {
        let outcome = self.outcome.as_ref().map(|outcome| match outcome {
            Outcome::Exited(status) => format!("{OUTCOME}exited {status}"),
            Outcome::Signaled(signal) => format!("{OUTCOME}signal {signal}"),
            _ => format!("{OUTCOME}interrupted"),
        });
        let code = self.code.as_deref().map(serde_json::Value::from);
        outcome.into_iter().chain(code.map(|code| format!("{CODE}{code}")))
    }

    /// Takes a comment of the SQL, which may be anyone's.
    pub(crate) fn read(&mut self, comment: &str) {
        if let Some(code) = comment.strip_prefix(CODE) {
            self.code = serde_json::from_str(code).ok();
        } else if let Some(outcome) = comment.trim_end().strip_prefix(OUTCOME) {
            self.outcome = match outcome.split_once(' ') {
                Some(("exited", status)) => status.parse().ok().map(Outcome::Exited),
                Some(("signal", signal)) => signal.parse().ok().map(Outcome::Signaled),
                _ => Some(Outcome::Interrupted),
            };
        }
    }
}
