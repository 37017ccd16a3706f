//! The summed stacks that a viewer's file is made of.

use indexmap::{IndexMap, IndexSet};
use profpipe_io::Result;
use profpipe_stream::{Id, IdMap, LocationId, Profile, Sample, SliceSet, StringId, typed_id};
use profpipe_totals::{Frames, GrandTotal, Granularity, NodeId, StackId};

/// Why JSON for a viewer cannot hold a profile.
#[derive(Debug)]
pub enum Unfit {
    /// It is a diff.
    Diff,
    /// Its total is past the integers that JavaScript has.
    Total(i128),
    /// A stack has a negative sum.
    Negative {
        /// Its innermost function.
        leaf: String,
        /// Its sum.
        sum: i64,
    },
}

impl Unfit {
    /// Checks what can be told from the `total` of a profile.
    pub fn check(profile: &Profile, total: GrandTotal) -> Result<(), Self> {
        match total.amount() {
            amount if profile.header.diff.is_some() || amount.base != 0 => Err(Self::Diff),
            amount if amount.net() > EXACT_IN_JSON => Err(Self::Total(amount.net())),
            _ => Ok(()),
        }
    }
}

type Hasher = foldhash::fast::RandomState;

/// The largest integer that a JavaScript number holds with all those below it.
const EXACT_IN_JSON: i128 = 1 << 53;

typed_id!(
    /// A [`Frame`] of [`Tracks`].
    pub FrameId
);

/// A function, as a viewer shows it.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its source file, or nothing.
    pub file: &'a str,
    /// The line of its definition; 0 is unknown.
    pub line: i64,
}

/// The stacks of one thread, or of all.
pub struct Track<'a, K> {
    /// What sets it apart.
    pub key: &'a K,
    /// Each stack, root first, with its sum. They are sorted by name, and no sum is 0.
    pub stacks: Vec<(&'a [FrameId], i64)>,
}

/// The values of one column, by some key `K` and by stack.
pub struct Tracks<K> {
    column: usize,
    total: GrandTotal,
    names: Frames,
    frames: IndexSet<(NodeId, StringId, i64), Hasher>,
    of_location: IdMap<LocationId, Box<[FrameId]>>,
    stacks: SliceSet<StackId, FrameId>,
    sums: IndexMap<K, IndexMap<StackId, i128, Hasher>, Hasher>,
    scratch: Vec<FrameId>,
}

impl<K: std::hash::Hash + Eq> Tracks<K> {
    /// No stacks yet, of `column`.
    pub fn new(column: usize) -> Self {
        let (total, frames, of_location, stacks, sums, scratch) = Default::default();
        let names = Frames::new(Granularity::Name).keeping_empty_names();
        Self { column, total, names, frames, of_location, stacks, sums, scratch }
    }

    /// Counts a sample under `key`.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, key: K, profile: &Profile, sample: &Sample) -> Result<()> {
        let amount = self.total.admit(sample, self.column)?;
        if amount.is_zero() {
            return Ok(());
        }
        self.scratch.clear();
        for &location in sample.stack.iter().rev() {
            let frames = self.of_location.get_or_insert_with(location, || {
                let frame = |(depth, &name): (usize, &NodeId)| {
                    let line = profile[location].lines.get(depth);
                    let function = line.map(|line| profile[line.function]).unwrap_or_default();
                    let key = (name, function.file, function.start_line);
                    FrameId::from_index(self.frames.insert_full(key).0)
                };
                self.names.of(profile, location).iter().enumerate().rev().map(frame).collect()
            });
            self.scratch.extend_from_slice(frames);
        }
        let stack = self.stacks.intern(&self.scratch);
        *self.sums.entry(key).or_default().entry(stack).or_default() += amount.net();
        Ok(())
    }

    /// The sum of all samples.
    pub fn total(&self) -> i128 {
        self.total.amount().net()
    }

    /// Every frame, in the order of their ids.
    pub fn frames<'a>(&'a self, profile: &'a Profile) -> Vec<Frame<'a>> {
        let frame = |&(name, file, line): &(NodeId, StringId, i64)| Frame {
            name: self.names.name(name),
            file: &profile[file],
            line,
        };
        self.frames.iter().map(frame).collect()
    }

    /// The tracks in order of first appearance.
    ///
    /// # Errors
    /// When there is a value that JSON for a viewer cannot hold.
    pub fn finish(&self, profile: &Profile) -> Result<Vec<Track<'_, K>>, Unfit> {
        Unfit::check(profile, self.total)?;
        let frames = self.frames(profile);
        let mut by_name: Vec<usize> = (0..frames.len()).collect();
        by_name.sort_by_key(|&index| (frames[index].name, frames[index].file, frames[index].line));
        let mut ranks = vec![0; frames.len()];
        by_name.into_iter().enumerate().for_each(|(rank, index)| ranks[index] = rank);

        let mut tracks = Vec::new();
        for (key, sums) in &self.sums {
            let row = |(&id, &sum): (&StackId, &i128)| (&self.stacks[id], sum as i64);
            let mut stacks: Vec<_> = sums.iter().map(row).filter(|row| row.1 != 0).collect();
            if let Some((stack, sum)) = stacks.iter().find(|row| row.1 < 0) {
                let leaf = stack.last().map_or("", |leaf| frames[leaf.index()].name);
                return Err(Unfit::Negative { leaf: leaf.to_owned(), sum: *sum });
            }
            let rank = |frame: &FrameId| ranks[frame.index()];
            stacks.sort_unstable_by(|a, b| a.0.iter().map(rank).cmp(b.0.iter().map(rank)));
            tracks.push(Track { key, stacks });
        }
        Ok(tracks)
    }
}
