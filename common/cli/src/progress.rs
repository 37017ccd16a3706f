//! A line on the terminal that says how much of a file is read, once that takes a while. Only a
//! file shows it, so in a pipeline only the first tool does.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use profpipe_io::{escape, tool_name};

/// A file that is read within this time shows no progress.
const QUIET: Duration = Duration::from_millis(700);
const REDRAW: Duration = Duration::from_millis(200);
const NAME_CHARS: usize = 40;

static SHOWN: AtomicBool = AtomicBool::new(false);

pub(crate) fn clear() {
    if SHOWN.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
}

pub(crate) fn show(text: &str) {
    if io::stderr().is_terminal() {
        SHOWN.store(true, Ordering::Relaxed);
        let line = format!("\r{}: {}\x1b[K", tool_name(), escape::printable(text));
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

struct Progress {
    file: Box<dyn Read + Send>,
    name: String,
    len: u64,
    read: u64,
    next_draw: Instant,
}

pub(crate) fn watch(file: Box<dyn Read + Send>, name: &str, len: u64) -> Box<dyn Read + Send> {
    if !io::stderr().is_terminal() {
        return file;
    }
    let name = name.rsplit('/').next().unwrap_or(name);
    let name = escape::printable(name).chars().take(NAME_CHARS).collect();
    Box::new(Progress { file, name, len, read: 0, next_draw: Instant::now() + QUIET })
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.read += read as u64;
        if self.read >= self.len {
            clear();
        } else if Instant::now() >= self.next_draw {
            self.next_draw = Instant::now() + REDRAW;
            show(&format!("{}: {}%", self.name, self.read * 100 / self.len));
        }
        Ok(read)
    }
}
