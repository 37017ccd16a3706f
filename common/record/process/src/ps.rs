//! What stands in for `proc` on a system without `/proc`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{ProcessStatus, TaskId};

#[allow(missing_docs, reason = "they are described in `proc`")]
impl TaskId {
    pub(crate) fn children(self) -> Vec<Self> {
        let mut pgrep = Command::new("pgrep");
        pgrep.args(["-P", &self.to_string()]).stdin(Stdio::null()).stdout(Stdio::piped());
        let (Ok(mut pgrep), mut listed) = (pgrep.spawn(), String::new()) else { return Vec::new() };
        let _ = pgrep.stdout.take().map(|mut stdout| stdout.read_to_string(&mut listed));
        // A recording collects every child of ours, and may have been first.
        let _ = pgrep.wait();
        listed.lines().filter_map(|line| line.parse().ok().map(Self)).collect()
    }

    pub(crate) fn is_zombie(self) -> bool {
        false
    }

    pub fn status(self) -> Option<ProcessStatus> {
        None
    }

    pub(crate) fn last_status(self) -> Option<ProcessStatus> {
        None
    }

    pub fn share_of_memory(self) -> Option<u64> {
        None
    }

    pub fn threads(self) -> impl Iterator<Item = Self> {
        std::iter::empty()
    }

    pub fn thread_known_as(self, _: Self) -> Option<Self> {
        None
    }

    pub fn name(self) -> Option<Vec<u8>> {
        None
    }

    pub fn monotonic_offset(self) -> i64 {
        0
    }

    pub fn executable(self) -> io::Result<PathBuf> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn arguments(self) -> Vec<OsString> {
        Vec::new()
    }
}
