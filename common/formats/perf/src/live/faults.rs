//! The samples of page faults.
//!
//! A copy of the stack at every fault would slow a program too much. So two events write into one
//! ring: one with a small sample of every fault, and one with a whole sample of some. A third,
//! with a small sample of fewer, stands in for the first at times.

use profpipe_stream::typed_id;

use super::{FAULT_STACK_BYTES, Identify, SamplingEvent, Trigger};
use crate::metadata::Metadata;
use crate::record::{Mode, Record, Task, kind};
use crate::sample::Sample;

/// A small sample is shorter than this, and a whole one is longer.
const SMALL_RECORD_BYTES: usize = 512;

typed_id!(
    /// A thread and a stack of it.
    pub PlaceId
);

/// Which stack of a fault will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Only one that reaches the outermost frame.
    WholeStack,
    /// As much as can be found.
    AnyStack,
}

/// One sample of a page fault.
pub struct PageFault<'a> {
    /// The thread that has touched the page.
    pub task: Task,
    /// What it has touched.
    pub address: u64,
    /// Whether the page was there already, and only had to be copied or made writable.
    pub was_present: bool,
    /// Which event has sampled it.
    pub trigger: Trigger,
    pub(super) sample: Sample<'a>,
}

impl PageFault<'_> {
    /// Its thread's stack pointer.
    pub fn stack_pointer(&self) -> Option<u64> {
        use profpipe_symbols::unwind::{Machine, Register};
        Some(self.sample.stack_copy?.unwind_registers(Machine::HOST).0[Register::SP])
    }
}

/// Reads the samples of all three events.
pub struct FaultParser {
    small: Metadata,
    whole: Metadata,
    has_page_size: bool,
}

impl FaultParser {
    /// For `event` as the kernel has accepted it.
    pub fn new(event: SamplingEvent) -> Self {
        Self {
            small: SamplingEvent { trigger: Trigger::EveryFault, ..event }.metadata(),
            whole: event.metadata(),
            has_page_size: event.identify == Identify::ByBuildId,
        }
    }

    /// The fault in a whole record of a ring, if that is a sample.
    pub fn parse<'a>(&self, bytes: &'a [u8]) -> Option<PageFault<'a>> {
        bytes.starts_with(&kind::SAMPLE.to_le_bytes()).then_some(())?;
        let (metadata, trigger) = match bytes.len() {
            ..SMALL_RECORD_BYTES => (&self.small, Trigger::EveryFault),
            _ => (&self.whole, Trigger::SomeFaults),
        };
        let Record::Sample(sample) = super::parse(metadata, bytes)? else { return None };
        let is_thinned =
            sample.stack_copy.is_some_and(|it| it.stack.len() > FAULT_STACK_BYTES.into());
        let trigger = if trigger == Trigger::EveryFault && is_thinned {
            Trigger::ThinnedFaults
        } else {
            trigger
        };
        Some(PageFault {
            task: sample.task?,
            address: sample.address?,
            // The size of the page comes last, and is 0 while there is none.
            was_present: self.has_page_size && bytes.last_chunk() != Some(&[0; 8]),
            trigger,
            // A fault in a system call is charged to the caller.
            sample: Sample { mode: Mode::User, ip: None, ..sample },
        })
    }
}
