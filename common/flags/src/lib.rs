//! The flags that several tools share, each with the few lines that act on it.
//!
//! This is the lower half of the command-line layer. Tools reach it through `profpipe-cli`, which
//! is also the only place where its items are stable.

mod counts;
mod inputs;
mod outputs;
mod reports;
mod timeline;
mod values;

pub use counts::CountFlags;
pub use inputs::Inputs;
pub use outputs::{OutputPath, StreamOutput};
pub use reports::{Export, Report};
pub use timeline::TimelineFlag;
pub use values::{row_limit, thread_count};
