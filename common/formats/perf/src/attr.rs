//! `perf_event_attr`: what an event counts, and which fields its records have.

use crate::cursor::{Cursor, Endian};

/// The bits of `sample_type`, in the order in which a sample has its fields.
pub mod field {
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const ID: u64 = 1 << 6;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
}

/// The bits of `read_format`.
pub mod read {
    pub const TIME_ENABLED: u64 = 1;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The bits of `branch_sample_type`.
pub mod branch {
    pub const CALL_STACK: u64 = 1 << 11;
    pub const HW_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

/// The one-bit fields.
pub mod flag {
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const FREQ: u64 = 1 << 10;
    pub const PRECISE: [u64; 2] = [1 << 15, 1 << 16];
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const BUILD_ID: u64 = 1 << 34;
}

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;
const TYPE_RAW: u32 = 4;

/// Where `clockid` is, after the type and the size.
const CLOCK_OFFSET: u64 = 84;
pub const CLOCK_MONOTONIC: u32 = 1;

/// The size of the first version, which may leave its size field 0.
const FIRST_SIZE: u32 = 64;

const HARDWARE_EVENTS: &str = "cycles instructions cache-references cache-misses branches \
    branch-misses bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";
const SOFTWARE_EVENTS: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations \
    minor-faults major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches";

#[derive(Clone, Copy, Debug, Default)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// The period, or the frequency.
    rate: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    clock: u32,
}

impl Attr {
    /// Takes one of any version. The fields that an old one lacks are 0.
    pub fn parse(cursor: &mut Cursor<'_>) -> Option<Self> {
        let (kind, size) = (cursor.u32()?, cursor.u32()?.max(FIRST_SIZE));
        let body = cursor.part(u64::from(size) - 8)?;
        let word = |index: usize| body.word(index).unwrap_or(0);
        let mut clock = body;
        Some(Self {
            clock: clock.part(CLOCK_OFFSET).and_then(|_| clock.u32()).unwrap_or(0),
            kind,
            config: word(0),
            rate: word(1),
            sample_type: word(2),
            read_format: word(3),
            // A big-endian compiler fills a bit field from its highest bit down.
            flags: if body.endian == Endian::Big { word(4).reverse_bits() } else { word(4) },
            branch_sample_type: word(8),
            sample_regs_user: word(9),
        })
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// How many of `fields` its samples have.
    #[inline]
    pub fn count(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    #[inline]
    pub fn is(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// Whether its times are those of the monotonic clock, as a jitdump's are.
    pub fn has_monotonic_times(&self) -> bool {
        self.is(flag::USE_CLOCKID) && self.clock == CLOCK_MONOTONIC
    }

    /// The period of a sample that does not give its own.
    pub fn fixed_period(&self) -> Option<u64> {
        (!self.is(flag::FREQ)).then_some(self.rate)
    }

    /// The name for an event that the recording does not name, with perf's modifiers.
    pub fn name(&self) -> String {
        let listed =
            |names: &'static str| names.split_whitespace().nth(self.config as u32 as usize);
        let known = match self.kind {
            TYPE_HARDWARE => listed(HARDWARE_EVENTS),
            TYPE_SOFTWARE => listed(SOFTWARE_EVENTS),
            _ => None,
        };
        let name = match (known, self.kind, self.config) {
            (Some(name), ..) => name.to_owned(),
            (None, TYPE_TRACEPOINT, id) => format!("tracepoint-{id}"),
            (None, TYPE_RAW, code) => format!("r{code:x}"),
            (None, kind, code) => format!("event-{kind}-{code:#x}"),
        };
        let levels =
            [(flag::EXCLUDE_KERNEL, 'k'), (flag::EXCLUDE_USER, 'u'), (flag::EXCLUDE_HV, 'h')];
        let mut modifiers = String::new();
        if levels.iter().any(|&(excluded, _)| self.is(excluded)) {
            modifiers.extend(levels.iter().filter(|level| !self.is(level.0)).map(|level| level.1));
        }
        let [low, high] = flag::PRECISE.map(|bit| usize::from(self.is(bit)));
        modifiers += &"p".repeat(low + 2 * high);
        if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") }
    }
}

#[cfg(test)]
mod tests {
    use super::{Attr, flag};

    #[test]
    fn an_event_without_a_name_is_called_what_perf_calls_it() {
        let user_only = flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
        for (kind, config, flags, name) in [
            (1, 0, 0, "cpu-clock"),
            (1, 0, flag::EXCLUDE_HV, "cpu-clock:ku"),
            (0, 0, user_only | flag::PRECISE[1], "cycles:upp"),
            (0, 5, 0, "branch-misses"),
            (4, 0x1cd, 0, "r1cd"),
        ] {
            assert_eq!(Attr { kind, config, flags, ..Attr::default() }.name(), name);
        }
    }
}
