//! All that the budgets need from the samples.

use profpipe_io::{Error, Result, cut_stacks};
use profpipe_query::RunTotals;
use profpipe_stream::Pattern;
use profpipe_stream::{Header, IdMap, Profile, Sample, Side};
use profpipe_totals::{Granularity, NodeId};

/// The samples of the new side that have a matching function anywhere on their stacks.
pub struct Matching {
    pattern: Pattern,
    matches: IdMap<NodeId, bool>,
    pub sum: i64,
    /// What the other samples cost whose stacks are cut, and so may have had a match.
    pub cut: i64,
    /// Whether any function matched, in any column or side.
    pub found: bool,
}

pub struct BudgetSums {
    pub runs: RunTotals,
    pub patterns: Vec<Matching>,
    /// Whether any stack says that it is cut.
    pub has_markers: bool,
    /// The number of samples of the base and of the new side.
    samples: [u64; 2],
}

impl BudgetSums {
    pub fn new(column: usize, patterns: impl Iterator<Item = Pattern>) -> Self {
        let patterns = patterns
            .map(|pattern| Matching {
                pattern,
                matches: IdMap::default(),
                sum: 0,
                cut: 0,
                found: false,
            })
            .collect();
        let runs = RunTotals::new(Granularity::Function, column);
        Self { runs, patterns, has_markers: false, samples: [0; 2] }
    }

    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        self.samples[usize::from(sample.side() == Side::New)] += 1;
        let amount = self.runs.add(profile, sample)?;
        let frames = &mut self.runs.totals.frames;
        let mut nodes: Vec<NodeId> = Vec::new();
        if !self.patterns.is_empty() {
            frames.root_first(profile, &sample.stack, &mut nodes);
        }
        let is_cut = nodes.first().is_some_and(|&root| cut_stacks::is_marker(frames.name(root)));
        self.has_markers |= is_cut;
        for Matching { pattern, matches, sum, cut, found } in &mut self.patterns {
            if nodes.iter().any(|&node| matches.memo(node, || pattern.is_match(frames.name(node))))
            {
                (*sum, *found) = (*sum + amount.new, true);
            } else if is_cut {
                *cut += amount.new;
            }
        }
        Ok(())
    }

    /// A profile with nothing in it keeps any budget, which is more often a broken recording.
    pub fn close(&mut self, header: &Header) -> Result<()> {
        self.runs.close(header);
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
