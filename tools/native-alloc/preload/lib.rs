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
//! Preloading cannot shadow an allocator that is linked into the executable, so the reply to
//! `Register` lists jumps to write over that allocator's entry points ([`patch`]). Either way,
//! every call arrives in [`track::track_call`].
//!
//! # How a stack is found
//!
//! The program need not have frame pointers, so the stack is unwound with the compiler's unwind
//! tables (`.eh_frame`). The library never reads those tables. For each return address that it has
//! not seen before, it sends the request `GetUnwindRule` and sleeps. The recorder finds the file
//! that is mapped there, looks the address up in the file's tables, and replies with one word, an
//! [`UnwindRule`](shared::UnwindRule). It holds a *frame id*, the recorder's number for that place
//! in that file, and says where the caller's registers are. The library caches the rule, so a warm
//! walk costs one cache lookup and one or two reads of the stack for each frame ([`unwind`]).
//!
//! Suppose that `main` calls `parse`, which calls `malloc(100)`:
//!
//! ```text
//! return address   its rule                         next step
//! in parse         frame 7, caller's rsp = rsp+32   rsp += 32; read the word below rsp
//! in main          frame 4, caller's rsp = rbp+16   rsp = rbp+16; read the word below rsp
//! in _start        frame 1, outermost               stop
//! ```
//!
//! The frame ids `[7, 4, 1]` are hashed, and the hash is looked up in the shared table of stacks,
//! where it is inserted if it is new ([`stacks`]). That entry's counters gain one object and 100
//! bytes. The recorder later reads the table and turns frame ids into names, files and lines.
//!
//! # Options
//!
//! With `--retained`, each block's stack and size are remembered by its address ([`live`]), so that
//! `free` can credit the stack that allocated it. With `--sample-bytes`, most calls only decrease a
//! countdown and walk no stack ([`sampling`]).
#![no_std]

mod interpose;
mod live;
mod patch;
mod rpc;
mod sampling;
mod shared;
mod stacks;
mod sys;
mod thread;
mod track;
mod unwind;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use shared::{PATH_VARIABLE, Shared};
use sys::{MADV_DONTDUMP, MAP_SHARED, O_RDWR, PROT_READ_WRITE, Syscall, syscall};

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
// The settings are copied out of the shared memory, where other processes write to their cache
// line.
static RETAINED: AtomicBool = AtomicBool::new(false);
static SAMPLE_BYTES: AtomicU64 = AtomicU64::new(0);

/// The shared memory, or `None` before the constructor has run or if it could not be mapped.
fn shared() -> Option<&'static Shared> {
    // SAFETY: it is null, or a mapping of that size which is never removed and holds only atomics.
    unsafe { SHARED.load(Relaxed).as_ref() }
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
        let file = syscall(Syscall::Open, [path.as_ptr() as u64, O_RDWR]).ok()?;
        let mapped = syscall(Syscall::Mmap, [0, len, PROT_READ_WRITE, MAP_SHARED, file]);
        let _ = syscall(Syscall::Close, [file]);
        let address = mapped.ok()?;
        // The program's core file should not grow by our memory.
        let _ = syscall(Syscall::Madvise, [address, len, MADV_DONTDUMP]);
        Some(address as *mut Shared)
    }
}

/// Runs before any other code of the process. The C library has not set `environ` yet, but the
/// loader passes the environment to constructors.
unsafe extern "C" fn init(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    interpose::resolve_all();
    // SAFETY: the loader passes the process's environment.
    let path = unsafe { getenv(environment, PATH_VARIABLE) };
    SHARED.store(path.and_then(map_shared_memory).unwrap_or_default(), Relaxed);
    if let Some(shared) = shared() {
        RETAINED.store(shared.retained.load(Relaxed) != 0, Relaxed);
        SAMPLE_BYTES.store(shared.sample_bytes.load(Relaxed), Relaxed);
        interpose::enable_fast_paths();
        rpc::register(shared);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = init;

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `core` is compiled for unwinding, so it refers to this routine. Nothing here calls it.
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality");
