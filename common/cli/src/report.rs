//! The skeleton of every report and exporter.
//!
//! A [`Reading`] passes the samples to the tool, and leaves a [`Page`]. The tool can reach its output
//! only through that page, and each way of writing it shows the profile's marks.

use std::io::{self, Write};

use profpipe_io::{Error, Output, Result, Screen, escape, note, warn};
use profpipe_query::{Profiles, RunWeights};
use profpipe_stream::{Header, Profile, Sample};
use serde::Serialize;

use crate::{Layout, Marks};

/// Whom a report is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendering {
    /// People, or a script that reads a table.
    Table(Layout),
    /// Programs.
    Json,
}

/// A report whose output is open, and whose input has been read as far as its columns.
pub struct Reading {
    pub(crate) out: Output,
    /// The input.
    pub profiles: Profiles,
    /// The column that is shown.
    pub column: usize,
}

impl Reading {
    /// The header so far.
    pub fn header(&self) -> &Header {
        &self.profiles.profile().header
    }

    /// The terminal that the output is, if it is one.
    pub fn screen(&self) -> Option<Screen> {
        self.out.screen()
    }

    /// Lets `read` take the input to its end, and draw on the output meanwhile.
    ///
    /// # Errors
    /// When `read` fails.
    pub fn follow(
        mut self,
        read: impl FnOnce(Profiles, &mut Output) -> Result<Profile>,
    ) -> Result<(Profile, Page)> {
        let profile = read(self.profiles, &mut self.out)?;
        let marks = Marks::of(&profile.header);
        Ok((profile, Page { out: self.out, marks }))
    }

    /// Calls `visit` with each sample.
    ///
    /// # Errors
    /// When an input is bad, or `visit` fails.
    pub fn samples<E: Into<Error>>(
        self,
        visit: impl FnMut(&Profile, &Sample) -> Result<(), E>,
    ) -> Result<(Profile, Page)> {
        self.follow(|profiles, _| profiles.for_each(visit))
    }

    /// As [`samples`](Self::samples), weighted for [`Summary::of_means`](crate::Summary::of_means).
    ///
    /// # Errors
    /// When an input is bad, or `visit` fails.
    pub fn weighted_samples<E: Into<Error>>(
        self,
        mut visit: impl FnMut(&Profile, &Sample) -> Result<(), E>,
    ) -> Result<(Profile, Page)> {
        let (mut weights, column) = (RunWeights::default(), self.column);
        self.samples(|profile, sample| {
            visit(profile, weights.weigh(&profile.header, column, sample)?)
                .map_err(Into::<Error>::into)
        })
    }
}

/// The output of a report whose input has been read. It fails if the output cannot be written.
pub struct Page {
    out: Output,
    /// What limits the profile.
    pub marks: Marks,
}

impl Page {
    /// The terminal that it is, if it is one.
    pub fn screen(&self) -> Option<Screen> {
        self.out.screen()
    }

    /// Writes `text`, which is escaped already, above the heading.
    pub fn lead_with(&mut self, text: &str) -> io::Result<()> {
        self.out.write_all(text.as_bytes())
    }

    /// Writes the lines of `heading`, the marks, and then `body`. A table for scripts has no place
    /// for a heading.
    pub fn text(
        self,
        layout: Layout,
        heading: Vec<String>,
        body: impl FnOnce(&mut Output) -> io::Result<()>,
    ) -> Result<()> {
        if layout.is_for_scripts() {
            return self.bare(|out| Ok(body(out)?));
        }
        self.write(|out, marks| {
            // A terminal also shows the warning of the failure.
            let failure = marks.failure_line().filter(|_| out.screen().is_none());
            write_heading(
                out,
                layout,
                heading.into_iter().chain(failure).chain(marks.gap_lines()),
            )?;
            Ok(body(out)?)
        })
    }

    /// Writes the keys of `report` and of the marks as one line of JSON.
    pub fn json(self, report: &impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Marked<'a, Report> {
            #[serde(flatten)]
            report: &'a Report,
            #[serde(flatten)]
            marks: &'a Marks,
        }
        // A program reads it, and may pass over the marks, so the user is warned too.
        let marks = self.marks.clone();
        self.bare(|out| Ok(write_json(out, &Marked { report, marks: &marks })?))
    }

    /// Writes the picture that `draw` makes, with the lines of the marks in it.
    pub fn picture(self, draw: impl FnOnce(Vec<String>) -> String) -> Result<()> {
        self.write(|out, marks| Ok(out.write_all(draw(marks.lines()).as_bytes())?))
    }

    /// Writes a format in which nobody would see the marks. They become warnings.
    pub fn bare(self, body: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
        self.write(|out, marks| body(out).inspect(|()| marks.gap_lines().for_each(warn)))
    }

    fn write(mut self, body: impl FnOnce(&mut Output, &Marks) -> Result<()>) -> Result<()> {
        let written = body(&mut self.out, &self.marks).and_then(|()| self.out.finish());
        self.marks.failure_line().into_iter().for_each(warn);
        written
    }
}

/// Writes the lines above a table, if its layout has a place for them.
pub fn write_heading(
    out: &mut impl Write,
    layout: Layout,
    lines: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    lines.into_iter().try_for_each(|line| match layout {
        Layout::Text(_) => writeln!(out, "{}", escape::printable(&line)),
        Layout::Markdown => writeln!(out, "{}\n", escape::markdown(&line)),
        Layout::Tsv | Layout::Csv => Ok(()),
    })
}

/// Writes `value` as one line of JSON.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Suggests `demangle` if one of `names` needs it.
pub fn hint_mangled<'a>(mut names: impl Iterator<Item = &'a str>) {
    if names.any(|name| profpipe_demangle::looks_mangled(name.split(' ').next().unwrap_or(name))) {
        note("some names look mangled; put `demangle` before this in the pipeline");
    }
}
