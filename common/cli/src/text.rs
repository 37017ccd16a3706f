//! Text input, gzipped or not, in UTF-8 or (with a byte order mark) UTF-16, in blocks of lines.

use std::io::{self, Cursor, Read};

use profpipe_stream::{GZIP_MAGIC, Inflater, limits};

use crate::{Arrival, Error, Input, Place, Result};

/// Small enough that a block is still in the cache when it is parsed.
const BLOCK_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 16 << 10;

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
}

/// Reads once, or as often as it takes to see a byte order mark.
fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = vec![0; HEAD_BYTES];
    let mut len = 0;
    while len < 3 {
        match reader.read(&mut head[len..])? {
            0 => break,
            read => len += read,
        }
    }
    head.truncate(len);
    Ok(head)
}

fn decode(bytes: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut inflater = Inflater::new(bytes);
    let mut head = read_head(&mut inflater)?;
    while head.starts_with(&GZIP_MAGIC) {
        inflater.inflate_again(&head)?;
        head = read_head(&mut inflater)?;
    }
    Ok(match head[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            let mut utf8 =
                encoding_rs_io::DecodeReaderBytes::new(Cursor::new(head).chain(inflater));
            (read_head(&mut utf8)?, Box::new(utf8))
        }
        [0xef, 0xbb, 0xbf, ..] => (head.split_off(3), Box::new(inflater)),
        _ => (head, Box::new(inflater)),
    })
}

struct ReturnsAsFeeds(Box<dyn Read + Send>);

fn returns_to_feeds(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

impl Read for ReturnsAsFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| returns_to_feeds(&mut buffer[..read]))
    }
}

impl Text {
    pub(crate) fn open(Input { name, arrival, bytes }: Input) -> Result<Self> {
        let (head, rest) = decode(bytes).map_err(|error| Error::from(error).in_file(&name))?;
        let reader = Box::new(Cursor::new(head.clone()).chain(rest));
        Ok(Self { name, arrival, reader, head, partial: Vec::new(), next_line: 1 })
    }

    /// Reads carriage returns as line ends, if they are the only ones in the first bytes.
    pub(crate) fn with_any_line_ending(mut self) -> Self {
        if !self.head.contains(&b'\n') && self.head.trim_ascii_end().contains(&b'\r') {
            returns_to_feeds(&mut self.head);
            self.reader = Box::new(ReturnsAsFeeds(self.reader));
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
