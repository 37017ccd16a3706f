//! The values of a call tree's nodes in each interval of a timeline.

use std::collections::BTreeMap;

use profpipe_io::{Error, Result};
use profpipe_stream::{Overflow, Timeline, limits};

use crate::CallId;

pub(crate) struct Intervals {
    pub timeline: Timeline,
    /// By the end of the interval, and by node.
    pub values: BTreeMap<(i64, CallId), Box<[i64]>>,
    pub columns: usize,
}

impl Intervals {
    pub fn add(&mut self, end: i64, node: CallId, column: usize, value: i64) -> Result<()> {
        if self.values.len() == limits::TIMED_STACKS {
            let limit = limits::TIMED_STACKS;
            return Err(Error::new(format!(
                "its intervals have more stacks than the limit of {limit}"
            ))
            .remedy("use a longer --timeline"));
        }
        let sum =
            &mut self.values.entry((end, node)).or_insert_with(|| vec![0; self.columns].into())
                [column];
        *sum = sum.checked_add(value).ok_or(Overflow)?;
        Ok(())
    }
}
