//! Shares a function's own time among its lines. V8 counts ticks for each line apart from the
//! samples, so they serve only as proportions.

use profpipe_convert::{CallId, CallTree};
use profpipe_io::Result;
use profpipe_stream::{Id, Line, Location, Profile};

use crate::nodes::Ticks;

/// The ticks of each line of each node.
pub struct LineTicks(Vec<(CallId, Ticks)>);

impl LineTicks {
    pub(crate) fn new(ticks: &[Ticks], calls: &[CallId]) -> Self {
        let mut ticks: Vec<_> = ticks.iter().map(|&it| (calls[it.row.index()], it)).collect();
        ticks.sort_by_key(|(_, ticks)| (ticks.row, ticks.line));
        Self(ticks)
    }

    /// The ticks of the nodes that `copy` gives a node of another tree for.
    #[must_use]
    pub fn of_copies(&self, copy: impl Fn(CallId) -> Option<CallId>) -> Self {
        Self(self.0.iter().filter_map(|&(node, ticks)| Some((copy(node)?, ticks))).collect())
    }

    /// Moves a node's value in a column to its lines, if `follows_ticks` says that they tell how it
    /// is spread. Any other value stays on the function's head.
    ///
    /// # Errors
    /// Fails if a sum overflows.
    pub fn share(
        &self,
        tree: &mut CallTree,
        profile: &mut Profile,
        follows_ticks: impl Fn(CallId, usize) -> bool,
    ) -> Result<()> {
        for lines in self.0.chunk_by(|a, b| a.1.row == b.1.row) {
            let (node, total) = (lines[0].0, lines.iter().map(|(_, it)| it.count).sum::<i64>());
            let Some((caller, location)) = tree.call(node).filter(|_| total > 0) else { continue };
            let Some(&head) = profile[location].lines.first().filter(|head| head.line > 0) else {
                continue;
            };
            let (values, mut counted) = (tree.values(node).to_vec(), 0);
            let part = |value: i64, ticks: i64| {
                (i128::from(value) * i128::from(ticks) / i128::from(total)) as i64
            };
            for &(_, Ticks { line, count, .. }) in lines {
                let here = if line > head.line { Line::new(head.function, line) } else { head };
                let here =
                    profile.location(Location { lines: [here].into(), ..Location::default() });
                let here = tree.push(caller, here)?;
                for (column, &value) in values.iter().enumerate() {
                    if follows_ticks(node, column) {
                        let moved = part(value, counted + count) - part(value, counted);
                        tree.add(here, column, moved)?;
                        tree.add(node, column, -moved)?;
                    }
                }
                counted += count;
            }
        }
        Ok(())
    }
}
