//! What importers and exporters share: the stream being written, call trees, and stacks by thread.

mod import;
mod tracks;
mod tree;

pub use import::{Import, Thread};
pub use tracks::{Export, Frame, FrameId, Track, Tracks};
pub use tree::{CallId, CallTree};
