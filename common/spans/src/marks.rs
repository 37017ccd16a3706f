//! Tells a recorder of the spans that are open, so that its samples get their labels.
//!
//! The bookkeeping of a span is done in a pause, in which allocations are not counted.

use std::cell::RefCell;

pub(crate) use system::Pause;

/// A span that the recorder has been told of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MarkId(u64);

struct Marked {
    id: MarkId,
    /// The pause in which it began.
    pause: Pause,
    /// Where its name begins in [`OpenMarks::names`].
    name: usize,
}

/// The open spans of a thread, of all its profilers. A recorder takes only spans that nest, so when
/// one ends before those inside it, they are begun again.
struct OpenMarks {
    spans: Vec<Marked>,
    names: String,
    begun: u64,
}

thread_local! {
    static OPEN: RefCell<OpenMarks> =
        const { RefCell::new(OpenMarks { spans: Vec::new(), names: String::new(), begun: 0 }) };
}

impl OpenMarks {
    fn begin(&mut self, id: MarkId, pause: Pause, name: &str) {
        self.spans.push(Marked { id, pause, name: self.names.len() });
        self.names.push_str(name);
        pause.begin_span(name);
    }

    fn end(&mut self, id: MarkId) -> Option<Pause> {
        let at = self.spans.iter().rposition(|it| it.id == id)?;
        self.spans[at..].iter().rev().for_each(|it| it.pause.end_span());
        let Marked { mut pause, name, .. } = self.spans.remove(at);
        let name_end = self.spans.get(at).map_or(self.names.len(), |it| it.name);
        self.names.drain(name..name_end);
        self.spans[at..].iter_mut().for_each(|it| it.name -= name_end - name);
        for inner in at..self.spans.len() {
            let end = self.spans.get(inner + 1).map_or(self.names.len(), |it| it.name);
            self.spans[inner].pause = pause;
            pause.begin_span(&self.names[self.spans[inner].name..end]);
            pause = Pause::start()?;
        }
        Some(pause)
    }
}

impl MarkId {
    /// Ends `pause` with a span. A thread that is ending has none.
    #[inline(never)]
    pub fn begin(pause: Pause, name: &str) -> Option<Self> {
        let begin = |open: &RefCell<OpenMarks>| {
            let open = &mut *open.borrow_mut();
            open.begun += 1;
            let id = Self(open.begun);
            open.begin(id, pause, name);
            id
        };
        OPEN.try_with(begin).inspect_err(|_| pause.resume()).ok()
    }

    /// Ends the span with a pause, which the caller resumes.
    #[inline(never)]
    pub fn end(self) -> Option<Pause> {
        OPEN.try_with(|open| open.borrow_mut().end(self)).ok()?
    }
}

/// The protocol is that of `profpipe_spans.h`.
#[cfg(target_os = "linux")]
mod system {
    use std::ffi::{CStr, c_char, c_int, c_void};
    use std::sync::LazyLock;

    type Mark = unsafe extern "C" fn(u32, *const u8, usize) -> u32;

    const PAUSED: u32 = u32::MAX;
    const RTLD_NOW: c_int = 2;

    unsafe extern "C" {
        fn getenv(name: *const c_char) -> *const c_char;
        fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Mark>;
        fn dlerror() -> *const c_char;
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
            let mark = dlsym(library, c"profpipe_mark_v1".as_ptr());
            if let Some(cause) = dlerror().as_ref().filter(|_| mark.is_none()) {
                let cause = CStr::from_ptr(cause).to_string_lossy();
                eprintln!("profpipe_spans: samples get no labels: {cause}");
            }
            mark
        }
    });

    /// The program may give up the right to reach its recorder before its first span.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static CONNECT: extern "C" fn() = {
        extern "C" fn connect() {
            super::unrecorded(|| ());
        }
        connect
    };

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
    pub struct Pause;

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
