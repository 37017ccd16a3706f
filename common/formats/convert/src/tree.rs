//! A call tree with values on its nodes, written as one sample for each node that has any.

use std::collections::hash_map::Entry;
use std::ops::{Range, RangeInclusive};

use foldhash::{HashMap, HashSet};
use profpipe_io::cut_stacks::CutShare;
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, Label, LocationId, Profile, Sample, Timeline, limits, typed_id};

use crate::intervals::Intervals;
use crate::{Depths, Import, StackKind, frame_number};

typed_id!(
    /// A node of a [`CallTree`]. The default is the root, which stands for the empty stack.
    pub CallId
);

#[derive(Clone, Copy, Default)]
struct Call {
    caller: CallId,
    location: LocationId,
    depth: u32,
}

/// Stacks that share their callers. A caller is always added before its callees.
pub struct CallTree {
    calls: Vec<Call>,
    columns: usize,
    values: Vec<i64>,
    callees: HashMap<(CallId, LocationId), CallId>,
    intervals: Option<Intervals>,
}

/// What [`CallTree::absorb`] does with a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pruning {
    /// It stays.
    Keep,
    /// It is left out, and its caller takes its values and its callees.
    SkipFrame,
    /// Every stack that has it is left out.
    DropStacks,
    /// Another takes its place.
    Replace(LocationId),
}

fn overflow() -> Error {
    profpipe_stream::Overflow.into()
}

impl CallTree {
    /// Only the root, with room for `columns` values on each node.
    pub fn new(columns: usize) -> Self {
        let (calls, values) = (vec![Call::default()], vec![0; columns]);
        Self { calls, columns, values, callees: HashMap::default(), intervals: None }
    }

    /// As [`new`](Self::new). With a timeline, each value needs a time, and the tree is written
    /// interval by interval.
    pub fn with_timeline(columns: usize, timeline: Option<Timeline>) -> Self {
        let intervals =
            timeline.map(|timeline| Intervals { timeline, values: Default::default(), columns });
        Self { intervals, ..Self::new(columns) }
    }

    /// Adds a node, even if `caller` has one for `location` already.
    ///
    /// # Errors
    /// When the stack would be too deep.
    #[inline]
    pub fn push(&mut self, caller: CallId, location: LocationId) -> Result<CallId> {
        let depth = self.calls[caller.index()].depth + 1;
        if depth as usize > limits::STACK_DEPTH {
            let limit = limits::STACK_DEPTH;
            return Err(Error::new(format!("a stack is deeper than the limit of {limit} frames")));
        }
        self.calls.push(Call { caller, location, depth });
        self.values.resize(self.values.len() + self.columns, 0);
        Ok(CallId::from_index(self.calls.len() - 1))
    }

    /// The node for `location` under `caller`, which is added if this method has not made it yet.
    ///
    /// # Errors
    /// When the stack would be too deep.
    #[inline]
    pub fn callee(&mut self, caller: CallId, location: LocationId) -> Result<CallId> {
        match self.callees.entry((caller, location)) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(fresh) => {
                fresh.insert(CallId::from_index(self.calls.len()));
                self.push(caller, location)
            }
        }
    }

    /// Adds the nodes of a table in which each row names its parent's row, in any order, and gives
    /// the node of each row. A row without a location stands for its parent.
    ///
    /// # Errors
    /// When the rows form a cycle, or a stack would be too deep.
    pub fn graft(
        &mut self,
        rows: usize,
        parent: impl Fn(usize) -> Option<usize>,
        mut location: impl FnMut(usize) -> Option<LocationId>,
    ) -> Result<Vec<CallId>> {
        let mut nodes: Vec<Option<CallId>> = vec![None; rows];
        let mut path: Vec<usize> = Vec::new();
        for start in 0..rows {
            let mut row = Some(start);
            while let Some(waiting) = row.filter(|&row| nodes[row].is_none()) {
                if path.len() == rows {
                    return Err(Error::new(
                        "the call tree has a cycle: a node is its own ancestor",
                    ));
                }
                path.push(waiting);
                row = parent(waiting);
            }
            let mut node = row.and_then(|row| nodes[row]).unwrap_or_default();
            while let Some(row) = path.pop() {
                node = location(row).map_or(Ok(node), |location| self.push(node, location))?;
                nodes[row] = Some(node);
            }
        }
        Ok(nodes.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// The node here with the stack that `node` has in `other`. `copies` remembers earlier answers.
    ///
    /// # Errors
    /// When the stack would be too deep.
    pub fn copy(
        &mut self,
        other: &Self,
        mut node: CallId,
        copies: &mut HashMap<CallId, CallId>,
    ) -> Result<CallId> {
        let mut path: Vec<(CallId, LocationId)> = Vec::new();
        while let Some((caller, location)) =
            other.call(node).filter(|_| !copies.contains_key(&node))
        {
            path.push((node, location));
            node = caller;
        }
        let mut copy = copies.get(&node).copied().unwrap_or_default();
        for (original, location) in path.into_iter().rev() {
            copy = self.push(copy, location)?;
            copies.insert(original, copy);
        }
        Ok(copy)
    }

    /// Adds the stacks and values of `other`, which has the same columns and timeline.
    ///
    /// # Errors
    /// When a sum overflows.
    pub fn absorb(
        &mut self,
        other: &Self,
        mut pruning: impl FnMut(LocationId) -> Pruning,
    ) -> Result<()> {
        let mut copies = vec![Some(CallId::default())];
        for call in &other.calls[1..] {
            copies.push(match (copies[call.caller.index()], pruning(call.location)) {
                (None, _) | (_, Pruning::DropStacks) => None,
                (caller, Pruning::SkipFrame) => caller,
                (Some(caller), Pruning::Keep) => Some(self.callee(caller, call.location)?),
                (Some(caller), Pruning::Replace(other)) => Some(self.callee(caller, other)?),
            });
        }
        for (copy, values) in copies.iter().zip(other.values.chunks(other.columns)) {
            let Some(copy) = *copy else { continue };
            for (column, &value) in values.iter().enumerate() {
                self.add_to_total(copy, column, value)?;
            }
        }
        if let (Some(ours), Some(theirs)) = (&mut self.intervals, &other.intervals) {
            for (&(end, node), values) in &theirs.values {
                let Some(copy) = copies[node.index()] else { continue };
                for (column, &value) in values.iter().enumerate() {
                    ours.add(end, copy, column, value)?;
                }
            }
        }
        Ok(())
    }

    /// A node's caller and location, unless it is the root.
    #[inline]
    pub fn call(&self, node: CallId) -> Option<(CallId, LocationId)> {
        let Call { caller, location, depth } = self.calls[node.index()];
        (depth > 0).then_some((caller, location))
    }

    /// The location of each node.
    pub fn locations(&self) -> impl Iterator<Item = LocationId> {
        self.calls[1..].iter().map(|call| call.location)
    }

    /// A node's own values.
    pub fn values(&self, node: CallId) -> &[i64] {
        &self.values[node.index() * self.columns..][..self.columns]
    }

    /// The sum of a column over the stacks whose leaves are wanted.
    pub fn sum(&self, column: usize, is_wanted: impl Fn(LocationId) -> bool) -> i128 {
        let nodes = self.calls.iter().zip(self.values.chunks(self.columns)).skip(1);
        nodes
            .filter(|(call, _)| is_wanted(call.location))
            .map(|(_, values)| i128::from(values[column]))
            .sum()
    }

    /// How much of a column is in stacks that a limit on depth seems to have cut. Such a stack has
    /// one of `depths`, and begins in a function that is called elsewhere, and so is no entry point.
    pub fn cut_share(&self, column: usize, depths: RangeInclusive<u32>) -> CutShare {
        let mut share = CutShare { cut: 0, total: self.sum(column, |_| true) };
        if !self.calls.iter().any(|call| depths.contains(&call.depth)) {
            return share;
        }
        let called: HashSet<LocationId> =
            self.calls.iter().filter(|call| call.depth > 1).map(|call| call.location).collect();
        let mut begins_in_callee = vec![false];
        for (call, values) in self.calls.iter().zip(self.values.chunks(self.columns)).skip(1) {
            let is_suspect = match call.depth {
                1 => called.contains(&call.location),
                _ => begins_in_callee[call.caller.index()],
            };
            begins_in_callee.push(is_suspect);
            if is_suspect && depths.contains(&call.depth) {
                share.cut += i128::from(values[column]);
            }
        }
        share
    }

    /// How much of `weight` is in stacks that seem to be cut at a limit that is not known.
    pub fn cut_share_at_any_limit(
        &self,
        profile: &Profile,
        weight: impl Fn(CallId) -> i64,
    ) -> CutShare {
        let frame = |location: LocationId| frame_number(profile, location);
        let (mut depths, mut roots) = (Depths::default(), vec![0]);
        for (index, call) in self.calls.iter().enumerate().skip(1) {
            if call.depth == 1 {
                roots.push(frame(call.location));
            } else {
                roots.push(roots[call.caller.index()]);
                depths.add_callee(frame(call.location));
            }
            let weight = weight(CallId::from_index(index));
            if weight != 0 {
                depths.add_root(roots[index], call.depth as usize, weight);
            }
        }
        depths.cut_share(StackKind::Any)
    }

    /// Takes away the values of the stacks whose leaves are unwanted.
    pub fn clear_leaves(&mut self, is_unwanted: impl Fn(LocationId) -> bool) {
        let is_cleared = |call: &Call| call.depth > 0 && is_unwanted(call.location);
        let nodes = self.calls.iter().zip(self.values.chunks_mut(self.columns));
        nodes.filter(|(call, _)| is_cleared(call)).for_each(|(_, values)| values.fill(0));
        if let Some(intervals) = &mut self.intervals {
            intervals.values.retain(|&(_, node), _| !is_cleared(&self.calls[node.index()]));
        }
    }

    /// Adds to one of a node's own values.
    ///
    /// # Errors
    /// When the sum overflows.
    #[inline]
    pub fn add(&mut self, node: CallId, column: usize, value: i64) -> Result<()> {
        if self.intervals.is_some() && value != 0 {
            return Err(Error::new("its samples have no times").remedy("leave out --timeline"));
        }
        self.add_to_total(node, column, value)
    }

    /// As [`add`](Self::add), for something that happened at `time`, in nanoseconds from the start.
    ///
    /// # Errors
    /// When the sum overflows.
    #[inline]
    pub fn add_at(&mut self, node: CallId, column: usize, value: i64, time: i64) -> Result<()> {
        if let Some(intervals) = &mut self.intervals {
            intervals.add(intervals.timeline.end_of(time), node, column, value)?;
        }
        self.add_to_total(node, column, value)
    }

    /// Adds the length of `span`, which is in nanoseconds from the start.
    ///
    /// # Errors
    /// When the sum overflows.
    #[inline]
    pub fn add_span(&mut self, node: CallId, column: usize, span: Range<i64>) -> Result<()> {
        if let Some(intervals) = &mut self.intervals {
            for (end, nanos) in intervals.timeline.split(span.clone()) {
                intervals.add(end, node, column, nanos)?;
            }
        }
        self.add_to_total(node, column, span.end.saturating_sub(span.start))
    }

    #[inline]
    fn add_to_total(&mut self, node: CallId, column: usize, value: i64) -> Result<()> {
        let sum = &mut self.values[node.index() * self.columns + column];
        *sum = sum.checked_add(value).ok_or_else(overflow)?;
        Ok(())
    }

    /// Replaces `stack` with a node's, leaf first.
    #[inline]
    pub fn stack(&self, node: CallId, stack: &mut Vec<LocationId>) {
        let mut call = &self.calls[node.index()];
        stack.clear();
        stack.extend((0..call.depth).map(|_| {
            let location = call.location;
            call = &self.calls[call.caller.index()];
            location
        }));
    }

    /// Checks that the stacks of `nodes` are few and short enough to be written.
    ///
    /// # Errors
    /// When they are not.
    pub fn check_size(&self, nodes: impl Iterator<Item = CallId>) -> Result<()> {
        let frames: u64 = nodes.map(|node| u64::from(self.calls[node.index()].depth)).sum();
        if frames > limits::TREE_FRAMES {
            let limit = limits::TREE_FRAMES;
            return Err(Error::new(format!(
                "its stacks have {frames} frames together, past the limit of {limit}"
            )));
        }
        Ok(())
    }

    /// Writes each node that has a value, with `labels`.
    ///
    /// # Errors
    /// When the stacks are too many to write, or the output cannot be written.
    pub fn write(&self, import: &mut Import, labels: Vec<Label>) -> Result<()> {
        self.write_as(import, labels, |values, written| written.extend_from_slice(values))
    }

    /// As [`write`](Self::write), where `convert` makes a sample's values from a node's.
    ///
    /// # Errors
    /// When the stacks are too many to write, or the output cannot be written.
    pub fn write_as(
        &self,
        import: &mut Import,
        labels: Vec<Label>,
        mut convert: impl FnMut(&[i64], &mut Vec<i64>),
    ) -> Result<()> {
        let mut sample = Sample::default();
        let mut write = |node: CallId, values: &[i64], time: Option<i64>| {
            sample.clear();
            convert(values, &mut sample.values);
            if sample.values.iter().all(|&value| value == 0) {
                return Ok(());
            }
            sample.labels.extend(labels.iter().copied().chain(time.map(Timeline::label_of_end)));
            self.stack(node, &mut sample.stack);
            import.sample(&sample)
        };
        if let Some(Intervals { values, .. }) = &self.intervals {
            self.check_size(values.keys().map(|&(_, node)| node))?;
            return values
                .iter()
                .try_for_each(|(&(end, node), values)| write(node, values, Some(end)));
        }
        let has_value = |node: &CallId| self.values(*node).iter().any(|&value| value != 0);
        let nodes = || (0..self.calls.len()).map(CallId::from_index).filter(has_value);
        self.check_size(nodes())?;
        nodes().try_for_each(|node| write(node, self.values(node), None))
    }
}

#[cfg(test)]
mod tests {
    use profpipe_stream::{Id, LocationId};

    use super::{CallId, CallTree};

    fn stack_of(tree: &CallTree, node: CallId) -> Vec<usize> {
        let mut stack = Vec::new();
        tree.stack(node, &mut stack);
        stack.into_iter().map(LocationId::index).collect()
    }

    #[test]
    fn rows_are_grafted_in_any_order_and_one_without_a_location_is_its_parent() {
        let (mut tree, parents) = (CallTree::new(1), [Some(2), None, Some(1), Some(0)]);
        let location = |row: usize| (row != 2).then(|| LocationId::from_index(row));
        let nodes = tree.graft(4, |row| parents[row], location).unwrap();
        let stacks: Vec<_> = nodes.into_iter().map(|node| stack_of(&tree, node)).collect();
        assert_eq!(stacks, [vec![0, 1], vec![1], vec![1], vec![3, 0, 1]]);
    }

    #[test]
    fn a_cycle_and_an_overflow_are_errors() {
        let mut tree = CallTree::new(1);
        assert!(tree.graft(2, |row| Some(1 - row), |_| None).is_err());
        assert!(tree.add(CallId::default(), 0, i64::MAX).is_ok());
        assert!(tree.add(CallId::default(), 0, 1).is_err());
    }
}
