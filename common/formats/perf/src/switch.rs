//! Context switches: why a thread left the CPU, and which one took its place.

use crate::cursor::Cursor;

/// The event whose samples are switches, with both threads and the old one's state.
pub const SCHED_SWITCH: &str = "sched:sched_switch";
/// The bits of `prev_state` for the states other than running. Preemption is a higher bit.
const NOT_RUNNING: u32 = 0xff;
/// Those for a dead thread and for a zombie.
const ENDED: u32 = 0x30;

/// Why a thread is off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It waits for something.
    Blocked,
    /// It could run, and another thread has the CPU.
    Preempted,
    /// It has ended.
    Ended,
}

/// What a sample of `sched:sched_switch` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedSwitch {
    /// Why the sampled thread left.
    pub departure: Departure,
    /// The thread that runs next.
    pub next_tid: i32,
}

/// Where the fields are in the raw data of a sample. That differs between kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchLayout {
    /// The offset and the size of each.
    state: (u64, u64),
    next_tid: u64,
}

impl SwitchLayout {
    /// Finds the event's format in perf's tracing data, where a field is described as in
    /// `field:long prev_state; offset:32; size:8; signed:1;`.
    pub fn find(tracing_data: &[u8]) -> Option<Self> {
        let format = &tracing_data[memchr::memmem::find(tracing_data, b"name: sched_switch\n")?..];
        let format =
            String::from_utf8_lossy(&format[..memchr::memmem::find(format, b"print fmt")?]);
        let field = |name: &str| {
            let (_, rest) = format.split_once(name)?;
            let number = |key: &str| rest.split_once(key)?.1.split_once(';')?.0.parse().ok();
            Some((number("offset:")?, number("size:")?))
        };
        Some(Self { state: field(" prev_state;")?, next_tid: field(" next_pid;")?.0 })
    }

    pub fn read(self, raw: Cursor<'_>) -> Option<SchedSwitch> {
        let at = |offset: u64| {
            let mut rest = raw;
            rest.part(offset).map(|_| rest)
        };
        let (offset, size) = self.state;
        let state = if size == 8 { at(offset)?.u64()? as u32 } else { at(offset)?.u32()? };
        let departure = match (state & ENDED, state & NOT_RUNNING) {
            (1.., _) => Departure::Ended,
            (_, 1..) => Departure::Blocked,
            _ => Departure::Preempted,
        };
        Some(SchedSwitch { departure, next_tid: at(self.next_tid)?.u32()?.cast_signed() })
    }
}

impl SchedSwitch {
    /// Reads what `perf script` prints, in either of its two forms.
    pub fn from_text(text: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let (previous, next) = text.split_once(" ==> ")?;
        let departure = match previous.rsplit([' ', '=']).next()?.bytes().next()? {
            b'R' => Departure::Preempted,
            b'X' | b'Z' | b'x' => Departure::Ended,
            _ => Departure::Blocked,
        };
        let tid = match next.split_once(" next_pid=") {
            Some((_, rest)) => rest.split(' ').next()?,
            None => next.split_once(" [")?.0.rsplit(':').next()?,
        };
        Some(Self { departure, next_tid: tid.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::{Departure, SchedSwitch};

    #[test]
    fn both_printed_forms_are_read() {
        for (text, departure, next_tid) in [
            (
                "prev_comm=a b prev_pid=7 prev_prio=120 prev_state=R+ ==> next_comm=c next_pid=9 next_prio=120",
                Departure::Preempted,
                9,
            ),
            ("app:7 [120] S ==> kworker/0:1:15 [120]", Departure::Blocked, 15),
            ("app:7 [120] Z ==> swapper/0:0 [120]", Departure::Ended, 0),
        ] {
            assert_eq!(
                SchedSwitch::from_text(text.as_bytes()),
                Some(SchedSwitch { departure, next_tid })
            );
        }
    }
}
