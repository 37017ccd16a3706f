//! The library that `native-alloc` preloads into every process of the profiled program.
//!
//! This code runs inside `malloc`, so it cannot allocate or parse files. It only counts, and asks
//! the *recorder* (the `native-alloc` process) for everything else. The two talk through one block
//! of shared memory ([`shared`]), which also holds all the counts, so the profile survives a crash.
//! The library takes no lock: it cannot deadlock the program, and a fork is safe at any moment.
//!
//! # Start-up
//!
//! The constructor below maps the shared memory and sends the request `Register` ([`rpc`]). The
//! library's own `malloc`, `free` and so on shadow those of the C library ([`interpose`]).
//! Preloading does not reach an allocator that is linked into the executable, the other entry
//! points of a shared one, or a plugin that binds straight to the C library. So the library also
//! asks for jumps to write over those functions ([`patch`], [`trampoline`]). Either way, every call
//! arrives in [`track::track_call`]. A few functions that do not allocate are hooked in the same
//! way, to learn of `exec`, of `exit` and of new libraries ([`events`]).
//!
//! # How a stack is found
//!
//! Each hooked function begins by putting the frame pointer, `fp`, under its return address, and passes the address of
//! those two words on as an [`EntryFrame`](unwind::EntryFrame). The walk starts from there, so our
//! own frames are never unwound.
//!
//! The program need not have frame pointers, so the stack is unwound with the compiler's unwind
//! tables (`.eh_frame`). The library never reads those tables. For each return address that it has
//! not seen before, it sends the request `GetUnwindRule` and sleeps. The recorder finds the file
//! that is mapped there, looks the address up in the file's tables, and replies with one word, an
//! [`UnwindRule`](shared::UnwindRule). It holds a *frame id*, the recorder's number for that place
//! in that file, and says where the caller's registers are. The library caches the rule, so a warm
//! walk costs one cache lookup and one or two reads of the stack for each frame ([`unwind`]). No
//! read leaves readable memory ([`bounds`]), and the frames that a stack shares with the one before
//! it are not walked again ([`last_walk`]).
//!
//! Suppose that `main` calls `parse`, which calls `malloc(100)`:
//!
//! ```text
//! return address   its rule                         next step
//! in parse         frame 7, caller's sp = sp+32     sp += 32; read the next return address
//! in main          frame 4, caller's sp = fp+16     sp = fp+16; read the next return address
//! in _start        frame 1, outermost               stop
//! ```
//!
//! The frame ids `[7, 4, 1]` are hashed, and the hash is looked up in the shared table of stacks,
//! where it is inserted if it is new ([`stacks`]). That entry's counters gain one object and 100
//! bytes ([`count`]). The recorder later reads the table and turns frame ids into names and lines.
//!
//! # Options
//!
//! With `--retained`, `--peak`, `--temporary` or `--leaks`, each block's stack and size are
//! remembered by its address ([`live`]), so that `free` can credit the stack that allocated it. For
//! `--leaks`, a process waits at its end while the recorder reads its memory ([`moves`]).
//! With `--sample-bytes`, most calls only decrease a countdown and walk no stack ([`sampling`]).
#![no_std]

mod bounds;
mod count;
mod events;
mod interpose;
mod last_walk;
mod live;
#[cfg_attr(target_arch = "x86_64", path = "machine/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "machine/aarch64.rs")]
mod machine;
mod moves;
mod patch;
mod process;
mod rpc;
mod sampling;
mod shared;
mod stacks;
mod sys;
mod thread;
mod track;
mod trampoline;
mod unwind;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use shared::machine::STUB_AREA_BYTES;
use shared::{PATH_VARIABLE, Request, Shared};
use sys::{AT_FDCWD, MADV_DONTDUMP, MAP_SHARED, O_RDWR, PROT_READ_WRITE, Syscall, syscall};

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
// The settings are copied out of the shared memory, where other processes write to their cache
// line.
static OPTIONS: AtomicU32 = AtomicU32::new(0);
static SAMPLE_BYTES: AtomicU64 = AtomicU64::new(0);

/// The shared memory, or `None` before the constructor has run or if it could not be mapped.
fn shared() -> Option<&'static Shared> {
    // SAFETY: it is null, or a mapping of that size which is never removed and holds only atomics.
    unsafe { SHARED.load(Relaxed).as_ref() }
}

/// Whether one of the bits in [`shared::option`] is set.
#[inline(always)]
fn has_option(option: u32) -> bool {
    OPTIONS.load(Relaxed) & option != 0
}

/// Finds the value of the variable `name`.
///
/// # Safety
/// `environment` must be the array of strings that a process starts with.
unsafe fn getenv(environment: *const *const c_char, name: &str) -> Option<&'static CStr> {
    for index in 0.. {
        // SAFETY: the array ends with a null, where this returns, and each string with a zero.
        let variable = unsafe { CStr::from_ptr((*environment.add(index)).as_ref()?) };
        let after_name = variable.to_bytes_with_nul().strip_prefix(name.as_bytes());
        if let Some([b'=', value @ ..]) = after_name {
            return CStr::from_bytes_with_nul(value).ok();
        }
    }
    None
}

fn map_shared_memory(path: &CStr) -> Option<*mut Shared> {
    let len = size_of::<Shared>() as u64;
    // SAFETY: the path ends with a zero, and the new mapping replaces nothing.
    unsafe {
        let file = syscall(Syscall::Openat, [AT_FDCWD, path.as_ptr() as u64, O_RDWR]).ok()?;
        let mapped = syscall(Syscall::Mmap, [0, len, PROT_READ_WRITE, MAP_SHARED, file]);
        let _ = syscall(Syscall::Close, [file]);
        let address = mapped.ok()?;
        // The program's core file should not grow by our memory.
        let _ = syscall(Syscall::Madvise, [address, len, MADV_DONTDUMP]);
        Some(address as *mut Shared)
    }
}

/// Maps the shared memory, and keeps a gap between it and the libraries. Their stubs must be within
/// the reach of a jump, and the shared memory is too large to jump over.
fn map_beyond_gap(path: &CStr) -> Option<*mut Shared> {
    const GAP_BYTES: u64 = 16 * STUB_AREA_BYTES as u64;
    process::init()?;
    let gap = sys::map_private(GAP_BYTES)?;
    let shared = map_shared_memory(path);
    // SAFETY: nothing has used this mapping.
    let _ = unsafe { syscall(Syscall::Munmap, [gap, GAP_BYTES]) };
    shared
}

/// The environment of the process. glibc passes it to constructors, and has not set `environ` yet.
/// musl passes nothing, and has.
fn find_environment(third_argument: *const *const c_char) -> *const *const c_char {
    let is_glibc = sys::weak_symbol!("gnu_get_libc_version") != 0;
    // SAFETY: there is only one thread so far.
    if is_glibc { third_argument } else { unsafe { environ } }
}

/// Runs before any other code of the process.
unsafe extern "C" fn init(_: c_int, _: *const *const c_char, third_argument: *const *const c_char) {
    let environment = find_environment(third_argument);
    // The kernel puts the environment above the first frame. Under musl, an earlier constructor
    // may have moved it to the heap, and then this frame serves as the top.
    let here = &raw const environment as u64;
    bounds::set_main_stack((environment as u64).max(here));
    interpose::resolve_all();
    // SAFETY: it is the process's environment.
    let path = unsafe { getenv(environment, PATH_VARIABLE) };
    SHARED.store(path.and_then(map_beyond_gap).unwrap_or_default(), Relaxed);
    if let Some(shared) = shared() {
        OPTIONS.store(shared.options.load(Relaxed), Relaxed);
        SAMPLE_BYTES.store(shared.sample_bytes.load(Relaxed), Relaxed);
        rpc::fetch_patches(shared, Request::Register);
        interpose::enable_fast_paths();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = init;

#[link(name = "c")]
unsafe extern "C" {
    static environ: *const *const c_char;
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `core` is compiled for unwinding, so it refers to this routine. Nothing here calls it.
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality");
