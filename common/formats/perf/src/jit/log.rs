//! A file that a JIT compiler may still be writing, or may not have begun.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// A file's time and a process's start are each known only to a tick, or to a second on some disks.
const TIME_TOLERANCE: Duration = Duration::from_secs(1);

/// The default has no file, ever.
#[derive(Default)]
pub struct Log {
    candidates: Vec<PathBuf>,
    /// When its process started. An older file is of another process that had the same id.
    not_before: Option<SystemTime>,
    /// The open folder that a candidate is in. A container's would go with the container.
    _folder: Option<File>,
    reader: Option<BufReader<File>>,
}

impl Log {
    /// It is the first of `candidates` that exists and is not too old.
    pub fn new(
        candidates: Vec<PathBuf>,
        not_before: Option<SystemTime>,
        folder: Option<File>,
    ) -> Self {
        Self { candidates, not_before, _folder: folder, reader: None }
    }

    pub fn reader(&mut self) -> Option<&mut BufReader<File>> {
        if self.reader.is_none() {
            let is_current = |path: &&PathBuf| {
                path.metadata().is_ok_and(|file| {
                    let written =
                        file.modified().ok().and_then(|it| it.checked_add(TIME_TOLERANCE));
                    file.is_file() && written.is_none_or(|it| Some(it) >= self.not_before)
                })
            };
            self.reader =
                File::open(self.candidates.iter().find(is_current)?).ok().map(BufReader::new);
        }
        self.reader.as_mut()
    }
}
