//! The `malloc` family that shadows the C library's.
//!
//! Functions that the C library builds on these, such as `strdup`, are counted through them.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::call::call_with;
use crate::machine::{Entry, entry_point};
use crate::settings::has_option;
use crate::shared::{Signature, option};
use crate::thread::{self, IN_DLSYM};
use crate::track::track_call;
use crate::unwind;

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> u64;
    safe fn dlerror() -> *const c_char;
}

/// The address of the definition of `name` that the program would have used without us, or 0.
#[cold]
fn next_definition(name: &CStr) -> u64 {
    const RTLD_NEXT: isize = -1;
    // SAFETY: the name ends with a zero.
    let address = unsafe { dlsym(RTLD_NEXT, name.as_ptr()) };
    if address == 0 {
        // The message is not for the program.
        dlerror();
    }
    address
}

/// A function that we shadow.
pub struct Interposed {
    /// The address of the code that does the real work.
    original: AtomicU64,
    name: &'static CStr,
}

impl Interposed {
    pub const fn new(name: &'static CStr) -> Self {
        Self { original: AtomicU64::new(0), name }
    }

    /// The address of the original, which is looked up if need be.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        if self.original() == 0 {
            self.resolve();
        }
        self.original()
    }

    #[inline(always)]
    fn original(&self) -> u64 {
        self.original.load(Relaxed)
    }

    /// Looks up the original function, and returns whether it was found. An old `dlsym` allocates
    /// and so comes back here. That inner lookup fails, which `dlsym` copes with.
    #[cold]
    fn resolve(&self) -> bool {
        let outer_frame = &thread::current().outer_frame;
        let saved = outer_frame.replace(IN_DLSYM);
        if saved == IN_DLSYM {
            return false;
        }
        self.original.store(next_definition(self.name), Relaxed);
        outer_frame.set(saved);
        self.original() != 0
    }
}

/// The originals that the fast paths jump to. A fast path is off while its address is 0.
static FAST_MALLOC: AtomicU64 = AtomicU64::new(0);
static FAST_FREE: AtomicU64 = AtomicU64::new(0);

/// Lets calls that need no counting jump straight to the original.
pub fn enable_fast_paths() {
    // A fast path does not note that the thread is inside the allocator. So it needs a `malloc`
    // that calls no other entry point, and only glibc's is known to be one.
    let is_glibcs = next_definition(c"malloc") == next_definition(c"__libc_malloc");
    // With `--temporary`, an allocation matters even if it is not sampled.
    if is_glibcs && !has_option(option::TEMPORARY) {
        FAST_MALLOC.store(malloc::FUNCTION.original(), Relaxed);
    }
    if !has_option(option::FOLLOW_FREES) {
        FAST_FREE.store(free::FUNCTION.original(), Relaxed);
    }
}

/// Exports each function. It may name a fast path, which jumps to the original with no tracking:
/// `counting_down` until the next sample is due, and `passing_on` always.
///
/// The entry point is assembly because the unwinder must start from the caller's exact registers.
/// It builds an `EntryFrame` on the stack:
///
/// ```text
///         | the caller's frame |
/// sp + 8  | return address     |
/// sp      | the caller's fp    |  <- the EntryFrame
/// ```
macro_rules! interpose {
    ($($name:ident($symbol:literal, $signature:ident) $($fast:ident($target:ident))?;)*) => {
        /// Looks up every original now. Doing so on first use could change the program, because
        /// `dlsym` clears the message that `dlerror` has pending.
        pub fn resolve_all() {
            $($name::FUNCTION.resolve();)*
        }

        /// Notes that the function at `entry_point` is patched, and that its own code now begins at
        /// `moved_to`. A call that is counted here then does not go through the patch as well.
        ///
        /// # Safety
        /// The code at `moved_to` must do what that function did.
        pub unsafe fn bypass_patch(entry_point: u64, moved_to: u64) {
            $(let _ = $name::FUNCTION.original.compare_exchange(entry_point, moved_to, Relaxed, Relaxed);)*
        }
    $(
        mod $name {
            use super::*;
            pub(super) static FUNCTION: Interposed = Interposed::new($symbol);
        }

        #[unsafe(naked)]
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn handler(
                arg0: u64,
                arg1: u64,
                arg2: u64,
                arg3: u64,
                function: &Interposed,
                entry: Entry,
            ) -> u64 {
                if function.original() == 0 && !function.resolve() {
                    return 0;
                }
                let args = [arg0, arg1, arg2, arg3];
                let signature = Signature::$signature;
                // SAFETY: it is the function of this name, and the program has passed these for it.
                unsafe { track_call(signature, args, entry, || call_with(function.original(), [arg0, arg1, arg2, arg3, 0, 0])) }
            }
            entry_point!($name::FUNCTION, handler $(, $fast($target))?)
        }
    )*};
}

interpose! {
    malloc(c"malloc", Malloc) counting_down(FAST_MALLOC);
    valloc(c"valloc", Malloc);
    pvalloc(c"pvalloc", Malloc);
    calloc(c"calloc", Calloc);
    realloc(c"realloc", Realloc);
    memalign(c"memalign", Aligned);
    aligned_alloc(c"aligned_alloc", Aligned);
    posix_memalign(c"posix_memalign", PosixMemalign);
    free(c"free", Free) passing_on(FAST_FREE);
}

/// Closes a library and clears the unwind rules, since another library may be loaded in its place.
///
/// # Safety
/// `handle` must be valid for the C library's `dlclose`.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn dlclose(handle: u64) -> i32 {
    // SAFETY: that is the type of `dlclose`.
    let original =
        unsafe { transmute::<u64, extern "C" fn(u64) -> i32>(next_definition(c"dlclose")) };
    let status = original(handle);
    unwind::clear_cache();
    status
}
