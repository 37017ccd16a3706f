//! The HTML form: a viewer, with the JSON form in one string of its script.

use std::io::{self, BufRead, BufReader, Read};

use profpipe_io::{Error, Input, Result, Text};

const OPENING: &[u8] = b"rawData = JSON.parse('";

/// Reads the contents of a JavaScript string in single quotes, without its escapes.
struct Unquoted {
    page: BufReader<Text>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Plain,
    AfterBackslash,
    Closed,
}

impl Read for Unquoted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = 0;
        while len < buffer.len() && self.state != State::Closed {
            let Some(&byte) = self.page.fill_buf()?.first() else { break };
            // Only `\\` and `\'` are the string's own. Any other backslash is the JSON's.
            let (output, state, taken) = match (self.state, byte) {
                (State::AfterBackslash, b'\\' | b'\'') => (Some(byte), State::Plain, 1),
                (State::AfterBackslash, _) => (Some(b'\\'), State::Plain, 0),
                (_, b'\\') => (None, State::AfterBackslash, 1),
                (_, b'\'') => (None, State::Closed, 1),
                _ => (Some(byte), State::Plain, 1),
            };
            self.page.consume(taken);
            self.state = state;
            if let Some(byte) = output {
                buffer[len] = byte;
                len += 1;
            }
        }
        Ok(len)
    }
}

/// Skips to the JSON in the page, and returns a reader of it.
pub(crate) fn embedded_json(text: Text) -> Result<Text> {
    let (name, arrival, mut page) = (text.name.clone(), text.arrival, BufReader::new(text));
    let mut matched = 0;
    for byte in (&mut page).take(profpipe_stream::limits::SKIPPED_BYTES).bytes() {
        let byte = byte?;
        matched =
            if byte == OPENING[matched] { matched + 1 } else { usize::from(byte == OPENING[0]) };
        if matched == OPENING.len() {
            return Input {
                name,
                arrival,
                bytes: Box::new(Unquoted { page, state: State::Plain }),
            }
            .verbatim_text();
        }
    }
    Err(Error::new("the page has no `rawData`, so it is no MoarVM profile"))
}
