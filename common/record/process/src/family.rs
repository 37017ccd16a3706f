//! A program that we have started, with all the processes that descend from it.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitOptions, kill_process_group, waitpgid};

use crate::{CpuTime, TaskId, Usage, child};

/// How long processes get to end by themselves after each signal.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);
/// How long helpers get to notice that the program has ended.
const HELPER_GRACE: Duration = Duration::from_millis(300);
/// The same where they are [killed](Leftovers::Killed) after that.
const SHORT_HELPER_GRACE: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What becomes of the processes that outlive a program which has ended by itself.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Leftovers {
    /// The recording goes on for a moment, in case they are about to end. The rest run on.
    #[default]
    Awaited,
    /// They run on.
    Spared,
    /// They get a moment to end, which counts as the program's time. Then those in its
    /// [own group](ProcessGroup::Own) are killed.
    Killed,
}

/// The process group of a program.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ProcessGroup {
    /// Ours, so that it may use the terminal, and Ctrl-C reaches it.
    #[default]
    Shared,
    /// A new one.
    Own,
}

/// Whether a program that Ctrl-C has reached gets time to act on that, before it gets SIGTERM.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Patience {
    AfterCtrlC,
    None,
}

pub(crate) struct Family {
    pub program: TaskId,
    pub started: Instant,
    group: ProcessGroup,
    /// The children that we had before: in `recorder > >(report)`, the shell makes the report one.
    strangers: Vec<TaskId>,
    cpu_before: CpuTime,
}

impl Family {
    pub fn start(command: &mut Command, group: ProcessGroup) -> io::Result<Self> {
        child::prepare(command);
        if group == ProcessGroup::Own {
            command.process_group(0);
        }
        let strangers = own_children();
        let (cpu_before, started) = (child::cpu_time_of_collected(), Instant::now());
        Ok(Self { program: TaskId(command.spawn()?.id()), started, group, strangers, cpu_before })
    }

    /// Its processes. One whose parent has ended has become our child.
    pub fn members(&self) -> Vec<TaskId> {
        let mut roots = own_children();
        roots.retain(|child| !self.strangers.contains(child) && *child != self.program);
        roots.extend(Some(self.program).filter(|_| self.has_program()));
        roots.into_iter().flat_map(TaskId::tree).collect()
    }

    fn has_program(&self) -> bool {
        child::is_uncollected(Some(self.program))
    }

    pub fn cpu_time(&self) -> CpuTime {
        child::cpu_time_of_collected().since(self.cpu_before).plus(CpuTime::of(self.members()))
    }

    /// Removes the `processes` that have ended.
    fn retain_running(&self, processes: &mut BTreeSet<TaskId>) {
        processes
            .retain(|&it| if it == self.program { self.has_program() } else { it.is_running() });
        child::collect_orphans(self.program);
    }

    /// The members that have not ended.
    fn running(&self) -> BTreeSet<TaskId> {
        // A process is missed if its parent ends in the middle of a listing, so there are two.
        let mut running = self.members().into_iter().chain(self.members()).collect();
        self.retain_running(&mut running);
        running
    }

    /// Sends `signal` to the `running` processes, and waits up to `grace` until all members have
    /// ended. Those that start meanwhile may be cleaning up, and get it when the others are gone.
    fn wait_for_all(
        &self,
        running: &mut BTreeSet<TaskId>,
        signal: Option<Signal>,
        grace: Duration,
    ) {
        let deadline = Instant::now() + grace;
        while !running.is_empty() && Instant::now() < deadline {
            if let Some(signal) = signal {
                running.iter().for_each(|process| _ = process.signal(signal));
            }
            while !running.is_empty() && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
                self.retain_running(running);
            }
            running.append(&mut self.running());
        }
    }

    /// Deals with the processes that the program has left at its end, and returns them.
    pub fn settle(&self, leftovers: Leftovers, usage: &mut Usage) -> Vec<TaskId> {
        let mut running = self.running();
        match leftovers {
            Leftovers::Awaited => self.wait_for_all(&mut running, None, HELPER_GRACE),
            Leftovers::Spared => {}
            Leftovers::Killed => {
                if !running.is_empty() {
                    self.wait_for_all(&mut running, None, SHORT_HELPER_GRACE);
                    usage.wall = self.started.elapsed();
                }
                self.kill_own_group();
            }
        }
        running.into_iter().collect()
    }

    /// Ends all members: with SIGTERM, and after a grace with SIGKILL.
    pub fn stop(&self, patience: Patience) {
        let mut running = self.running();
        let has_had_ctrl_c =
            profpipe_io::interrupt::happened() && self.group == ProcessGroup::Shared;
        if has_had_ctrl_c && patience == Patience::AfterCtrlC {
            self.wait_for_all(&mut running, None, SIGNAL_GRACE);
        }
        self.wait_for_all(&mut running, Some(Signal::TERM), SIGNAL_GRACE);
        self.wait_for_all(&mut running, Some(Signal::KILL), SIGNAL_GRACE);
        self.kill_own_group();
    }

    /// This also reaches orphans where the system does not give them to us.
    fn kill_own_group(&self) {
        if let (ProcessGroup::Own, Ok(group)) = (self.group, self.program.raw())
            && kill_process_group(group, Signal::KILL).is_ok()
        {
            while waitpgid(group, WaitOptions::empty()).is_ok() {}
        }
    }
}

fn own_children() -> Vec<TaskId> {
    if child::is_uncollected(None) { TaskId::own().children() } else { Vec::new() }
}
