//! The size of a terminal, and whether it may show colour.

use std::fs::File;

/// The columns and rows of a terminal that does not tell its size.
const DEFAULT_SIZE: (usize, usize) = (80, 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Colour {
    On,
    Off,
}

/// A terminal that output goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screen {
    /// Its columns.
    pub width: usize,
    /// Its rows.
    pub height: usize,
    colour: Colour,
}

impl Screen {
    /// The same screen, for tables whose lines should wrap instead of being cut.
    #[must_use]
    pub fn unbounded(self) -> Self {
        Self { width: usize::MAX, ..self }
    }

    /// Whether the user allows colour on it.
    pub fn has_colour(self) -> bool {
        self.colour == Colour::On
    }

    pub(crate) fn of(terminal: &File) -> Self {
        let (width, height) = terminal_size::terminal_size_of(terminal)
            .map_or(DEFAULT_SIZE, |(width, height)| (width.0.into(), height.0.into()));
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { width, height, colour: if refused { Colour::Off } else { Colour::On } }
    }
}
