//! What `moarvm-record` knows and MoarVM's tables have no place for. It travels in SQL comments.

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
        match &self.outcome {
            Some(Outcome::Exited(status)) => writeln!(out, "{OUTCOME}exited {status}")?,
            Some(Outcome::Signaled(signal)) => writeln!(out, "{OUTCOME}signal {signal}")?,
            Some(_) => writeln!(out, "{OUTCOME}interrupted")?,
            None => {}
        }
        if let Some(code) = &self.code {
            writeln!(out, "{CODE}{}", serde_json::Value::from(code.as_str()))?;
        }
        io::copy(&mut sql, out).map(drop)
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
