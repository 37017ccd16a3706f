//! Reads the lines, and writes a sample for each count.

use profpipe_cli::{LineParser, Syntax};
use profpipe_convert::folded::{is_comment, split_count, unescaped};
use profpipe_convert::{Depths, Import, StackKind, redact_urls};
use profpipe_io::{Error, Format, Result, plural, warn};
use profpipe_stream::{
    Carry, Decimal, Id, IdMap, Label, LocationId, Sample, Side, SliceSet, limits, lossy, typed_id,
};

typed_id!(NameId);

/// How much of a bad line an error quotes.
const QUOTED_BYTES: usize = 60;

/// Rounding is told of if the counts with a fraction have a smaller mean than this.
const SMALL_COUNT: u64 = 10;

/// How many counts a line ends in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counts {
    One,
    Two,
}

/// How many lines of one file have a stack, two counts, or a count with a fraction.
#[derive(Default)]
struct LineCounts {
    stacks: u64,
    two_counts: u64,
    fractional: u64,
    /// The sum of the rounded counts on those lines.
    rounded: u64,
}

pub struct Importer {
    import: Import,
    /// What the user has said.
    counts: Option<Counts>,
    depths: Depths,
    names: SliceSet<NameId, u8>,
    frames: IdMap<NameId, LocationId>,
    sample: Sample,
    /// What rounding has left over, for the counts before and after.
    carries: [Carry; 2],
    line_counts: LineCounts,
}

impl LineParser for &mut Importer {
    const FORMAT: Format = Format::Folded;
    const SYNTAX: Syntax = Syntax::Loose;
    type Output = ();

    #[inline]
    fn line(&mut self, _: u64, line: &[u8]) -> Result<()> {
        let line = line.trim_ascii_start();
        if line.is_empty() || is_comment(line) {
            return Ok(());
        }
        let counts = self.parse(unescaped(line))?;
        self.write(counts)
    }

    fn idle(&mut self) -> Result<()> {
        self.import.idle()
    }

    fn finish(self, name: &str) -> Result<()> {
        let LineCounts { stacks, two_counts, fractional, rounded } =
            &std::mem::take(&mut self.line_counts);
        if *stacks == 0 {
            return Err(Error::new("no stacks: the input is empty, or all comments"));
        }
        if self.counts.is_none() && 2 * two_counts > *stacks {
            return Err(Error::new("most lines end in two numbers, as in a differential file")
                .remedy("use --diff if they are before and after, or --no-diff if the first is part of a name"));
        }
        if self.counts == Some(Counts::Two) && *two_counts == 0 {
            warn(format!("{name}: no line has two counts, so --diff finds no base"));
        }
        if *rounded < fractional * SMALL_COUNT {
            let lines = plural(*fractional, "line");
            warn(format!("{name}: small counts on {lines} are rounded; give them in a finer unit"));
        }
        let share = std::mem::take(&mut self.depths).cut_share(StackKind::Any);
        self.import.count_cut_stacks(share);
        Ok(())
    }
}

impl Importer {
    pub fn new(import: Import, counts: Option<Counts>) -> Self {
        Self {
            import,
            counts,
            depths: Depths::default(),
            names: SliceSet::default(),
            frames: IdMap::default(),
            sample: Sample::default(),
            carries: Default::default(),
            line_counts: LineCounts::default(),
        }
    }

    pub fn end_stream(self) -> Result<()> {
        self.import.finish()
    }

    /// Fills the sample's stack, and returns the values before and after.
    fn parse(&mut self, line: &[u8]) -> Result<(i64, i64)> {
        let Some((mut stack, after)) = split_count(line) else {
            let end = lossy(&line[line.len().saturating_sub(QUOTED_BYTES)..]).into_owned();
            let error = Error::new(format!("the line does not end in a count: '{end}'"));
            return Err(error.remedy("a line is like 'main;parse 12', and a comment begins with #"));
        };
        let mut before = Decimal::default();
        if let Some(two_counts) = split_count(stack) {
            self.line_counts.two_counts += 1;
            if self.counts == Some(Counts::Two) {
                (stack, before) = two_counts;
            }
        }
        self.line_counts.stacks += 1;
        if before.is_fractional() || after.is_fractional() {
            let size = (before + after).rounded().map_or(u64::MAX, i64::unsigned_abs);
            self.line_counts.fractional += 1;
            self.line_counts.rounded = self.line_counts.rounded.saturating_add(size);
        }

        // heaptrack ends each stack with a semicolon, which closes the leaf and opens no frame.
        let stack = stack.strip_suffix(b";").unwrap_or(stack);
        self.sample.stack.clear();
        let mut end = stack.len();
        let starts = memchr::memrchr_iter(b';', stack).map(|at| at + 1);
        for start in starts.chain((!stack.is_empty()).then_some(0)) {
            let name = &stack[start..end];
            let frame = || self.import.profile.frame(&redact_urls(&lossy(name)), "", 0);
            self.sample.stack.push(self.frames.memo(self.names.intern(name), frame));
            end = start.saturating_sub(1);
        }
        if self.sample.stack.len() > limits::STACK_DEPTH {
            return Err(Error::new(format!(
                "the stack has more than the limit of {} frames",
                limits::STACK_DEPTH
            )));
        }
        let before = self.carries[0].round(before).and_then(i64::checked_neg);
        before
            .zip(self.carries[1].round(after))
            .ok_or_else(|| Error::new("the count overflows 64 bits"))
    }

    fn write(&mut self, (before, after): (i64, i64)) -> Result<()> {
        self.depths.add(self.sample.stack.iter().map(|frame| frame.index()), after);
        for (side, value) in [(Side::Base, before), (Side::New, after)] {
            if value != 0 {
                self.sample.labels.clear();
                self.sample.labels.extend((side == Side::Base).then_some(Label::BASE));
                self.sample.values.clear();
                self.sample.values.push(value);
                self.import.sample(&self.sample)?;
            }
        }
        Ok(())
    }
}
