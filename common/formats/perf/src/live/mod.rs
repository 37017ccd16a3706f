//! What a sampler needs to feed [`LiveStacks`]: the description of its event,
//! the records in its rings, and samples that it has taken by other means.

mod faults;
mod held;
mod outer;
mod stacks;

use std::time::Duration;

use profpipe_stream::Id;
use profpipe_symbols::unwind::Machine;

use crate::attr::{Attr, CLOCK_MONOTONIC, field, flag};
use crate::cursor::{Cursor, Endian};
use crate::host::this_machine;
use crate::metadata::{EventId, Metadata};
use crate::record::{FileIdentity, Header, Mmap, Mode, Pid, Protection, Record, Task};
use crate::registers;
use crate::sample::{Sample, StackCopy};
pub use faults::{FaultParser, PageFault, PlaceId, Wanted};
pub use held::Holding;
pub use stacks::LiveStacks;

const TYPE_SOFTWARE: u64 = 1;
const CONFIG_CPU_CLOCK: u64 = 0;
const CONFIG_PAGE_FAULTS: u64 = 2;
/// So much of the stack is copied at every fault, which mostly has the first return address.
const FAULT_STACK_BYTES: u16 = 64;
const ATTR_WORDS: usize = 14;
const ALL_REGISTERS: u64 = registers::all(Machine::HOST);
const SP_AND_IP: u64 = registers::sp_and_ip(Machine::HOST);
/// The kernel has the upper half of the addresses.
const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

// The one-bit fields that only a recorder sets.
const DISABLED: u64 = 1;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const TASK: u64 = 1 << 13;
const MMAP_DATA: u64 = 1 << 17;
const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;

/// The event of a thread that is on the CPU.
pub fn running() -> EventId {
    EventId::from_index(0)
}

/// The event of a thread that waits for something.
pub fn blocked() -> EventId {
    EventId::from_index(1)
}

/// The event of a thread that waits for a CPU.
pub fn preempted() -> EventId {
    EventId::from_index(2)
}

/// Which code is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The program's and the kernel's.
    All,
    /// The program's alone, which needs no privilege.
    UserOnly,
}

/// When an event begins to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// When it is opened.
    Now,
    /// In each child, when that runs a new program.
    OnExec,
}

/// What tells a mapped file from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identify {
    /// Its build id, from Linux 5.12 on.
    ByBuildId,
    /// Its inode.
    ByInode,
}

/// What makes the kernel take a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// An interval of CPU time.
    Clock,
    /// A page fault, about once an interval.
    SomeFaults,
    /// Every page fault. Such a sample is small, and the event reports nothing else.
    EveryFault,
    /// The same for one fault in [`THINNING`]. It begins switched off, to stand in for that event.
    ThinnedFaults,
}

/// See [`Trigger::ThinnedFaults`]. It is a prime, so that it keeps step with few patterns.
pub const THINNING: u64 = 31;

/// A sampling event, which follows all threads and children.
#[derive(Clone, Copy, Debug)]
pub struct SamplingEvent {
    /// What it samples.
    pub trigger: Trigger,
    /// The time between samples.
    pub interval: Duration,
    /// How much of the stack each sample copies.
    pub stack_bytes: u16,
    /// Which code is sampled.
    pub reach: Reach,
    /// When it begins.
    pub start: Start,
    /// What its mappings say of their files.
    pub identify: Identify,
}

impl SamplingEvent {
    /// Its `perf_event_attr`, for a little-endian machine.
    pub fn attr(self) -> [u64; ATTR_WORDS] {
        let mut flags = flag::INHERIT | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID | flag::EXCLUDE_HV;
        let is_small = matches!(self.trigger, Trigger::EveryFault | Trigger::ThinnedFaults);
        if !is_small {
            flags |= MMAP | MMAP2 | COMM | COMM_EXEC | TASK;
        }
        if self.reach == Reach::UserOnly {
            flags |= flag::EXCLUDE_KERNEL | EXCLUDE_CALLCHAIN_KERNEL;
        }
        if self.trigger == Trigger::ThinnedFaults {
            flags |= DISABLED;
        } else if self.start == Start::OnExec {
            flags |= DISABLED | ENABLE_ON_EXEC;
        }
        if self.identify == Identify::ByBuildId && !is_small {
            flags |= flag::BUILD_ID;
        }
        // The kernel's walk along frame pointers goes on where a copy of the stack ends.
        let mut fields = field::IP | field::TID | field::TIME | field::CALLCHAIN;
        let (mut config, mut rate) = (CONFIG_CPU_CLOCK, self.interval.as_nanos() as u64);
        let (mut registers, mut stack_bytes) = (ALL_REGISTERS, self.stack_bytes);
        if self.trigger != Trigger::Clock {
            config = CONFIG_PAGE_FAULTS;
            // A kernel that has build ids has the size of the page too.
            fields |= field::ADDR
                | if self.identify == Identify::ByBuildId { field::DATA_PAGE_SIZE } else { 0 };
        }
        match self.trigger {
            Trigger::Clock => {}
            Trigger::SomeFaults => {
                flags |= flag::FREQ | MMAP_DATA | EXCLUDE_CALLCHAIN_KERNEL;
                rate = 1_000_000_000 / rate.max(1);
            }
            Trigger::EveryFault => (rate, stack_bytes) = (1, FAULT_STACK_BYTES),
            // One more word of the stack tells its samples from those.
            Trigger::ThinnedFaults => (rate, stack_bytes) = (THINNING, FAULT_STACK_BYTES + 8),
        }
        if is_small {
            (fields, registers) = (fields & !field::CALLCHAIN, registers::of_frame(Machine::HOST));
        }
        let mut attr = [0; ATTR_WORDS];
        attr[..6].copy_from_slice(&[
            TYPE_SOFTWARE | (8 * ATTR_WORDS as u64) << 32,
            config,
            rate,
            fields | field::REGS_USER | field::STACK_USER,
            0,
            flags,
        ]);
        attr[10..12].copy_from_slice(&[
            registers,
            u64::from(stack_bytes) | u64::from(CLOCK_MONOTONIC) << 32,
        ]);
        attr
    }

    /// The metadata of a recording on this machine, with the events [`running`], [`blocked`] and
    /// [`preempted`].
    pub fn metadata(self) -> Metadata {
        let bytes: Vec<u8> = self.attr().into_iter().flat_map(u64::to_le_bytes).collect();
        let attr = Attr::parse(&mut Cursor::new(&bytes, Endian::Little)).expect("it was just made");
        let mut metadata = Metadata::default();
        for (index, name) in ["running", "blocked", "preempted"].into_iter().enumerate() {
            metadata.add_event(attr, Cursor::default());
            metadata.events[index].name = Some(name.to_owned());
        }
        (metadata.hostname, metadata.os_release) = this_machine().unwrap_or_default();
        metadata
    }
}

/// The mapping of the running kernel, which no ring reports.
pub fn kernel_mapping() -> Record<'static> {
    const PATH: &str = "[kernel.kallsyms]_text";
    Record::Mmap(Mmap {
        mode: Mode::Kernel,
        pid: Pid(-1),
        start: FIRST_KERNEL_ADDRESS,
        len: 0,
        offset: 0,
        protection: Protection::Code,
        identity: FileIdentity::Unknown,
        path: PATH.as_bytes(),
    })
}

/// Reads a whole record of a ring. It is `None` if the record is damaged.
pub fn parse<'a>(metadata: &Metadata, bytes: &'a [u8]) -> Option<Record<'a>> {
    let mut body = Cursor::new(bytes, metadata.endian);
    Record::parse(metadata, Header::parse(&mut body)?, body)
}

/// The thread and the time of a record, if it is a sample.
pub fn moment_of(record: &Record<'_>) -> Option<(Task, u64)> {
    let Record::Sample(sample) = record else { return None };
    sample.task.zip(sample.time)
}

/// The time of a whole record of a ring.
pub fn time_of(metadata: &Metadata, bytes: &[u8]) -> Option<u64> {
    let mut body = Cursor::new(bytes, metadata.endian);
    metadata.time_of(Header::parse(&mut body)?, body)
}

/// What has been read of a thread that was standing still.
#[derive(Default)]
pub struct Snapshot {
    mask: u64,
    registers: Vec<u8>,
    callchain: Vec<u8>,
    /// The bytes from its stack pointer up.
    pub stack: Vec<u8>,
    /// Whether there was more of the stack to read.
    pub is_full: bool,
}

impl Snapshot {
    /// Takes the general registers as ptrace gives them, and returns the instruction pointer, the stack
    /// pointer and the frame pointer.
    pub fn set_registers(&mut self, traced: &[u64]) -> Option<[u64; 3]> {
        /// Where ptrace has `ax bx cx dx si di bp sp ip` and `r8` to `r15`, which is perf's order.
        const X86_64_PLACES: [usize; 17] =
            [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
        let (registers, pointers): (Vec<u64>, [usize; 3]) = match Machine::HOST {
            Machine::X86_64 => (
                X86_64_PLACES.iter().map(|&at| traced.get(at).copied()).collect::<Option<_>>()?,
                [8, 7, 6],
            ),
            Machine::Aarch64 => (traced.get(..33)?.to_vec(), [32, 31, 29]),
        };
        self.set(ALL_REGISTERS, &registers);
        Some(pointers.map(|at| registers[at]))
    }

    /// Takes the only two registers that can be read without stopping a thread.
    pub fn set_pointers(&mut self, sp: u64, ip: u64) {
        self.set(SP_AND_IP, &[sp, ip]);
    }

    fn set(&mut self, mask: u64, registers: &[u64]) {
        self.mask = mask;
        self.registers.clear();
        self.registers.extend(registers.iter().copied().flat_map(u64::to_le_bytes));
        self.callchain.clear();
    }

    /// Takes the instruction pointer and then the return addresses that frame pointers lead to.
    pub fn set_callchain(&mut self, addresses: impl Iterator<Item = u64>) {
        self.callchain.extend(addresses.flat_map(u64::to_le_bytes));
    }

    /// It as a sample of `event`.
    pub fn sample(&self, event: EventId, task: Task, time: u64, period: u64) -> Record<'_> {
        let registers = Cursor::new(&self.registers, Endian::Little);
        let (mask, stack, is_full) = (self.mask, &self.stack[..], self.is_full);
        Record::Sample(Sample {
            event,
            mode: Mode::User,
            ip: None,
            task: Some(task),
            time: Some(time),
            address: None,
            period: Some(period),
            counters: None,
            callchain: Some(Cursor::new(&self.callchain, Endian::Little)),
            calls: None,
            stack_copy: Some(StackCopy { mask, registers, is_64_bit: true, stack, is_full }),
            link_register: None,
            switch: None,
        })
    }
}
