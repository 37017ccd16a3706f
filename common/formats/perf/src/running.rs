//! What a recorded process can tell of its code while it still runs.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use profpipe_stream::Program;

use crate::record::{Pid, Task};

/// How a process sees the machine.
pub struct ProcessView {
    /// Its root folder, if that is not ours, as in a container.
    pub other_root: Option<PathBuf>,
    /// The id by which it knows itself.
    pub inner_pid: Pid,
    /// When it was started.
    pub started: Option<SystemTime>,
    /// How far its monotonic clock is ahead of the kernel's, in nanoseconds.
    pub clock_offset: i64,
}

/// The processes of this machine. Each may have ended, and its id may have gone to another.
pub trait RunningProcesses: Send + Sync {
    /// `None` if it has ended.
    fn view(&self, pid: Pid) -> Option<ProcessView>;

    /// As in [`ProcessView`], and quicker.
    fn other_root(&self, pid: Pid) -> Option<PathBuf>;

    /// Whether it has not ended.
    fn is_running(&self, pid: Pid) -> bool;

    /// The paths that may lead to the file which it has mapped at `address` as `path`.
    fn ways_to_file<'a>(
        &self,
        pid: Pid,
        address: u64,
        path: &'a Path,
    ) -> Box<dyn Iterator<Item = PathBuf> + 'a>;

    /// A path to the open folder `folder`, which holds for as long as that is open.
    fn way_to_folder(&self, folder: &std::fs::File) -> PathBuf;

    /// What it runs, if the user has asked for command lines.
    fn command_line(&self, pid: Pid) -> Option<Program>;

    /// Up to `len` bytes of a thread's memory.
    fn memory(&self, task: Task, address: u64, len: usize) -> Vec<u8>;
}
