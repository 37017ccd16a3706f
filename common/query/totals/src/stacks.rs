//! The sum of each distinct stack of nodes.

use profpipe_stream::{Id, Overflow, Profile, Sample, SliceSet, typed_id};

use crate::{Amount, Frames, GrandTotal, NodeId};

typed_id!(
    /// A distinct stack.
    pub StackId
);

/// The values of one column, by stack.
pub struct Stacks {
    /// The nodes' names.
    pub frames: Frames,
    /// The sum of all samples.
    pub total: GrandTotal,
    column: usize,
    stacks: SliceSet<StackId, NodeId>,
    amounts: Vec<Amount>,
    scratch: Vec<NodeId>,
}

impl Stacks {
    /// No stacks yet, of `column`.
    pub fn new(frames: Frames, column: usize) -> Self {
        Self {
            frames,
            total: GrandTotal::default(),
            column,
            stacks: SliceSet::default(),
            amounts: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<(), Overflow> {
        let amount = self.total.admit(sample, self.column)?;
        if !amount.is_zero() {
            self.frames.root_first(profile, &sample.stack, &mut self.scratch);
            match self.amounts.get_mut(self.stacks.intern(&self.scratch).index()) {
                Some(sum) => *sum += amount,
                None => self.amounts.push(amount),
            }
        }
        Ok(())
    }

    /// Each stack, root first, with its sum, in order of first appearance.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[NodeId], Amount)> {
        self.stacks.keys().map(|id| (&self.stacks[id], self.amounts[id.index()]))
    }
}
