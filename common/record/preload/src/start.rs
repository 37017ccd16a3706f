//! The constructor, which runs before any other code of the process.

use core::ffi::{CStr, c_char, c_int};

use crate::shared::machine::STUB_AREA_BYTES;
use crate::shared::{PATH_VARIABLE, Request, Shared};
use crate::sys::{
    self, AT_FDCWD, MADV_DONTDUMP, MAP_SHARED, O_RDWR, PROT_READ_WRITE, Syscall, syscall,
};
use crate::{bounds, interpose, last_walk, patch, process, restrictions, settings, trampoline};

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

fn map_shared_memory(path: &CStr) -> Option<&'static Shared> {
    let len = size_of::<Shared>() as u64;
    // SAFETY: the path ends with a zero. The new mapping replaces nothing, is never removed, and
    // holds only atomics.
    unsafe {
        let file = syscall(Syscall::Openat, [AT_FDCWD, path.as_ptr() as u64, O_RDWR]).ok()?;
        let mapped = syscall(Syscall::Mmap, [0, len, PROT_READ_WRITE, MAP_SHARED, file]);
        let _ = syscall(Syscall::Close, [file]);
        let address = mapped.ok()?;
        // The program's core file should not grow by our memory.
        let _ = syscall(Syscall::Madvise, [address, len, MADV_DONTDUMP]);
        (address as *const Shared).as_ref()
    }
}

/// Maps the shared memory, and keeps a gap between it and the libraries. Their stubs must be within
/// the reach of a jump, and the shared memory is too large to jump over.
fn map_beyond_gap(path: &CStr) -> Option<&'static Shared> {
    const GAP_BYTES: u64 = 16 * STUB_AREA_BYTES as u64;
    process::init()?;
    last_walk::init()?;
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

/// # Safety
/// Only the loader may call this, as the first constructor of the process.
unsafe extern "C" fn init(_: c_int, _: *const *const c_char, third_argument: *const *const c_char) {
    let environment = find_environment(third_argument);
    // The kernel puts the environment above the first frame. Under musl, an earlier constructor
    // may have moved it to the heap, and then this frame serves as the top.
    let here = &raw const environment as u64;
    bounds::set_main_stack((environment as u64).max(here));
    interpose::resolve_all();
    restrictions::resolve_all();
    // SAFETY: it is the process's environment.
    let path = unsafe { getenv(environment, PATH_VARIABLE) };
    if let Some(shared) = path.and_then(map_beyond_gap) {
        settings::adopt(shared);
        // SAFETY: there is only this thread so far, and it is in no allocator.
        unsafe { patch::fetch(shared, Request::Register, trampoline::address()) };
        interpose::enable_fast_paths();
    }
}

#[cfg_attr(preloaded, used, unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = init;

#[link(name = "c")]
unsafe extern "C" {
    static environ: *const *const c_char;
    safe fn abort() -> !;
}

#[cfg_attr(preloaded, panic_handler)]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `core` is compiled for unwinding, so it refers to this routine. Nothing here calls it.
#[cfg(preloaded)]
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality");
