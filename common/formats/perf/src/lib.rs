//! The records of Linux's perf events, and the stacks in them.
//!
//! A recording goes through three stages, each of which can have a thread of its own:
//!
//! 1. [`PerfData`] reads perf.data in any of its forms, and hands on [`Record`]s in order of time.
//! 2. [`Stacks`] follows each process's mappings, unwinds stack copies, and turns each sample into
//!    frames. A frame is a place in an object's file, so it is the same in every process.
//! 3. [`Namer`] gives each distinct frame its functions and lines, once.
//!
//! A sampler takes the place of the first stage, through [`live`].

mod address_map;
mod attr;
mod batch;
mod cursor;
mod file;
mod frames;
mod host;
mod jit;
mod kernel;
pub mod live;
mod metadata;
mod naming;
mod naming_report;
mod objects;
mod processes;
mod record;
mod registers;
mod running;
mod runtimes;
mod sample;
mod stacks;
mod summary;
mod switch;
mod unwind;
mod walk;

pub use address_map::AddressMap;
pub use batch::{Batch, Entry, EntryKind, Origin, OriginId, Stage};
pub use file::{Handler, PerfData};
pub use frames::FrameId;
pub use host::{Host, check_is_mapped_file};
pub use metadata::{EventId, Metadata};
pub use naming::{Locations, Named, Namer};
pub use naming_report::Recorder;
pub use objects::{SymbolSources, Symbolize};
pub use record::{FileIdentity, Inheritance, Mmap, Mode, Pid, Protection, Record, Task};
pub use running::{ProcessView, RunningProcesses};
pub use stacks::Stacks;
pub use summary::Summary;
pub use switch::{Departure, SCHED_SWITCH, SchedSwitch};
