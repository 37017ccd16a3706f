//! Tells a recorder of the spans that are open, so that its samples get their labels.
//!
//! The bookkeeping of a span is done in a pause, in which allocations are not counted.

pub(crate) use system::Pause;

/// The protocol is that of `profpipe_spans.h`.
#[cfg(target_os = "linux")]
mod system {
    use std::ffi::{c_char, c_int, c_void};
    use std::sync::LazyLock;

    type Mark = unsafe extern "C" fn(u32, *const u8, usize) -> u32;

    const PAUSED: u32 = u32::MAX;
    const RTLD_NOW: c_int = 2;

    unsafe extern "C" {
        fn getenv(name: *const c_char) -> *const c_char;
        fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Mark>;
    }

    /// A static program can load no library.
    static RECORDER: LazyLock<Option<Mark>> = LazyLock::new(|| {
        if cfg!(target_feature = "crt-static") {
            return None;
        }
        // SAFETY: the texts end in zeros, and a function of that name has that type.
        unsafe {
            let path = Some(getenv(c"PROFPIPE_SPANS".as_ptr())).filter(|it| !it.is_null())?;
            let library =
                if *path == b'/' as c_char { dlopen(path, RTLD_NOW) } else { std::ptr::null_mut() };
            dlsym(library, c"profpipe_mark_v1".as_ptr())
        }
    });

    /// It remembers the spans that were open before it.
    #[derive(Clone, Copy)]
    pub struct Pause(Mark, u32);

    impl Pause {
        /// `None` if there is no recorder.
        #[inline]
        pub fn start() -> Option<Self> {
            RECORDER.map(|mark| Self(mark, Self(mark, 0).set(PAUSED, None)))
        }

        fn set(self, spans: u32, name: Option<&str>) -> u32 {
            let (name, len) = name.map_or((std::ptr::null(), 0), |it| (it.as_ptr(), it.len()));
            // SAFETY: the name is null, or has that length.
            unsafe { self.0(spans, name, len) }
        }

        /// Ends the pause with a span.
        pub fn begin_span(self, name: &str) {
            self.set(self.1, Some(name));
        }

        /// Ends that span with a second pause.
        pub fn end_span(self) {
            self.set(PAUSED, None);
        }

        /// Goes on in the spans from before.
        pub fn resume(self) {
            self.set(self.1, None);
        }
    }
}

#[cfg(all(target_family = "wasm", feature = "wasm-imports"))]
mod system {
    #[link(wasm_import_module = "profpipe")]
    unsafe extern "C" {
        fn span_begin(name: *const u8, len: usize);
        safe fn span_end();
        safe fn span_pause();
        safe fn span_resume();
    }

    #[derive(Clone, Copy)]
    pub struct Pause;

    impl Pause {
        pub fn start() -> Option<Self> {
            span_pause();
            Some(Self)
        }

        pub fn begin_span(self, name: &str) {
            // SAFETY: the name has that length.
            unsafe { span_begin(name.as_ptr(), name.len()) }
        }

        pub fn end_span(self) {
            span_end();
            span_pause();
        }

        pub fn resume(self) {
            span_resume();
        }
    }
}

#[cfg(not(any(target_os = "linux", all(target_family = "wasm", feature = "wasm-imports"))))]
mod system {
    #[derive(Clone, Copy)]
    pub enum Pause {}

    impl Pause {
        pub fn start() -> Option<Self> {
            None
        }

        pub fn begin_span(self, _: &str) {}

        pub fn end_span(self) {}

        pub fn resume(self) {}
    }
}

/// Runs `work` in a pause.
pub(crate) fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let pause = Pause::start();
    let result = work();
    pause.into_iter().for_each(Pause::resume);
    result
}
