//! Judges whether a text was perf's, and whole.

use profpipe_convert::{Depths, StackKind, frame_number};
use profpipe_io::{Error, Format, Place, Result, Text, plural, warn};
use profpipe_stream::{Header, LocationId, Profile, StackFlaw};

use super::frame::{Call, FrameLine};
use super::line::{Line, classify};
use crate::losses;

/// An input with this many stray lines before its first sample is something else.
const STRAY_LINES_BEFORE_GIVING_UP: u64 = 100_000;
/// The frames that the kernel and `perf script` keep, unless they are told otherwise.
const USUAL_LIMITS: &[usize] = &[127];

/// What became of a last line that has no line ending. perf ends every line, but an editor or a
/// shell may take the last ending off a whole text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLine {
    Whole,
    /// It lacks what the lines before it have.
    Cut,
    /// Nothing tells.
    Doubtful,
}

/// Counts of what an input has had so far.
pub struct Quality {
    pub name: String,
    /// What the input looks like, if not like perf's text.
    pub lookalike: Option<Format>,
    pub samples: u64,
    /// The lines that belong to samples.
    pub sample_lines: u64,
    /// Whether a header beyond doubt has had frames, as nothing but perf's text does.
    pub has_sure_sample: bool,
    pub has_call_chains: bool,
    /// Whether `--off-cpu` has found switch records, which serve without samples.
    pub has_waits: bool,
    /// Whether frames name their objects.
    pub has_objects: bool,
    pub metadata_lines: u64,
    pub lost: u64,
    pub last_line: LastLine,
    /// The times of the first and the last sample or context switch.
    pub times: Option<(u64, u64)>,
    depths: Depths,
    greatest_depth: usize,
    stray_lines: u64,
    first_stray_line: u64,
}

impl Quality {
    pub fn new(text: &Text) -> Self {
        Self {
            name: text.name.clone(),
            lookalike: Format::detect(text.head()).filter(|&format| format != Format::PerfScript),
            samples: 0,
            sample_lines: 0,
            has_sure_sample: false,
            has_call_chains: false,
            has_waits: false,
            has_objects: false,
            metadata_lines: 0,
            lost: 0,
            last_line: LastLine::Whole,
            times: None,
            depths: Depths::default(),
            greatest_depth: 0,
            stray_lines: 0,
            first_stray_line: u64::MAX,
        }
    }

    /// Takes a sample's stack, leaf first. Only the deepest can be cut, so of the others only the
    /// root is looked at, which keeps this off the cost of each frame.
    pub fn add_stack(&mut self, profile: &Profile, stack: &[LocationId]) {
        let number = |&location: &LocationId| frame_number(profile, location);
        if stack.len() >= self.greatest_depth {
            self.greatest_depth = stack.len();
            self.depths.add(stack.iter().map(number), 1);
        } else if let Some(root) = stack.last() {
            self.depths.add_root(number(root), stack.len(), 1);
        }
    }

    /// Counts lines that belong to no sample.
    pub fn skip(&mut self, first: u64, count: u64) {
        self.stray_lines += count;
        self.first_stray_line = self.first_stray_line.min(first);
    }

    /// Judges a last line that has no line ending, and that has not been seen before.
    pub fn judge_last_line(&self, line: &[u8]) -> LastLine {
        let judge_frame = |frame: Option<&[u8]>| match frame.map(FrameLine::parse) {
            _ if !self.has_objects && !line.trim_ascii_end().ends_with(b")") => LastLine::Doubtful,
            Some(frame) if frame.call == Call::Inlined || frame.has_object => LastLine::Whole,
            _ if self.has_objects => LastLine::Cut,
            _ => LastLine::Doubtful,
        };
        match classify(line) {
            Line::Frame(_) => judge_frame(Some(line)),
            Line::Blank if line.starts_with(b"\t") => LastLine::Cut,
            Line::Header(_) if self.has_call_chains => LastLine::Cut,
            Line::Header(header) => judge_frame(header.frame()),
            Line::Position => LastLine::Doubtful,
            _ => LastLine::Whole,
        }
    }

    /// Gives up early on an endless input that is something else.
    pub fn check_so_far(&self) -> Result<()> {
        if self.stray_lines > STRAY_LINES_BEFORE_GIVING_UP { self.check_is_perfs() } else { Ok(()) }
    }

    fn check_is_perfs(&self) -> Result<()> {
        let is_mostly_stray = self.stray_lines > self.sample_lines && !self.has_sure_sample;
        let foreign = |what: &str| {
            Error::new(format!("{what}: this is not the text of perf script"))
                .at(Place::Line(self.first_stray_line))
                .remedy("use: perf-import perf.data, or perf script | perf-import")
        };
        let error = match self.lookalike {
            _ if self.has_waits || (self.samples > 0 && !is_mostly_stray) => return Ok(()),
            Some(format) => format.misplaced(),
            None if self.samples > 0 => foreign("most lines belong to no sample"),
            None if self.stray_lines > 0 => foreign("no samples"),
            None if self.metadata_lines > 0 => {
                Error::new("no samples: there are only headers and other records")
                    .remedy("record for longer, or where there are no counters, with -e cpu-clock")
            }
            None if self.last_line == LastLine::Cut => {
                Error::new("no samples: the first one is cut short")
            }
            None => Error::new("no samples: the input is empty")
                .remedy("perf script failed or the recording is empty; see perf report --stats"),
        };
        Err(error.in_file(&self.name))
    }

    /// Refuses the input, or says what it lacks.
    pub fn conclude(&self, header: &mut Header) -> Result<()> {
        self.check_is_perfs()?;
        let name = &self.name;
        if self.stray_lines > 0 {
            let (lines, first) = (plural(self.stray_lines, "line"), self.first_stray_line);
            warn(format!("{name}: skipped {lines} outside any sample; the first is line {first}"));
        }
        match self.last_line {
            LastLine::Whole => {}
            LastLine::Cut => losses::report_cut(header, name, "it ends in the middle of a line"),
            LastLine::Doubtful => {
                warn(format!("{name}: its last line has no ending, so it may be cut short"))
            }
        }
        if self.samples > 0 && !self.has_call_chains {
            header.mark_stacks(StackFlaw::Absent);
        }
        self.depths.cut_share(StackKind::Native(USUAL_LIMITS)).tell(
            header,
            "that seem to be cut at kernel.perf_event_max_stack or perf script's --max-stack",
        );
        losses::report_lost(header, name, self.samples, self.lost);
        losses::add_duration(header, self.times.map_or(0, |(first, last)| last - first));
        Ok(())
    }
}
