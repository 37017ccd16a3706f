//! Tells the kinds of line in a file apart: durations, a report of hotpath.mbt, and tagged lines.

use profpipe_cli::{LineParser, Syntax, common_indent};
use profpipe_io::{Error, Format, Place, Result};
use profpipe_stream::lossy;

use crate::hotpath::Report;
use crate::lines::{Durations, TimeUnit};
use crate::spans::Spans;
use crate::tagged::{States, after_tag};

/// A file that has nothing but spans.
pub struct Plain<'a> {
    durations: Durations<'a>,
    report: Option<Report>,
    /// It is there from the first tagged line on.
    states: Option<States>,
    /// A program may print some prose before its report, so that is an error only if none follows.
    prose: Option<Error>,
}

impl<'a> Plain<'a> {
    pub fn new(spans: &'a mut Spans, unit: Option<TimeUnit>) -> Self {
        Self { durations: Durations::new(spans, unit), report: None, states: None, prose: None }
    }
}

impl LineParser for Plain<'_> {
    const FORMAT: Format = Format::Spans;
    const SYNTAX: Syntax = Syntax::Strict;
    type Output = ();

    /// A tab at the start of a line follows an empty label.
    fn margin(head: &[u8]) -> usize {
        common_indent(head).min(head.iter().take_while(|&&byte| byte != b'\t').count())
    }

    fn line(&mut self, number: u64, line: &[u8]) -> Result<()> {
        let mixed = |error: Error| error.remedy("--mixed skips all but the tagged lines");
        let line = lossy(line);
        if let Some(tagged) = after_tag(&line) {
            self.prose.take().map_or(Ok(()), |error| Err(mixed(error)))?;
            return self.states.get_or_insert_default().line(tagged);
        }
        let is_comment = line.starts_with("# ") || (line.starts_with('#') && !line.contains('\t'));
        let result = match (Report::titled(&line), &mut self.report) {
            _ if line.is_empty() => return Ok(()),
            (Some(titled), _) => {
                (self.report, self.prose) = (Some(titled), None);
                return Ok(());
            }
            (None, Some(report)) => report.line(&line, self.durations.spans),
            (None, None) if is_comment => return Ok(()),
            (None, None) => self.durations.line(&line),
        };
        let may_be_prose =
            self.durations.accepted == 0 && self.report.is_none() && number <= Report::PROSE_LINES;
        match result {
            Err(error) if self.states.is_some() => Err(mixed(error)),
            Err(error) if may_be_prose => {
                self.prose.get_or_insert(error.at(Place::Line(number)));
                Ok(())
            }
            result => self.prose.take().map_or(result, Err),
        }
    }

    fn finish(self, file: &str) -> Result<()> {
        let is_empty =
            self.durations.accepted == 0 && self.states.is_none() && self.report.is_none();
        self.durations.spans.add_states(self.states.unwrap_or_default().finish()?);
        self.prose.map_or(Ok(()), Err)?;
        if is_empty {
            self.durations.spans.empty_files.push(file.to_owned());
        } else {
            self.durations.spans.has_input = true;
        }
        Ok(())
    }
}

/// A program's whole output, of which only the tagged lines are read.
pub struct Mixed<'a> {
    spans: &'a mut Spans,
    states: States,
}

impl<'a> Mixed<'a> {
    pub fn new(spans: &'a mut Spans) -> Self {
        Self { spans, states: States::default() }
    }
}

impl LineParser for Mixed<'_> {
    const FORMAT: Format = Format::Spans;
    const SYNTAX: Syntax = Syntax::Embedded;
    type Output = ();

    fn line(&mut self, _: u64, line: &[u8]) -> Result<()> {
        after_tag(&lossy(line)).map_or(Ok(()), |tagged| self.states.line(tagged))
    }

    fn finish(self, _: &str) -> Result<()> {
        let states = self.states.finish()?;
        if states.is_empty() {
            return Err(Error::new("no line has the tag profpipe-spans")
                .remedy("call print_state of the MoonBit package before the program ends"));
        }
        self.spans.has_input = true;
        self.spans.add_states(states);
        Ok(())
    }
}
