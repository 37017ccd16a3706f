//! `--resident`: which stacks brought in the memory that is resident.
//!
//! A page fault tells who touched a page first, and nothing tells when a page is given back. So:
//!
//! 1. The main thread writes a `log` of the faults, and about once a millisecond of the kernel's
//!    figure for each process's resident size.
//! 2. Whenever the faults no longer explain those figures, the `ledger`'s thread makes a `scan` of the
//!    page tables. `holders` gives each page that is there to the place of its last fault.
//! 3. The peak and the end seldom fall on a scan. For them, `estimate` adds the faults since the scan
//!    before, and fits the result to the kernel's figure.
//!
//! `report` turns the results into samples.

mod estimate;
mod holders;
mod image;
mod ledger;
mod log;
mod report;
mod scan;

use std::sync::mpsc::channel;
use std::time::Duration;

use profpipe_io::{Error, Result, note};
use profpipe_process::{Ending, NextTick, Recording, TaskId};

use super::feed::Feed;
use super::perf_events::PerfEvents;
use super::record::HAND_OVER_NANOS;
use super::system;
use ledger::{Ledger, Peak};
pub use log::FaultLog;
use log::{Batch, End};
pub use report::{Report, Row, RowWriter, header};

const PAUSE: Duration = Duration::from_millis(1);

/// Follows a recording to its end. The log is in `feed`.
pub fn follow(
    recording: Recording,
    mut events: PerfEvents,
    feed: &mut Feed,
    report: Report,
) -> Result<(Ending, Peak)> {
    let (batches, received) = channel();
    let ledger = profpipe_io::thread::spawn(move || Ledger::new(report).run(&received))?;
    let mut next_hand_over = 0;
    let mut tick = |feed: &mut Feed| {
        let time = system::now();
        let sizes = feed.faults.as_mut().and_then(|log| log.read_sizes(time));
        events.drain(feed);
        let entries = feed.faults.as_mut().map(|log| log.take(sizes)).unwrap_or_default();
        if !entries.is_empty() {
            let _ = batches.send(Batch { time, entries, end: None });
        }
        if time >= next_hand_over {
            next_hand_over = time + HAND_OVER_NANOS;
            return feed.hand_over(time).map_or(NextTick::Finished, |()| NextTick::After(PAUSE));
        }
        NextTick::After(PAUSE)
    };
    feed.faults.iter_mut().for_each(|log| log.adopt(&recording.attached_processes()));
    let ending = recording.wait(|_| Ok(tick(feed)));
    tick(feed);
    // The kernel's figure for a child begins at our own size, which it had before its exec.
    let own = TaskId::own().resident_size().map_or(0, |size| size.highest);
    let end = match ending.as_ref().ok().and_then(|it| it.usage) {
        Some(usage) => End::Exited(usage.peak_resident_bytes.filter(|&bytes| bytes > own)),
        None => End::StillRunning,
    };
    let _ = batches.send(Batch { time: system::now(), entries: Vec::new(), end: Some(end) });
    let finished = ledger.join().map_err(|_| Error::new("the thread that follows memory stopped"));
    drop((events, recording));
    let (lost, seen) = (feed.stacks.lost(), feed.faults.as_ref().map_or(0, |log| log.count));
    if lost * 20 > seen {
        let percent = lost * 100 / (lost + seen);
        note(format!(
            "{percent}% of the page faults did not fit into the buffers, so their memory is unattributed; raise ulimit -l"
        ));
    }
    Ok((ending?, finished?.finish()))
}
