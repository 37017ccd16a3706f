//! The spans that need no [`Profiler`] of the caller's. Each thread has its own, and [`collect`] adds
//! them up.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::marks::{Pause, unrecorded};
use crate::profiler::{Open, State};
use crate::{Clock, Monotonic, Profiler};

static CLOCK: LazyLock<Monotonic> = LazyLock::new(Monotonic::default);
/// The spans of the threads that have ended, and those of each running one.
static THREADS: LazyLock<Mutex<(State, Vec<Shared>)>> = LazyLock::new(Mutex::default);

type Shared = Arc<Mutex<State>>;

struct Thread(Shared);

thread_local! {
    static THREAD: Thread = {
        let state = Shared::default();
        lock(&THREADS).1.push(state.clone());
        Thread(state)
    };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Thread {
    fn drop(&mut self) {
        unrecorded(|| {
            let (ended, running) = &mut *lock(&THREADS);
            running.retain(|it| !Arc::ptr_eq(it, &self.0));
            ended.merge(&lock(&self.0));
        });
    }
}

/// The spans that [`span`], [`measure_future`] and the attribute have ended so far, on all threads.
pub fn collect() -> Profiler {
    let all = Profiler::with_clock(CLOCK.clone());
    let ((ended, running), mut sum) = (&*lock(&THREADS), all.state.borrow_mut());
    sum.merge(ended);
    running.iter().for_each(|thread| sum.merge(&lock(thread)));
    drop(sum);
    all
}

/// A stretch of time in which a span is open on this thread.
struct Stretch {
    /// A thread that is ending has no spans.
    open: Option<Open>,
    pause: Option<Pause>,
    start: i64,
    on_one_thread: PhantomData<*const ()>,
}

impl Stretch {
    #[inline]
    fn begin(label: &str) -> Self {
        let pause = Pause::start();
        let open = THREAD.try_with(|thread| lock(&thread.0).open(label)).ok();
        let start = CLOCK.now();
        pause.into_iter().for_each(|it| it.begin_span(label));
        Self { open, pause, start, on_one_thread: PhantomData }
    }

    /// `count` gets the time of the end, and the self time.
    #[inline]
    fn end(&self, count: impl FnOnce(&mut State, Open, i64, u64)) {
        self.pause.into_iter().for_each(Pause::end_span);
        let end = CLOCK.now().max(self.start);
        if let Some(open) = self.open {
            let _ = THREAD.try_with(|thread| {
                let state = &mut *lock(&thread.0);
                let own = state.close(open, end.abs_diff(self.start));
                count(state, open, end, own);
            });
        }
        self.pause.into_iter().for_each(Pause::resume);
    }
}

/// An open span of this thread, which ends when it is dropped.
#[must_use = "the span ends as soon as this is dropped"]
pub struct ThreadSpan(Stretch);

impl Drop for ThreadSpan {
    #[inline]
    fn drop(&mut self) {
        self.0
            .end(|state, open, end, own| state.record(open.path, end.abs_diff(self.0.start), own));
    }
}

/// Opens a span inside the one that this thread has open.
#[inline]
pub fn span(label: &str) -> ThreadSpan {
    ThreadSpan(Stretch::begin(label))
}

/// A future that has been polled, and has not ended.
struct Wait<'a> {
    label: &'a str,
    start: Option<i64>,
    /// The self time of its polls so far.
    own: u64,
}

/// One poll. It also ends if the future panics.
struct Poll<'a, 'b>(Stretch, &'a mut Wait<'b>);

impl Drop for Poll<'_, '_> {
    fn drop(&mut self) {
        let Self(stretch, wait) = self;
        wait.start.get_or_insert(stretch.start);
        stretch.end(|_, _, _, own| wait.own += own);
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Some(start) = self.start else { return };
        let nanos = CLOCK.now().max(start).abs_diff(start);
        let record =
            |thread: &Thread| lock(&thread.0).record_here(self.label, nanos, self.own.min(nanos));
        let _ = unrecorded(|| THREAD.try_with(record));
    }
}

/// Runs `future` in a span. The span is open only while the future is polled, on whichever thread.
/// Its duration is the whole wait, from the first poll until the future is ready or is dropped.
pub async fn measure_future<F: Future>(label: &str, future: F) -> F::Output {
    let (mut wait, mut future) = (Wait { label, start: None, own: 0 }, pin!(future));
    poll_fn(|context| {
        let _poll = Poll(Stretch::begin(label), &mut wait);
        future.as_mut().poll(context)
    })
    .await
}

/// The path of the function in which `closure` is written.
#[doc(hidden)]
#[inline]
pub fn path_around<F>(_closure: F) -> &'static str {
    const CLOSURE: &str = "::{{closure}}";
    let path = std::any::type_name::<F>();
    let path = path.strip_suffix(CLOSURE).unwrap_or(path);
    // The body of an async function is a closure too.
    path.strip_suffix(CLOSURE).unwrap_or(path)
}
