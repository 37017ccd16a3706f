//! The released names of the items that exporters use, which now live in other crates.

#[doc(hidden)]
pub use profpipe_analysis::Thread;
#[doc(hidden)]
pub use profpipe_flags::Export;
#[doc(hidden)]
pub use profpipe_query::tracks::{Frame, FrameId, Track, Tracks};
