//! The flame graph, in the cells of a terminal. The root is at the top.

use profpipe_cli::flame::{colour_of_change, label};
use profpipe_io::escape::printable;
use profpipe_query::flame::{Flame, FlameBox};
use profpipe_stream::Pattern;
use profpipe_totals::{Amount, Direction, NodeId};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::draw::Palette;
use crate::list::around;

/// A box that is at least one column wide.
struct Tile {
    frame: FlameBox,
    left: u16,
    right: u16,
    parent: Option<usize>,
}

/// What the colours say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Colouring {
    Kinds,
    Changes,
}

pub struct Graph {
    pub flame: Flame,
    pub colouring: Colouring,
    tiles: Vec<Tile>,
    /// There is none while the selected function is too narrow to be seen.
    cursor: Option<usize>,
    /// The first depth on the screen.
    top: usize,
}

impl Graph {
    /// The part under `zoom`, in `columns`.
    pub fn new(
        mut flame: Flame,
        colouring: Colouring,
        direction: Direction,
        zoom: &[String],
        columns: u16,
    ) -> Self {
        let path: Vec<NodeId> = zoom.iter().map(|name| flame.stacks.frames.node(name)).collect();
        let (root, boxes) = flame.boxes(direction, &path, 0.5 / f64::from(columns.max(1)));
        let column = |x: u64| (x as f64 / root.width as f64 * f64::from(columns)).round() as u16;
        let (mut tiles, mut ancestors) = (Vec::new(), Vec::new());
        for frame in boxes {
            let (left, right) = (column(frame.x), column(frame.x + frame.width));
            if left < right && frame.depth <= ancestors.len() {
                ancestors.truncate(frame.depth);
                tiles.push(Tile { frame, left, right, parent: ancestors.last().copied() });
                ancestors.push(tiles.len() - 1);
            }
        }
        Self { flame, colouring, tiles, cursor: None, top: zoom.len().saturating_sub(3) }
    }

    fn name(&self, tile: usize) -> &str {
        self.flame.name(self.tiles[tile].frame.node)
    }

    /// The function under the cursor, and the sum of its box.
    pub fn selected(&self) -> Option<(&str, Amount)> {
        self.cursor.map(|tile| (self.name(tile), self.tiles[tile].frame.amount))
    }

    /// The names from the root to the cursor.
    pub fn trail(&self) -> Vec<String> {
        let tiles = std::iter::successors(self.cursor, |&tile| self.tiles[tile].parent);
        let mut names: Vec<String> = tiles.map(|tile| self.name(tile).to_owned()).collect();
        names.reverse();
        names
    }

    /// Moves to the box of `function` at the end of `trail`, or else to its widest.
    pub fn go_to(&mut self, function: &str, trail: &[String]) {
        let is_on_trail = |tile: usize| {
            let tiles = std::iter::successors(Some(tile), |&tile| self.tiles[tile].parent);
            tiles.map(|tile| self.name(tile)).eq(trail.iter().rev())
        };
        let named = (0..self.tiles.len()).rev().filter(|&tile| self.name(tile) == function);
        self.cursor = named.max_by_key(|&tile| (is_on_trail(tile), self.tiles[tile].frame.width));
    }

    fn widest_child(&self, parent: Option<usize>) -> Option<usize> {
        let children =
            (0..self.tiles.len()).rev().filter(|&tile| self.tiles[tile].parent == parent);
        children.max_by_key(|&tile| self.tiles[tile].frame.width)
    }

    /// Moves down along the widest callees, or up.
    pub fn step(&mut self, rows: isize) {
        for _ in 0..rows.unsigned_abs() {
            let next = match self.cursor {
                Some(tile) if rows < 0 => self.tiles[tile].parent,
                cursor => self.widest_child(cursor),
            };
            let Some(next) = next else { break };
            self.cursor = Some(next);
        }
    }

    /// Moves to the neighbour on the right, for 1, or on the left.
    pub fn step_aside(&mut self, direction: isize) {
        let Some(from) = self.cursor else { return self.step(1) };
        let is_level = |tile: &usize| self.tiles[*tile].frame.depth == self.tiles[from].frame.depth;
        let next = if direction > 0 {
            (from + 1..self.tiles.len()).find(is_level)
        } else {
            (0..from).rfind(is_level)
        };
        self.cursor = next.or(self.cursor);
    }

    /// Moves to a cell of the screen, and says whether the cursor was there.
    pub fn click(&mut self, column: u16, line: usize) -> bool {
        let is_hit = |tile: &Tile| {
            tile.frame.depth == self.top + line && (tile.left..tile.right).contains(&column)
        };
        self.tiles
            .iter()
            .position(is_hit)
            .is_some_and(|tile| self.cursor.replace(tile) == Some(tile))
    }

    /// Moves to the next box that matches, and says whether there is one.
    pub fn search(&mut self, pattern: &Pattern, direction: isize) -> bool {
        let mut tiles = around(self.cursor.unwrap_or(0), self.tiles.len(), direction);
        let found = tiles.find(|&tile| pattern.is_match(self.name(tile)));
        self.cursor = found.or(self.cursor);
        found.is_some()
    }

    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        palette: Palette,
        marked: Option<&Pattern>,
    ) {
        /// The callees that stay in sight under the cursor.
        const MARGIN: usize = 4;
        let height = usize::from(area.height);
        if let Some(depth) = self.cursor.map(|tile| self.tiles[tile].frame.depth) {
            self.top = self.top.max((depth + 1 + MARGIN).saturating_sub(height)).min(depth);
        }
        for (index, Tile { frame, left, right, .. }) in self.tiles.iter().enumerate() {
            let Some(line) = frame.depth.checked_sub(self.top).filter(|&line| line < height) else {
                continue;
            };
            let (name, room) = (self.flame.name(frame.node), usize::from(right - left));
            let mut style = palette.filled(match self.colouring {
                Colouring::Kinds => {
                    profpipe_cli::flame::colour_of_function(&self.flame, frame.node)
                }
                Colouring::Changes => colour_of_change(frame.amount),
            });
            if marked.is_some_and(|pattern| pattern.is_match(name)) {
                style = palette.marked();
            }
            if self.cursor == Some(index) {
                style = palette.selected();
            }
            let place =
                Rect::new(area.x + left, area.y + line as u16, right - left, 1).intersection(area);
            buffer.set_style(place, style);
            if !place.is_empty() {
                buffer.set_stringn(
                    place.x,
                    place.y,
                    format!("▏{}", label(&printable(name), room - 1)),
                    room,
                    style,
                );
            }
        }
    }
}
