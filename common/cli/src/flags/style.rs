//! The flags that choose how a table is written.

use profpipe_io::Screen;

use crate::{Layout, Rendering};

/// `--json`, `--tsv`, `--csv` and `--markdown`.
#[derive(clap::Args, Clone, Copy)]
pub struct StyleFlags {
    /// Write JSON, with raw integers
    #[arg(long, group = "style")]
    json: bool,
    /// Write tab-separated values, with raw integers
    #[arg(long, group = "style")]
    tsv: bool,
    /// Write comma-separated values for a spreadsheet, with raw integers
    #[arg(long, group = "style")]
    csv: bool,
    /// Write a Markdown table
    #[arg(long, group = "style")]
    markdown: bool,
}

impl StyleFlags {
    /// The layout of a table, which is text for `screen` unless a flag says otherwise.
    fn layout(self, screen: Option<Screen>) -> Layout {
        match self {
            Self { tsv: true, .. } => Layout::Tsv,
            Self { csv: true, .. } => Layout::Csv,
            Self { markdown: true, .. } => Layout::Markdown,
            _ => Layout::Text(screen),
        }
    }

    /// JSON, or else a table in that layout.
    pub fn rendering(self, screen: Option<Screen>) -> Rendering {
        if self.json { Rendering::Json } else { Rendering::Table(self.layout(screen)) }
    }

    /// Whether a program reads the output, and so wants all rows.
    pub fn is_for_scripts(self) -> bool {
        self.json || self.layout(None).is_for_scripts()
    }
}
