//! Starts Deno, and records it through its inspector. No agent can do that from inside: a worker of
//! Deno cannot reach the main thread's inspector, and the agent would need the user's permissions.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use profpipe_io::{Error, Result, StreamOut, warn};
use profpipe_process::proc::Listener;
use profpipe_process::{LaunchOptions, NextTick, Patience, Recording, StopTime, TaskId};
use profpipe_stream::{Outcome, Thread};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::attach::discovery;
use crate::attach::follower::Follower;
use crate::attach::relay::{self, Order};
use crate::collector::Timing;
use crate::inspector::{Host, Runtime, Session, Shared};
use crate::process_list::ProcessList;
use crate::{Args, command, launch};

/// The subcommands that run code in Deno's own process, and take `--inspect-wait`.
const RUNNERS: [&str; 4] = ["run", "eval", "serve", "test"];
const FLAGS: [&str; 2] = ["--inspect-wait=127.0.0.1:0", "--inspect-publish-uid=http"];
const POLL_INTERVAL: Duration = Duration::from_millis(2);

fn command(args: &Args, path: &Path) -> Result<Command> {
    let words = command::arguments(args);
    let first = words.iter().position(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let at = match first.map(|at| (at, &words[at])) {
        Some((at, word)) if RUNNERS.iter().any(|runner| word == runner) => at + 1,
        Some((_, word)) if Path::new(word).extension().is_some() => 0,
        _ => {
            return Err(Error::new("only run, eval, serve and test can be recorded").remedy(
                "give the command that the task runs, as in: v8-record -- deno run app.ts",
            ));
        }
    };
    let mut command = Command::new(path);
    command.args(&words[..at]).args(FLAGS).args(&words[at..]);
    Ok(command)
}

/// Makes the inspector's port take no more connections, since any local user could run code through
/// it. A filter on the listening socket drops their packets, and Deno notices nothing.
fn seal(process: TaskId, listener: Listener) -> std::io::Result<()> {
    use std::os::fd::AsRawFd;
    let pid = Pid::from_raw(process.0.cast_signed()).ok_or(std::io::ErrorKind::NotFound)?;
    let socket = pidfd_getfd(
        pidfd_open(pid, PidfdFlags::empty())?,
        listener.descriptor,
        PidfdGetfdFlags::empty(),
    )?;
    let mut drop_all =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut drop_all };
    let len = size_of_val(&program) as libc::socklen_t;
    // SAFETY: the kernel copies the program and its one instruction, which both outlive the call.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            (&raw const program).cast(),
            len,
        )
    };
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

/// Deno runs nothing of the program before it has a debugger, so its first port is the inspector's.
fn await_inspector(recording: &Recording) -> Option<(TaskId, Listener)> {
    loop {
        let mut processes = recording.processes();
        processes.retain(|process| process.is_running());
        let found = processes.iter().find_map(|&it| Some((it, *it.listeners().first()?)));
        if found.is_some() || processes.is_empty() || profpipe_io::interrupt::happened() {
            return found;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

pub fn record(args: &Args, path: &Path, out: StreamOut) -> Result<Outcome> {
    let mut command = command(args, path).map_err(|error| error.in_file(path.display()))?;
    let (snapshot, mut connection) = (args.open_snapshot()?, relay::start()?);
    let shared = Shared::new(args, out, Timing::CpuClocks)?;
    let options =
        LaunchOptions { stop: StopTime::WhenAsked, ..LaunchOptions::lasting(args.duration) };
    let (recording, mut processes) =
        (Recording::launch(&mut command, options)?, ProcessList::default());
    let Some((process, listener)) = await_inspector(&recording) else {
        let ending = recording.run(|_| Ok(NextTick::NEVER))?;
        return launch::deliver(args, ending, &processes, &mut [], shared.into_collector());
    };
    let endpoint =
        discovery::find_when_listed(&listener.address.to_string(), || process.is_running());
    let connected = endpoint.and_then(|it| {
        relay::connect(&mut connection, &Order::Endpoint(it), || process.is_running())
    });
    if !matches!(connected, Ok(Some(_))) && !process.is_running() {
        let ending = recording.run(|_| Ok(NextTick::NEVER))?;
        return launch::deliver(args, ending, &processes, &mut [], shared.into_collector());
    }
    connected?;
    if let Err(error) = seal(process, listener) {
        warn(format!(
            "other local users can reach Deno's inspector at {}: {error}",
            listener.address
        ));
    }
    let mut session =
        Session::new(connection, &shared, Host::Waiting(Runtime::Deno), Some(process));
    session.recorded.program = process.program(args.command_lines.get()).unwrap_or_default();
    let script = command::arguments(args).iter().map(Path::new).find(|word| word.is_file());
    let name =
        script.and_then(Path::file_name).map_or("deno".into(), |name| name.to_string_lossy());
    let labels =
        Thread { pid: process.to_string(), tid: process.to_string(), name: name.into_owned() };
    let mut follower = Some((Follower::start(session, labels, !args.main_thread), snapshot));
    let (mut recorded, mut listed) = (Vec::new(), Duration::ZERO);
    // Deno waits at its end until we have disconnected, and only then has a status.
    let mut finish = |(mut follower, snapshot): (Follower<'_>, _)| {
        follower.stop()?;
        follower.finish(snapshot).map(|(_, process)| recorded.push(process))
    };
    let mut ending = recording.wait(|now| {
        if now >= listed + launch::LIST_INTERVAL {
            (listed, ()) = (now, processes.look(&recording));
        }
        let Some((active, _)) = &mut follower else { return Ok(NextTick::NEVER) };
        active.tick()?;
        follower.take_if(|(it, _)| it.is_exiting()).map(&mut finish).transpose()?;
        Ok(NextTick::After(Duration::ZERO))
    })?;
    follower.map(finish).transpose()?;
    (ending.elapsed, ending.cpu) = (recording.elapsed(), recording.cpu_time());
    recording.stop(Patience::AfterCtrlC);
    launch::deliver(args, ending, &processes, &mut recorded, shared.into_collector())
}
