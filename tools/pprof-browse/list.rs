//! A table with a cursor.

use profpipe_cli::flame::label;
use profpipe_cli::{Align, Cell, Table};
use profpipe_io::escape::printable;
use profpipe_stream::Pattern;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use crate::draw::Palette;

/// What a row stands for.
#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Nothing,
    Function(String),
    Column(usize),
    /// A selector of pprof-filter.
    Label(String),
}

#[derive(Default)]
pub struct List {
    aligns: Vec<Align>,
    widths: Vec<usize>,
    /// The headings, and then the rows.
    cells: Vec<Vec<Cell>>,
    targets: Vec<Target>,
    pub cursor: usize,
    /// The first row on the screen.
    top: usize,
}

impl List {
    /// Rows beyond the `targets` stand for nothing.
    pub fn new(table: Table, mut targets: Vec<Target>) -> Self {
        let (aligns, cells) = table.into_cells();
        let width =
            |column: usize| cells.iter().map(|row| row[column].0.width()).max().unwrap_or(0);
        let widths = (0..aligns.len() - 1).map(width).collect();
        targets.resize(cells.len() - 1, Target::Nothing);
        Self { aligns, widths, cells, targets, cursor: 0, top: 0 }
    }

    pub fn target(&self) -> &Target {
        self.targets.get(self.cursor).unwrap_or(&Target::Nothing)
    }

    /// Moves to the row of `target`, and says whether there is one.
    pub fn go_to(&mut self, target: &Target) -> bool {
        let found = self.targets.iter().position(|it| it == target);
        self.cursor = found.unwrap_or(self.cursor);
        found.is_some()
    }

    /// Moves to the first row with this text in this column.
    pub fn go_to_cell(&mut self, column: usize, text: &str) {
        self.cursor = self.cells[1..].iter().position(|row| row[column].0 == text).unwrap_or(0);
    }

    /// Takes the place that the cursor had before the stream went on.
    pub fn stay_as(&mut self, old: &Self) {
        self.top = old.top;
        if *old.target() == Target::Nothing || !self.go_to(old.target()) {
            self.cursor = old.cursor;
            self.step(0);
        }
    }

    pub fn step(&mut self, rows: isize) {
        self.cursor =
            self.cursor.saturating_add_signed(rows).min(self.targets.len().saturating_sub(1));
    }

    /// Moves to a line of the screen, of which 0 has the headings. Says whether the cursor was there.
    pub fn click(&mut self, line: usize) -> bool {
        let row =
            line.checked_sub(1).map(|row| self.top + row).filter(|&row| row < self.targets.len());
        row.is_some_and(|row| std::mem::replace(&mut self.cursor, row) == row)
    }

    /// Moves to the next row that matches, `direction` being 1 or -1, and says whether there is one.
    pub fn search(&mut self, pattern: &Pattern, direction: isize) -> bool {
        let text = |row: usize| match &self.targets[row] {
            Target::Function(name) => name.as_str(),
            _ => self.cells[row + 1].last().map_or("", |cell| cell.0.as_str()),
        };
        let found = around(self.cursor, self.targets.len(), direction)
            .find(|&row| pattern.is_match(text(row)));
        self.cursor = found.unwrap_or(self.cursor);
        found.is_some()
    }

    fn line(&self, row: usize, width: usize, palette: Palette) -> Line<'_> {
        let room =
            width.saturating_sub(self.widths.iter().map(|width| width + 2).sum::<usize>() + 1);
        let span = |(column, Cell(text, tone)): (usize, &Cell)| {
            let target = row.checked_sub(1).map(|row| &self.targets[row]);
            let text = match (self.widths.get(column), self.aligns[column], target) {
                (Some(&width), Align::Right, _) => format!(" {text:>width$} "),
                (Some(&width), Align::Left, _) => format!(" {text:<width$} "),
                (None, _, Some(Target::Function(name))) => {
                    let (before, after) = text.split_once(name.as_str()).unwrap_or_default();
                    let room = room.saturating_sub(before.width() + after.width());
                    format!(" {before}{}{after}", label(&printable(name), room))
                }
                (None, ..) => format!(" {text}"),
            };
            Span::styled(printable(&text).into_owned(), palette.tone(*tone))
        };
        self.cells[row].iter().enumerate().map(span).collect()
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, palette: Palette) {
        let height = usize::from(area.height).saturating_sub(1).max(1);
        if self.cursor >= self.top + 2 * height || self.cursor + height < self.top {
            self.top = self.cursor.saturating_sub(height / 2);
        }
        self.top = self.top.min(self.targets.len().saturating_sub(height));
        self.top = self.top.clamp((self.cursor + 1).saturating_sub(height), self.cursor);
        let rows = (0..self.cells.len().min(1)).chain(self.top + 1..self.cells.len());
        for (row, place) in rows.zip(area.rows()) {
            self.line(row, area.width.into(), palette).render(place, buffer);
            if row == self.cursor + 1 {
                buffer.set_style(
                    place,
                    ratatui::style::Style::new()
                        .add_modifier(Modifier::REVERSED)
                        .remove_modifier(Modifier::DIM),
                );
            }
        }
    }
}

/// All of `0..count`, beginning after `from` and ending with it.
pub fn around(from: usize, count: usize, direction: isize) -> impl Iterator<Item = usize> {
    (1..=count).map(move |distance| {
        if direction > 0 { (from + distance) % count } else { (from + count - distance) % count }
    })
}
