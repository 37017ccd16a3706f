//! The fields of a sample, as far as the copy of the stack. Those after it are not needed.

use profpipe_stream::Id;

use crate::attr::{Attr, branch, field, read};
use crate::cursor::Cursor;
use crate::metadata::{EventId, Metadata};
use crate::record::{Header, Mode, Task};
use crate::switch::SchedSwitch;

/// A branch has its source, its target and its flags.
const BRANCH_WORDS: u64 = 3;
const REGS_ABI_NONE: u64 = 0;
const REGS_ABI_64: u64 = 2;
const LINK_REGISTER_BIT: u64 = 1 << 30;

/// The values of the counters that were read with a sample.
#[derive(Clone, Copy)]
pub struct Counters<'a> {
    /// For each counter its value, perhaps two times, its id, and perhaps its lost samples.
    words: Cursor<'a>,
    words_each: u64,
    id_word: usize,
}

impl<'a> Counters<'a> {
    fn parse(format: u64, body: &mut Cursor<'a>) -> Option<Self> {
        let count = |bits: u64| u64::from((format & bits).count_ones());
        let times = count(read::TIME_ENABLED | read::TIME_RUNNING);
        let words_each = 1 + count(read::ID | read::LOST);
        if format & read::GROUP == 0 {
            let (words_each, id_word) = (words_each + times, 1 + times as usize);
            return Some(Self { words: body.part_of_words(words_each)?, words_each, id_word });
        }
        let members = body.u64()?;
        body.part_of_words(times)?;
        let words = body.part_of_words(members.checked_mul(words_each)?)?;
        Some(Self { words, words_each, id_word: 1 })
    }

    /// The id and the value of each.
    pub fn iter(mut self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        std::iter::from_fn(move || {
            let counter = self.words.part_of_words(self.words_each)?;
            Some((counter.word(self.id_word)?, counter.word(0)?))
        })
    }
}

/// The thread's registers in user space, and the top of its stack.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// Which registers there are, by perf's numbers.
    pub mask: u64,
    pub registers: Cursor<'a>,
    /// Whether the thread ran 64-bit code.
    pub is_64_bit: bool,
    /// The bytes from the stack pointer up.
    pub stack: &'a [u8],
    /// Whether the copy is as large as it may be, so that the stack may go on.
    pub is_full: bool,
}

/// A sample.
pub struct Sample<'a> {
    pub(crate) event: EventId,
    pub(crate) mode: Mode,
    pub(crate) ip: Option<u64>,
    pub(crate) task: Option<Task>,
    pub(crate) time: Option<u64>,
    /// The address of the data, as that of a page fault.
    pub(crate) address: Option<u64>,
    pub(crate) period: Option<u64>,
    pub(crate) counters: Option<Counters<'a>>,
    /// Addresses, leaf first, with markers where the mode changes.
    pub(crate) callchain: Option<Cursor<'a>>,
    /// With `--call-graph lbr`, the calls that have not returned, innermost first.
    pub(crate) calls: Option<Cursor<'a>>,
    pub(crate) stack_copy: Option<StackCopy<'a>>,
    /// On aarch64, perf records this beside a call chain, which skips the caller of a leaf function.
    pub(crate) link_register: Option<u64>,
    pub(crate) switch: Option<SchedSwitch>,
}

impl<'a> Sample<'a> {
    #[inline]
    pub(crate) fn parse(
        id: EventId,
        metadata: &Metadata,
        header: Header,
        mut body: Cursor<'a>,
    ) -> Option<Self> {
        let event = &metadata.events[id.index()];
        let attr = &event.attr;
        let word = |body: &mut Cursor<'_>, field: u64| {
            if attr.has(field) { body.u64().map(Some) } else { Some(None) }
        };
        word(&mut body, field::IDENTIFIER)?;
        let ip = word(&mut body, field::IP)?;
        let task = if attr.has(field::TID) { Some(Task::parse(&mut body)?) } else { None };
        let time = word(&mut body, field::TIME)?;
        let address = word(&mut body, field::ADDR)?;
        body.part_of_words(attr.count(field::ID | field::STREAM_ID | field::CPU) as u64)?;
        let period = word(&mut body, field::PERIOD)?.or(attr.fixed_period());
        let mut sample = Self {
            event: id,
            mode: header.mode(),
            ip,
            task,
            time,
            address,
            period,
            counters: None,
            callchain: None,
            calls: None,
            stack_copy: None,
            link_register: None,
            switch: None,
        };
        if attr.has(field::READ) {
            let counters = Counters::parse(attr.read_format, &mut body)?;
            sample.counters = (attr.read_format & read::ID != 0).then_some(counters);
        }
        if let Some(count) = word(&mut body, field::CALLCHAIN)? {
            sample.callchain = Some(body.part_of_words(count)?);
        }
        if attr.has(field::RAW) {
            let len = body.u32()?;
            let raw = body.part(len.into())?;
            if event.is_embedded_off_cpu() {
                sample.read_off_cpu(raw)?;
            } else if event.is_sched_switch() {
                sample.switch = metadata.switch_layout.and_then(|layout| layout.read(raw));
            }
        }
        if let Some(count) = word(&mut body, field::BRANCH_STACK)? {
            let has = |bit: u64| attr.branch_sample_type & bit != 0;
            body.part_of_words(has(branch::HW_INDEX).into())?;
            let branches = body.part_of_words(count.checked_mul(BRANCH_WORDS)?)?;
            body.part_of_words(if has(branch::COUNTERS) { count } else { 0 })?;
            sample.calls = has(branch::CALL_STACK).then_some(branches);
        }
        if attr.has(field::REGS_USER) && attr.has(field::STACK_USER) {
            sample.read_stack_copy(attr, body)?;
        } else if attr.has(field::REGS_USER)
            && matches!(&*metadata.arch, "aarch64" | "arm64" | "")
            && attr.sample_regs_user & LINK_REGISTER_BIT != 0
            && body.u64()? == REGS_ABI_64
        {
            let before = attr.sample_regs_user & (LINK_REGISTER_BIT - 1);
            sample.link_register = body.word(before.count_ones() as usize);
        }
        Some(sample)
    }

    fn read_off_cpu(&mut self, mut raw: Cursor<'a>) -> Option<()> {
        (self.task, self.period) = (Some(Task::parse(&mut raw)?), Some(raw.u64()?));
        let count = raw.u64()?;
        (self.callchain, self.ip) = (Some(raw.part_of_words(count)?), None);
        Some(())
    }

    fn read_stack_copy(&mut self, attr: &Attr, mut body: Cursor<'a>) -> Option<()> {
        // A kernel thread has no registers in user space.
        let (abi, mask) = (body.u64()?, attr.sample_regs_user);
        if abi == REGS_ABI_NONE {
            return Some(());
        }
        let registers = body.part_of_words(mask.count_ones().into())?;
        let room = body.u64()?;
        let copy = body.part(room)?.rest;
        let used = if room == 0 { 0 } else { body.u64()? };
        let stack = copy.get(..usize::try_from(used).ok()?)?;
        let (is_64_bit, is_full) = (abi == REGS_ABI_64, used == room);
        self.stack_copy = Some(StackCopy { mask, registers, is_64_bit, stack, is_full });
        Some(())
    }

    /// The address of each call instruction that the processor has recorded, if it was asked to.
    pub(crate) fn recorded_calls(&self) -> Option<impl Iterator<Item = u64> + use<'a>> {
        let calls = self.calls.filter(|calls| !calls.rest.is_empty())?;
        Some(calls.words().step_by(BRANCH_WORDS as usize))
    }
}
