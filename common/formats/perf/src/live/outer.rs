//! Decides whether the outer frames of a deep stack, which are read after its sample, can be believed.
//!
//! Deep inside a recursion, a stack looks the same whoever has begun it. So the only evidence is that
//! the outer frames have not been changing.

use std::time::Duration;

use crate::frames::FrameId;

/// They are not believed for this many nanoseconds after a change, in which they are read many times.
const DISTRUST_NANOS: u64 = 100_000_000;
/// Nor are they if a sample has waited this long to be read, since changes could then go unseen.
const LONGEST_DELAY: Duration = Duration::from_millis(20);

/// What has been read of one thread's outer frames.
#[derive(Default)]
pub struct OuterFrames {
    /// Each once, and without those that the sample itself had.
    last: Option<Vec<FrameId>>,
    distrusted_until: u64,
}

impl OuterFrames {
    /// `whole` is the stack that `inner` has become.
    pub fn are_steady(
        &mut self,
        inner: &[FrameId],
        whole: &[FrameId],
        time: u64,
        delay: Duration,
    ) -> bool {
        let distinct = |frames: &[FrameId]| {
            let mut frames = frames.to_vec();
            frames.sort_unstable();
            frames.dedup();
            frames
        };
        let (known, mut outer) = (distinct(inner), distinct(whole));
        outer.retain(|frame| known.binary_search(frame).is_err());
        if self.last.as_ref().is_some_and(|last| *last != outer) {
            self.distrusted_until = time + DISTRUST_NANOS;
        }
        self.last = Some(outer);
        time >= self.distrusted_until && delay < LONGEST_DELAY
    }
}
