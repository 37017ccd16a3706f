//! What a tool says on standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use crate::{Error, escape, progress};

pub(crate) static TOOL: OnceLock<String> = OnceLock::new();

pub(crate) fn tool() -> &'static str {
    TOOL.get().map_or("profpipe", String::as_str)
}

/// Writes whole lines at once, since the tools of a pipeline share one terminal.
fn say(lines: &[&str]) {
    progress::clear();
    let text: String = lines.iter().map(|line| escape::printable(line) + "\n").collect();
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Says that the result may not be what the user expects.
pub fn warn(message: impl Display) {
    say(&[&format!("{}: warning: {message}", tool())]);
}

/// Says how to get a better result.
pub fn note(message: impl Display) {
    say(&[&format!("{}: note: {message}", tool())]);
}

pub(crate) fn report(error: &Error) {
    let cause = format!("{}: {error}", tool());
    match error.advice() {
        Some(remedy) => say(&[&cause, &format!("  {remedy}")]),
        None => say(&[&cause]),
    }
}

/// `1 line`, `2 lines`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
