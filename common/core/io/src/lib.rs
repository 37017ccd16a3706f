//! What every other crate needs to read, write and fail: errors with their place, text and binary
//! inputs, outputs, telling formats apart, and a sink for warnings.

mod binary;
#[cfg(unix)]
pub mod cache;
mod clashes;
pub mod cut_stacks;
mod error;
pub mod escape;
mod format;
mod input;
pub mod interrupt;
mod messages;
mod output;
mod readers;
mod replacement;
mod screen;
mod status;
mod stream_out;
mod text;
pub mod thread;

pub use binary::Bytes;
pub use clashes::protect_input;
pub use error::{Error, Launch, Place, Result, despite_closed_pipe};
pub use format::{Export, Format};
pub use input::{Arrival, Input, open_all};
pub use messages::{
    Severity, Sink, note, plural, set_sink, tool_name, track_progress, warn, warn_incomplete,
    warn_of_mark, with_progress,
};
pub use output::{Output, divert_stdout};
pub use screen::Screen;
pub use status::Status;
pub use stream_out::{Compression, StreamOut, feeds_pipeline};
pub use text::{Block, Text};
