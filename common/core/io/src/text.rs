//! Text input, gzipped or not, in UTF-8 or (with a byte order mark) UTF-16, in blocks of lines.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use profpipe_stream::limits;

use crate::binary::read_head;
use crate::{Arrival, Bytes, Error, Place, Result};

/// Small enough that a block is still in the cache when it is parsed.
const BLOCK_BYTES: usize = 256 << 10;

/// Some whole lines. Its memory is reused from one read to the next.
#[derive(Default)]
pub struct Block {
    buffer: Vec<u8>,
    len: usize,
    /// The number of its first line, from 1.
    pub first_line: u64,
}

impl Block {
    /// The lines with their endings. Only the last line of an input may lack one.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// Each line with its number, without white space at its end.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = self.bytes();
        let lines = std::iter::from_fn(move || {
            let len = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
            rest.split_off(..len).filter(|line| !line.is_empty()).map(<[u8]>::trim_ascii_end)
        });
        (self.first_line..).zip(lines)
    }
}

/// An input that is read as text.
pub struct Text {
    /// Its name in messages.
    pub name: String,
    /// How its bytes come.
    pub arrival: Arrival,
    reader: Box<dyn Read + Send>,
    head: Vec<u8>,
    /// The beginning of a line whose end has not come yet.
    partial: Vec<u8>,
    next_line: u64,
    colours: Colours,
}

/// What becomes of the colour codes in text that a terminal has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Colours {
    Kept,
    Removed,
}

/// Removes each `ESC [ PARAMETERS m`, and the `ESC [ K` that grep adds. Returns the new length.
fn remove_colours(text: &mut [u8]) -> usize {
    const ESCAPE: u8 = 0x1b;
    let (mut kept, mut start, mut searched) = (0, 0, 0);
    while let Some(distance) = memchr::memchr(ESCAPE, &text[searched..]) {
        let escape = searched + distance;
        searched = escape + 1;
        let [b'[', rest @ ..] = &text[searched..] else { continue };
        let parameters = rest.iter().take_while(|byte| matches!(byte, b'0'..=b';')).count();
        if matches!(rest.get(parameters), Some(b'm' | b'K')) {
            text.copy_within(start..escape, kept);
            kept += escape - start;
            searched += parameters + 2;
            start = searched;
        }
    }
    if start > 0 {
        text.copy_within(start.., kept);
    }
    kept + text.len() - start
}

/// Reads each carriage return as a line feed.
struct CrToLf(Box<dyn Read + Send>);

fn cr_to_lf(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

impl Read for CrToLf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| cr_to_lf(&mut buffer[..read]))
    }
}

impl Text {
    pub(crate) fn open(Bytes { name, arrival, head, rest }: Bytes) -> Result<Self> {
        let mut rest = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(head.chain(rest));
        let head = read_head(&mut rest).map_err(|error| Error::from(error).in_file(&name))?;
        let reader = Box::new(Cursor::new(head.clone()).chain(rest));
        Ok(Self {
            name,
            arrival,
            reader,
            head,
            partial: Vec::new(),
            next_line: 1,
            colours: Colours::Kept,
        })
    }

    /// Leaves colour codes out of the lines, and reads carriage returns as line ends if they are
    /// the only ones in the first bytes.
    pub(crate) fn normalized(mut self) -> Self {
        self.colours = Colours::Removed;
        let len = remove_colours(&mut self.head);
        self.head.truncate(len);
        if !self.head.contains(&b'\n') && self.head.trim_ascii_end().contains(&b'\r') {
            cr_to_lf(&mut self.head);
            self.reader = Box::new(CrToLf(self.reader));
        }
        self
    }

    /// The first bytes, for [`Format::detect`](crate::Format::detect). They are read again.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Fills `block` with the lines that have arrived, waiting for at least one. Gives `None` at
    /// the end. Flush the output before each call, so that a live pipeline moves.
    ///
    /// # Errors
    /// When reading fails or a line is too long.
    pub fn read_block<'b>(&mut self, block: &'b mut Block) -> Result<Option<&'b Block>> {
        let mut filled = self.partial.len();
        let buffer = &mut block.buffer;
        buffer.resize(buffer.len().max(filled), 0);
        buffer[..filled].copy_from_slice(&self.partial);
        let place = Place::Line(self.next_line);
        block.len = loop {
            buffer.resize(buffer.len().max(filled + BLOCK_BYTES), 0);
            let fresh = &mut buffer[filled..filled + BLOCK_BYTES];
            let read = (self.reader.read(fresh))
                .map_err(|error| Error::from(error).in_file(&self.name).at(place))?;
            let last_newline = memchr::memrchr(b'\n', &fresh[..read]).map(|at| filled + at + 1);
            filled += read;
            match last_newline {
                Some(end) => break end,
                None if read == 0 => break filled,
                None if filled > limits::LINE_BYTES => {
                    let limit = limits::LINE_BYTES >> 20;
                    let error =
                        Error::new(format!("the line is longer than the limit of {limit} MiB"));
                    return Err(error.in_file(&self.name).at(place));
                }
                None => {}
            }
        };
        self.partial.clear();
        self.partial.extend_from_slice(&buffer[block.len..filled]);
        if self.colours == Colours::Removed {
            block.len = remove_colours(&mut buffer[..block.len]);
        }
        block.first_line = self.next_line;
        self.next_line += memchr::memchr_iter(b'\n', block.bytes()).count() as u64;
        Ok((block.len > 0).then_some(block))
    }
}

/// For a parser that does not go by lines. Do not mix it with [`Text::read_block`].
impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use crate::{Arrival, Block, Input};

    fn lines_of(bytes: Vec<u8>) -> Vec<(u64, String)> {
        let bytes = Box::new(Cursor::new(bytes));
        let input = Input { name: "input".to_owned(), arrival: Arrival::Stored, bytes };
        let (mut text, mut block) = (input.text().unwrap(), Block::default());
        let mut lines = Vec::new();
        while let Some(block) = text.read_block(&mut block).unwrap() {
            let owned = |(number, line)| (number, String::from_utf8_lossy(line).into_owned());
            lines.extend(block.lines().map(owned));
        }
        lines
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_way_of_saving_a_text_gives_the_same_lines() {
        let utf16 = "\u{feff}é 1\r\nb 2\r\n".encode_utf16();
        for saved in [
            "é 1\nb 2\n".into(),
            "é 1\nb 2".into(),
            "é 1\r\nb 2\r\n".into(),
            "é 1\rb 2\r".into(),
            "\x1b[01;31m\x1b[Ké\x1b[m 1\nb \x1b[38:5:2m2\x1b[0m\n\x1b[0m".into(),
            "\u{feff}é 1\nb 2\n".into(),
            utf16.clone().flat_map(u16::to_le_bytes).collect(),
            utf16.flat_map(u16::to_be_bytes).collect(),
            gzip(&gzip("é 1\nb 2\n".as_bytes())),
        ] {
            assert_eq!(lines_of(saved), [(1, "é 1".to_owned()), (2, "b 2".to_owned())]);
        }
    }

    #[test]
    fn lines_keep_their_numbers_across_blocks() {
        let text: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
        let lines = lines_of(text.into());
        assert_eq!(lines.len(), 100_000);
        assert!(lines.iter().all(|(number, line)| number.to_string() == *line));
    }
}
