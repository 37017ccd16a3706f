//! Binary input, gzipped or not, whose first bytes can be looked at before it is read.

use std::io::{self, Cursor, Read};

use profpipe_stream::{GZIP_MAGIC, Inflater};

use crate::{Arrival, Error, Input, Result, Text};

/// At most this much is read ahead to tell the format.
const HEAD_BYTES: usize = 16 << 10;
/// A decoder of text first hands out the three bytes that might have been a byte order mark.
const LEAST_HEAD_BYTES: usize = 4;

/// An input without its gzip.
pub struct Bytes {
    /// Its name in messages.
    pub name: String,
    /// How its bytes come.
    pub arrival: Arrival,
    pub(crate) head: Cursor<Vec<u8>>,
    pub(crate) rest: Box<dyn Read + Send>,
}

/// Adds to `head` what `reader` has at hand, waiting until there are `least` bytes or the end.
fn extend_head(head: &mut Vec<u8>, reader: &mut impl Read, least: usize) -> io::Result<()> {
    let mut len = head.len();
    head.resize(HEAD_BYTES.max(len), 0);
    while len < least {
        match reader.read(&mut head[len..])? {
            0 => break,
            read => len += read,
        }
    }
    head.truncate(len);
    Ok(())
}

/// Reads what is at hand, without waiting for more than a few bytes.
pub(crate) fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    extend_head(&mut head, reader, LEAST_HEAD_BYTES).map(|()| head)
}

impl Bytes {
    pub(crate) fn open(Input { name, arrival, bytes }: Input) -> Result<Self> {
        let mut inflater = Inflater::new(bytes);
        let mut inflate_all_layers = || {
            let mut head = read_head(&mut inflater)?;
            while head.starts_with(&GZIP_MAGIC) {
                inflater.inflate_again(&head)?;
                head = read_head(&mut inflater)?;
            }
            Ok(head)
        };
        let head = inflate_all_layers().map_err(|e: io::Error| Error::from(e).in_file(&name))?;
        Ok(Self { name, arrival, head: Cursor::new(head), rest: Box::new(inflater) })
    }

    /// The first bytes: at least `least` of them, unless the input is shorter. They are read again.
    ///
    /// # Errors
    /// When they cannot be read.
    pub fn head(&mut self, least: usize) -> Result<&[u8]> {
        extend_head(self.head.get_mut(), &mut self.rest, least)
            .map_err(|error| Error::from(error).in_file(&self.name))?;
        Ok(self.head.get_ref())
    }

    /// Goes on as [`Input::text`].
    ///
    /// # Errors
    /// When its first bytes cannot be read.
    pub fn text(self) -> Result<Text> {
        self.verbatim_text().map(Text::normalized)
    }

    pub(crate) fn verbatim_text(self) -> Result<Text> {
        Text::open(self)
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head.read(buffer)? {
            0 => self.rest.read(buffer),
            read => Ok(read),
        }
    }
}
