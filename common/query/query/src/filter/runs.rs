//! A filter on the label `run` takes whole runs out of a diff. The rest are counted and numbered
//! anew, since a run with no samples would stand for one that cost nothing.

use foldhash::{HashMap, HashSet};
use profpipe_io::{Error, Result};
use profpipe_stream::{Label, Profile, Runs, Sample, keys};

use super::{Rules, Selector};
use crate::FilterResult;

/// The new label of each run that stays, by its old one.
pub struct KeptRuns(HashMap<Label, Label>);

impl KeptRuns {
    /// Lowers the numbers of runs in the header of `profile`. `None` if all runs stay.
    ///
    /// # Errors
    /// When a side has no run left.
    pub fn choose(rules: &Rules, profile: &mut Profile) -> Result<Option<Self>> {
        let Some(runs) = profile.header.diff.filter(|&runs| runs != Runs::SINGLE) else {
            return Ok(None);
        };
        let label = |number: u32| Label::text(keys::RUN, profile.string(&number.to_string()));
        let all: Vec<Label> = (1..=runs.base.max(runs.new)).map(label).collect();
        let matched = |selector: &Selector| -> HashSet<Label> {
            let mut selector = selector.clone();
            all.iter().copied().filter(|&run| selector.matches(profile, &[run])).collect()
        };
        let mut kept = all.clone();
        for focused in rules.tag_focus.iter().map(matched).filter(|it| !it.is_empty()) {
            kept.retain(|run| focused.contains(run));
        }
        for ignored in rules.tag_ignore.iter().map(matched) {
            kept.retain(|run| !ignored.contains(run));
        }
        if kept.len() == all.len() {
            return Ok(None);
        }
        let labels: HashMap<Label, Label> = kept.into_iter().zip(all.iter().copied()).collect();
        let left = |count: u32| {
            all[..count as usize].iter().filter(|run| labels.contains_key(run)).count() as u32
        };
        let left = Runs { base: left(runs.base), new: left(runs.new) };
        if left.base == 0 || left.new == 0 {
            return Err(Error::new("the filter leaves a side of the diff with no run"));
        }
        profile.header.diff = Some(left);
        Ok(Some(Self(labels)))
    }

    /// Gives a sample the new number of its run, and says whether that run stays.
    pub fn renumber(&self, sample: &mut Sample) -> FilterResult {
        let run = sample.labels.iter_mut().find(|label| label.key == keys::RUN);
        let renumbered = run.and_then(|run| self.0.get(run).map(|&new| *run = new));
        renumbered.map_or(FilterResult::Drop, |()| FilterResult::Keep)
    }
}
