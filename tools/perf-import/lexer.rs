//! Turns a block of lines into tokens. This is where the time goes.
//!
//! A recording repeats a few thousand frame lines millions of times, so a line that was seen
//! before is only looked up. Most are not even that: a frame usually has the same caller as last
//! time, and one comparison confirms it.

use profpipe_analysis::SliceSet;
use profpipe_cli::{Block, interrupt};
use profpipe_stream::{Id, typed_id};

use crate::header::{Certainty, Header};
use crate::line::{Indent, Line, classify};

typed_id!(
    /// A distinct frame or source position, among those of one lexer.
    pub LineId
);
typed_id!(
    /// A distinct comm, pid, tid and event, among those of one lexer.
    pub OriginId
);
typed_id!(
    /// One of the lexers.
    pub LexerId
);

/// There is one token for each line.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    Known(LineId),
    Blank,
    /// The line is the next of `Batch::rare`.
    Rare,
    /// The line is the next of `Batch::headers`.
    Header,
}

#[derive(Debug)]
pub enum Rare {
    /// The first time that this lexer sees a frame. It gets the next [`LineId`].
    Frame(Box<[u8]>, Indent),
    /// The same for a source position.
    Position(Box<[u8]>),
    Aside(Box<[u8]>),
    Trailer,
}

/// Something that the lexer sends in full the first time, when it gets the next id.
#[derive(Debug)]
pub enum Sent<K> {
    Known(K),
    New(Box<[u8]>),
}

#[derive(Debug)]
pub struct HeaderToken {
    /// comm, pid, tid and event, each ended by a line feed.
    pub origin: Sent<OriginId>,
    pub frame: Option<Sent<LineId>>,
    pub nanos: Option<u64>,
    pub period: Option<u64>,
    pub certainty: Certainty,
    /// The line, unless it is surely a header.
    pub text: Option<Box<[u8]>>,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub lexer: LexerId,
    pub first_line: u64,
    pub tokens: Vec<Token>,
    pub headers: Vec<HeaderToken>,
    pub rare: Vec<Rare>,
}

#[derive(Default)]
pub struct Lexer {
    id: LexerId,
    lines: SliceSet<LineId, u8>,
    /// For each line, the one that followed it last time.
    successors: Vec<Option<LineId>>,
    origins: SliceSet<OriginId, u8>,
    key: Vec<u8>,
}

impl Lexer {
    pub fn new(id: LexerId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn lex(&mut self, block: &Block) -> Batch {
        let mut rest = block.bytes();
        let mut batch = Batch { lexer: self.id, first_line: block.first_line, ..Batch::default() };
        batch.tokens.reserve(rest.len() / 64);
        let mut previous: Option<LineId> = None;
        while let Some(&first_byte) = rest.first() {
            if first_byte == b'\n' {
                batch.tokens.push(Token::Blank);
                (rest, previous) = (&rest[1..], None);
                continue;
            }
            if let Some(guess) = previous.and_then(|line| self.successors[line.index()])
                && let Some(after) = rest.strip_prefix(&self.lines[guess])
            {
                batch.tokens.push(Token::Known(guess));
                (rest, previous) = (after, Some(guess));
                continue;
            }

            let line;
            (line, rest) = match memchr::memchr(b'\n', rest) {
                Some(at) => rest.split_at(at + 1),
                // Ctrl-C killed the writer in the middle of this line.
                None if interrupt::happened() => break,
                None => (rest, &[][..]),
            };
            let known = if first_byte.is_ascii_whitespace() { self.lines.find(line) } else { None };
            let current = match known {
                Some(id) => {
                    batch.tokens.push(Token::Known(id));
                    known
                }
                None => self.unknown(line, &mut batch),
            };
            if let Some(previous) = previous.filter(|_| current.is_some() && line.ends_with(b"\n")) {
                self.successors[previous.index()] = current;
            }
            previous = current;
        }
        batch
    }

    fn unknown(&mut self, line: &[u8], batch: &mut Batch) -> Option<LineId> {
        let (rare, id) = match classify(line) {
            Line::Blank => {
                batch.tokens.push(Token::Blank);
                return None;
            }
            Line::Header(header) => {
                batch.tokens.push(Token::Header);
                batch.headers.push(self.header(line, &header));
                return None;
            }
            Line::Aside(text) => (Rare::Aside(text.into()), None),
            Line::Trailer => (Rare::Trailer, None),
            kind => match (self.remember(line), kind) {
                (Sent::Known(id), _) => {
                    batch.tokens.push(Token::Known(id));
                    return Some(id);
                }
                (Sent::New(text), Line::Frame(indent)) => (Rare::Frame(text, indent), self.lines.keys().next_back()),
                (Sent::New(text), _) => (Rare::Position(text), self.lines.keys().next_back()),
            },
        };
        batch.tokens.push(Token::Rare);
        batch.rare.push(rare);
        id
    }

    fn remember(&mut self, line: &[u8]) -> Sent<LineId> {
        let sent = send(&mut self.lines, line);
        self.successors.resize(self.lines.len(), None);
        sent
    }

    fn header(&mut self, line: &[u8], header: &Header<'_>) -> HeaderToken {
        let origin = header.origin;
        self.key.clear();
        for field in [origin.comm, origin.pid, origin.tid, origin.event] {
            self.key.extend_from_slice(field);
            self.key.push(b'\n');
        }
        let origin = send(&mut self.origins, &self.key);
        // The prefix keeps this from being found as a line of its own.
        let frame = header.frame().map(|frame| self.remember(&[b"\n", frame].concat()));
        let Header { nanos, period, certainty, .. } = *header;
        let text = (certainty != Certainty::Sure).then(|| line.into());
        HeaderToken { origin, frame, nanos, period, certainty, text }
    }
}

#[inline]
fn send<K: Id>(set: &mut SliceSet<K, u8>, text: &[u8]) -> Sent<K> {
    let before = set.len();
    let id = set.intern(text);
    if id.index() < before { Sent::Known(id) } else { Sent::New(text.into()) }
}
