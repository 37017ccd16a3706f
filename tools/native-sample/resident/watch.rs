//! The thread that empties the rings and reads the sizes, and does nothing else.
//!
//! A program can fill a ring with faults in a few milliseconds, which is less than it takes to load the
//! unwind tables of a library.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use profpipe_io::Result;
use profpipe_perf::live::{THINNING, Trigger};
use profpipe_process::TaskId;

use super::super::perf_events::PerfEvents;
use super::super::ring::{Records, record_len};
use super::super::system;
use super::log::Sizes;

const PAUSE: Duration = Duration::from_millis(1);
/// So many looks may wait for the main thread.
const LOOKS_AHEAD: usize = 1000;
/// While no record comes, the sizes are read once in this many nanoseconds.
const IDLE_READING_NANOS: u64 = 5_000_000;
/// After reading the sizes, the thread leaves them alone for this many times as long.
const PAUSE_PER_READING: u64 = 10;
/// Faults that come further apart than this are never thinned out. They may be of huge pages.
const SLOW_FAULT_NANOS: u64 = 10_000;

pub struct Look {
    /// When it began.
    pub time: u64,
    /// They are read before the rings, so all the faults behind them are here or in an earlier look.
    pub sizes: Option<Sizes>,
    /// No record from before this time is left in a ring.
    pub read_until: u64,
    /// By CPU.
    pub records: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Orders {
    processes: Mutex<Vec<TaskId>>,
    may_thin: AtomicBool,
    is_over: AtomicBool,
}

pub struct Watch {
    orders: Arc<Orders>,
    /// It ends after [`finish`](Self::finish).
    pub looks: Receiver<Look>,
}

fn count_records(chunk: &[u8]) -> u64 {
    let rests = std::iter::successors(Some(chunk), |rest| {
        rest.get(record_len(rest).filter(|&len| len > 0)?..)
    });
    rests.count() as u64 - 1
}

fn watch(mut events: PerfEvents, orders: &Orders, looks: &SyncSender<Look>) {
    let (mut earliest, mut latest, mut last_time, mut trigger) = (0, 0, 0, Trigger::EveryFault);
    loop {
        let (time, is_last) = (system::now(), orders.is_over.load(Relaxed));
        let sizes = (is_last || time >= earliest.max(latest)).then(|| {
            let used_before = system::own_cpu_time();
            let processes = orders.processes.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let sizes = processes.into_iter().map(|it| (it, it.resident_size())).collect();
            earliest = time + (system::own_cpu_time() - used_before) * PAUSE_PER_READING;
            latest = time + IDLE_READING_NANOS;
            sizes
        });
        let (read_until, records) = (system::now(), events.take_all());
        let is_busy = records.iter().any(|it| !it.is_empty());
        let each = if trigger == Trigger::ThinnedFaults { THINNING } else { 1 };
        let faults = records.iter().map(|chunk| count_records(chunk)).sum::<u64>() * each;
        let is_fast = faults * SLOW_FAULT_NANOS > time - std::mem::replace(&mut last_time, time);
        let wanted = if is_fast && orders.may_thin.load(Relaxed) {
            Trigger::ThinnedFaults
        } else {
            Trigger::EveryFault
        };
        if std::mem::replace(&mut trigger, wanted) != wanted {
            events.switch_to(wanted);
        }
        latest = if is_busy { 0 } else { latest };
        if (is_busy || sizes.is_some())
            && looks.send(Look { time, sizes, read_until, records }).is_err()
            || is_last
        {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

impl Watch {
    pub fn start(events: PerfEvents) -> Result<Self> {
        let (orders, (sender, looks)) = (Arc::<Orders>::default(), sync_channel(LOOKS_AHEAD));
        let shared = Arc::clone(&orders);
        profpipe_io::thread::spawn(move || watch(events, &shared, &sender))?;
        Ok(Self { orders, looks })
    }

    /// Says whose sizes to read from now on.
    pub fn follow(&self, processes: &BTreeSet<TaskId>) {
        *self.orders.processes.lock().unwrap_or_else(PoisonError::into_inner) =
            processes.iter().copied().collect();
    }

    /// Says whether the faults that are passed over could be worked out.
    pub fn allow_thinning(&self, is_allowed: bool) {
        self.orders.may_thin.store(is_allowed, Relaxed);
    }

    /// Makes the next look the last.
    pub fn finish(&self) {
        self.orders.is_over.store(true, Relaxed);
    }
}

/// The records of one CPU that have been taken out of its ring.
#[derive(Default)]
pub struct Queue {
    chunks: VecDeque<Vec<u8>>,
    /// In the first chunk.
    position: usize,
}

impl Queue {
    pub fn push(&mut self, chunk: Vec<u8>) {
        self.chunks.extend(Some(chunk).filter(|it| !it.is_empty()));
    }
}

impl Records for Queue {
    fn peek(&mut self) -> Option<&[u8]> {
        let rest = &self.chunks.front()?[self.position..];
        rest.get(..record_len(rest)?)
    }

    fn advance(&mut self) {
        self.position += self.peek().map_or(0, <[u8]>::len);
        if self.chunks.pop_front_if(|chunk| self.position >= chunk.len()).is_some() {
            self.position = 0;
        }
    }
}
