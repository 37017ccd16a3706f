//! Groups the tokens of one input into records, and counts what belongs to none.

use std::ops::Range;

use foldhash::HashMap;
use profpipe_io::{Error, Place, Result, Text};
use profpipe_perf::EntryKind;
use profpipe_stream::{Id, IdMap, LocationId, Profile, limits, lossy};

use super::chain::{Chain, SourceLine};
use super::deferred::{Cookie, Deferred, Waiting};
use super::frame::{Call, FrameLine, Position};
use super::header::Certainty;
use super::lexer::{Batch, Fingerprint, HeaderToken, Interned, LexerId, NewText, SlowToken, Token};
use super::line::Indent;
use super::mappings::{Objects, Placement};
use super::quality::{LastLine, Quality};
use super::words::{Word, decimal};
use crate::columns::{Declaration, SourceId};
use crate::output::{Event, Output};

/// perf gives the off-CPU samples that it adds at the end a time of centuries.
const MAX_REAL_TIME: u64 = i64::MAX as u64;

/// What a lexer's line id stands for. It is small, since it is read for every line.
#[derive(Clone, Copy)]
enum ParsedLine {
    Frame(LocationId, Call, Indent),
    Position(u32, Call),
}

#[derive(Default)]
struct KnownLines {
    lines: Vec<ParsedLine>,
    origins: Vec<SourceId>,
}

/// A record whose frames may not all have come.
#[derive(Clone, Copy)]
struct Open {
    record: Event,
    /// The frame on the header line. It counts only if no others follow.
    own_frame: Option<LocationId>,
    kind: Opening,
    line: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    Header(Certainty),
    /// Frames with no header: `-F ip,sym`.
    Bare,
    /// The same at the very top, where it may also be the rest of a record that `tail` cut.
    BareAtTop,
    /// No sample, but the user frames of those that ended in this cookie.
    UserFrames(Cookie),
}

/// A sample that has no header.
fn bare_sample(source: SourceId) -> Event {
    Event { source, kind: EntryKind::Sample(None), period: None, time: None }
}

pub struct Assembler<'a> {
    profile: &'a mut Profile,
    output: &'a mut Output,
    quality: Quality,
    known_lines: IdMap<LexerId, KnownLines>,
    /// The frames that any lexer has sent, so that each is parsed once, at its first place.
    frames: HashMap<Fingerprint, ParsedLine>,
    /// The texts of the current batch.
    texts: Vec<u8>,
    sources: Vec<SourceLine>,
    objects: Objects,
    open: Option<Open>,
    /// The cookie that the open record ends in.
    cookie: Option<Cookie>,
    deferred: Deferred,
    chain: Chain,
    stack: Vec<LocationId>,
    line: u64,
    blank_lines: u64,
    /// How many samples have had a header.
    headers: u64,
}

impl<'a> Assembler<'a> {
    pub fn new(text: &Text, profile: &'a mut Profile, output: &'a mut Output) -> Self {
        Self {
            profile,
            output,
            quality: Quality::new(text),
            known_lines: IdMap::default(),
            frames: HashMap::default(),
            texts: Vec::new(),
            sources: Vec::new(),
            objects: Objects::default(),
            open: None,
            cookie: None,
            deferred: Deferred::default(),
            chain: Chain::default(),
            stack: Vec::new(),
            line: 0,
            blank_lines: 0,
            headers: 0,
        }
    }

    pub fn take(&mut self, mut batch: Batch) -> Result<()> {
        let mut known =
            std::mem::take(self.known_lines.get_or_insert_with(batch.lexer, KnownLines::default));
        let (mut headers, mut slow) = (batch.headers.into_iter(), batch.slow.into_iter());
        self.texts = batch.texts;
        // A last line with no ending comes in a block of its own.
        if let Some((line, fingerprint)) = batch.unended
            && !self.frames.contains_key(&fingerprint)
            && self.is_cut(line)
        {
            batch.tokens.clear();
        }
        for (line, token) in (batch.first_line..).zip(batch.tokens) {
            self.line = line;
            match token {
                Token::Known(id) => self.known(known.lines[id.index()])?,
                Token::Blank => self.blank()?,
                Token::Header => headers.next().map_or(Ok(()), |h| self.header(h, &mut known))?,
                Token::Slow => slow.next().map_or(Ok(()), |slow| self.slow(slow, &mut known))?,
            }
        }
        self.known_lines.insert(batch.lexer, known);
        self.check_depth()?;
        self.quality.check_so_far()
    }

    /// Judges a last line with no ending. A sample whose stack it cuts is dropped.
    fn is_cut(&mut self, line: Range<usize>) -> bool {
        let line = &self.texts[line];
        self.quality.has_call_chains |= self.chain.len() > 0;
        self.quality.last_line = self.quality.judge_last_line(line);
        let is_cut = self.quality.last_line == LastLine::Cut;
        if is_cut && (self.chain.len() > 0 || line.starts_with(b"\t")) {
            self.open = None;
        }
        is_cut
    }

    pub fn idle(&mut self) -> Result<()> {
        self.output.idle(self.profile)
    }

    pub fn finish(mut self) -> Result<()> {
        self.close()?;
        let waiting = self.deferred.give_up();
        self.add_all(waiting)?;
        self.quality.has_waits = self.output.has_waits();
        self.quality.conclude(&mut self.profile.header)
    }

    fn add_all(&mut self, samples: Vec<Waiting>) -> Result<()> {
        let mut add =
            |(record, mut stack): Waiting| self.output.add(self.profile, record, &mut stack);
        samples.into_iter().try_for_each(&mut add)
    }

    fn error_here(&self, what: String) -> Error {
        Error::new(what).in_file(&self.quality.name).at(Place::Line(self.line))
    }

    fn check_depth(&self) -> Result<()> {
        let limit = limits::STACK_DEPTH;
        if self.chain.len() > limit {
            return Err(
                self.error_here(format!("a stack has more than the limit of {limit} frames"))
            );
        }
        Ok(())
    }

    #[inline(always)]
    fn known(&mut self, parsed: ParsedLine) -> Result<()> {
        match (parsed, &self.open) {
            (
                ParsedLine::Frame(location, call, indent),
                &Some(Open { kind: Opening::Header(certainty), .. }),
            ) if indent != Indent::LoneNumber
                && (certainty != Certainty::Doubtful || indent != Indent::Odd) =>
            {
                self.chain.push(location, call);
                Ok(())
            }
            (ParsedLine::Frame(location, call, indent), _) => {
                self.bare_frame(location, call, indent)
            }
            (ParsedLine::Position(index, call), _) => {
                self.position(self.sources[index as usize], call);
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn bare_frame(&mut self, location: LocationId, call: Call, indent: Indent) -> Result<()> {
        match self.open.map(|open| open.kind) {
            // `-F +phys_addr` prints it after the frames, in place of the blank line.
            Some(Opening::Header(_)) if indent == Indent::LoneNumber => return self.blank(),
            Some(Opening::UserFrames(_)) => {
                self.chain.push(location, call);
                return Ok(());
            }
            _ => {}
        }
        if self.headers > 0 || indent == Indent::Odd {
            self.quality.skip(self.line, 1);
            return Ok(());
        }
        let blank_lines = std::mem::take(&mut self.blank_lines);
        if blank_lines > 0 || matches!(indent, Indent::Alone | Indent::LoneNumber) {
            self.close()?;
        }
        if self.open.is_none() {
            let record = bare_sample(self.output.source(self.profile, [""; 4]));
            let open = Open { record, own_frame: None, kind: Opening::Bare, line: self.line };
            // An empty header and an empty call chain make two blank lines.
            let between_records = self.quality.samples > 0 && indent == Indent::Chain;
            for _ in 0..if between_records { blank_lines.saturating_sub(2) / 2 } else { 0 } {
                self.open = Some(open);
                self.close()?;
            }
            let kind = if self.line == 1 { Opening::BareAtTop } else { Opening::Bare };
            self.open = Some(Open { kind, ..open });
        }
        self.chain.push(location, call);
        Ok(())
    }

    #[inline(never)]
    fn position(&mut self, source: SourceLine, call: Call) {
        let Some(open) = &mut self.open else { return self.quality.skip(self.line, 1) };
        if let Some(frame) = open.own_frame.take_if(|_| self.chain.len() == 0) {
            self.chain.push(frame, Call::Real);
        }
        self.chain.place_last(self.profile, source, call);
    }

    fn blank(&mut self) -> Result<()> {
        self.blank_lines += 1;
        if self.open.is_some_and(|open| open.kind == Opening::BareAtTop) {
            Ok(())
        } else {
            self.close()
        }
    }

    fn learn_frame(
        &mut self,
        text: &NewText,
        indent: Indent,
        placement: Placement,
        known: &mut KnownLines,
    ) -> ParsedLine {
        let parsed = *self.frames.entry(text.fingerprint).or_insert_with(|| {
            let frame = FrameLine::parse(&self.texts[text.text.clone()]);
            self.quality.has_objects |= frame.has_object;
            let location = self.objects.location(self.profile, &frame, placement);
            ParsedLine::Frame(location, frame.call, indent)
        });
        known.lines.push(parsed);
        parsed
    }

    fn slow(&mut self, slow: SlowToken, known: &mut KnownLines) -> Result<()> {
        match slow {
            SlowToken::Frame(new_text, indent) => {
                let parsed = self.learn_frame(&new_text, indent, Placement::CallChain, known);
                self.known(parsed)
            }
            SlowToken::Position(new_text) => {
                let unknown = Position { file: &[], line: 0, call: Call::Real };
                let position = Position::parse(&self.texts[new_text.text]).unwrap_or(unknown);
                let parsed = ParsedLine::Position(self.sources.len() as u32, position.call);
                self.sources.push(SourceLine::new(self.profile, &position));
                known.lines.push(parsed);
                self.known(parsed)
            }
            SlowToken::Metadata(text) => {
                self.metadata(text);
                Ok(())
            }
            SlowToken::Cookie(cookie) => {
                self.cookie = self.open.map(|_| cookie);
                Ok(())
            }
            SlowToken::UserFrames(cookie) => {
                self.close()?;
                let record = bare_sample(SourceId::default());
                let kind = Opening::UserFrames(cookie);
                self.open = Some(Open { record, own_frame: None, kind, line: self.line });
                Ok(())
            }
            // With a call graph, it takes the place of the blank line.
            SlowToken::Trailer => self.blank(),
        }
    }

    fn metadata(&mut self, text: Range<usize>) {
        let text = &self.texts[text];
        self.quality.metadata_lines += 1;
        if let Some(rest) = text.strip_prefix(b"# event : name = ") {
            let rest = lossy(rest);
            self.output
                .columns
                .declare(rest.split(", ").next().unwrap_or(&rest), Declaration::TextHeader);
        } else if text.starts_with(b"PERF_RECORD_MMAP") {
            self.objects.note_mmap(self.profile, text);
        } else if text.starts_with(b"PERF_RECORD_LOST") {
            let count = Word::before(text, text.len()).and_then(|word| decimal(word.text));
            self.quality.lost = self.quality.lost.saturating_add(count.unwrap_or(0));
        }
    }

    fn header(&mut self, header: HeaderToken, known: &mut KnownLines) -> Result<()> {
        let source = match header.origin {
            Interned::Known(id) => known.origins[id.index()],
            Interned::New(new_text) => {
                let text = lossy(&self.texts[new_text.text]);
                let mut fields = text.split('\n');
                let source = self
                    .output
                    .source(self.profile, std::array::from_fn(|_| fields.next().unwrap_or("")));
                known.origins.push(source);
                source
            }
        };
        let own_frame = match header.frame {
            Some(Interned::Known(id)) => Some(known.lines[id.index()]),
            Some(Interned::New(new_text)) => {
                Some(self.learn_frame(&new_text, Indent::Odd, Placement::Header, known))
            }
            None => None,
        };
        let own_frame = own_frame.and_then(|parsed| match parsed {
            ParsedLine::Frame(location, ..) => Some(location),
            ParsedLine::Position(..) => None,
        });

        // Inside a record, this is a source position that lost its indent, or a message of perf's.
        let inside =
            |open: Open| open.kind != Opening::Header(Certainty::Doubtful) || self.chain.len() > 0;
        if header.certainty == Certainty::Doubtful && self.open.is_some_and(inside) {
            match Position::parse(&self.texts[header.text]) {
                Some(position) => {
                    let (source, call) = (SourceLine::new(self.profile, &position), position.call);
                    self.position(source, call);
                }
                None => self.quality.skip(self.line, 1),
            }
            return Ok(());
        }
        if let Some(cut) = self.open.take_if(|open| open.kind == Opening::BareAtTop) {
            self.quality.skip(cut.line, self.chain.len() as u64);
            self.chain.clear();
        }
        self.close()?;

        let period = (header.period.map(i64::try_from).transpose())
            .map_err(|_| self.error_here("the period overflows 64 bits".to_owned()))?;
        let time = header.nanos.filter(|&nanos| nanos < MAX_REAL_TIME);
        if let Some(nanos) = time {
            let (first, last) = self.quality.times.unwrap_or((nanos, nanos));
            self.quality.times = Some((first.min(nanos), last.max(nanos)));
        }
        if !matches!(header.kind, EntryKind::Sample(_)) {
            self.quality.metadata_lines += 1;
            let event = Event { source, kind: header.kind, period, time };
            return self.output.add(self.profile, event, &mut Vec::new());
        }
        let (record, kind) =
            (Event { source, kind: header.kind, period, time }, Opening::Header(header.certainty));
        self.open = Some(Open { record, own_frame, kind, line: self.line });
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        self.quality.has_call_chains |= self.chain.len() > 0;
        if self.chain.len() == 0 && self.cookie.is_none() {
            // Prose can pass for a likely header, so among sure ones it needs frames.
            let needs_frames = match open.kind {
                Opening::Header(Certainty::Doubtful) => true,
                Opening::Header(Certainty::Likely) => {
                    self.quality.times.is_some() || self.quality.lookalike.is_some()
                }
                _ => false,
            };
            if needs_frames {
                self.quality.skip(open.line, 1);
                return Ok(());
            }
            if let Some(frame) = open.own_frame {
                self.chain.push(frame, Call::Real);
            }
        }
        self.check_depth()?;
        let frames = self.chain.len() as u64;
        self.chain.take(self.profile, &mut self.stack);
        if let Opening::UserFrames(cookie) = open.kind {
            let samples = self.deferred.complete(cookie, &self.stack);
            return self.add_all(samples);
        }
        let has_header = matches!(open.kind, Opening::Header(_));
        self.headers += u64::from(has_header);
        self.quality.samples += 1;
        self.quality.add_stack(self.profile, &self.stack);
        self.quality.sample_lines += frames + u64::from(has_header);
        self.quality.has_sure_sample |= open.kind == Opening::Header(Certainty::Sure) && frames > 0;
        let Some(cookie) = self.cookie.take() else {
            return self.output.add(self.profile, open.record, &mut self.stack);
        };
        self.deferred.hold(cookie, (open.record, self.stack.clone()));
        let overdue = if self.deferred.is_full() { self.deferred.give_up() } else { Vec::new() };
        self.add_all(overdue)
    }
}
