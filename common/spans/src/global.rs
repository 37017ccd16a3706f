//! The spans that need no [`Profiler`] of the caller's. Each thread has its own, and [`collect`] adds
//! them up.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{self, Context};

use crate::marks::{MarkId, Pause, unrecorded};
use crate::state::{Ended, SpanId, State};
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
    id: Option<SpanId>,
    mark: Option<MarkId>,
    on_one_thread: PhantomData<*const ()>,
}

impl Stretch {
    #[inline]
    fn begin(label: &str) -> Self {
        let pause = Pause::start();
        let id = THREAD.try_with(|thread| lock(&thread.0).open(label, || CLOCK.now())).ok();
        Self { id, mark: pause.and_then(|it| MarkId::begin(it, label)), on_one_thread: PhantomData }
    }

    /// `count` gets the time of the end too.
    #[inline]
    fn end(&self, count: impl FnOnce(&mut State, Ended, i64)) {
        let pause = self.mark.and_then(MarkId::end);
        let end = CLOCK.now();
        let _ = THREAD.try_with(|thread| {
            let state = &mut *lock(&thread.0);
            if let Some(ended) = self.id.and_then(|id| state.close(id, end)) {
                count(state, ended, end);
            }
        });
        pause.into_iter().for_each(Pause::resume);
    }
}

/// An open span of this thread, which ends when it is dropped.
#[must_use = "the span ends as soon as this is dropped"]
pub struct ThreadSpan(Stretch);

impl Drop for ThreadSpan {
    #[inline]
    fn drop(&mut self) {
        self.0.end(|state, Ended { path, nanos, own }, _| state.record(path, nanos, own));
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
        stretch.end(|_, Ended { nanos, own, .. }, end| {
            wait.start.get_or_insert(end.saturating_sub_unsigned(nanos));
            wait.own += own;
        });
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

pin_project_lite::pin_project! {
    /// An `async fn` would hold the future twice, which doubles its size at each level of nesting.
    struct Measured<'a, F> {
        #[pin]
        future: F,
        wait: Option<Wait<'a>>,
    }
}

impl<F: Future> Future for Measured<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> task::Poll<F::Output> {
        let this = self.project();
        let poll = this.wait.as_mut().map(|wait| Poll(Stretch::begin(wait.label), wait));
        let output = this.future.poll(context);
        drop(poll);
        this.wait.take_if(|_| output.is_ready());
        output
    }
}

/// Runs `future` in a span. The span is open only while the future is polled, on whichever thread.
/// Its duration is the whole wait, from the first poll until the future is ready or is dropped.
pub fn measure_future<F: Future>(label: &str, future: F) -> impl Future<Output = F::Output> {
    Measured { future, wait: Some(Wait { label, start: None, own: 0 }) }
}

/// What the attribute returns in code that never runs, to give an async block its type.
#[doc(hidden)]
pub fn never<T>() -> T {
    unreachable!()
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
