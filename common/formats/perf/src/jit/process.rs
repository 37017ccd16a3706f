//! Finds the files of one process's JIT compiler, and reads them as they grow.

use std::fs::File;
use std::path::Path;

use super::{Clock, CodeId, Dump, JitCode, Log, perf_map};
use crate::host::Host;
use crate::metadata::Metadata;
use crate::objects::{SymbolSources, Timing};
use crate::record::Pid;
use crate::running::ProcessView;

/// The files are read again at most once in this many nanoseconds of samples.
const REFRESH_NANOS: u64 = 1_000_000;

/// The generated code of a process, from its start or its exec.
pub struct Jit {
    pub code: JitCode,
    pub pid: Pid,
    /// Whether its process has ended, so that no more names can come.
    pub is_closed: bool,
    /// The time from which the files may be read again.
    next_refresh: u64,
}

/// `None` if the process has ended. One that began after the recording is another.
fn view_of(pid: Pid, metadata: &Metadata, sources: &SymbolSources) -> Option<ProcessView> {
    let view = sources.running_on(Host::of(metadata))?.view(pid)?;
    match sources.timing {
        Timing::Later(Some(written)) if view.started > Some(written) => None,
        _ => Some(view),
    }
}

/// The file that the process knows as `path`.
fn log_at(path: &Path, view: Option<&ProcessView>, sources: &SymbolSources) -> Log {
    let mut candidates = sources.locator.under_roots(path);
    let not_before = view.and_then(|it| it.started).filter(|_| candidates.is_empty());
    let in_container = view.and_then(|it| it.other_root.as_ref()).map(|root| {
        let folder = File::open(root.join(path.parent()?.strip_prefix("/").ok()?)).ok()?;
        Some((sources.running.as_ref()?.way_to_folder(&folder).join(path.file_name()?), folder))
    });
    let (path, folder) = in_container.map_or((Some(path.to_owned()), None), Option::unzip);
    candidates.extend(path);
    Log::new(candidates, not_before, folder)
}

impl Jit {
    pub fn new(pid: Pid, metadata: &Metadata, sources: &SymbolSources) -> Self {
        let view = view_of(pid, metadata, sources);
        let path = perf_map(view.as_ref().map_or(pid, |it| it.inner_pid));
        let code = JitCode::new(log_at(Path::new(&path), view.as_ref(), sources));
        Self { code, pid, is_closed: false, next_refresh: 0 }
    }

    /// Takes the jitdump that the process has mapped as `path`.
    pub fn announce_dump(&mut self, path: &Path, metadata: &Metadata, sources: &SymbolSources) {
        let view = view_of(self.pid, metadata, sources);
        let is_shared = metadata.events.iter().any(|event| event.attr.has_monotonic_times());
        let ahead = view.as_ref().map_or(0, |it| it.clock_offset);
        let clock = if is_shared { Clock::Shared(ahead) } else { Clock::Different };
        self.code.dump = Some(Dump::new(log_at(path, view.as_ref(), sources), clock));
        self.next_refresh = 0;
    }

    /// Reads what has been added to the files, unless that was done just before `time`.
    pub fn refresh(&mut self, time: u64) {
        if time >= self.next_refresh {
            self.code.refresh();
            self.next_refresh = time.saturating_add(REFRESH_NANOS);
        }
    }

    /// The code that was at `address` at `time`. Times must not fall from call to call.
    pub fn at(&mut self, address: u64, time: u64) -> Option<CodeId> {
        self.refresh(time);
        self.code.at(address, time)
    }

    /// Reads the rest of the files, since the process has ended.
    pub fn close(&mut self) {
        self.code.close();
        self.is_closed = true;
    }
}
