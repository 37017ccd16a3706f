//! Ctrl-C. It reaches every process of a pipeline, so a tool that reads a pipe outlives the first
//! one and reads on: whatever feeds it is finishing its profile.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError};

/// Whether the first Ctrl-C leaves this process running.
static SURVIVES: AtomicBool = AtomicBool::new(false);
/// Whether this process is a recorder, for which SIGTERM and SIGHUP count as Ctrl-C.
static RECORDS: AtomicBool = AtomicBool::new(false);
/// Set by the handler itself, so that it is known before the end of a process that the same
/// Ctrl-C has killed.
static HAPPENED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Temporary files that must not outlive the process.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static RESTORE: OnceLock<fn()> = OnceLock::new();

/// From now on, only a second Ctrl-C ends the process.
pub fn survive_first() {
    SURVIVES.store(true, Ordering::SeqCst);
    watch();
}

/// As [`survive_first`], and a request to terminate counts as Ctrl-C: a recorder that is told to
/// stop has a program to stop and a profile to deliver.
pub fn end_recording_on_first() {
    RECORDS.store(true, Ordering::SeqCst);
    survive_first();
}

/// Makes a write past `ulimit -f` fail as it does on a full disk, instead of ending the process.
pub fn survive_file_size_limit() {
    // The signal is handled and not ignored, since a program that we start would go on ignoring it.
    #[cfg(unix)]
    if !unix::is_ignored(libc::SIGXFSZ) {
        let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
    }
}

/// Whether the first Ctrl-C has come.
pub fn happened() -> bool {
    HAPPENED.load(Ordering::SeqCst)
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the temporary file or empty folder `path` removed if a signal ends the process.
pub fn remove_if_killed(path: &Path) {
    let mut paths = unfinished();
    paths.retain(|path| path.exists());
    paths.push(path.to_owned());
    drop(paths);
    watch();
}

/// Has `restore` called if a signal or a fault ends the process. It must be safe in a signal handler.
pub fn restore_if_killed(restore: fn()) {
    let _ = RESTORE.set(restore);
    watch();
}

/// Removes the files that were given to [`remove_if_killed`], and does what [`restore_if_killed`] says.
pub fn remove_unfinished_files() {
    RESTORE.get().into_iter().for_each(|restore| restore());
    remove_all(&unfinished());
}

/// As [`remove_unfinished_files`], for a signal handler, which must not wait for a lock.
pub fn try_remove_unfinished_files() {
    RESTORE.get().into_iter().for_each(|restore| restore());
    if let Ok(paths) = UNFINISHED.try_lock() {
        remove_all(&paths);
    }
}

fn remove_all(paths: &[PathBuf]) {
    for path in paths {
        let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path));
    }
}

fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        #[cfg(unix)]
        let _ = unix::watch();
    });
}

#[cfg(unix)]
mod unix {
    use std::sync::atomic::Ordering;
    use std::time::{Duration, Instant};

    use libc::{SIGHUP, SIGINT, SIGTERM, c_int};
    use signal_hook::iterator::Signals;

    use super::{HAPPENED, RECORDS, SURVIVES};

    /// Signals that come this soon after the first are the same request to stop. `timeout` signals
    /// its command and then the whole group, and on a busy machine it may have to wait in between.
    const SAME_REQUEST: Duration = Duration::from_millis(300);

    /// `nohup` and background jobs start us with signals ignored, and they must stay so.
    pub(super) fn is_ignored(signal: c_int) -> bool {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0
                && current.sa_sigaction == libc::SIG_IGN
        }
    }

    fn act_on(mut signals: Signals) {
        let mut first: Option<Instant> = None;
        for signal in &mut signals {
            let survivable = RECORDS.load(Ordering::SeqCst)
                || (signal == SIGINT && SURVIVES.load(Ordering::SeqCst));
            if !survivable || first.get_or_insert_with(Instant::now).elapsed() > SAME_REQUEST {
                super::remove_unfinished_files();
                crate::messages::sink().clear_progress();
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    }

    /// The thread comes first. Without it the signals stay as they are, and simply end the process.
    pub(super) fn watch() -> crate::Result<()> {
        let (sender, signals) = std::sync::mpsc::channel();
        crate::thread::spawn(move || signals.recv().map(act_on))?;
        let wanted = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
        let _ = sender.send(Signals::new(wanted.clone())?);
        for signal in wanted {
            signal_hook::flag::register(signal, HAPPENED.clone())?;
        }
        Ok(())
    }
}
