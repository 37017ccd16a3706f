//! Scoped timing. Calls, totals, minima and maxima are exact, percentiles are within 1%, and the
//! memory for a label is bounded however often it is measured.
//!
//! ```
//! use profpipe_spans::Profiler;
//!
//! let profiler = Profiler::new();
//! let answer = profiler.measure("request", || {
//!     let _parsing = profiler.span("parse");
//!     6 * 7
//! });
//! profiler.record("queued", std::time::Duration::from_micros(250));
//!
//! assert_eq!(answer, 42);
//! let labels: Vec<String> = profiler.snapshot().into_iter().map(|row| row.label).collect();
//! assert_eq!(labels, ["parse", "request", "queued"]);
//! print!("{}", profiler.report());
//! ```
//!
//! The attribute [`measure`] needs no profiler. [`collect`] gives one with the spans of all threads.
//!
//! ```
//! #[profpipe_spans::measure("parse")]
//! fn parse(text: &str) -> usize {
//!     text.len()
//! }
//!
//! std::thread::spawn(|| parse("one")).join().unwrap();
//! parse("two");
//! assert_eq!(profpipe_spans::collect().snapshot()[0].durations.calls(), 2);
//! ```
//!
//! Under `native-sample` and `native-alloc`, each span also gives its label to the samples inside it.
//!
//! [`Profiler::write_stream`] writes a profile for `span-stats` and the `pprof-` tools. Without the
//! default feature `stream`, that is left out, and with it nearly all dependencies.

mod distribution;
mod global;
mod marks;
mod profiler;
mod report;
mod state;
#[cfg(feature = "stream")]
pub mod stream;

pub use distribution::{Distribution, Point};
pub use global::{ThreadSpan, collect, measure_future, never, path_around, span};
pub use profiler::{Clock, Monotonic, Profiler, Row, Span};
pub use profpipe_spans_macros::measure;
pub use report::{ReportLine, ReportUnit, escape, unescape};
