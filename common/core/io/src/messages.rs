//! The sink for warnings and progress. Libraries never print: they call [`warn`] or [`note`], and
//! the program decides where that goes. A tool prints it, and a viewer can put it on its screen.

use std::fmt::Display;
use std::io::{Read, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::escape;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The result may not be what the user expects.
    Warning,
    /// There is a way to get a better result.
    Note,
}

impl Display for Severity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// Receives what libraries have to tell the user. Any thread may call it.
pub trait Sink: Send + Sync {
    /// The name of the program, for remedies that mention it.
    fn tool_name(&self) -> &str;

    /// Takes one message.
    fn message(&self, severity: Severity, text: &str);

    /// Wraps the reader of a file of `len` bytes, to show how much of it has been read.
    fn track(&self, _name: &str, _len: u64, file: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        file
    }

    /// Shows what long work is being done, in place of what was shown before.
    fn show_progress(&self, _text: &str) {}

    /// Removes any sign of progress, because something else is about to use the terminal.
    fn clear_progress(&self) {}
}

/// The sink of a program that has set none, so that no warning is lost.
struct StandardError;

impl Sink for StandardError {
    fn tool_name(&self) -> &str {
        "profpipe"
    }

    fn message(&self, severity: Severity, text: &str) {
        let line = format!("{}: {severity}: {}\n", self.tool_name(), escape::printable(text));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

static SINK: OnceLock<Box<dyn Sink>> = OnceLock::new();

/// Sends all later messages to `sink`. Only the first call has an effect.
pub fn set_sink(sink: impl Sink + 'static) {
    let _ = SINK.set(Box::new(sink));
}

pub(crate) fn sink() -> &'static dyn Sink {
    SINK.get().map_or(&StandardError, Box::as_ref)
}

/// The name of the running tool.
pub fn tool_name() -> &'static str {
    sink().tool_name()
}

/// Wraps the reader of a file of `len` bytes, so that the user sees how much of it has been read.
pub fn track_progress(name: &str, len: u64, file: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    sink().track(name, len, file)
}

/// Runs `work`, which cannot say how far it is. Once it takes a while, the time so far is shown
/// after `what`.
pub fn with_progress<T>(what: &str, work: impl FnOnce() -> T) -> T {
    const REDRAW: Duration = Duration::from_secs(1);
    let (done, is_done) = channel::<()>();
    std::thread::scope(|scope| {
        // Without a thread, the work is done with no sign of progress.
        let _ = crate::thread::spawn_scoped(scope, move || {
            let mut seconds = 0;
            while is_done.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                sink().show_progress(&format!("{what}: {seconds}s"));
            }
            sink().clear_progress();
        });
        let _done = done;
        work()
    })
}

/// Says that the result may not be what the user expects.
pub fn warn(message: impl Display) {
    sink().message(Severity::Warning, &message.to_string());
}

/// Warns of something that the profile is marked with, unless a later tool will show that mark.
pub fn warn_of_mark(message: impl Display) {
    if !crate::feeds_pipeline() {
        warn(message);
    }
}

/// Marks the profile because a part of the work was missed, and sees that the user is told once.
pub fn warn_incomplete(header: &mut profpipe_stream::Header, reason: impl Display) {
    warn_of_mark(&reason);
    header.mark_incomplete(reason);
}

/// Says how to get a better result.
pub fn note(message: impl Display) {
    sink().message(Severity::Note, &message.to_string());
}

/// A count with its noun: `1 line`, `2 lines`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
