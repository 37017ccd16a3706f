//! The allocator's entry points, and what is counted around a call of one.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::{Hook, Kind};
use crate::stacks::{self, Frame};
use crate::{RETAINED, live, sampling, shared, sys};

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> u64;
}

/// The definition of `name` that the program would have used without us.
#[cold]
fn next(name: &CStr) -> u64 {
    const RTLD_NEXT: isize = -1;
    // SAFETY: the name ends with a zero.
    unsafe { dlsym(RTLD_NEXT, name.as_ptr()) }
}

/// The thread's mark while it is in `dlsym`.
const RESOLVING: u64 = 2;

#[repr(C)]
pub(crate) struct NamedHook(Hook, &'static CStr);

/// The `malloc` and `free` that the shortcuts jump to, or 0 where there is no shortcut.
static DIRECT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// A shortcut leaves no mark on the thread, so it needs a `malloc` that calls no other entry point.
pub fn open_shortcuts() {
    let original = malloc::HOOK.0.original.load(Relaxed);
    if original == next(c"__libc_malloc") {
        DIRECT[0].store(original, Relaxed);
    }
    if !RETAINED.load(Relaxed) {
        DIRECT[1].store(free::HOOK.0.original.load(Relaxed), Relaxed);
    }
}

/// Defines `name`, which passes its hook and its frame on as two more arguments. The functions
/// that the C library builds on these, such as `strdup`, come through them.
macro_rules! interpose {
    ($($name:ident $text:literal $kind:ident $($shortcut:literal)?,)*) => {
        /// `dlsym` clears the message that `dlerror` has pending, so it must not wait for first use.
        pub fn resolve_all() {
            $(resolve(&$name::HOOK);)*
        }
    $(
        mod $name {
            use super::*;
            pub(super) static HOOK: NamedHook = NamedHook(Hook { kind: Kind::$kind, original: AtomicU64::new(0) }, $text);
        }

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() {
            extern "C" fn typed(a: u64, b: u64, c: u64, d: u64, hook: &NamedHook, frame: *const Frame) -> u64 {
                if hook.0.original.load(Relaxed) == 0 && resolve(hook).is_none() {
                    return 0;
                }
                around(Kind::$kind, hook.0.original.load(Relaxed), [a, b, c, d], frame)
            }
            naked_asm!(".cfi_startproc", $($shortcut,)? "2: /* {direct} */", "push rbp", ".cfi_def_cfa_offset 16", "lea r8, [rip + {hook}]", "mov r9, rsp",
                "call {typed}", "pop rbp", ".cfi_def_cfa_offset 8", "ret", ".cfi_endproc", direct = sym DIRECT, hook = sym $name::HOOK, typed = sym typed)
        }
    )*};
}

interpose! {
    // Most calls only count down to the next sample, and then go straight on.
    malloc c"malloc" Malloc "mov r11, [rip + {direct}]; test r11, r11; jz 2f
        mov rax, [rip + profpipe_thread@GOTTPOFF]; test rdi, rdi; jz 2f; cmp fs:[rax], rdi; jbe 2f
        sub fs:[rax], rdi; jmp r11",
    valloc c"valloc" Malloc,
    pvalloc c"pvalloc" Malloc,
    calloc c"calloc" Calloc,
    realloc c"realloc" Realloc,
    memalign c"memalign" Aligned,
    aligned_alloc c"aligned_alloc" Aligned,
    posix_memalign c"posix_memalign" PosixMemalign,
    free c"free" Free "mov r11, [rip + {direct} + 8]; test r11, r11; jz 2f; jmp r11",
}

/// An old `dlsym` allocates, and copes when that fails.
#[cold]
fn resolve(NamedHook(hook, name): &NamedHook) -> Option<()> {
    let nested = &sys::thread().nested;
    let before = Some(nested.replace(RESOLVING)).filter(|&before| before != RESOLVING)?;
    hook.original.store(next(name), Relaxed);
    nested.set(before);
    (hook.original.load(Relaxed) != 0).then_some(())
}

/// Another library may be loaded where this one was, so what is known of addresses is forgotten.
///
/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: u64) -> i32 {
    // SAFETY: that is the type of `dlclose`.
    let status =
        unsafe { core::mem::transmute::<u64, extern "C" fn(u64) -> i32>(next(c"dlclose")) }(handle);
    stacks::forget_rules();
    status
}

/// Where a patched entry point of the executable arrives, with its hook pushed. A compiler that saw
/// the allocator's code may count on registers that it does not use, so all are preserved.
#[unsafe(naked)]
pub extern "C" fn diverted() {
    extern "C" fn typed(a: u64, b: u64, c: u64, d: u64, hook: &Hook, frame: *const Frame) -> u64 {
        around(hook.kind, hook.original.load(Relaxed), [a, b, c, d], frame)
    }
    naked_asm!(
        ".cfi_startproc", ".cfi_def_cfa_offset 16",
        "push r8", "mov r8, [rsp + 8]", "mov [rsp + 8], rbp", "lea rbp, [rsp + 8]", ".cfi_def_cfa rbp, 16", ".cfi_offset rbp, -16",
        ".irp r, rdi,rsi,rdx,rcx,r9,r10,r11", "push \\r", ".endr",
        "and rsp, -16", "sub rsp, 256",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movaps [rsp + 16 * \\n], xmm\\n", ".endr",
        "mov r9, rbp", "call {typed}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movaps xmm\\n, [rsp + 16 * \\n]", ".endr",
        "lea rsp, [rbp - 64]",
        ".irp r, r11,r10,r9,rcx,rdx,rsi,rdi,r8,rbp", "pop \\r", ".endr",
        ".cfi_def_cfa rsp, 8", "ret", ".cfi_endproc",
        typed = sym typed,
    )
}

/// An exception can leave `operator new` without clearing the mark, so the mark counts only while
/// the frame that set it is still above us.
#[inline(always)]
fn is_nested(thread: &sys::Thread, frame: *const Frame) -> bool {
    match thread.nested.get() {
        0 => false,
        RESOLVING => true,
        outer if outer <= frame as u64 => false,
        outer => {
            // SAFETY: the mark is an address on this thread's stack, above the current frame.
            let still_there = unsafe { (*(outer as *const Frame)).return_address };
            still_there == thread.outer_return.get()
        }
    }
}

#[inline(always)]
fn around(kind: Kind, original: u64, [a, b, c, d]: [u64; 4], frame: *const Frame) -> u64 {
    // SAFETY: every entry point takes at most four integers, and ignores those it does not have.
    let original =
        unsafe { core::mem::transmute::<u64, extern "C" fn(u64, u64, u64, u64) -> u64>(original) };
    let (thread, retained) = (sys::thread(), RETAINED.load(Relaxed));
    if (kind == Kind::Free && !retained) || is_nested(thread, frame) {
        return original(a, b, c, d);
    }
    // The old block is taken out first: once it is freed, another thread may get its address.
    let frees = retained && matches!(kind, Kind::Free | Kind::Realloc | Kind::ReallocArray);
    let old = if frees { live::take(a) } else { None };
    thread.nested.set(frame as u64);
    // SAFETY: it is the entry point's live frame.
    thread.outer_return.set(unsafe { (*frame).return_address });
    let result = original(a, b, c, d);
    let (pointer, size) = match kind {
        Kind::Free => (0, 0),
        Kind::Malloc => (result, a),
        Kind::Aligned | Kind::Realloc => (result, b),
        Kind::Calloc => (result, a.saturating_mul(b)),
        Kind::ReallocArray => (result, b.saturating_mul(c)),
        Kind::PosixMemalign if result as i32 != 0 => (0, c),
        // SAFETY: on success it has stored the pointer there.
        Kind::PosixMemalign => (unsafe { *(a as *const u64) }, c),
        Kind::Strdup if result == 0 => (0, 0),
        Kind::Strdup => {
            // SAFETY: it returned a string.
            let copy = unsafe { CStr::from_ptr(result as *const c_char) };
            (result, copy.count_bytes() as u64 + 1)
        }
    };
    match old {
        Some(block) if pointer == 0 && size != 0 => _ = live::put(a, block),
        Some(block) => count_free(block),
        None => {}
    }
    if pointer != 0 && sampling::chooses(thread, size) {
        count_allocation(pointer, size, frame);
    }
    thread.nested.set(0);
    result
}

fn add(counters: &[AtomicU64; 2], size: u64) {
    let (objects, bytes) = sampling::weight(size);
    counters[0].fetch_add(objects, Relaxed);
    counters[1].fetch_add(bytes, Relaxed);
}

fn count_free(block: live::Block) {
    if let Some(stack) = shared().and_then(|shared| shared.stacks.get(block.stack() as usize)) {
        add(&stack.freed, block.size());
    }
}

#[inline(never)]
fn count_allocation(pointer: u64, size: u64, frame: *const Frame) {
    let Some(shared) = shared() else { return };
    let stack = stacks::current(shared, frame);
    add(&shared.stacks[stack as usize].allocated, size);
    // A block that is still there was freed in a way that we do not see.
    if let Some(stale) =
        RETAINED.load(Relaxed).then(|| live::put(pointer, live::Block::new(stack, size))).flatten()
    {
        count_free(stale);
    }
}
