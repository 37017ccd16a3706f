//! The cost of a span in the timing library, beside that of reading the clock twice.

use std::hint::black_box;
use std::time::Instant;

use profpipe_spans::Profiler;

fn nanos_each(mut work: impl FnMut()) -> f64 {
    let mut batch = |_| {
        let start = Instant::now();
        (0..1_000_000).for_each(|_| work());
        start.elapsed().as_secs_f64() * 1000.0
    };
    profpipe_stats::median(&(0..9).map(&mut batch).collect::<Vec<f64>>()).unwrap()
}

pub fn line() -> String {
    let profiler = Profiler::new();
    let ours = nanos_each(|| profiler.measure(black_box("parse.request"), || ()));
    let clock = nanos_each(|| _ = black_box([Instant::now(), Instant::now()]));
    assert_eq!(profiler.snapshot()[0].durations.calls(), 9_000_000);
    let global = nanos_each(|| drop(profpipe_spans::span(black_box("parse.request"))));
    format!(
        "a span: {ours:.0} ns, or {global:.0} ns with no profiler of one's own, where two readings of the system's clock take {clock:.0} ns; the target is 25 ns"
    )
}
