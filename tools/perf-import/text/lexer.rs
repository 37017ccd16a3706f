//! Turns a block of lines into tokens. This is where the time goes.
//!
//! A recording repeats a few thousand frame lines millions of times, so a line that was seen
//! before is only looked up. It is known by its 128-bit hash: comparing the text itself would miss
//! the cache on most lines, and doubles the time.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use profpipe_io::{Block, interrupt};
use profpipe_perf::EntryKind;
use profpipe_stream::{Id, typed_id};
use wide::u8x16;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::deferred::Cookie;
use super::header::{Certainty, Header, UsualLine};
use super::line::{Indent, Line, classify};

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
    /// The line is the next of `Batch::slow`.
    Slow,
    /// The line is the next of `Batch::headers`.
    Header,
}

/// Stands for a text. Any two of a billion texts collide with a chance below 10^-20.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u32; 4]);

impl std::hash::Hash for Fingerprint {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.0[0]) | u64::from(self.0[1]) << 32);
    }
}

/// Where a text stands, so that equal texts in different places are different.
#[derive(Clone, Copy)]
enum Context {
    OwnLine,
    Header,
}

impl Fingerprint {
    #[inline(always)]
    fn of(text: &[u8], context: Context) -> Self {
        let hash = xxh3_128_with_seed(text, context as u64);
        Self([0, 32, 64, 96].map(|shift| (hash >> shift) as u32))
    }
}

/// A text that this lexer sees for the first time. It gets the next id of its kind.
#[derive(Debug)]
pub struct NewText {
    pub fingerprint: Fingerprint,
    /// Its place in `Batch::texts`.
    pub text: Range<usize>,
}

/// A line that is new or of a rare kind, and so needs more than a look-up.
#[derive(Debug)]
pub enum SlowToken {
    Frame(NewText, Indent),
    Position(NewText),
    Metadata(Range<usize>),
    Trailer,
    Cookie(Cookie),
    UserFrames(Cookie),
}

/// A text by its id, or in full if this is its first time.
#[derive(Debug)]
pub enum Interned<K> {
    Known(K),
    New(Box<NewText>),
}

#[derive(Debug)]
pub struct HeaderToken {
    /// comm, pid, tid and event, each ended by a line feed.
    pub origin: Interned<OriginId>,
    pub frame: Option<Interned<LineId>>,
    pub nanos: Option<u64>,
    pub period: Option<u64>,
    pub certainty: Certainty,
    pub kind: EntryKind,
    /// The line if it is doubtful, and else nothing.
    pub text: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub lexer: LexerId,
    pub first_line: u64,
    pub tokens: Vec<Token>,
    pub headers: Vec<HeaderToken>,
    pub slow: Vec<SlowToken>,
    pub texts: Vec<u8>,
    /// The last line of the input, if it has no ending.
    pub unended: Option<(Range<usize>, Fingerprint)>,
}

impl Batch {
    fn keep(&mut self, text: &[u8]) -> Range<usize> {
        self.texts.extend_from_slice(text);
        self.texts.len() - text.len()..self.texts.len()
    }
}

/// Lines are so short that a search for each one spends its time in starting and stopping.
#[inline(always)]
fn for_each_line_end(bytes: &[u8], mut visit: impl FnMut(usize)) {
    let (chunks, rest) = bytes.as_chunks::<64>();
    for (chunk, start) in chunks.iter().zip((0..).step_by(64)) {
        let ends_in =
            |part: &[u8; 16]| u8x16::from_array(*part).simd_eq(u8x16::splat(b'\n')).to_bitmask();
        let parts = chunk.as_chunks::<16>().0.iter().rev();
        let mut ends = parts.fold(0, |ends: u64, part| ends << 16 | u64::from(ends_in(part)));
        while ends != 0 {
            visit(start + ends.trailing_zeros() as usize);
            ends &= ends - 1;
        }
    }
    memchr::memchr_iter(b'\n', rest).for_each(|at| visit(bytes.len() - rest.len() + at));
}

#[derive(Default)]
pub struct Lexer {
    id: LexerId,
    lines: HashMap<Fingerprint, LineId>,
    origins: HashMap<Fingerprint, OriginId>,
    /// The origins of plain samples, by what their headers have besides the time and the period.
    usual: HashMap<Fingerprint, OriginId>,
    /// The end and the fingerprint of each line of the block.
    scanned: Vec<(u32, Fingerprint)>,
    key: Vec<u8>,
}

impl Lexer {
    pub fn new(id: LexerId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn lex(&mut self, block: &Block) -> Batch {
        // Hashing comes first, so that the look-ups are close together and their misses overlap.
        let bytes = block.bytes();
        let mut scanned = std::mem::take(&mut self.scanned);
        scanned.clear();
        let mut start = 0;
        let mut scan = |end: usize| {
            scanned.push((end as u32, Fingerprint::of(&bytes[start..end], Context::OwnLine)));
            start = end + 1;
        };
        for_each_line_end(bytes, &mut scan);
        // After Ctrl-C, a last line with no ending was cut short.
        if !bytes.ends_with(b"\n") && !interrupt::happened() {
            scan(bytes.len());
        }

        let mut batch = Batch { lexer: self.id, first_line: block.first_line, ..Batch::default() };
        if let [(end, fingerprint)] = scanned[..]
            && end as usize == bytes.len()
        {
            batch.unended = Some((batch.keep(bytes), fingerprint));
        }
        let mut tokens = Vec::with_capacity(scanned.len());
        let mut start = 0;
        for &(end, fingerprint) in &scanned {
            tokens.push(match self.lines.get(&fingerprint) {
                Some(&id) => Token::Known(id),
                None if start == end as usize => Token::Blank,
                None => self.unknown(&bytes[start..end as usize], fingerprint, &mut batch),
            });
            start = end as usize + 1;
        }
        self.scanned = scanned;
        Batch { tokens, ..batch }
    }

    #[inline(never)]
    fn unknown(&mut self, line: &[u8], fingerprint: Fingerprint, batch: &mut Batch) -> Token {
        let usual = UsualLine::of(line).map(|it| {
            self.key.clear();
            [it.before_time, b"\n", it.event].iter().for_each(|it| self.key.extend_from_slice(it));
            (Fingerprint::of(&self.key, Context::Header), it)
        });
        if let Some((&origin, line)) =
            usual.as_ref().and_then(|(key, it)| Some((self.usual.get(key)?, it)))
        {
            batch.headers.push(HeaderToken {
                origin: Interned::Known(origin),
                frame: None,
                nanos: Some(line.nanos),
                period: Some(line.period),
                certainty: Certainty::Sure,
                kind: EntryKind::Sample(None),
                text: 0..0,
            });
            return Token::Header;
        }
        let mut new_text = || {
            self.lines.insert(fingerprint, LineId::from_index(self.lines.len()));
            NewText { fingerprint, text: batch.keep(line) }
        };
        let slow = match classify(line) {
            Line::Blank => return Token::Blank,
            Line::Frame(indent) => SlowToken::Frame(new_text(), indent),
            Line::Position => SlowToken::Position(new_text()),
            Line::Metadata(text) => SlowToken::Metadata(batch.keep(text)),
            Line::Trailer => SlowToken::Trailer,
            Line::Cookie(cookie) => SlowToken::Cookie(cookie),
            Line::UserFrames(cookie) => SlowToken::UserFrames(cookie),
            Line::Header(header) => {
                let token = self.header(line, &header, batch);
                if let (Some((key, _)), Interned::Known(origin), EntryKind::Sample(None)) =
                    (usual, &token.origin, token.kind)
                    && header.rest.trim_ascii().is_empty()
                {
                    self.usual.insert(key, *origin);
                }
                batch.headers.push(token);
                return Token::Header;
            }
        };
        batch.slow.push(slow);
        Token::Slow
    }

    fn header(&mut self, line: &[u8], header: &Header<'_>, batch: &mut Batch) -> HeaderToken {
        let Header { origin, nanos, period, certainty, .. } = *header;
        self.key.clear();
        for field in [origin.comm, origin.pid, origin.tid, origin.event] {
            self.key.extend_from_slice(field);
            self.key.push(b'\n');
        }
        let origin = intern(&mut self.origins, &self.key, batch);
        let kind = header.entry_kind();
        let frame = header
            .frame()
            .filter(|_| matches!(kind, EntryKind::Sample(_)))
            .map(|frame| intern(&mut self.lines, frame, batch));
        let text = if certainty == Certainty::Doubtful { batch.keep(line) } else { 0..0 };
        HeaderToken { origin, frame, nanos, period, certainty, kind, text }
    }
}

#[inline]
fn intern<K: Id>(
    seen: &mut HashMap<Fingerprint, K>,
    text: &[u8],
    batch: &mut Batch,
) -> Interned<K> {
    let (fingerprint, next) = (Fingerprint::of(text, Context::Header), seen.len());
    match seen.entry(fingerprint) {
        Entry::Occupied(entry) => Interned::Known(*entry.get()),
        Entry::Vacant(entry) => {
            entry.insert(K::from_index(next));
            Interned::New(Box::new(NewText { fingerprint, text: batch.keep(text) }))
        }
    }
}
