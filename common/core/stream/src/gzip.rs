//! Inflates what is gzipped, passes on what is not, and reports where each gzip member ends.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::mpsc::{Receiver, SendError, sync_channel};

use flate2::bufread::GzDecoder;

/// The first two bytes of a gzip member.
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

const READ_BYTES: usize = 64 << 10;
const PIECE_BYTES: usize = 120 << 10;
/// A member that is longer than this is worth a thread.
const LONG_MEMBER_BYTES: usize = 512 << 10;

/// A buffered reader that can peek at the next bytes, and put bytes back.
struct Lookahead {
    inner: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
}

impl Lookahead {
    /// The next bytes: at least `wanted`, unless the input ends first.
    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        while self.buffer.len() - self.start < wanted {
            self.buffer.drain(..self.start);
            self.start = 0;
            let kept = self.buffer.len();
            self.buffer.resize(kept + READ_BYTES, 0);
            let read = read_retrying(&mut self.inner, &mut self.buffer[kept..]);
            self.buffer.truncate(kept + *read.as_ref().unwrap_or(&0));
            if read? == 0 {
                break;
            }
        }
        Ok(&self.buffer[self.start..])
    }

    fn unread(&mut self, bytes: &[u8]) {
        self.buffer.splice(..self.start, bytes.iter().copied());
        self.start = 0;
    }
}

/// Reads once, and again if a signal interrupts the read.
fn read_retrying(reader: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl Read for Lookahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.start == self.buffer.len() {
            return read_retrying(&mut self.inner, buffer);
        }
        let read = (&self.buffer[self.start..]).read(buffer)?;
        self.start += read;
        Ok(read)
    }
}

impl BufRead for Lookahead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1)
    }

    fn consume(&mut self, len: usize) {
        self.start += len;
    }
}

enum Piece {
    Bytes(Vec<u8>),
    /// The member has ended, and this is what follows it.
    Rest(Lookahead),
}

/// Hands `member` to another thread, or keeps it if none can be started.
fn inflate_ahead(member: Box<GzDecoder<Lookahead>>) -> State {
    let ((give, take), (pieces, inflated)) =
        (sync_channel::<Box<GzDecoder<Lookahead>>>(1), sync_channel(2));
    let inflate = move || {
        let mut member = take.recv().ok()?;
        loop {
            let mut bytes = vec![0; PIECE_BYTES];
            match member.read(&mut bytes) {
                Ok(0) => return pieces.send(Ok(Piece::Rest(member.into_inner()))).ok(),
                Ok(read) => bytes.truncate(read),
                Err(error) => return pieces.send(Err(reword_gzip_error(error))).ok(),
            }
            pieces.send(Ok(Piece::Bytes(bytes))).ok()?;
        }
    };
    let _ = std::thread::Builder::new().spawn(inflate);
    match give.send(member) {
        Ok(()) => State::Ahead(inflated, Cursor::default()),
        Err(SendError(member)) => State::Member(member, 0),
    }
}

enum State {
    /// The next bytes tell what follows.
    Undecided(Lookahead),
    /// As `Undecided`, but zeros may pad the member before.
    AfterMember(Lookahead),
    Plain(Lookahead),
    /// With the number of bytes that it has given.
    Member(Box<GzDecoder<Lookahead>>, usize),
    /// A long member, which another thread inflates.
    Ahead(Receiver<io::Result<Piece>>, Cursor<Vec<u8>>),
    Finished,
}

/// The result of one read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chunk {
    Bytes(usize),
    MemberEnd,
    End,
}

/// A reader that inflates any gzip members at the beginning of its input, and passes on the rest.
pub struct Inflater {
    state: State,
    layers: usize,
}

impl Inflater {
    /// Reads from `inner`, which need not be buffered.
    pub fn new(inner: impl Read + Send + 'static) -> Self {
        let input = Lookahead { inner: Box::new(inner), buffer: Vec::new(), start: 0 };
        Self { state: State::Undecided(input), layers: 1 }
    }

    pub(crate) fn read_chunk(&mut self, buffer: &mut [u8]) -> io::Result<Chunk> {
        loop {
            match &mut self.state {
                State::Finished => return Ok(Chunk::End),
                State::Plain(input) => match input.read(buffer)? {
                    0 => self.state = State::Finished,
                    read => return Ok(Chunk::Bytes(read)),
                },
                State::Member(_, LONG_MEMBER_BYTES..) => self.advance()?,
                State::Member(member, given) => {
                    let read = member.read(buffer).map_err(reword_gzip_error)?;
                    *given += read;
                    return if read > 0 {
                        Ok(Chunk::Bytes(read))
                    } else {
                        self.advance().map(|()| Chunk::MemberEnd)
                    };
                }
                State::Ahead(pieces, piece) => match piece.read(buffer)? {
                    0 => match pieces.recv().map_err(io::Error::other)?? {
                        Piece::Bytes(bytes) => *piece = Cursor::new(bytes),
                        Piece::Rest(input) => {
                            self.state = State::AfterMember(input);
                            return Ok(Chunk::MemberEnd);
                        }
                    },
                    read => return Ok(Chunk::Bytes(read)),
                },
                State::Undecided(_) | State::AfterMember(_) => self.advance()?,
            }
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        self.state = match std::mem::replace(&mut self.state, State::Finished) {
            State::Member(member, LONG_MEMBER_BYTES..) => inflate_ahead(member),
            State::Member(member, _) => State::AfterMember(member.into_inner()),
            State::AfterMember(mut input) => {
                match input.peek(1)?.iter().take_while(|&&byte| byte == 0).count() {
                    0 => State::Undecided(input),
                    zeros => {
                        input.consume(zeros);
                        State::AfterMember(input)
                    }
                }
            }
            State::Undecided(mut input) => match input.peek(2)? {
                [] => State::Finished,
                next if next.starts_with(&GZIP_MAGIC) => {
                    State::Member(Box::new(GzDecoder::new(input)), 0)
                }
                _ => State::Plain(input),
            },
            other => other,
        };
        Ok(())
    }

    /// Takes back `bytes`, the last that were read, because they begin a gzip member: one that
    /// follows plain bytes, or one inside a member.
    ///
    /// # Errors
    /// When that makes too many layers of gzip.
    pub fn inflate_again(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut input = match std::mem::replace(&mut self.state, State::Finished) {
            State::Plain(input) => input,
            _ if self.layers == crate::limits::GZIP_LAYERS => {
                let limit = self.layers;
                return Err(io::Error::other(format!("more than {limit} layers of gzip")));
            }
            state => {
                self.layers += 1;
                Lookahead {
                    inner: Box::new(Self { state, layers: 1 }),
                    buffer: Vec::new(),
                    start: 0,
                }
            }
        };
        input.unread(bytes);
        self.state = State::Undecided(input);
        Ok(())
    }
}

fn reword_gzip_error(error: io::Error) -> io::Error {
    let what = match error.kind() {
        io::ErrorKind::UnexpectedEof => "the gzip data is truncated".to_owned(),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            format!("the gzip data is damaged ({error})")
        }
        _ => return error,
    };
    io::Error::other(what)
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            match self.read_chunk(buffer)? {
                Chunk::Bytes(read) => return Ok(read),
                Chunk::MemberEnd => {}
                Chunk::End => break,
            }
        }
        Ok(0)
    }
}
