//! Joins samples with the user frames that the kernel gave later, where perf has not done so:
//!
//! ```text
//! app 16561 510.379199: 2000000 task-clock:
//!            300000002 (cookie) ([unknown])
//!
//! app 16561 510.379218: DEFERRED CALLCHAIN [cookie: 300000002]
//!         55c5dcb8d154 hot+0x1b (/app)
//! ```

use indexmap::IndexMap;
use profpipe_stream::LocationId;

use crate::output::Event;

/// Past this many cookies, samples stop waiting.
const MAX_COOKIES: usize = 100_000;

/// What the samples and the record with their user frames have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cookie(pub u64);

/// A sample with its kernel frames.
pub type Waiting = (Event, Vec<LocationId>);

#[derive(Default)]
pub struct Deferred(IndexMap<Cookie, Vec<Waiting>>);

impl Deferred {
    pub fn hold(&mut self, cookie: Cookie, sample: Waiting) {
        self.0.entry(cookie).or_default().push(sample);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > MAX_COOKIES
    }

    /// The samples that waited for `cookie`, each with `user_frames` added.
    pub fn complete(&mut self, cookie: Cookie, user_frames: &[LocationId]) -> Vec<Waiting> {
        let mut samples = self.0.swap_remove(&cookie).unwrap_or_default();
        samples.iter_mut().for_each(|(_, stack)| stack.extend_from_slice(user_frames));
        samples
    }

    /// All samples as they are. A thread that exits inside the kernel never gives its user frames.
    pub fn give_up(&mut self) -> Vec<Waiting> {
        std::mem::take(&mut self.0).into_values().flatten().collect()
    }
}
