//! Groups the tokens of one input into records, and counts what belongs to none.

use foldhash::HashMap;
use profpipe_io::{Error, Format, Place, Result, Text, plural, warn};
use profpipe_stream::{Id, IdMap, LocationId, Profile, limits, lossy};

use crate::events::{Columns, Record, SourceId};
use crate::frame::{Call, Frame, Position};
use crate::header::Certainty;
use crate::lexer::{Batch, Fingerprint, Fresh, HeaderToken, LexerId, Rare, Sent, Token};
use crate::line::Indent;
use crate::stacks::{Chain, Objects, Source};
use crate::words::{Word, decimal};

/// An input with this many stray lines before its first sample is something else.
const STRAY_LINES_BEFORE_GIVING_UP: u64 = 100_000;

/// What a lexer's line id stands for. It is small, since it is read for every line.
#[derive(Clone, Copy)]
enum Meaning {
    Frame(LocationId, Call, Indent),
    Position(u32, Call),
}

#[derive(Default)]
struct Vocabulary {
    lines: Vec<Meaning>,
    origins: Vec<SourceId>,
}

/// A record whose frames may not all have come.
#[derive(Clone, Copy)]
struct Open {
    record: Record,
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
}

pub struct Assembler<'a> {
    name: String,
    /// What the input looks like, for when it turns out to have no samples.
    lookalike: Option<Format>,
    profile: &'a mut Profile,
    columns: &'a mut Columns,
    vocabularies: IdMap<LexerId, Vocabulary>,
    /// The frames that any lexer has sent, so that each is parsed once, at its first place.
    frames: HashMap<Fingerprint, Meaning>,
    /// The texts of the current batch.
    texts: Vec<u8>,
    sources: Vec<Source>,
    objects: Objects,
    open: Option<Open>,
    chain: Chain,
    line: u64,
    blank_lines: u64,
    samples: u64,
    headers: u64,
    asides: u64,
    lost: u64,
    /// How many lines were skipped, and the first.
    stray: (u64, u64),
    times: Option<(u64, u64)>,
}

impl<'a> Assembler<'a> {
    pub fn new(text: &Text, profile: &'a mut Profile, columns: &'a mut Columns) -> Self {
        Self {
            name: text.name.clone(),
            lookalike: Format::detect(text.head()).filter(|&format| format != Format::PerfScript),
            profile,
            columns,
            vocabularies: IdMap::default(),
            frames: HashMap::default(),
            texts: Vec::new(),
            sources: Vec::new(),
            objects: Objects::default(),
            open: None,
            chain: Chain::default(),
            line: 0,
            blank_lines: 0,
            samples: 0,
            headers: 0,
            asides: 0,
            lost: 0,
            stray: (0, 0),
            times: None,
        }
    }

    pub fn take(&mut self, batch: Batch) -> Result<()> {
        let mut words =
            std::mem::take(self.vocabularies.get_or_insert_with(batch.lexer, Vocabulary::default));
        let (mut headers, mut rare) = (batch.headers.into_iter(), batch.rare.into_iter());
        self.texts = batch.texts;
        for (line, token) in (batch.first_line..).zip(batch.tokens) {
            self.line = line;
            match token {
                Token::Known(id) => self.known(words.lines[id.index()])?,
                Token::Blank => self.blank()?,
                Token::Header => headers.next().map_or(Ok(()), |h| self.header(h, &mut words))?,
                Token::Rare => rare.next().map_or(Ok(()), |rare| self.rare(rare, &mut words))?,
            }
        }
        self.vocabularies.insert(batch.lexer, words);
        self.check_depth()?;
        if self.samples == 0 && self.stray.0 > STRAY_LINES_BEFORE_GIVING_UP {
            return Err(self.no_samples());
        }
        Ok(())
    }

    pub fn idle(&mut self) -> Result<()> {
        self.columns.idle(self.profile)
    }

    pub fn finish(mut self) -> Result<()> {
        self.close()?;
        if self.samples == 0 {
            return Err(self.no_samples());
        }
        let (name, (count, first)) = (&self.name, self.stray);
        if count > 0 {
            let lines = plural(count, "line");
            warn(format!("{name}: skipped {lines} outside any sample; the first is line {first}"));
        }
        if self.lost > 0 {
            let events = plural(self.lost, "event");
            warn(format!("{name}: perf lost {events}; record with a larger -m or a lower -F"));
        }
        let nanos = self.times.map_or(0, |(first, last)| last - first);
        let duration = &mut self.profile.header.duration_nanos;
        *duration = duration.checked_add_unsigned(nanos).unwrap_or(0);
        Ok(())
    }

    fn no_samples(&self) -> Error {
        let error = match self.lookalike {
            Some(format) => format.misplaced(),
            None if self.stray.0 > 0 => {
                Error::new("no samples: this is not the text of perf script")
                    .at(Place::Line(self.stray.1))
                    .remedy("use: perf script | perf-import")
            }
            None if self.asides > 0 => {
                Error::new("no samples: there are only headers and other records")
                    .remedy("record for longer, or where there are no counters, with -e cpu-clock")
            }
            None => Error::new("no samples: the input is empty")
                .remedy("perf script failed or the recording is empty; see perf report --stats"),
        };
        error.in_file(&self.name)
    }

    fn error_here(&self, what: String) -> Error {
        Error::new(what).in_file(&self.name).at(Place::Line(self.line))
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

    fn skip(&mut self, first: u64, count: u64) {
        self.stray =
            (self.stray.0 + count, if self.stray.0 == 0 { first } else { first.min(self.stray.1) });
    }

    #[inline(always)]
    fn known(&mut self, meaning: Meaning) -> Result<()> {
        match (meaning, &self.open) {
            (
                Meaning::Frame(location, call, indent),
                &Some(Open { kind: Opening::Header(certainty), .. }),
            ) if certainty != Certainty::Doubtful || indent != Indent::Odd => {
                self.chain.push(location, call);
                Ok(())
            }
            (Meaning::Frame(location, call, indent), _) => self.bare_frame(location, call, indent),
            (Meaning::Position(index, call), _) => {
                self.position(self.sources[index as usize], call);
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn bare_frame(&mut self, location: LocationId, call: Call, indent: Indent) -> Result<()> {
        if self.headers > 0 || indent == Indent::Odd {
            self.skip(self.line, 1);
            return Ok(());
        }
        let blank_lines = std::mem::take(&mut self.blank_lines);
        if blank_lines > 0 || indent == Indent::Alone {
            self.close()?;
        }
        if self.open.is_none() {
            let record = Record { source: self.columns.source(self.profile, b""), period: None };
            let open = Open { record, own_frame: None, kind: Opening::Bare, line: self.line };
            // An empty header and an empty call chain make two blank lines.
            let between_records = self.samples > 0 && indent == Indent::Chain;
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
    fn position(&mut self, source: Source, call: Call) {
        let Some(open) = &mut self.open else { return self.skip(self.line, 1) };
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

    fn learn_frame(&mut self, fresh: &Fresh, indent: Indent, words: &mut Vocabulary) -> Meaning {
        *words.lines.push_mut(*self.frames.entry(fresh.fingerprint).or_insert_with(|| {
            let frame = Frame::parse(&self.texts[fresh.text.clone()]);
            Meaning::Frame(self.objects.location(self.profile, &frame), frame.call, indent)
        }))
    }

    fn rare(&mut self, rare: Rare, words: &mut Vocabulary) -> Result<()> {
        match rare {
            Rare::Frame(fresh, indent) => {
                let meaning = self.learn_frame(&fresh, indent, words);
                self.known(meaning)
            }
            Rare::Position(fresh) => {
                let unknown = Position { file: &[], line: 0, call: Call::Real };
                let position = Position::parse(&self.texts[fresh.text]).unwrap_or(unknown);
                let meaning = Meaning::Position(self.sources.len() as u32, position.call);
                self.sources.push(Source::new(self.profile, &position));
                words.lines.push(meaning);
                self.known(meaning)
            }
            Rare::Aside(text) => {
                self.aside(text);
                Ok(())
            }
            // With a call graph, it takes the place of the blank line.
            Rare::Trailer => self.blank(),
        }
    }

    fn aside(&mut self, text: std::ops::Range<usize>) {
        let text = &self.texts[text];
        self.asides += 1;
        if let Some(rest) = text.strip_prefix(b"# event : name = ") {
            let rest = lossy(rest);
            self.columns.declare(rest.split(", ").next().unwrap_or(&rest));
        } else if text.starts_with(b"PERF_RECORD_MMAP") {
            self.objects.note_mmap(self.profile, text);
        } else if text.starts_with(b"PERF_RECORD_LOST") {
            let count = Word::before(text, text.len()).and_then(|word| decimal(word.text));
            self.lost = self.lost.saturating_add(count.unwrap_or(0));
        }
    }

    fn header(&mut self, header: HeaderToken, words: &mut Vocabulary) -> Result<()> {
        let source = match header.origin {
            Sent::Known(id) => words.origins[id.index()],
            Sent::New(fresh) => {
                *words.origins.push_mut(self.columns.source(self.profile, &self.texts[fresh.text]))
            }
        };
        let own_frame = match header.frame {
            Some(Sent::Known(id)) => Some(words.lines[id.index()]),
            Some(Sent::New(fresh)) => Some(self.learn_frame(&fresh, Indent::Odd, words)),
            None => None,
        };
        let own_frame = own_frame.and_then(|meaning| match meaning {
            Meaning::Frame(location, ..) => Some(location),
            Meaning::Position(..) => None,
        });

        // Inside a record, this is a source position that lost its indent, or a message of perf's.
        let inside =
            |open: Open| open.kind != Opening::Header(Certainty::Doubtful) || self.chain.len() > 0;
        if header.certainty == Certainty::Doubtful && self.open.is_some_and(inside) {
            match Position::parse(&self.texts[header.text]) {
                Some(position) => {
                    let (source, call) = (Source::new(self.profile, &position), position.call);
                    self.position(source, call);
                }
                None => self.skip(self.line, 1),
            }
            return Ok(());
        }
        if let Some(cut) = self.open.take_if(|open| open.kind == Opening::BareAtTop) {
            self.skip(cut.line, self.chain.len() as u64);
            self.chain.clear();
        }
        self.close()?;

        let period = (header.period.map(i64::try_from).transpose())
            .map_err(|_| self.error_here("the period overflows 64 bits".to_owned()))?;
        if let Some(nanos) = header.nanos {
            let (first, last) = self.times.unwrap_or((nanos, nanos));
            self.times = Some((first.min(nanos), last.max(nanos)));
        }
        let (record, kind) = (Record { source, period }, Opening::Header(header.certainty));
        self.open = Some(Open { record, own_frame, kind, line: self.line });
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        if self.chain.len() == 0 {
            // Prose can pass for a likely header, so among sure ones it needs frames.
            let needs_frames = match open.kind {
                Opening::Header(Certainty::Doubtful) => true,
                Opening::Header(Certainty::Likely) => {
                    self.times.is_some() || self.lookalike.is_some()
                }
                _ => false,
            };
            if needs_frames {
                self.skip(open.line, 1);
                return Ok(());
            }
            if let Some(frame) = open.own_frame {
                self.chain.push(frame, Call::Real);
            }
        }
        self.check_depth()?;
        self.samples += 1;
        self.headers += u64::from(matches!(open.kind, Opening::Header(_)));
        self.columns.add(self.profile, open.record, &mut self.chain)
    }
}
