//! The CPU time of all processes under the recorder. It shows what the recording has missed: a
//! program that is not Node, or a Node that did not load the preload.

use std::collections::BTreeMap;
use std::time::Duration;

use profpipe_io::warn_incomplete;
use profpipe_process::{Cause, Recording, TaskId, nanos};

use crate::collector::Collector;
use crate::unattributed::Use;

/// Less CPU time than this may be a process between `fork` and `exec`, or `node --version`.
const NOTABLE_TIME: Duration = Duration::from_millis(50);
/// Other programs count as missed work if they have more than this share of the CPU time.
const NOTABLE_PERCENT: u32 = 5;
/// A recorded process still works after its last record, mostly to free its heap. It is allowed
/// [`NOTABLE_TIME`] and this share of its time for that.
const EXIT_PERCENT: u32 = 10;

pub struct SeenProcess {
    /// The file name of its program.
    name: String,
    cpu: Duration,
}

impl SeenProcess {
    /// `None` if it has ended, or the system does not tell.
    pub fn read(pid: TaskId) -> Option<Self> {
        let (status, program) = (pid.status()?, pid.executable());
        // One that is ending has no program any more, and its thread's name would mislead.
        if program.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return None;
        }
        let program = program.unwrap_or_default();
        let name = program.file_name().and_then(|name| name.to_str()).unwrap_or(&status.name);
        // Node's test runner has no inspector, so it is like any other program. Its children have.
        let is_test_runner = name == "node" && pid.arguments().iter().any(|word| word == "--test");
        let name = if is_test_runner { "node --test" } else { name };
        Some(Self { name: name.to_owned(), cpu: status.cpu.total() })
    }

    pub fn is_node(&self) -> bool {
        self.name == "node" || self.name == "nodejs"
    }
}

/// Each process as it was last seen.
#[derive(Default)]
pub struct ProcessList {
    processes: BTreeMap<TaskId, SeenProcess>,
    /// What each has used between two looks.
    uses: Vec<(TaskId, Use)>,
}

impl ProcessList {
    pub fn look(&mut self, recording: &Recording) {
        // Only Linux tells their times.
        if cfg!(target_os = "linux") {
            let seen = |pid: TaskId| Some((pid, SeenProcess::read(pid)?));
            let time = nanos(recording.elapsed());
            for (pid, process) in recording.processes().into_iter().filter_map(seen) {
                let before = self.processes.get(&pid).map_or(Duration::ZERO, |it| it.cpu);
                let nanos = nanos(process.cpu.saturating_sub(before));
                self.uses.extend((nanos > 0).then_some((pid, Use { time, nanos })));
                self.processes.insert(pid, process);
            }
        }
    }

    /// Tells the collector of the work that was not followed, given the CPU time of each recorded
    /// process, and the `total` of all, which includes those too brief to be seen.
    pub fn tell(
        &self,
        recorded: &BTreeMap<TaskId, Duration>,
        total: Duration,
        collector: &mut Collector,
    ) {
        let mut by_name: BTreeMap<&str, Duration> = BTreeMap::new();
        let mut missed_node = false;
        for (_, process) in self.processes.iter().filter(|(pid, _)| !recorded.contains_key(pid)) {
            *by_name.entry(&process.name).or_default() += process.cpu;
            missed_node |= process.is_node() && process.cpu >= NOTABLE_TIME;
        }
        let seen = |pid| self.processes.get(pid).map_or(Duration::ZERO, |process| process.cpu);
        let followed: Duration = recorded.iter().map(|(pid, &cpu)| cpu.max(seen(pid))).sum();
        let allowance = followed * EXIT_PERCENT / 100 + NOTABLE_TIME * recorded.len() as u32;
        let (polled, unexplained) =
            (by_name.values().sum::<Duration>(), total.saturating_sub(followed));
        let certain = polled.max(unexplained.saturating_sub(allowance));
        let others = self.uses.iter().filter(|(pid, _)| !recorded.contains_key(pid));
        let mut uses: Vec<Use> = others.map(|it| it.1).collect();
        // What was used between two looks is taken to have gone with what was seen.
        let unseen = if certain.is_zero() { 0 } else { nanos(unexplained.saturating_sub(polled)) };
        let (count, end) = (uses.len() as i64, collector.header().duration_nanos);
        uses.iter_mut().for_each(|used| used.nanos += unseen / count);
        uses.extend((count == 0).then_some(Use { time: end / 2, nanos: unseen }));
        uses.into_iter().for_each(|used| collector.evidence.add(Cause::OtherPrograms, used));
        // A column of CPU time has a row for other programs.
        let is_notable = !collector.has_cpu_column()
            && certain >= NOTABLE_TIME
            && certain * 100 > (certain + followed) * NOTABLE_PERCENT;
        if !is_notable && !missed_node {
            return;
        }
        let mut names: Vec<(&str, Duration)> = by_name.into_iter().collect();
        names.retain(|(_, cpu)| !cpu.is_zero());
        names.sort_by_key(|&(_, cpu)| std::cmp::Reverse(cpu));
        let names: Vec<&str> = names.into_iter().take(3).map(|(name, _)| name).collect();
        warn_incomplete(
            collector.header(),
            format!(
                "processes that were not recorded{} used about {:.2}s of CPU time, and the recorded ones {:.2}s; {}",
                if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) },
                polled.max(unexplained).as_secs_f64(),
                followed.as_secs_f64(),
                if missed_node {
                    "a command that sets NODE_OPTIONS must keep what is in it already"
                } else {
                    "native-sample records any program"
                }
            ),
        );
    }
}
