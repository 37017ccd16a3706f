//! All that the budgets need from the samples.

use profpipe_analysis::{Frames, Granularity, NodeId, Totals};
use profpipe_cli::{self as cli, Error};
use profpipe_stats::RunTable;
use profpipe_stream::{Header, IdMap, Profile, Sample, Side};
use regex::Regex;

/// The samples of the new side that have a matching function anywhere on their stacks.
pub struct Matching {
    pattern: Regex,
    matches: IdMap<NodeId, bool>,
    pub sum: i64,
    /// Whether any function matched, in any column or side.
    pub found: bool,
}

pub struct Tally {
    column: usize,
    pub totals: Totals,
    pub by_run: Option<RunTable>,
    pub patterns: Vec<Matching>,
    /// Of the base and the new side.
    samples: [u64; 2],
}

impl Tally {
    pub fn new(column: usize, patterns: impl Iterator<Item = Regex>) -> Self {
        let patterns = patterns
            .map(|pattern| Matching { pattern, matches: IdMap::default(), sum: 0, found: false })
            .collect();
        Self {
            column,
            totals: Totals::new(Frames::new(Granularity::Function), column),
            by_run: None,
            patterns,
            samples: [0; 2],
        }
    }

    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> cli::Result<()> {
        if self.by_run.is_none() {
            self.by_run = RunTable::of(&profile.header, self.column).map_err(Error::new)?;
        }
        self.samples[usize::from(sample.side() == Side::New)] += 1;
        let amount = self.totals.add(profile, sample)?;
        let frames = &mut self.totals.frames;
        self.by_run
            .iter_mut()
            .try_for_each(|table| table.add(frames, profile, sample))
            .map_err(Error::new)?;
        let mut nodes: Vec<NodeId> = Vec::new();
        if !self.patterns.is_empty() {
            frames.root_first(profile, &sample.stack, &mut nodes);
        }
        for Matching { pattern, matches, sum, found } in &mut self.patterns {
            if nodes.iter().any(|&node| matches.memo(node, || pattern.is_match(frames.name(node))))
            {
                (*sum, *found) = (*sum + amount.new, true);
            }
        }
        Ok(())
    }

    /// A profile with nothing in it keeps any budget, which is more often a broken recording.
    pub fn close(&mut self, header: &Header) -> cli::Result<()> {
        self.by_run.iter_mut().for_each(|table| table.close(header));
        let empty = match self.samples {
            [0, 0] => "the profile",
            [_, 0] => "the new side of the diff",
            [0, _] if header.diff.is_some() => "the base of the diff",
            _ => return Ok(()),
        };
        Err(Error::new(format!("{empty} has no samples, so there is nothing to check"))
            .remedy("see that the recording worked, and that no filter took everything"))
    }
}
