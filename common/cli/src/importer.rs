//! The skeleton of every importer of lines.
//!
//! It gives each error its file and line, names the right tool for a file of another format,
//! removes the indent of pasted text, and keeps a live pipeline moving.

use profpipe_io::{Block, Error, Format, Place, Result, Text};

/// Files that were joined with `cat` may each begin with one.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How much a format's own lines tell it from others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// A file of another format makes the parser fail.
    Strict,
    /// The parser might take a file of another format, so one that is known is refused first.
    Loose,
    /// The lines may stand among any other output.
    Embedded,
}

/// The parser of one file of a text format. It need not name the file or the line in its errors.
pub trait LineParser: Sized {
    /// The format that it reads.
    const FORMAT: Format;
    /// How far it can be trusted to refuse another.
    const SYNTAX: Syntax;
    /// What it makes of the file.
    type Output;

    /// How much white space stands before every line only because the text was pasted, given its
    /// first bytes.
    fn margin(head: &[u8]) -> usize {
        common_indent(head)
    }

    /// Takes a line, which has no white space at its end. Its number counts from 1.
    fn line(&mut self, number: u64, line: &[u8]) -> Result<()>;

    /// Writes out what it has, because the next line may be long in coming.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes the end of the file. Its name is for warnings.
    fn finish(self, file: &str) -> Result<Self::Output>;
}

fn indent(line: &[u8]) -> usize {
    line.len() - line.trim_ascii_start().len()
}

/// The bytes of white space that all lines of `text` begin with.
pub fn common_indent(text: &[u8]) -> usize {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    lines.map(indent).min().unwrap_or(0)
}

/// Passes all the lines of `text` to `parser`.
///
/// # Errors
/// When the text cannot be read or is of another format, or the parser fails.
pub fn read_lines<P: LineParser>(mut text: Text, mut parser: P) -> Result<P::Output> {
    let name = text.name.clone();
    let is_other = |format: &Format| *format != P::FORMAT && P::SYNTAX != Syntax::Embedded;
    let is_refused = |format: &Format| {
        matches!(format, Format::Compressed(_)) || is_other(format) && P::SYNTAX == Syntax::Loose
    };
    if let Some(format) = Format::certain(text.head()).filter(is_refused) {
        return Err(format.misplaced().in_file(name));
    }
    let margin = P::margin(text.head());
    let other = Format::detect(text.head()).filter(is_other);
    let explain = |error: Error| match other {
        _ if error.is_of_io() => error,
        Some(format) => format.misplaced().in_file(&name),
        None => error.in_file(&name),
    };
    let mut block = Block::default();
    while let Some(lines) = text.read_block(&mut block)? {
        for (number, line) in lines.lines() {
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            let line = if margin == 0 { line } else { &line[indent(line).min(margin)..] };
            parser.line(number, line).map_err(|error| {
                explain(if error.is_of_io() { error } else { error.at(Place::Line(number)) })
            })?;
        }
        parser.idle()?;
    }
    parser.finish(&name).map_err(explain)
}
