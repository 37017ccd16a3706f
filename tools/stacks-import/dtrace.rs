//! The aggregations that DTrace prints. An entry is its keys, and then its value:
//!
//! ```text
//!   bakery                                   a key that is no stack
//!               unix`copyout+0x1f            the leaf
//!               unix`sys_syscall+0x17a
//!                                            a blank line may come between two stacks
//!               bakery`main+0x12
//!                21
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};

use profpipe_cli::SeriesReading;
use profpipe_convert::Import;
use profpipe_io::{Error, Result, warn_incomplete};
use profpipe_stream::Sample;

use crate::Dialect;
use crate::entries::{self, Entry};
use crate::frames::{Frame, address, check_depth, count, key_labels, without_offset};

/// DTrace indents a key that is no stack by this, and frames by more.
const KEY_INDENT: usize = 2;
const FRAME_INDENT: usize = 14;
/// The defaults of `stackframes` and `ustackframes`.
const USUAL_LIMITS: &[usize] = &[20, 100];

#[derive(Default)]
pub struct Aggregation {
    /// The lines of the entry so far.
    lines: Vec<String>,
    /// Whether any of them is indented or looks like a frame, and so is no prose.
    is_in_entry: bool,
    /// How many of them came before the last blank line, which separates two stacks.
    first_stack_end: usize,
    /// They are written at the end, since the text may yet turn out to be another program's.
    entries: Vec<Entry>,
    /// Whether any line has looked like a frame.
    has_frames: bool,
}

fn indent(line: &str) -> usize {
    line.chars().map_while(|c| c.is_whitespace().then_some(if c == '\t' { 8 } else { 1 })).sum()
}

/// The heading `CPU ID FUNCTION:NAME`, or the line of a probe that has fired.
fn is_heading(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    matches!(words[..], [cpu, id, probe, ..]
        if probe.contains(':') && ((cpu, id) == ("CPU", "ID") || is_number(cpu) && is_number(id)))
}

fn is_surely_frame(line: &str) -> bool {
    let line = line.trim_start();
    line.contains('`') || address(line).is_some() || without_offset(line) != line
}

/// How much further than by DTrace a line is indented, if it is a frame.
pub fn excess_indent(line: &str) -> Option<usize> {
    let indent = line.len() - line.trim_start().len();
    is_surely_frame(line.trim_end()).then_some(indent.saturating_sub(FRAME_INDENT))
}

fn frame(line: &str) -> Frame<'_> {
    let (object, symbol) = line.split_once('`').unwrap_or(("", line));
    Frame { symbol: without_offset(symbol), object, ..Frame::default() }
}

impl Aggregation {
    fn write(&mut self, value: i64, import: &mut Import) {
        let lines = std::mem::take(&mut self.lines);
        let frame_indent = lines.iter().map(|line| indent(line)).max().unwrap_or(0);
        let (mut sample, mut keys) = (Sample::default(), Vec::<String>::new());
        let (mut key, mut kernel_frames) = (DefaultHasher::new(), 0);
        for (index, line) in lines.iter().enumerate() {
            let text = line.trim_start();
            if index == self.first_stack_end {
                kernel_frames = sample.stack.len();
            }
            match indent(line) {
                KEY_INDENT if frame_indent > KEY_INDENT || !is_surely_frame(line) => {
                    keys.extend(
                        text.split("  ")
                            .map(str::trim)
                            .filter(|it| !it.is_empty())
                            .map(str::to_owned),
                    );
                }
                0 if frame_indent > 0 => continue,
                _ => sample.stack.push(frame(text).intern(&mut import.profile)),
            }
            text.hash(&mut key);
        }
        self.has_frames |= self.is_in_entry && !sample.stack.is_empty();
        (self.is_in_entry, self.first_stack_end) = (false, 0);
        sample.labels = key_labels(&keys, &mut import.profile);
        sample.values.push(value);
        self.entries.push(Entry { sample, key: key.finish(), follows_gap: false, kernel_frames });
    }
}

impl Dialect for Aggregation {
    fn line(&mut self, line: &str, import: &mut Import) -> Result<()> {
        let text = line.trim_start();
        if text.is_empty() {
            // What the script has printed before its first stack is no part of that.
            if !self.is_in_entry {
                self.lines.clear();
            }
            self.first_stack_end = self.lines.len();
        } else if let Some(message) = text.strip_prefix("dtrace: ") {
            if message.contains(" drop") || message.starts_with("error") {
                warn_incomplete(&mut import.profile.header, format!("DTrace said: {message}"));
            }
        } else if text.starts_with("value") && text.contains("- Distribution -") {
            return Err(Error::new("the value is a distribution, and not one number")
                .remedy("aggregate with count() or sum()"));
        } else if let Some(value) = count(text)? {
            if indent(line) > 0 || !self.lines.is_empty() {
                self.write(value, import);
            }
        } else if let Some((keys, last)) = line.rsplit_once("  ")
            && indent(line) == KEY_INDENT
            && !is_heading(line)
            && let Some(value) = count(last.trim_start())?
        {
            // The value follows the last key on its line. With no stack, it is another aggregation.
            if !self.lines.is_empty() {
                self.lines.push(keys.to_owned());
                self.write(value, import);
            }
        } else if !is_heading(line) && text != "^C" {
            self.is_in_entry = self.is_in_entry || indent(line) > 0 || is_surely_frame(line);
            self.lines.push(line.to_owned());
        }
        check_depth(self.lines.len())
    }

    fn finish(self: Box<Self>, reading: Option<SeriesReading>, import: &mut Import) -> Result<()> {
        if !self.has_frames {
            return Err(Error::new("it has no stack of bpftrace, DTrace or sample with a count"));
        }
        if self.lines.iter().any(|line| indent(line) > KEY_INDENT || is_surely_frame(line)) {
            return Err(Error::new("it is cut short: the last stack has no count"));
        }
        entries::write(&self.entries, "the aggregation", reading, USUAL_LIMITS, import)
    }
}
