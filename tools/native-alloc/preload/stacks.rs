//! Walks the stack by rules that are cached by address, and finds its place in the shared table.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::mail;
use crate::shared::{ARENA_LEN, Base, INDEX_LEN, MAX_DEPTH, MAX_STACKS, Rule, Shared, UNKNOWN};

const CACHE_BITS: u32 = 18;
const MAX_PROBES: usize = 256;
/// No frame is larger. A rule that says so was given a register that means something else.
const MAX_FRAME_BYTES: u64 = 1 << 28;

/// The top of the stack at an entry point, once `rbp` is pushed.
#[repr(C)]
pub struct Frame {
    bp: u64,
    pub return_address: u64,
}

/// Return addresses with their rules. A rule of 0 must be asked for.
static RULES: [[AtomicU64; 2]; 1 << CACHE_BITS] =
    [const { [AtomicU64::new(0), AtomicU64::new(0)] }; _];

pub fn forget_rules() {
    RULES
        .iter()
        .filter(|[_, rule]| rule.load(Relaxed) != 0)
        .for_each(|[_, rule]| rule.store(0, Relaxed));
}

/// Neighbours in the code stay neighbours here, and the mixing is off the walk's critical path.
#[inline(always)]
fn home(address: u64) -> usize {
    (address ^ address >> CACHE_BITS) as usize % RULES.len()
}

#[inline(always)]
fn rule(shared: &Shared, address: u64) -> Rule {
    let [key, rule] = &RULES[home(address)];
    match (key.load(Relaxed) == address, rule.load(Relaxed)) {
        (true, rule @ 1..) => Rule(rule),
        _ => rule_elsewhere(shared, address),
    }
}

#[cold]
fn rule_elsewhere(shared: &Shared, address: u64) -> Rule {
    let ask = || mail::rule(shared, address);
    for probe in 0..MAX_PROBES {
        let [key, rule] = &RULES[(home(address) + probe * probe) % RULES.len()];
        if key.load(Relaxed) == 0 {
            let _ = key.compare_exchange(0, address, Relaxed, Relaxed);
        }
        if key.load(Relaxed) == address {
            let known =
                Some(rule.load(Relaxed)).filter(|&known| known != 0).unwrap_or_else(|| ask().0);
            rule.store(known, Relaxed);
            return Rule(known);
        }
    }
    ask()
}

/// Calls `visit` with each frame's number, leaf first.
#[inline(always)]
fn walk(shared: &Shared, frame: *const Frame, mut visit: impl FnMut(u32)) {
    // SAFETY: it is called with words of the entry point's frame, and with those where the
    // compilers' unwind tables say that a live frame keeps a return address or `rbp`.
    let read = |address: u64| unsafe { (address as *const u64).read_unaligned() };
    let (mut bp, mut address, mut sp) =
        (read(frame as u64), read(frame as u64 + 8), frame as u64 + 16);
    for _ in 1..MAX_DEPTH {
        let rule = rule(shared, address);
        visit(rule.frame());
        let caller_sp = if rule.is(Base::Sp) { sp } else { bp }.wrapping_add(rule.offset());
        if rule.is(Base::None) {
            return;
        }
        if rule.is(Base::Lost) || !(8..MAX_FRAME_BYTES).contains(&caller_sp.wrapping_sub(sp)) {
            break;
        }
        if rule.bp_depth() != 0 {
            bp = read(caller_sp - rule.bp_depth());
        }
        (sp, address) = (caller_sp, read(caller_sp - 8));
        if address == 0 {
            return;
        }
    }
    visit(UNKNOWN);
}

/// The number of the stack that called the entry point. Stacks are told apart by a 64-bit hash.
#[inline(always)]
pub fn current(shared: &Shared, frame: *const Frame) -> u32 {
    let (mut hash, mut len) = (0_u64, 0);
    walk(shared, frame, |number| {
        hash = (hash.rotate_left(29) ^ (u64::from(number) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        len += 1;
    });
    let mut fresh: Option<u32> = None;
    let mut at = (hash >> 32) as usize;
    loop {
        let slot = &shared.index[at % INDEX_LEN];
        match slot.load(Acquire) {
            0 => {
                let number = *fresh.get_or_insert_with(|| add(shared, frame, hash, len));
                if number == UNKNOWN || slot.compare_exchange(0, number, Release, Relaxed).is_ok() {
                    return number;
                }
            }
            number if shared.stacks[number as usize % MAX_STACKS].hash.load(Relaxed) == hash => {
                return number;
            }
            _ => at += 1,
        }
    }
}

#[cold]
fn add(shared: &Shared, frame: *const Frame, hash: u64, len: u32) -> u32 {
    let reserve = |counter: &core::sync::atomic::AtomicU32, count: u32, limit: usize| {
        counter
            .fetch_update(Relaxed, Relaxed, |used| {
                Some(used + count).filter(|&end| end as usize <= limit)
            })
            .ok()
    };
    let Some(start) = reserve(&shared.arena_len, len, ARENA_LEN) else { return UNKNOWN };
    let Some(number) = reserve(&shared.stack_count, 1, MAX_STACKS - 1) else { return UNKNOWN };
    let mut words = shared.arena[start as usize..][..len as usize].iter();
    walk(shared, frame, |frame| _ = words.next().map(|word| word.store(frame, Relaxed)));
    let stack = &shared.stacks[number as usize];
    stack.hash.store(hash, Relaxed);
    stack.start.store(start, Relaxed);
    stack.len.store(len, Release);
    number
}
