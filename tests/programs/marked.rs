//! A threaded program with spans, which the tests record. It writes its spans to standard output.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use profpipe_spans::{Profiler, measure};

fn work(blocks: usize, rounds: u64) {
    (0..blocks).for_each(|_| drop(black_box(Box::new([0_u8; 100]))));
    (0..rounds * 300_000).for_each(|it| _ = black_box(it));
}

struct Parser;

impl Parser {
    #[measure]
    fn parse(&self, depth: u32) -> u32 {
        work(1, 2);
        if depth > 0 { self.parse(depth - 1) + 1 } else { 0 }
    }
}

async fn pause() {
    let mut is_first = true;
    let poll = |_: &mut Context<'_>| {
        if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }
    };
    std::future::poll_fn(poll).await;
}

#[measure("fetch")]
async fn fetch<T: AsRef<str>>(
    text: T,
) -> Result<Box<dyn Send + ToString>, std::num::ParseIntError> {
    work(1, 1);
    pause().await;
    let number: u32 = text.as_ref().parse()?;
    Ok(Box::new(number))
}

fn main() -> std::io::Result<()> {
    let serve = || {
        let own = Profiler::new();
        for _ in 0..20 {
            own.measure("request", || {
                work(5, 3);
                Parser.parse(2)
            });
        }
    };
    std::thread::scope(|scope| {
        [scope.spawn(serve), scope.spawn(serve)].map(|it| it.join().is_ok())
    });
    let own = Profiler::new();
    let first = own.span("first");
    work(2, 0);
    let second = own.span("second");
    drop(first);
    work(4, 0);
    drop(second);
    // The future begins on this thread, waits while another span runs, and ends on another thread.
    let mut future = pin!(fetch("7"));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    assert!(!poll());
    let idle = profpipe_spans::span("idle");
    work(9, 0);
    std::thread::sleep(Duration::from_millis(200));
    drop(idle);
    assert!(std::thread::scope(|scope| scope.spawn(poll).join().is_ok_and(|is_ready| is_ready)));
    profpipe_spans::collect().write_stream(std::io::stdout())
}
