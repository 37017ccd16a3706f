//! Finds the files of one process's JIT compiler, and reads them as they grow.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Clock, CodeId, Dump, JitCode, Log, perf_map};
use crate::host::Host;
use crate::metadata::Metadata;
use crate::objects::{SymbolSources, Timing};
use crate::record::Pid;
use crate::running::ProcessView;

/// The files are read again at most once in this many nanoseconds of samples.
const REFRESH_NANOS: u64 = 1_000_000;
/// A stray map is tried if it was last written this near to the end of the recording, and on so many
/// frames.
const STRAY_AGE: Duration = Duration::from_secs(600);
const MOST_STRAYS: usize = 8;
const STRAY_TRIES: u32 = 64;

/// The generated code of a process, from its start or its exec.
pub struct Jit {
    pub code: JitCode,
    pub pid: Pid,
    /// Whether its process has ended, so that no more names can come.
    pub is_closed: bool,
    /// The time from which the files may be read again.
    next_refresh: u64,
    /// Maps that may be its own under another id, and how many more frames they are tried on.
    strays: (Vec<JitCode>, u32),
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

/// The maps that a process may have written in a namespace of its own. Nothing tells its id there once
/// it has ended, but that is lower than ours for it, and its addresses tell its map from any other.
fn stray_maps(Pid(pid): Pid, recorded: SystemTime) -> Vec<PathBuf> {
    let stray = |entry: std::fs::DirEntry| {
        let id: i32 = entry
            .file_name()
            .to_str()?
            .strip_prefix("perf-")?
            .strip_suffix(".map")?
            .parse()
            .ok()?;
        let written = entry.metadata().ok()?.modified().ok()?;
        let age = recorded.duration_since(written).unwrap_or_else(|later| later.duration());
        (id < pid && age < STRAY_AGE).then(|| (id, entry.path()))
    };
    let mut found: Vec<_> =
        std::fs::read_dir("/tmp").into_iter().flatten().flatten().filter_map(stray).collect();
    found.sort_unstable();
    found.into_iter().take(MOST_STRAYS).map(|(_, path)| path).collect()
}

impl Jit {
    pub fn new(pid: Pid, metadata: &Metadata, sources: &SymbolSources) -> Self {
        let view = view_of(pid, metadata, sources);
        let path = perf_map(view.as_ref().map_or(pid, |it| it.inner_pid));
        let code = JitCode::new(log_at(Path::new(&path), view.as_ref(), sources));
        let is_lost = view.is_none()
            && sources.running_on(Host::of(metadata)).is_some()
            && !Path::new(&path).exists();
        let strays = match sources.timing {
            Timing::Later(Some(recorded)) if is_lost => stray_maps(pid, recorded),
            _ => Vec::new(),
        };
        let strays = strays.into_iter().map(|path| JitCode::new(Log::new(vec![path], None, None)));
        Self {
            code,
            pid,
            is_closed: false,
            next_refresh: 0,
            strays: (strays.collect(), STRAY_TRIES),
        }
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
        if !self.strays.0.is_empty() {
            self.try_strays(address);
        }
        self.code.at(address, time)
    }

    #[cold]
    fn try_strays(&mut self, address: u64) {
        let (strays, tries) = &mut self.strays;
        *tries -= 1;
        if !self.code.has_names() && self.code.dump.is_none() {
            strays.iter_mut().for_each(JitCode::refresh);
            match strays.iter().position(|it| it.mapped.get(address).is_some()) {
                Some(index) => self.code = strays.swap_remove(index),
                None if *tries > 0 => return,
                None => {}
            }
        }
        strays.clear();
    }

    /// Frees the names, when no sample can need them any more.
    pub fn forget(&mut self) {
        self.code = JitCode::new(Log::default());
    }

    /// Reads the rest of the files, since the process has ended.
    pub fn close(&mut self) {
        self.code.close();
        self.is_closed = true;
    }
}
