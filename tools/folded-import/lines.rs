//! Reads the lines, and writes a sample for each count.

use profpipe_cli::{LineParser, Syntax};
use profpipe_convert::folded::{is_comment, split_count, unescaped};
use profpipe_io::{Error, Format, Result, StreamOut, note, plural, warn};
use profpipe_stream::{
    Carry, Decimal, IdMap, Label, LocationId, Profile, Sample, Side, SliceSet, limits, lossy,
    typed_id,
};

typed_id!(NameId);

/// How much of a bad line an error quotes.
const QUOTED_BYTES: usize = 60;

/// How many lines of one file have a stack, two counts, or a count with a fraction.
#[derive(Default)]
struct LineCounts {
    stacks: u64,
    two_counts: u64,
    fractional: u64,
}

pub struct Importer {
    profile: Profile,
    out: StreamOut,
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
        self.out.idle()
    }

    fn finish(self, name: &str) -> Result<()> {
        let LineCounts { stacks, two_counts, fractional } = &std::mem::take(&mut self.line_counts);
        if *stacks == 0 {
            return Err(Error::new("no stacks: the input is empty, or all comments"));
        }
        if self.profile.header.diff.is_none() && 2 * two_counts > *stacks {
            note(format!(
                "{name}: most lines end in two numbers; if they are before and after, use --diff"
            ));
        }
        if self.profile.header.diff.is_some() && *two_counts == 0 {
            warn(format!("{name}: no line has two counts, so --diff finds no base"));
        }
        if *fractional > 0 {
            let lines = plural(*fractional, "line");
            note(format!(
                "{name}: fractions on {lines} are rounded, with the remainders carried on"
            ));
        }
        Ok(())
    }
}

impl Importer {
    pub fn new(profile: Profile, out: StreamOut) -> Self {
        Self {
            profile,
            out,
            names: SliceSet::default(),
            frames: IdMap::default(),
            sample: Sample::default(),
            carries: Default::default(),
            line_counts: LineCounts::default(),
        }
    }

    pub fn end_stream(self) -> Result<()> {
        self.out.finish(&self.profile)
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
            if self.profile.header.diff.is_some() {
                (stack, before) = two_counts;
            }
        }
        self.line_counts.stacks += 1;
        self.line_counts.fractional += u64::from(before.is_fractional() || after.is_fractional());

        // heaptrack ends each stack with a semicolon, which closes the leaf and opens no frame.
        let stack = stack.strip_suffix(b";").unwrap_or(stack);
        self.sample.stack.clear();
        let mut end = stack.len();
        let starts = memchr::memrchr_iter(b';', stack).map(|at| at + 1);
        for start in starts.chain((!stack.is_empty()).then_some(0)) {
            let name = &stack[start..end];
            let frame = || self.profile.frame(&lossy(name), "", 0);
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
        for (side, value) in [(Side::Base, before), (Side::New, after)] {
            if value != 0 {
                self.sample.labels.clear();
                self.sample.labels.extend((side == Side::Base).then_some(Label::BASE));
                self.sample.values.clear();
                self.sample.values.push(value);
                self.out.sample(&self.profile, &self.sample)?;
            }
        }
        Ok(())
    }
}
