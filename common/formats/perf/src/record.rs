//! The records of the kernel that matter to a profile.
#![allow(missing_docs, reason = "the fields are those of perf_event_open(2)")]

use crate::attr::flag;
use crate::cursor::Cursor;
use crate::metadata::Metadata;
use crate::sample::Sample;
use crate::switch::Departure;

/// The types of records. The kernel writes those under [`FIRST_OF_PERF`](kind::FIRST_OF_PERF).
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    pub const FIRST_OF_PERF: u32 = 64;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_EVENT_TYPE: u32 = 65;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

const MISC_MODE: u16 = 7;
/// In a mapping, that it is not executable. In a comm, that it is an exec. In a fork, that perf
/// made it up for a running process, whose mappings follow. In a switch, that the thread leaves.
const MISC_VARIANT: u16 = 1 << 13;
const MISC_SWITCH_PREEMPT: u16 = 1 << 14;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
/// The "lost" samples were dropped on purpose, by `--filter`.
const MISC_LOST_BY_FILTER: u16 = 1 << 15;
const PROT_EXEC: u32 = 4;
/// `perf inject --jit` puts the mode of a file that it has made in place of the protection.
const MODE_REGULAR_FILE: u32 = 0o100_000;
const KSYMBOL_UNREGISTER: u16 = 1;

/// Whose addresses a record or a part of a call chain has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    User,
    /// A hypervisor's or a guest's, of which nothing is known.
    Other,
}

/// What every record opens with.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
}

impl Header {
    pub const BYTES: usize = 8;

    #[inline]
    pub fn parse(cursor: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { kind: cursor.u32()?, misc: cursor.u16()?, size: cursor.u16()? })
    }

    pub fn body_len(self) -> Option<u64> {
        u64::from(self.size).checked_sub(Self::BYTES as u64)
    }

    pub fn mode(self) -> Mode {
        match self.misc & MISC_MODE {
            1 => Mode::Kernel,
            2 => Mode::User,
            _ => Mode::Other,
        }
    }

    pub fn is_guests(self) -> bool {
        matches!(self.misc & MISC_MODE, 4 | 5)
    }
}

/// A process's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pid(pub i32);

/// A thread and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: Pid,
    pub tid: i32,
}

impl Task {
    pub const UNKNOWN: Self = Self { pid: Pid(-1), tid: -1 };

    #[inline]
    pub fn parse(cursor: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { pid: Pid(cursor.u32()?.cast_signed()), tid: cursor.u32()?.cast_signed() })
    }

    pub fn is_main_thread(self) -> bool {
        self.pid.0 == self.tid
    }
}

/// What tells a mapped file from another of the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    Unknown,
    BuildId(String),
    Inode { major: u32, minor: u32, inode: u64, generation: u64 },
}

impl FileIdentity {
    /// Reads the 24 bytes of a mapping that hold either a build id or an inode.
    ///
    /// The header's flag alone does not say which. When one profiler asks for build ids, Linux
    /// leaves the flag set in the records of the others that watch the process, over their inodes.
    /// Nor do the events alone, since `perf inject` adds build ids that none of them asked for.
    fn parse(metadata: &Metadata, header: Header, mut fields: Cursor<'_>) -> Option<Self> {
        let build_id = fields.rest[4..].get(..fields.rest[0].into());
        let (major, minor, inode, generation) =
            (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
        // The kernel keeps these three numbers in 12, 20 and 32 bits.
        let can_be_inode = major < 1 << 12 && minor < 1 << 20 && generation < 1 << 32;
        let was_asked_for = metadata.events.iter().any(|event| event.attr.is(flag::BUILD_ID));
        if header.misc & MISC_MMAP_BUILD_ID == 0 || (can_be_inode && !was_asked_for) {
            return Some(Self::Inode { major, minor, inode, generation });
        }
        let build_id = build_id.filter(|bytes| bytes.iter().any(|&byte| byte != 0));
        Some(build_id.map_or(Self::Unknown, |bytes| Self::BuildId(profpipe_symbols::hex(bytes))))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    Code,
    Data,
}

/// A new mapping.
pub struct Mmap<'a> {
    pub mode: Mode,
    pub pid: Pid,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub protection: Protection,
    pub identity: FileIdentity,
    pub path: &'a [u8],
}

/// Where a new process's mappings come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    FromParent,
    /// It was running before the recording, and its own mappings follow.
    None,
}

/// One record of the kernel's.
pub enum Record<'a> {
    /// A sample.
    Sample(Sample<'a>),
    /// The user frames of the thread's samples that ended in this cookie.
    DeferredCallchain { cookie: u64, tid: Option<i32>, chain: Cursor<'a> },
    /// A new mapping.
    Mmap(Mmap<'a>),
    /// A thread has changed its name.
    Comm { task: Task, name: &'a [u8] },
    /// A process runs a new program, of this name.
    Exec { task: Task, name: &'a [u8] },
    /// A new thread or process.
    Fork { child: Task, parent: Task, mappings: Inheritance },
    /// A thread has ended.
    Exit(Task),
    /// A thread has left the CPU, or has come back to it if there is no departure.
    Switch { task: Task, time: u64, departure: Option<Departure> },
    /// Kernel code that was made at run time, such as a BPF program.
    KernelSymbol { start: u64, len: u64, name: &'a [u8] },
    /// This many records did not fit into a ring buffer.
    Lost(u64),
    /// This many samples were lost. perf repeats those of [`Record::Lost`] here at the end.
    LostSamples(u64),
    /// The kernel has paused sampling, because it came too often.
    Throttle,
    /// A sample of an event that was never declared.
    UnknownSample,
    /// Nothing that a profile needs.
    Other,
}

impl<'a> Record<'a> {
    /// `None` means that the record is too short for its fields.
    #[inline]
    pub(crate) fn parse(metadata: &Metadata, header: Header, mut body: Cursor<'a>) -> Option<Self> {
        let is_variant = header.misc & MISC_VARIANT != 0;
        Some(match header.kind {
            kind::SAMPLE => match metadata.event_of(header, body) {
                Some(id) => Self::Sample(Sample::parse(id, metadata, header, body)?),
                None => Self::UnknownSample,
            },
            kind::MMAP | kind::MMAP2 if !header.is_guests() => {
                Self::Mmap(Mmap::parse(metadata, header, body)?)
            }
            kind::COMM if is_variant => {
                Self::Exec { task: Task::parse(&mut body)?, name: body.text() }
            }
            kind::COMM => Self::Comm { task: Task::parse(&mut body)?, name: body.text() },
            kind::FORK | kind::EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [body.u32()?, body.u32()?, body.u32()?, body.u32()?].map(u32::cast_signed);
                let child = Task { pid: Pid(pid), tid };
                let parent = Task { pid: Pid(parent_pid), tid: parent_tid };
                let mappings = if is_variant { Inheritance::None } else { Inheritance::FromParent };
                match header.kind {
                    kind::EXIT => Self::Exit(child),
                    _ => Self::Fork { child, parent, mappings },
                }
            }
            kind::CALLCHAIN_DEFERRED => {
                let tid = metadata.task_of(header, body).map(|task| task.tid);
                let (cookie, count) = (body.u64()?, body.u64()?);
                Self::DeferredCallchain { cookie, tid, chain: body.part_of_words(count)? }
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                let departure = match (is_variant, header.misc & MISC_SWITCH_PREEMPT != 0) {
                    (false, _) => None,
                    (true, false) => Some(Departure::Blocked),
                    (true, true) => Some(Departure::Preempted),
                };
                let known = metadata.task_of(header, body).zip(metadata.time_of(header, body));
                known.map_or(Self::Other, |(task, time)| Self::Switch { task, time, departure })
            }
            kind::KSYMBOL => {
                let (start, len, _kind) = (body.u64()?, body.u32()?.into(), body.u16()?);
                match body.u16()? & KSYMBOL_UNREGISTER {
                    0 => Self::KernelSymbol { start, len, name: body.text() },
                    _ => Self::Other,
                }
            }
            kind::LOST => Self::Lost(body.word(1)?),
            kind::LOST_SAMPLES if header.misc & MISC_LOST_BY_FILTER == 0 => {
                Self::LostSamples(body.u64()?)
            }
            kind::THROTTLE => Self::Throttle,
            _ => Self::Other,
        })
    }
}

impl<'a> Mmap<'a> {
    fn parse(metadata: &Metadata, header: Header, mut body: Cursor<'a>) -> Option<Self> {
        let pid = Task::parse(&mut body)?.pid;
        let (start, len, offset) = (body.u64()?, body.u64()?, body.u64()?);
        let mode = if header.mode() == Mode::Kernel { Mode::Kernel } else { Mode::User };
        let mut identity = FileIdentity::Unknown;
        let mut is_code = header.misc & MISC_VARIANT == 0;
        if header.kind == kind::MMAP2 {
            identity = FileIdentity::parse(metadata, header, body.part(24)?)?;
            let (protection, _flags) = (body.u32()?, body.u32()?);
            // Old kernels, and perf for the kernel's own code, leave the protection 0.
            is_code &= protection & (PROT_EXEC | MODE_REGULAR_FILE) != 0 || protection == 0;
        }
        let protection = if is_code { Protection::Code } else { Protection::Data };
        Some(Self { mode, pid, start, len, offset, protection, identity, path: body.text() })
    }
}
