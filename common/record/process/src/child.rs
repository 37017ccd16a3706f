//! Starts children, and collects them when they end.
//!
//! A wait also reports the threads that ptrace has stopped, and taking that report would take it
//! from the tracer. So each wait first looks without taking. These calls go through libc, since
//! rustix gives neither the id that `waitid` has found nor a child's use of resources.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use profpipe_stream::Outcome;

use crate::{CpuTime, TaskId};

/// While ptrace holds a thread, a wait returns at once, and is tried again after this long.
const PAUSE_WHILE_TRACED: Duration = Duration::from_millis(5);
const MAXRSS_UNIT_BYTES: u64 = if cfg!(target_vendor = "apple") { 1 } else { 1024 };

/// The kernel's account of a program that has ended, with the descendants that it waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// From just before its start to its end.
    pub wall: Duration,
    /// The sum of all these processes.
    pub cpu: CpuTime,
    /// The resident size of the largest of them, if the system tells.
    pub peak_resident_bytes: Option<u64>,
}

/// What a wait reports of a child or of a traced thread.
#[derive(Clone, Copy)]
pub(crate) enum ChildEvent {
    Ended(TaskId),
    /// ptrace has stopped it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Trapped {
        status: i32,
    },
}

/// Makes us the parent of the orphans under `command`, so that they can be seen and stopped. If we
/// were started with SIGCHLD ignored, the kernel would discard its status, so that is undone for us
/// and kept for the program.
pub(crate) fn prepare(command: &mut Command) {
    // SAFETY: no handler is installed.
    static WAS_IGNORED: LazyLock<bool> =
        LazyLock::new(|| unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_IGN);
    if *WAS_IGNORED {
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                Ok(())
            });
        }
    }
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// The next event of `task`, or of any child, which stays to be taken. It fails if there is no such child.
pub(crate) fn peek(task: Option<TaskId>, flags: libc::c_int) -> io::Result<Option<ChildEvent>> {
    let (kind, id) = task.map_or((libc::P_ALL, 0), |task| (libc::P_PID, task.0));
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(kind, id, &raw mut info, flags | libc::WEXITED | libc::WNOWAIT) != 0 {
            return Err(io::Error::last_os_error());
        }
        (info.si_pid(), info.si_code, info.si_status())
    };
    Ok((pid != 0).then(|| match code {
        libc::CLD_TRAPPED | libc::CLD_STOPPED => ChildEvent::Trapped { status },
        _ => ChildEvent::Ended(TaskId(pid.cast_unsigned())),
    }))
}

/// Whether `task`, or any process, is a child of ours that has not been collected.
pub(crate) fn is_uncollected(task: Option<TaskId>) -> bool {
    peek(task, libc::WNOHANG).is_ok()
}

/// Takes the status of a task that has ended.
pub(crate) fn collect(task: TaskId) -> (ExitStatus, libc::rusage) {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only to the two locals.
    unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed());
        libc::wait4(task.0.cast_signed(), &raw mut status, libc::WNOHANG, &raw mut usage);
        (ExitStatus::from_raw(status), usage)
    }
}

/// Waits until `program` ends. Orphans are collected on the way, as `init` would have done: until
/// then their ids stay, and a script that waits for one to go would wait for ever.
pub(crate) fn wait_for(program: TaskId, started: Instant) -> io::Result<(Outcome, Usage)> {
    loop {
        match peek(None, 0) {
            Ok(Some(ChildEvent::Ended(task))) if task == program => break,
            Ok(Some(ChildEvent::Ended(orphan))) => _ = collect(orphan),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            Err(_) => {}
            Ok(_) => std::thread::sleep(PAUSE_WHILE_TRACED),
        }
    }
    let wall = started.elapsed();
    let (status, usage) = collect(program);
    let signaled = || Outcome::Signaled(status.signal().unwrap_or(0));
    let peak_resident_bytes =
        (usage.ru_maxrss > 0).then_some(usage.ru_maxrss as u64 * MAXRSS_UNIT_BYTES);
    let usage = Usage { wall, cpu: cpu_time(&usage), peak_resident_bytes };
    Ok((status.code().map_or_else(signaled, Outcome::Exited), usage))
}

/// Collects the children that have ended. It leaves `program` to [`wait_for`].
pub(crate) fn collect_orphans(program: TaskId) {
    while let Ok(Some(ChildEvent::Ended(orphan))) = peek(None, libc::WNOHANG)
        && orphan != program
    {
        collect(orphan);
    }
}

fn cpu_time(usage: &libc::rusage) -> CpuTime {
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    CpuTime { user: duration(usage.ru_utime), system: duration(usage.ru_stime) }
}

/// The time of all the children that this process has ever collected.
pub(crate) fn cpu_time_of_collected() -> CpuTime {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        cpu_time(&usage)
    }
}
