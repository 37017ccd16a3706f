//! Prints errors, warnings and notes on standard error.

use std::io::{Read, Write};

use profpipe_io::{Error, Severity, Sink, escape, tool_name};

use crate::progress;

/// The sink of a command-line tool.
pub(crate) struct Terminal {
    pub tool: String,
}

impl Sink for Terminal {
    fn tool_name(&self) -> &str {
        &self.tool
    }

    fn message(&self, severity: Severity, text: &str) {
        print_lines(&[&format!("{}: {severity}: {text}", self.tool)]);
    }

    fn track(&self, name: &str, len: u64, file: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        progress::watch(file, name, len)
    }

    fn show_progress(&self, text: &str) {
        progress::show(text);
    }

    fn clear_progress(&self) {
        progress::clear();
    }
}

/// Writes whole lines at once, since the tools of a pipeline share one terminal.
fn print_lines(lines: &[&str]) {
    progress::clear();
    let text: String = lines.iter().map(|line| escape::printable(line) + "\n").collect();
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub(crate) fn report(error: &Error) {
    // The last tool of the pipeline says why it has no result, and those in between say nothing.
    if error.is_known() && profpipe_io::feeds_pipeline() {
        return;
    }
    let cause = format!("{}: {error}", tool_name());
    match error.advice() {
        Some(remedy) => print_lines(&[&cause, &format!("  {remedy}")]),
        None => print_lines(&[&cause]),
    }
}
