//! The flags of the allocation recorders.

use std::time::Duration;

use profpipe_heap::{FunctionArg, HeapSettings};
use profpipe_stream::parse;

/// The flags that both allocation recorders have.
#[derive(Clone, Debug, clap::Args)]
pub struct HeapFlags {
    /// Also record what is still allocated at the end: inuse_objects and inuse_space
    #[arg(long)]
    retained: bool,
    /// Write samples for each interval of TIME, such as 100ms, with a time label
    #[arg(long, value_name = "TIME", value_parser = parse::interval)]
    timeline: Option<Duration>,
    /// Also record what was allocated when the heap was largest: peak_objects and peak_space
    #[arg(long)]
    peak: bool,
    /// Also record the blocks that are freed right after their allocation: temp_objects and temp_space
    #[arg(long)]
    temporary: bool,
    /// This function allocates too; parameter N, from 0, is the size [default N: 0]
    #[arg(long, value_name = "NAME[:N]")]
    alloc_fn: Vec<FunctionArg>,
    /// This function frees too; parameter N is the pointer
    #[arg(long, value_name = "NAME[:N]")]
    free_fn: Vec<FunctionArg>,
    /// Keep the frames of runtimes and standard libraries at the leaf end of each stack
    #[arg(long)]
    keep_allocator_frames: bool,
}

impl HeapFlags {
    /// What they ask for.
    pub fn settings(&self) -> HeapSettings {
        HeapSettings {
            retained: self.retained,
            peak: self.peak,
            temporary: self.temporary,
            leaks: false,
            timeline: self.timeline,
            alloc_fn: self.alloc_fn.clone(),
            free_fn: self.free_fn.clone(),
            keep_allocator_frames: self.keep_allocator_frames,
        }
    }
}
