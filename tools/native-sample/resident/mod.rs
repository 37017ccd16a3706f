//! `--resident`: which stacks brought in the memory that is resident.
//!
//! A page fault tells who touched a page first, and nothing tells when a page is given back. So:
//!
//! 1. About once a millisecond, `watch` takes the faults and the kernel's figure for each process's
//!    resident size. The main thread finds the stacks, and writes all that into a `log`.
//! 2. Whenever the faults no longer explain those figures, the `ledger`'s thread makes a `scan` of the
//!    page tables. `holders` gives each page that is there to the place of its last fault,
//!    and `moves` finds those that have changed their address.
//! 3. The peak and the end seldom fall on a scan. For them, `estimate` adds the faults since the scan
//!    before, and fits the result to the kernel's figure.
//!
//! A sample costs more than half as much as its fault. So while a program goes straight through a long
//! stretch of memory, only some faults are sampled, and the log fills in the pages between them.
//!
//! `report` turns the results into samples.

mod estimate;
mod holders;
mod image;
mod ledger;
mod log;
mod moves;
mod peak;
mod report;
mod scan;
mod watch;

use std::sync::mpsc::channel;
use std::time::Duration;

use profpipe_io::{Error, Result, note};
use profpipe_perf::Recorder;
use profpipe_process::{Ending, NextTick, Recording, TaskId};
use profpipe_stream::Outcome;

use super::feed::Feed;
use super::perf_events::{PerfEvents, merge};
use super::record::HAND_OVER_NANOS;
use super::system;
use super::writer::{Writer, Written};
use ledger::Ledger;
pub use log::FaultLog;
use log::{Batch, End};
use peak::Peak;
pub use report::{Report, Row, RowWriter, header};
use watch::{Look, Queue, Watch};

/// The end of the program is noticed after this long without a look.
const LONGEST_WAIT: Duration = Duration::from_millis(2);

/// Takes a recording from its start to the end of its stream. The log is in `feed`.
pub fn record(
    recording: Recording,
    events: PerfEvents,
    mut feed: Feed,
    report: Report,
    writer: Writer,
    name: &str,
) -> Result<Outcome> {
    let (ending, peak) = follow(recording, events, &mut feed, report)?;
    let summary = feed.finish(name, system::now());
    let Written { mut profile, out } = writer.finish()?;
    ending.close(&mut profile.header);
    peak.close(&mut profile.header);
    summary.tell(Recorder::FaultSampler, &mut profile.header);
    out.finish(&profile).map(|()| ending.outcome)
}

fn follow(
    recording: Recording,
    events: PerfEvents,
    feed: &mut Feed,
    report: Report,
) -> Result<(Ending, Peak)> {
    let (batches, received) = channel();
    let ledger = profpipe_io::thread::spawn(move || Ledger::new(report).run(&received))?;
    let (watch, mut queues) = (Watch::start(events)?, Vec::<Queue>::new());
    let mut take = |Look { time, sizes, read_until, records }: Look, feed: &mut Feed| {
        queues.resize_with(records.len(), Queue::default);
        queues.iter_mut().zip(records).for_each(|(queue, chunk)| queue.push(chunk));
        merge(&mut queues.iter_mut().collect::<Vec<_>>(), read_until, feed, drop);
        if let Some(log) = &mut feed.faults {
            let _ = batches.send(Batch { time, entries: log.take(sizes), end: None });
            watch.follow(&log.processes);
            watch.allow_thinning(log.is_straight());
        }
    };
    feed.faults.iter_mut().for_each(|log| log.adopt(&recording.attached_processes()));
    let ending = recording.wait(|_| {
        let until = system::now() + HAND_OVER_NANOS;
        while system::now() < until
            && let Ok(look) = watch.looks.recv_timeout(LONGEST_WAIT)
        {
            take(look, feed);
        }
        Ok(feed
            .hand_over(system::now())
            .map_or(NextTick::Finished, |()| NextTick::After(Duration::ZERO)))
    });
    watch.finish();
    watch.looks.iter().for_each(|look| take(look, feed));
    // The kernel's figure for a child begins at our own size, which it had before its exec.
    let own = TaskId::own().resident_size().map_or(0, |size| size.highest);
    let end = match ending.as_ref().ok().and_then(|it| it.usage) {
        Some(usage) => End::Exited(usage.peak_resident_bytes.filter(|&bytes| bytes > own)),
        None => End::StillRunning,
    };
    let _ = batches.send(Batch { time: system::now(), entries: Vec::new(), end: Some(end) });
    let finished = ledger.join().map_err(|_| Error::new("the thread that follows memory stopped"));
    drop(recording);
    let (lost, seen) = (feed.stacks.lost(), feed.faults.as_ref().map_or(0, |log| log.count));
    if lost * 20 > seen {
        let percent = lost * 100 / (lost + seen);
        note(format!(
            "{percent}% of the samples of page faults did not fit into the buffers, so their memory is unattributed; raise ulimit -l"
        ));
    }
    Ok((ending?, finished?.finish()))
}
