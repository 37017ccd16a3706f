//! Walks the stack, with a cache of the unwind rules that the recorder has sent.
//!
//! The walk follows three registers: the return address, `sp` and `fp`. One step, with the stack
//! growing downwards:
//!
//! ```text
//!                               | the caller's frame |
//! CFA ->                        +--------------------+   the next sp: sp or fp, plus cfa_offset
//! CFA - return_address_offset   | return address     |   selects the next rule
//! CFA - saved_fp_offset         | the caller's fp    |   the next fp, if this function saved it
//!                               | locals             |
//! sp ->                         +--------------------+
//! ```

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounds::StackReader;
use crate::machine::{self, Entry, EntryFrame};
use crate::shared::{CfaBase, MAX_DEPTH, Shared, UNKNOWN_FRAME, UnwindRule};
use crate::{rpc, thread};

const CACHE_BITS: u32 = 18;
const MAX_PROBES: usize = 256;
pub const RETURN_ADDRESS_BYTES: u64 = 8;
/// No real frame is larger. A larger one means that the base register held something else.
const MAX_FRAME_BYTES: u64 = 1 << 28;

/// The registers of a frame, as they were at the call that it is making.
#[derive(Clone, Copy)]
pub struct Registers {
    /// As it is on the stack, where it may be signed.
    pub return_address: u64,
    /// Where on the stack that is.
    pub return_address_at: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Registers {
    /// Those of the caller of an entry point.
    #[inline(always)]
    pub fn at(entry: Entry) -> Self {
        let EntryFrame { caller_fp, return_address } = entry.frame();
        let sp = entry.caller_sp();
        Self { return_address, return_address_at: sp - RETURN_ADDRESS_BYTES, sp, fp: caller_fp }
    }

    #[inline(always)]
    pub fn cfa(self, rule: UnwindRule) -> u64 {
        let base = if rule.has_base(CfaBase::Sp) { self.sp } else { self.fp };
        base.wrapping_add(rule.cfa_offset())
    }

    /// Takes one step. Returns `None` if the rule leads to no frame, or `read` refuses an address.
    #[inline(always)]
    pub fn of_caller(
        self,
        rule: UnwindRule,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Self> {
        let cfa = self.cfa(rule);
        if !(RETURN_ADDRESS_BYTES..MAX_FRAME_BYTES).contains(&cfa.wrapping_sub(self.sp)) {
            return None;
        }
        let fp = match rule.saved_fp_offset() {
            0 => self.fp,
            offset => read(cfa.wrapping_sub(offset))?,
        };
        let return_address_at = cfa.wrapping_sub(rule.return_address_offset());
        Some(Self { return_address: read(return_address_at)?, return_address_at, sp: cfa, fp })
    }
}

#[inline(always)]
pub fn add_to_hash(hash: u64, frame_id: u32) -> u64 {
    /// 2^64 divided by the golden ratio, as in Fibonacci hashing.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    /// Brings the well-mixed high bits down, where the next id goes in.
    const ROTATION: u32 = 29;
    // The 1 is added so that frame 0 changes the hash too.
    (hash.rotate_left(ROTATION) ^ (u64::from(frame_id) + 1)).wrapping_mul(MULTIPLIER)
}

/// A word of the stack, and the value that it had.
#[derive(Clone, Copy)]
pub struct StackWord {
    pub address: u64,
    pub value: u64,
}

/// Reads a word of the thread's own stack.
///
/// # Safety
/// It must lie between the current frame and the top of that stack.
#[inline(always)]
pub unsafe fn read(address: u64) -> u64 {
    // SAFETY: `bounds` has found all of that range readable.
    unsafe { (address as *const u64).read_unaligned() }
}

/// Calls `visit` with the id of each frame, from the caller of the entry point outwards.
#[inline(always)]
pub fn walk(shared: &Shared, entry: Entry, mut visit: impl FnMut(u32)) {
    let mut stack = StackReader::new(thread::current(), entry);
    let mut registers = Registers::at(entry);
    // The last of the MAX_DEPTH places is kept for UNKNOWN_FRAME.
    for _ in 1..MAX_DEPTH {
        let rule = rule_for(shared, registers.return_address);
        visit(rule.frame_id());
        if rule.has_base(CfaBase::Outermost) {
            return;
        }
        if rule.has_base(CfaBase::Unknown) {
            break;
        }
        match registers.of_caller(rule, |address| stack.read(address)) {
            Some(Registers { return_address: 0, .. }) => return,
            Some(caller) => registers = caller,
            None => break,
        }
    }
    visit(UNKNOWN_FRAME);
}

#[repr(C)]
pub struct CacheEntry {
    /// 0 while the entry is unused. Once set, it never changes.
    return_address: AtomicU64,
    /// 0 until the recorder has been asked.
    rule: AtomicU64,
}

/// This process's rules by return address: a hash table with quadratic probing.
pub static CACHE: [CacheEntry; 1 << CACHE_BITS] =
    [const { CacheEntry { return_address: AtomicU64::new(0), rule: AtomicU64::new(0) } }; _];

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// How often the rules have been cleared.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Makes the library ask for every rule again.
pub fn clear_cache() {
    for entry in &CACHE {
        // A needless store would make the kernel allocate the page.
        if entry.rule.load(Relaxed) != 0 {
            entry.rule.store(0, Relaxed);
        }
    }
    GENERATION.fetch_add(1, Relaxed);
}

/// The hash is cheap because each step of the walk waits for it. It also keeps nearby addresses
/// in nearby entries.
#[inline(always)]
fn first_bucket(return_address: u64) -> usize {
    (return_address ^ (return_address >> CACHE_BITS)) as usize % CACHE.len()
}

#[inline(always)]
pub fn rule_for(shared: &Shared, return_address: u64) -> UnwindRule {
    let return_address = machine::unsigned(return_address);
    let entry = &CACHE[first_bucket(return_address)];
    let is_match = entry.return_address.load(Relaxed) == return_address;
    let rule = entry.rule.load(Relaxed);
    if is_match && rule != 0 { UnwindRule(rule) } else { probe_or_ask(shared, return_address) }
}

/// Looks in the other buckets, and asks the recorder if the rule is in none of them.
#[cold]
fn probe_or_ask(shared: &Shared, return_address: u64) -> UnwindRule {
    // This is how some coroutines end their stacks. It would match an unused entry.
    if return_address == 0 {
        return UnwindRule::UNKNOWN;
    }
    for probe in 0..MAX_PROBES {
        let entry = &CACHE[(first_bucket(return_address) + probe * probe) % CACHE.len()];
        if entry.return_address.load(Relaxed) == 0 {
            // Another thread may claim it first, for this address or another.
            let _ = entry.return_address.compare_exchange(0, return_address, Relaxed, Relaxed);
        }
        if entry.return_address.load(Relaxed) == return_address {
            let rule = match entry.rule.load(Relaxed) {
                0 => rpc::get_unwind_rule(shared, return_address),
                cached => UnwindRule(cached),
            };
            entry.rule.store(rule.0, Relaxed);
            return rule;
        }
    }
    rpc::get_unwind_rule(shared, return_address)
}
