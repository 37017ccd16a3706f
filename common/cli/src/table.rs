//! Tables for terminals, for Markdown and for scripts.

use std::borrow::Cow;
use std::io::{self, Write};

use profpipe_io::{Output, Screen, escape};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The last column is never cut shorter than this.
const MIN_NAME_WIDTH: usize = 16;

const ANSI_BOLD: u8 = 1;
const ANSI_FAINT: u8 = 2;
const ANSI_RED: u8 = 31;
const ANSI_GREEN: u8 = 32;

/// How a table is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Aligned columns. On a screen they are coloured, and the last is cut to fit.
    Text(Option<Screen>),
    /// A GitHub table.
    Markdown,
    /// Tab-separated values.
    Tsv,
    /// Comma-separated values, for a spreadsheet.
    Csv,
}

impl Layout {
    /// Whether a program reads it, so that it has raw integers and nothing but the table.
    pub fn is_for_scripts(self) -> bool {
        matches!(self, Self::Tsv | Self::Csv)
    }
}

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For names.
    Left,
    /// For numbers.
    Right,
}

/// What a cell's colour says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// Nothing.
    #[default]
    Plain,
    /// It leads: a heading, or the row that was asked for.
    Strong,
    /// It is background.
    Faint,
    /// It grew.
    Worse,
    /// It shrank.
    Better,
}

impl Tone {
    /// The tone of a change in cost.
    pub fn of_change(change: i128) -> Self {
        match change {
            1.. => Self::Worse,
            0 => Self::Plain,
            _ => Self::Better,
        }
    }

    /// `text` in this tone, if `screen` shows colour.
    pub fn paint(self, text: &str, screen: Option<Screen>) -> String {
        let code = match self {
            _ if !screen.is_some_and(Screen::has_colour) => {
                return text.to_owned();
            }
            Self::Plain => return text.to_owned(),
            Self::Strong => ANSI_BOLD,
            Self::Faint => ANSI_FAINT,
            Self::Worse => ANSI_RED,
            Self::Better => ANSI_GREEN,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// The text of a cell, not yet escaped, and its tone.
#[derive(Clone, Debug, Default)]
pub struct Cell(pub String, pub Tone);

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(text.into(), Tone::Plain)
    }
}

/// Rows under a row of headings.
pub struct Table {
    aligns: Vec<Align>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// Writes it as one of several in a report: after a blank line, under `title`.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn write_titled(&self, out: &mut Output, title: &str) -> io::Result<()> {
        let screen = out.screen();
        writeln!(out, "\n{}", Tone::Strong.paint(&escape::printable(title), screen))?;
        self.write(out, Layout::Text(screen))
    }

    /// A table with these headings.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let heading = |(title, align): (&str, Align)| (Cell(title.to_owned(), Tone::Strong), align);
        let (headings, aligns) = columns.into_iter().map(heading).unzip();
        Self { aligns, rows: vec![headings] }
    }

    /// The usual table: columns of numbers, and then one of names.
    pub fn numbers_then(numbers: &[&str], name: &str) -> Self {
        Self::new(numbers.iter().map(|&title| (title, Align::Right)).chain([(name, Align::Left)]))
    }

    /// Adds a row. Missing cells at its end are empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let mut row: Vec<Cell> = cells.into_iter().collect();
        row.resize(self.aligns.len(), Cell::default());
        self.rows.push(row);
    }

    /// The side of each column, and the rows, of which the first has the headings.
    pub fn into_cells(self) -> (Vec<Align>, Vec<Vec<Cell>>) {
        (self.aligns, self.rows)
    }

    /// Writes the table.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn write(&self, out: &mut impl Write, layout: Layout) -> io::Result<()> {
        match layout {
            Layout::Text(screen) => self.write_text(out, screen),
            Layout::Markdown => self.write_markdown(out),
            Layout::Tsv => self.write_separated(out, "\t", escape::tsv),
            Layout::Csv => self.write_separated(out, ",", escape::csv),
        }
    }

    fn write_separated(
        &self,
        out: &mut impl Write,
        separator: &str,
        escape: fn(&str) -> Cow<'_, str>,
    ) -> io::Result<()> {
        self.rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(&self.aligns).map(|(Cell(text, _), &align)| {
                // A negative number must stay a number.
                let is_number = align == Align::Right && text.parse::<f64>().is_ok();
                if is_number { text.into() } else { escape(text) }
            });
            writeln!(out, "{}", cells.collect::<Vec<Cow<'_, str>>>().join(separator))
        })
    }

    fn write_markdown(&self, out: &mut impl Write) -> io::Result<()> {
        for (index, row) in self.rows.iter().enumerate() {
            let cells: Vec<String> = row.iter().map(|cell| escape::markdown(&cell.0)).collect();
            writeln!(out, "| {} |", cells.join(" | "))?;
            if index == 0 {
                let rule = |&align: &Align| if align == Align::Right { "---:" } else { ":---" };
                writeln!(
                    out,
                    "| {} |",
                    self.aligns.iter().map(rule).collect::<Vec<_>>().join(" | ")
                )?;
            }
        }
        Ok(())
    }

    fn write_text(&self, out: &mut impl Write, screen: Option<Screen>) -> io::Result<()> {
        let mut widths = vec![0; self.aligns.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = escape::printable(&cell.0).width().max(*width);
            }
        }
        let last = widths.len().saturating_sub(1);
        let before_last: usize = widths[..last].iter().map(|width| width + 2).sum();
        let room =
            screen.map(|screen| screen.width.saturating_sub(before_last).max(MIN_NAME_WIDTH));
        for row in &self.rows {
            let mut line = String::new();
            for (column, Cell(text, tone)) in row.iter().enumerate() {
                let mut text = escape::printable(text);
                if let Some(room) = room.filter(|&room| column == last && text.width() > room) {
                    text = shorten(&text, room).into();
                }
                let align = self.aligns[column];
                let padded = column < last || align == Align::Right;
                let padding = " ".repeat(if padded {
                    widths[column].saturating_sub(text.width())
                } else {
                    0
                });
                let text = if text.is_empty() { String::new() } else { tone.paint(&text, screen) };
                line += &if align == Align::Right { padding + &text } else { text + &padding };
                line += "  ";
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Cuts the middle out of `text`: a long name has its package at one end and its method at the other.
fn shorten(text: &str, room: usize) -> String {
    /// The length in bytes of the first `chars` that fit in `room` columns.
    fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
        let mut bytes = 0;
        for c in chars {
            let Some(left) = room.checked_sub(c.width().unwrap_or(0)) else { break };
            room = left;
            bytes += c.len_utf8();
        }
        bytes
    }
    let front = fitting(text.chars(), room / 2);
    let back = fitting(text[front..].chars().rev(), room - room / 2 - 1);
    format!("{}…{}", &text[..front], &text[text.len() - back..])
}

#[cfg(test)]
mod tests {
    use super::{Layout, Table, shorten};

    #[test]
    fn each_layout_keeps_its_columns_apart() {
        let mut table = Table::numbers_then(&["n"], "name");
        table.row(["100".into(), "a|b\tc".into()]);
        for (layout, text) in [
            (Layout::Text(None), "  n  name\n100  a|b\\tc\n"),
            (Layout::Tsv, "n\tname\n100\ta|b\\tc\n"),
            (Layout::Markdown, "| n | name |\n| ---: | :--- |\n| 100 | a\\|b\\\\tc |\n"),
        ] {
            let mut out = Vec::new();
            table.write(&mut out, layout).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), text);
        }
    }

    #[test]
    fn a_long_name_loses_its_middle_by_columns_and_not_by_bytes() {
        assert_eq!(shorten("package::method", 9), "pack…thod");
        assert_eq!(shorten("日本語の関数名です", 9), "日本…です");
    }
}
