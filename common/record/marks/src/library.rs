//! The library that a program loads under native-sample. It writes the [`log`](crate::log).

use core::ffi::{c_char, c_int, c_long, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32};

use crate::log::{Index, Ring, VARIABLE};
use crate::table::OpenSpans;

const READ_WRITE_CLOEXEC: c_int = 0o2_000_002;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const MADV_DONTDUMP: c_int = 16;
const CLOCK_MONOTONIC: c_int = 1;
const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
/// In place of the ring of a thread that could get none.
const NO_RING: *mut Ring = core::ptr::dangling_mut();

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
    fn getenv(name: *const c_char) -> *const c_char;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn close(file: c_int) -> c_int;
    fn mmap(
        at: *mut c_void,
        len: usize,
        prot: c_int,
        flags: c_int,
        file: c_int,
        offset: u64,
    ) -> *mut c_void;
    fn munmap(at: *mut c_void, len: usize) -> c_int;
    fn madvise(at: *mut c_void, len: usize, advice: c_int) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    safe fn pthread_key_create(key: &mut u32, at_end: extern "C" fn(*mut Ring)) -> c_int;
    safe fn pthread_getspecific(key: u32) -> *mut Ring;
    safe fn pthread_setspecific(key: u32, value: *mut Ring) -> c_int;
    fn __register_atfork(
        before: extern "C" fn(),
        parent: *const c_void,
        child: extern "C" fn(),
        library: *const c_void,
    ) -> c_int;
}

static INDEX: AtomicPtr<Index> = AtomicPtr::new(null_mut());
static AT_FORK: AtomicU32 = AtomicU32::new(0);
static RING_KEY: AtomicU32 = AtomicU32::new(0);
/// The program may change its environment, and close any descriptor.
static PATH: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];

/// Maps a `T` of the file, and leaves `errno` as it was.
fn map<T>(offset: u64) -> Option<*mut T> {
    // SAFETY: the path ends in a zero, the descriptor is our own, and the mapping is a new one.
    unsafe {
        let errno = *__errno_location();
        let file = open(PATH.as_ptr().cast(), READ_WRITE_CLOEXEC);
        let address = mmap(null_mut(), size_of::<T>(), PROT_READ_WRITE, MAP_SHARED, file, offset);
        madvise(address, size_of::<T>(), MADV_DONTDUMP);
        close(file);
        *__errno_location() = errno;
        (address.addr() != usize::MAX).then_some(address.cast())
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    // SAFETY: the name ends in a zero, and so does a value that is found.
    let path =
        unsafe { getenv(VARIABLE.as_ptr()).as_ref().map(|it| core::ffi::CStr::from_ptr(it)) };
    let bytes = path.iter().flat_map(|it| it.to_bytes()).take(PATH.len() - 1);
    PATH.iter().zip(bytes).for_each(|(place, &byte)| place.store(byte, Relaxed));
    let mut key = 0;
    let Some(index) = map::<Index>(0).filter(|_| pthread_key_create(&mut key, unmap) == 0) else {
        return;
    };
    RING_KEY.store(key, Relaxed);
    INDEX.store(index, Release);
    // SAFETY: the library is never unloaded, so the handler stays.
    unsafe { __register_atfork(before_fork, null(), in_child, null()) };
}

extern "C" fn unmap(ring: *mut Ring) {
    if ring != NO_RING {
        // SAFETY: the thread's key no longer has it, and no other thread ever had.
        unsafe { munmap(ring.cast(), size_of::<Ring>()) };
    }
}

/// The parent goes on logging, so its ring does not tell the child where the two were.
extern "C" fn before_fork() {
    let ring = Some(pthread_getspecific(RING_KEY.load(Relaxed))).filter(|&it| it != NO_RING);
    // SAFETY: it is null, or this thread's mapping.
    AT_FORK.store(ring.and_then(|it| unsafe { it.as_ref() }).map_or(0, |it| it.last().0), Relaxed);
}

/// A child goes on inside its parent's spans, with a ring of its own.
extern "C" fn in_child() {
    let (key, inherited) = (RING_KEY.load(Relaxed), pthread_getspecific(RING_KEY.load(Relaxed)));
    if inherited.is_null() || inherited == NO_RING {
        return;
    }
    let spans = OpenSpans(AT_FORK.load(Relaxed));
    pthread_setspecific(key, null_mut());
    unmap(inherited);
    if spans != OpenSpans::NONE {
        // SAFETY: there is no name.
        unsafe { profpipe_mark_v1(spans, null(), 0) };
    }
}

#[cold]
fn take_ring(index: &Index) -> *mut Ring {
    // SAFETY: the call takes no arguments.
    let thread = unsafe { syscall(SYS_GETTID) } as u32;
    let mut owners = index.owners.iter().take(index.capacity.load(Relaxed) as usize);
    let number = owners.position(|it| it.compare_exchange(0, thread, AcqRel, Relaxed).is_ok());
    let ring = number.and_then(|number| {
        index.taken.fetch_max(number as u32 + 1, Release);
        map(Ring::offset(number))
    });
    index.refused.fetch_add(ring.is_none().into(), Relaxed);
    pthread_setspecific(RING_KEY.load(Relaxed), ring.unwrap_or(NO_RING));
    ring.unwrap_or(NO_RING)
}

/// # Safety
/// `name` must be null, or point to `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn profpipe_mark_v1(spans: OpenSpans, name: *const u8, len: usize) -> OpenSpans {
    // SAFETY: it is null, or a mapping that stays.
    let Some(index) = (unsafe { INDEX.load(Acquire).as_ref() }) else { return OpenSpans::NONE };
    let known = pthread_getspecific(RING_KEY.load(Relaxed));
    let ring = if known.is_null() { take_ring(index) } else { known };
    if ring == NO_RING {
        return OpenSpans::NONE;
    }
    // SAFETY: the ring is mapped until its thread ends, and the caller vouches for the name.
    let (ring, name) =
        unsafe { (&*ring, name.as_ref().map(|_| core::slice::from_raw_parts(name, len))) };
    let (current, mut time) = (ring.last(), [0; 2]);
    let next = index.table.mark(current, spans, name);
    if next != current && next != OpenSpans::PAUSED {
        clock_gettime(CLOCK_MONOTONIC, &mut time);
        ring.push(time[0] * 1_000_000_000 + time[1], next);
    }
    current
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `core` is compiled for unwinding, so it refers to this routine. Nothing here calls it.
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality");
