//! The exported functions by which a program locks its memory or limits its system calls. Either
//! would take in the library too, and so harm the program.

use core::sync::atomic::Ordering::Relaxed;

use crate::interpose::Interposed;
use crate::shared::{RegionToLock, Request, RpcSlot, Shared};
use crate::sys::{self, Syscall};
use crate::{live, ranges, rpc, settings, unwind};

const PR_SET_SECCOMP: u32 = 22;
const MODE_STRICT: u64 = 1;
const MODE_FILTER: u64 = 2;
const SET_MODE_STRICT: u32 = 0;
const SET_MODE_FILTER: u32 = 1;
const STRICT: u64 = 0;

const MCL_CURRENT: u32 = 1;
const MCL_FUTURE: u32 = 2;
const MCL_ONFAULT: u32 = 4;

static PRCTL: Interposed = Interposed::new(c"prctl");
static SYSCALL: Interposed = Interposed::new(c"syscall");
static MLOCKALL: Interposed = Interposed::new(c"mlockall");

/// As [`crate::interpose::resolve_all`].
pub fn resolve_all() {
    for function in [&PRCTL, &SYSCALL, &MLOCKALL] {
        function.address();
    }
}

/// Stops recording this process if the filter at `program` would punish our system calls.
#[cold]
fn before_filter(program: u64) {
    let Some(shared) = settings::shared() else { return };
    let is_allowed = |reply: &RpcSlot| reply.value.load(Relaxed) != 0;
    if rpc::call(shared, Request::CheckFilter, program, is_allowed) != Some(true) {
        settings::abandon();
        sys::mute();
    }
}

/// On both processors, variadic integers are passed as fixed ones are.
type Variadic = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64;

/// # Safety
/// `function` must take integers alone, and accept these.
#[inline(always)]
unsafe fn pass_on(function: &Interposed, [a, b, c, d, e, f, g]: [u64; 7]) -> u64 {
    // SAFETY: every C library has the function, and it ignores the arguments that it does not take.
    unsafe { core::mem::transmute::<u64, Variadic>(function.address())(a, b, c, d, e, f, g) }
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn prctl(option: u64, mode: u64, program: u64, d: u64, e: u64) -> u64 {
    match (option as u32, mode, program) {
        (PR_SET_SECCOMP, MODE_STRICT, _) => before_filter(STRICT),
        (PR_SET_SECCOMP, MODE_FILTER, 1..) => before_filter(program),
        _ => {}
    }
    // SAFETY: these are the program's arguments.
    unsafe { pass_on(&PRCTL, [option, mode, program, d, e, 0, 0]) }
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn syscall(number: u64, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> u64 {
    if number == Syscall::Seccomp as u64 {
        // libseccomp asks what the kernel can do by calls that must fail, and that have no filter.
        match (a as u32, b as u32, c) {
            (SET_MODE_STRICT, 0, 0) => before_filter(STRICT),
            (SET_MODE_FILTER, _, 1..) => before_filter(c),
            _ => {}
        }
    }
    // SAFETY: these are the program's arguments.
    unsafe { pass_on(&SYSCALL, [number, a, b, c, d, e, f]) }
}

/// Locks the program's own regions one by one. Returns `None` if the system refuses that.
fn lock_own_regions(shared: &Shared, flags: u32) -> Option<()> {
    sys::mark_as_ours(&live::REGIONS);
    sys::mark_as_ours(&ranges::TABLE);
    sys::mark_as_ours(&unwind::CACHE);
    let read = |reply: &RpcSlot| (reply.value.load(Relaxed), reply.range.get());
    for index in 0.. {
        let (kind, range) = rpc::call(shared, Request::GetRegionToLock, index, read)?;
        if kind == RegionToLock::NoMore as u64 {
            return (index > 0).then_some(());
        }
        let args = [range.start, range.end - range.start, u64::from(flags & MCL_ONFAULT != 0)];
        // SAFETY: locking changes no contents.
        let locked = unsafe { sys::syscall(Syscall::Mlock2, args) };
        if locked.is_err() && kind == RegionToLock::Anonymous as u64 {
            // SAFETY: the same holds for unlocking.
            let _ = unsafe { sys::syscall(Syscall::Munlockall, []) };
            break;
        }
    }
    None
}

/// Leaves out our tables, of which nearly all is never used.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn mlockall(flags: u32) -> i32 {
    let is_valid = flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
    let shared = settings::shared().filter(|_| is_valid && flags & MCL_CURRENT != 0);
    let rest = match shared.and_then(|shared| lock_own_regions(shared, flags)) {
        Some(()) if flags & MCL_FUTURE == 0 => return 0,
        Some(()) => flags & !MCL_CURRENT,
        None => flags,
    };
    // SAFETY: it takes any number.
    unsafe { pass_on(&MLOCKALL, [rest.into(), 0, 0, 0, 0, 0, 0]) as i32 }
}
