//! Reads the file that `agent/sampler.cjs` writes for each thread. Each line is a [`Record`] in
//! JSON, but the line after a `chunk` is V8's profile. The thread may be killed at any byte.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use profpipe_classify::file_name;
use profpipe_io::{Error, Result};
use profpipe_process::TaskId;
use profpipe_process::node_preload::Preload;
use profpipe_stream::{Program, Thread};
use serde::Deserialize;

use crate::collector::Collector;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Record {
    Thread {
        tid: String,
        takes_snapshot: bool,
        executable: String,
        /// It is empty unless the user has asked for it.
        command: String,
    },
    /// Its times are in milliseconds since 1970.
    Chunk {
        name: String,
        since: u64,
        until: u64,
    },
    /// The CPU time of the whole process so far.
    CpuMicros(u64),
    /// A worker of this thread has started.
    Worker(u64),
    /// The thread is writing its last samples, or a heap snapshot.
    Ending,
    End,
}

/// A thread's file, which is named `START-PID-THREAD.thread`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadFile {
    name: OsString,
    pub pid: TaskId,
    /// Node's `threadId`, which is 0 for the main thread.
    pub thread_id: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Recording,
    Ending,
    Ended,
}

/// What a thread's file says besides its samples.
#[derive(Default)]
pub struct Summary {
    pub thread: Thread,
    pub progress: Progress,
    /// How long after the start of the recording its samples end, if it has any.
    pub saved_until: Option<Duration>,
    pub process_cpu: Duration,
    pub workers: Vec<u64>,
    pub takes_snapshot: bool,
}

/// The threads so far, in the order in which they started.
pub fn list(preload: &Preload) -> io::Result<Vec<ThreadFile>> {
    let parse = |name: OsString| {
        let mut numbers = name.to_str()?.strip_suffix(".thread")?.split('-').skip(1);
        let (pid, thread_id) =
            (TaskId(numbers.next()?.parse().ok()?), numbers.next()?.parse().ok()?);
        Some(ThreadFile { name, pid, thread_id })
    };
    let mut files = Vec::new();
    for entry in fs::read_dir(preload.records())? {
        files.extend(parse(entry?.file_name()));
    }
    files.sort();
    Ok(files)
}

/// False at the end of the file, and for a line that was cut.
fn read_line(reader: &mut BufReader<File>, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    reader.read_until(b'\n', line).map(|_| line.ends_with(b"\n"))
}

impl ThreadFile {
    /// Looks only at the last line.
    pub fn progress(&self, preload: &Preload) -> io::Result<Progress> {
        let file = preload.open_record(&self.name)?;
        let mut tail = [0; 16];
        let start = file.metadata()?.len().saturating_sub(tail.len() as u64);
        let len = file.read_at(&mut tail, start)?;
        Ok(match &tail[..len] {
            tail if tail.ends_with(b"\"end\"\n") => Progress::Ended,
            tail if tail.ends_with(b"}\n") => Progress::Recording,
            _ => Progress::Ending,
        })
    }

    /// Writes the thread's samples. The recording began at `origin`, which is a time since 1970.
    pub fn collect(
        &self,
        preload: &Preload,
        origin: Duration,
        collector: &mut Collector,
    ) -> Result<Summary> {
        let mut reader = BufReader::new(preload.open_record(&self.name)?);
        let (mut summary, mut program) = (Summary::default(), Program::default());
        summary.thread.pid = self.pid.to_string();
        summary.thread.name = if self.thread_id == 0 { "node" } else { "worker" }.to_owned();
        let (mut samples, mut line) = (collector.no_samples(), Vec::new());
        let since_origin = |millis: u64| Duration::from_millis(millis).saturating_sub(origin);
        while read_line(&mut reader, &mut line)? {
            let record = serde_json::from_slice(&line).map_err(|error| {
                Error::new(format!("the records of process {} are damaged: {error}", self.pid))
            })?;
            match record {
                Record::Thread { tid, takes_snapshot, executable, command } => {
                    program = Program { name: file_name(&executable).to_owned(), command };
                    (summary.thread.tid, summary.takes_snapshot) = (tid, takes_snapshot);
                }
                Record::Chunk { name, since, until } => {
                    if !read_line(&mut reader, &mut line)? {
                        break;
                    }
                    collector.add(&mut samples, std::mem::take(&mut line), since_origin(since))?;
                    summary.saved_until = Some(since_origin(until));
                    if !name.is_empty() {
                        summary.thread.name = name;
                    }
                }
                Record::CpuMicros(micros) => summary.process_cpu = Duration::from_micros(micros),
                Record::Worker(id) => summary.workers.push(id),
                Record::Ending => summary.progress = Progress::Ending,
                Record::End => summary.progress = Progress::Ended,
            }
        }
        collector.write(&samples, &summary.thread, &program).map(|()| summary)
    }
}
