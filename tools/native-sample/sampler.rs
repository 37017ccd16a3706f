//! The way in which samples are taken.

use std::time::Duration;

use profpipe_perf::Task;
use profpipe_process::CpuTime;

use super::feed::Feed;
use super::perf_events::PerfEvents;
use super::tracer::Tracer;

pub enum Sampler {
    Perf(PerfEvents),
    Ptrace(Box<Tracer>),
}

impl Sampler {
    pub fn tracer(&mut self) -> Option<&mut Tracer> {
        if let Self::Ptrace(tracer) = self { Some(tracer) } else { None }
    }

    /// Brings the name and the mappings of a thread that is at `ip` up to date. It may have started
    /// another program or loaded a library just before it came there.
    pub fn describe(&mut self, task: Task, ip: u64, feed: &mut Feed) {
        match self {
            Self::Perf(events) => events.drain(feed),
            Self::Ptrace(tracer) => tracer.descriptions.update(task, ip, feed),
        }
    }

    /// The CPU time of the program, of which `accounted` is the kernel's account by process.
    pub fn cpu_time(&self, accounted: CpuTime) -> CpuTime {
        let Self::Perf(events) = self else { return accounted };
        // The events' clock also runs during interrupts, so a small excess means nothing.
        match events.cpu_time() {
            counted if counted > accounted.total() * 21 / 20 => {
                CpuTime { user: counted - accounted.system, ..accounted }
            }
            _ => accounted,
        }
    }

    /// How long it may be left alone.
    pub fn longest_pause(&self) -> Duration {
        match self {
            Self::Perf(events) => events.drain_period(),
            Self::Ptrace(tracer) => tracer.longest_pause(),
        }
    }
}
