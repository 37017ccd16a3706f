//! Samples and their times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::{Error, Result};
use profpipe_stream::{Header, Id, Label, Line, LocationId, Profile, Timeline, ValueType};

use crate::nodes::Nodes;
use crate::{HeapSample, LineTicks, Series, write_tree};

const SAMPLES: usize = 0;
const CPU: usize = 1;

/// The columns of a CPU profile.
pub fn cpu_header() -> Header {
    let default_sample_type = "cpu".to_owned();
    let columns = [ValueType::samples(), ValueType::cpu()];
    Header { default_sample_type, period_type: Some(ValueType::cpu()), ..Header::new(columns) }
}

/// What to do about a reference to a node that is missing.
#[derive(Clone, Copy, Debug)]
pub enum Gaps {
    /// It is an error, since the file should be whole.
    Refused,
    /// It is counted, since a trace's buffer may have dropped the first chunks.
    Counted(u64),
}

impl Gaps {
    #[cold]
    pub(crate) fn note(&mut self, what: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Refused => return Err(Error::new(what())),
            Self::Counted(count) => *count += 1,
        }
        Ok(())
    }
}

/// What becomes of the samples that V8 took while its thread waited for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// They are left out, since they are no CPU time.
    Dropped,
    /// They are the frame `(idle)`.
    Kept,
}

impl Idle {
    /// Applies the choice to a tree whose frames are in `profile`.
    pub fn apply(self, tree: &mut CallTree, profile: &Profile) {
        if self == Self::Dropped && profile.find_string(IDLE).is_some() {
            tree.clear_leaves(|leaf| is_state(profile, leaf, IDLE));
        }
    }
}

const IDLE: &str = "(idle)";

/// Whether `location` is the frame by which V8 says that its thread was in `state`.
pub fn is_state(profile: &Profile, location: LocationId, state: &str) -> bool {
    profile[location].lines.first().is_some_and(|line: &Line| {
        let function = &profile[line.function];
        profile[function.name] == *state && profile[function.file].is_empty()
    })
}

/// A CPU profile, or a chunk of one.
#[derive(Default)]
pub struct CpuProfile {
    pub(crate) nodes: Nodes,
    /// The node of each sample, by id.
    pub(crate) samples: Option<Series>,
    /// The samples, if this turns out to be a heap profile.
    pub(crate) heap_samples: Vec<HeapSample>,
    /// The nanoseconds before each sample.
    pub deltas: Series,
    /// How long the recording lasted; 0 is unknown.
    pub duration: i64,
    /// When it began by the monotonic clock of its machine; 0 is unknown.
    pub began: i64,
    /// How long after the start of a trace this profile began.
    pub start: i64,
}

impl CpuProfile {
    /// The number of samples.
    pub fn sample_count(&self) -> usize {
        self.samples.as_ref().map_or(0, Series::len)
    }

    /// Adds a later chunk. Samples that came without times take the mean interval so far.
    pub fn append(&mut self, mut chunk: Self) {
        let count = chunk.sample_count();
        if chunk.deltas.len() != count {
            let last = chunk
                .deltas
                .iter()
                .last()
                .unwrap_or(self.duration / self.deltas.len().max(1) as i64);
            let given = std::mem::take(&mut chunk.deltas);
            given
                .iter()
                .chain(std::iter::repeat(last))
                .take(count)
                .for_each(|d| chunk.deltas.push(d));
        }
        self.duration = chunk.deltas.iter().fold(self.duration, i64::saturating_add).max(0);
        self.deltas.append(&chunk.deltas);
        self.samples.get_or_insert_default().append(&chunk.samples.unwrap_or_default());
        self.nodes.append(chunk.nodes);
    }

    /// Makes `(idle)` of each `(program)` sample that `is_idle` picks by its time since the start.
    /// V8 knows that a thread waits only if its host tells it so.
    pub fn find_idle(&mut self, profile: &mut Profile, mut is_idle: impl FnMut(i64) -> bool) {
        let program = self.nodes.id_at(|location| is_state(profile, location, "(program)"));
        let (Some(program), Some(samples)) = (program, &mut self.samples) else { return };
        let idle = self.nodes.add_root(profile.frame(IDLE, "", 0));
        let (mut time, mut relabelled) = (0_i64, Series::default());
        for (id, delta) in samples.iter().zip(self.deltas.iter()) {
            time = time.saturating_add(delta);
            relabelled.push(if id == program && is_idle(time) { idle } else { id });
        }
        *samples = relabelled;
    }

    /// Its header. The period is the mean interval.
    pub fn header(&self) -> Header {
        let period = self.duration / self.sample_count().max(1) as i64;
        Header { duration_nanos: self.duration, period, ..cpu_header() }
    }

    /// Writes its samples, with `labels`.
    ///
    /// # Errors
    /// Fails if its nodes form no tree, if one is missing and `gaps` refuses that, or if the output
    /// cannot be written.
    pub fn write(
        self,
        import: &mut Import,
        labels: Vec<Label>,
        gaps: &mut Gaps,
        idle: Idle,
    ) -> Result<()> {
        let timeline = import.timeline();
        let mut tree = self.tree(&mut import.profile, gaps, timeline)?;
        idle.apply(&mut tree, &import.profile);
        write_tree(&tree, import, labels)
    }

    pub(crate) fn tree(
        mut self,
        profile: &mut Profile,
        gaps: &mut Gaps,
        timeline: Option<Timeline>,
    ) -> Result<CallTree> {
        let mut tree = CallTree::with_timeline(2, timeline);
        let (index, calls) = self.nodes.graft(&mut tree, gaps, self.samples.as_ref())?;
        match &self.samples {
            Some(samples) if self.deltas.len() == samples.len() || self.deltas.is_empty() => {
                let unknown = tree.push(CallId::default(), profile.frame("(unknown)", "", 0))?;
                let nodes = samples.iter().enumerate().map(|(number, id)| match index.get(id) {
                    Some(row) => Ok(calls[row.index()]),
                    None => gaps
                        .note(|| format!("samples[{number}] is {id}, and no node has that id"))
                        .map(|()| unknown),
                });
                if self.deltas.is_empty() {
                    let hits = nodes.map(|node| Ok((node?, 1)));
                    spread_evenly(&mut tree, hits, samples.len() as i128, self.duration)?;
                } else {
                    let times = self.deltas.iter().scan(self.start, |time, delta| {
                        *time = time.saturating_add(delta);
                        Some(*time)
                    });
                    charge_in_time_order(&mut tree, nodes, times)?;
                }
            }
            Some(samples) => {
                let (samples, deltas) = (samples.len(), self.deltas.len());
                return Err(Error::new(format!("it has {samples} samples and {deltas} times")));
            }
            None => {
                let hits =
                    || calls.iter().zip(&self.nodes.rows).map(|(&c, n)| (c, n.weight.max(0)));
                let total = hits().map(|(_, count)| i128::from(count)).sum();
                spread_evenly(&mut tree, hits().map(Ok), total, self.duration)?;
            }
        }
        LineTicks::new(&self.nodes.ticks, &calls).share(&mut tree, profile, |_, _| true)?;
        Ok(tree)
    }

    /// Adds its nodes to `tree` with no values, for a caller that weighs the samples itself. Returns
    /// the time and the node of each sample, in the order of time.
    ///
    /// # Errors
    /// Fails if its nodes form no tree, or one is missing.
    pub fn into_samples(mut self, tree: &mut CallTree) -> Result<(Vec<(i64, CallId)>, LineTicks)> {
        let (index, calls) = self.nodes.graft(tree, &mut Gaps::Refused, self.samples.as_ref())?;
        let (mut time, mut samples) = (self.start, Vec::with_capacity(self.sample_count()));
        for (id, delta) in self.samples.unwrap_or_default().iter().zip(self.deltas.iter()) {
            let row =
                index.get(id).ok_or_else(|| Error::new(format!("no node has the id {id}")))?;
            time = time.saturating_add(delta);
            samples.push((time, calls[row.index()]));
        }
        samples.sort_by_key(|&(time, _)| time);
        Ok((samples, LineTicks::new(&self.nodes.ticks, &calls)))
    }
}

/// Gives every hit an equal part of `duration`. It rounds the running sum, so that nothing is lost.
fn spread_evenly(
    tree: &mut CallTree,
    hits: impl Iterator<Item = Result<(CallId, i64)>>,
    total: i128,
    duration: i64,
) -> Result<()> {
    let (mut counted, mut given) = (0_i128, 0_i64);
    for hit in hits {
        let (node, count) = hit?;
        counted += i128::from(count);
        let due = (counted.saturating_mul(duration.into()) / total.max(1)) as i64;
        tree.add(node, SAMPLES, count)?;
        tree.add(node, CPU, due - given)?;
        given = due;
    }
    Ok(())
}

/// Adds each sample and its duration to `tree`. As in DevTools, a sample lasts until the next one
/// in time, and the last one for the mean interval.
///
/// Times go back now and then, but never far, so they need no full sort. A first pass notes, for
/// each block of samples, the earliest time that is still to come. The second pass holds a sample
/// back in a heap only while an earlier one may follow.
///
/// # Errors
/// Fails if `nodes` yields an error, or if a sum overflows.
pub fn charge_in_time_order(
    tree: &mut CallTree,
    nodes: impl Iterator<Item = Result<CallId>>,
    times: impl Iterator<Item = i64> + Clone,
) -> Result<()> {
    let (mut earliest, mut latest, mut count) = (i64::MAX, i64::MIN, 0_i64);
    const BLOCK_LEN: usize = 16;
    let mut earliest_from_block: Vec<i64> = Vec::new();
    for (number, time) in times.clone().enumerate() {
        earliest = earliest.min(time);
        latest = latest.max(time);
        count += 1;
        match earliest_from_block.get_mut(number / BLOCK_LEN) {
            Some(in_block) => *in_block = time.min(*in_block),
            None => earliest_from_block.push(time),
        }
    }
    for block in (1..earliest_from_block.len()).rev() {
        earliest_from_block[block - 1] =
            earliest_from_block[block - 1].min(earliest_from_block[block]);
    }

    let mut previous: Option<(i64, CallId)> = None;
    let mut charge =
        |tree: &mut CallTree, time: i64, node: CallId| match previous.replace((time, node)) {
            Some((since, node)) => tree.add_span(node, CPU, since..time),
            None => Ok(()),
        };
    let mut waiting: BinaryHeap<Reverse<(i64, usize, CallId)>> = BinaryHeap::new();
    let mut block: Vec<(i64, usize, CallId)> = Vec::new();
    for (number, (node, time)) in nodes.zip(times).enumerate() {
        let node = node?;
        tree.add_at(node, SAMPLES, 1, time)?;
        block.push((time, number, node));
        if block.len() < BLOCK_LEN && (number as i64) < count - 1 {
            continue;
        }
        let earliest_later =
            earliest_from_block.get(number / BLOCK_LEN + 1).copied().unwrap_or(i64::MAX);
        if waiting.is_empty() && time <= earliest_later && block.is_sorted() {
            block.drain(..).try_for_each(|(time, _, node)| charge(tree, time, node))?;
        }
        waiting.extend(block.drain(..).map(Reverse));
        while let Some(&Reverse((time, _, node))) = waiting.peek()
            && time <= earliest_later
        {
            waiting.pop();
            charge(tree, time, node)?;
        }
    }
    let mean = latest.saturating_sub(earliest).checked_div(count - 1).unwrap_or(latest);
    previous.map_or(Ok(()), |(time, last)| {
        tree.add_span(last, CPU, time..time.saturating_add(mean.max(0)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time that each sample is charged, when each is of a function of its own.
    fn durations(times: &[i64]) -> Vec<i64> {
        let mut tree = CallTree::new(2);
        let mut profile = Profile::default();
        let calls: Vec<CallId> = (0..times.len())
            .map(|n| tree.push(CallId::default(), profile.frame(&n.to_string(), "", 0)).unwrap())
            .collect();
        charge_in_time_order(&mut tree, calls.iter().copied().map(Ok), times.iter().copied())
            .unwrap();
        calls.iter().map(|&call| tree.values(call)[CPU]).collect()
    }

    #[test]
    fn a_sample_lasts_until_the_next_in_time() {
        for (times, expected) in [
            (&[10, 20, 50][..], &[10, 30, 20][..]),
            (&[10, 50, 20], &[10, 20, 30]),
            (&[10, 10, 30], &[0, 20, 10]),
            (&[7], &[7]),
        ] {
            assert_eq!(durations(times), expected, "{times:?}");
        }
        // Here the earliest sample is several blocks after the first.
        let backwards: Vec<i64> = (0..100).rev().map(|n| 3 * n).collect();
        assert_eq!(durations(&backwards), [3; 100]);
    }
}
