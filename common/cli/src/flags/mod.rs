//! The flags that several tools share, each with the few lines that act on it.

#[cfg(unix)]
mod bench;
#[cfg(unix)]
mod command_lines;
mod counts;
mod heap;
mod inputs;
mod outputs;
mod reports;
mod series;
mod source_path;
mod style;
mod timeline;
mod values;
mod verdict;
mod wasm;

#[cfg(unix)]
pub use bench::BenchFlags;
#[cfg(unix)]
pub use command_lines::CommandLinesFlag;
pub use counts::CountFlags;
pub use heap::HeapFlags;
pub use inputs::Inputs;
pub use outputs::{OutputPath, StreamOutput};
pub use reports::{Export, Report};
pub use series::{SeriesFlags, SeriesReading};
pub use source_path::SourcePathFlag;
pub use style::StyleFlags;
pub use timeline::TimelineFlag;
pub use values::{row_limit, thread_count};
pub use verdict::VerdictFlags;
pub use wasm::{GrantFlags, NodeFlag, WasmFlags};
