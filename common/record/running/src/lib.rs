//! Gives `profpipe_perf` what `/proc` knows of running processes: the files that they have mapped,
//! wherever those are, and their names and memory.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::path::{Path, PathBuf};

use profpipe_perf::{Pid, ProcessView, RunningProcesses, Task};
use profpipe_process::proc::{copy_memory, path_of_descriptor};
use profpipe_process::{CommandLines, TaskId};
use profpipe_stream::Program;

/// The processes of this machine.
pub struct ThisMachine(pub CommandLines);

fn process(Pid(pid): Pid) -> TaskId {
    TaskId(pid.cast_unsigned())
}

impl RunningProcesses for ThisMachine {
    fn view(&self, pid: Pid) -> Option<ProcessView> {
        let thread = process(pid).living_thread();
        Some(ProcessView {
            other_root: thread.other_root(),
            inner_pid: Pid(thread.ancestry()?.inner_id.0.cast_signed()),
            started: process(pid).started(),
            clock_offset: thread.monotonic_offset(),
        })
    }

    fn other_root(&self, pid: Pid) -> Option<PathBuf> {
        process(pid).living_thread().other_root()
    }

    fn is_running(&self, pid: Pid) -> bool {
        process(pid).is_running()
    }

    fn ways_to_file<'a>(
        &self,
        pid: Pid,
        address: u64,
        path: &'a Path,
    ) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        Box::new(process(pid).living_thread().ways_to_mapped_file(address, path))
    }

    fn way_to_folder(&self, folder: &File) -> PathBuf {
        path_of_descriptor(folder)
    }

    fn command_line(&self, pid: Pid) -> Option<Program> {
        (self.0 == CommandLines::Recorded).then(|| process(pid).living_thread().program(self.0))?
    }

    fn memory(&self, task: Task, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        copy_memory(TaskId(task.tid.cast_unsigned()), address, len, &mut bytes);
        bytes
    }
}
