//! The samples, kept so that they can be gone through again. Equal ones are added up.

use indexmap::IndexMap;
use profpipe_stream::{Label, LabelValue, LocationId, Overflow, Sample, SliceSet, keys, typed_id};

typed_id!(pub StackId);
typed_id!(pub LabelsId);

#[derive(Default)]
pub struct Samples {
    stacks: SliceSet<StackId, LocationId>,
    labels: SliceSet<LabelsId, Label>,
    sums: IndexMap<(StackId, LabelsId, u64), Box<[i64]>, foldhash::fast::RandomState>,
    scratch: Vec<Label>,
}

/// A bit for each negative value. Signs are kept apart, because shares ignore them.
pub fn signs(sample: &Sample) -> u64 {
    sample.values.iter().fold(0, |bits: u64, &value| bits.rotate_left(1) | u64::from(value < 0))
}

impl Samples {
    /// The page chooses by no number but the time.
    pub fn add(&mut self, sample: &Sample) -> Result<(), Overflow> {
        let is_kept = |it: &&Label| matches!(it.value, LabelValue::Text(_)) || it.key == keys::TIME;
        self.scratch.clear();
        self.scratch.extend(sample.labels.iter().filter(is_kept));
        let key =
            (self.stacks.intern(&sample.stack), self.labels.intern(&self.scratch), signs(sample));
        let sums = self.sums.entry(key).or_insert_with(|| vec![0; sample.values.len()].into());
        for (sum, &value) in sums.iter_mut().zip(&sample.values) {
            *sum = sum.checked_add(value).ok_or(Overflow)?;
        }
        Ok(())
    }

    /// Calls `visit` with each, and with the ids that it shares with others.
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(&Sample, StackId, LabelsId) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut sample = Sample::default();
        self.sums.iter().try_for_each(|(&(stack, labels, _), values)| {
            self.stacks[stack].clone_into(&mut sample.stack);
            self.labels[labels].clone_into(&mut sample.labels);
            values[..].clone_into(&mut sample.values);
            visit(&sample, stack, labels)
        })
    }
}
