//! The library that `native-alloc` preloads. It counts, and leaves all that needs files or a heap
//! to the recorder, which it asks through shared memory. It takes no lock, so it cannot deadlock
//! the program, and a fork at any moment leaves it whole.
#![no_std]

mod entry;
mod live;
mod mail;
mod sampling;
mod shared;
mod stacks;
mod sys;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use shared::{PATH_VARIABLE, Shared};
use sys::{Call, READ_WRITE, syscall};

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
/// Copies of the settings, away from the words that other processes write.
static RETAINED: AtomicBool = AtomicBool::new(false);
static SAMPLE_BYTES: AtomicU64 = AtomicU64::new(0);

fn shared() -> Option<&'static Shared> {
    // SAFETY: it is null, or a mapping of that size which is never removed and holds only atomics.
    unsafe { SHARED.load(Relaxed).as_ref() }
}

/// # Safety
/// `environment` must be the array of strings that a process starts with.
unsafe fn map_shared(environment: *const *const c_char) -> Option<*mut Shared> {
    // SAFETY: the array ends with a null, and each string with a zero.
    let variables = (0..).map_while(|index| unsafe {
        (*environment.add(index)).as_ref().map(|text| CStr::from_ptr(text))
    });
    let path = variables.into_iter().find_map(|text| {
        text.to_bytes().strip_prefix(PATH_VARIABLE.as_bytes())?.strip_prefix(b"=")
    })?;
    // SAFETY: the path ends with a zero, and the new mapping replaces nothing.
    unsafe {
        let file = syscall(Call::Open, [path.as_ptr() as u64, 2]).ok()?;
        let mapped = syscall(Call::Mmap, [0, size_of::<Shared>() as u64, READ_WRITE, 1, file]);
        let _ = syscall(Call::Close, [file]);
        // MADV_DONTDUMP: a core file should not grow by it.
        let _ = syscall(Call::Madvise, [mapped.ok()?, size_of::<Shared>() as u64, 16]);
        mapped.ok().map(|address| address as *mut Shared)
    }
}

/// The C library has not set `environ` yet, but the loader passes it to constructors.
unsafe extern "C" fn start(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    entry::resolve_all();
    // SAFETY: the loader passes the process's environment.
    SHARED.store(unsafe { map_shared(environment) }.unwrap_or_default(), Relaxed);
    if let Some(shared) = shared() {
        RETAINED.store(shared.retained.load(Relaxed) != 0, Relaxed);
        SAMPLE_BYTES.store(shared.sample_bytes.load(Relaxed), Relaxed);
        entry::open_shortcuts();
        mail::hello(shared);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = start;

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `core` is compiled for unwinding, and names a routine that nothing here calls.
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality");
