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
//! [`Profiler::write_stream`] writes a profile for `span-stats` and the `pprof-` tools. Without the
//! default feature `stream`, that is left out, and with it nearly all dependencies.

mod distribution;
mod profiler;
mod report;
#[cfg(feature = "stream")]
pub mod stream;

pub use distribution::{Distribution, Point};
pub use profiler::{Clock, Monotonic, Profiler, Row, Span};
pub use report::{ReportLine, ReportUnit, escape, unescape};
