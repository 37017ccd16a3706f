//! `--live`: one thread reads, and the other draws what has been counted so far.
//!
//! The view has sums of its own, which count a sample that is held back as its preview shows it.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use profpipe_cli::ranking::{heading, table};
use profpipe_cli::{Layout, Rendering, Summary, write_heading, write_json};
use profpipe_io::{Error, Output, Result};
use profpipe_query::Profiles;
use profpipe_query::ranking::{Counter, View};
use profpipe_stream::{Profile, Reader, Step, pending};

use crate::json::Json;

const REDRAW: Duration = Duration::from_millis(250);
/// The heading, the column titles, and the line that the cursor rests on.
const OTHER_LINES: usize = 5;
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

struct Shared {
    counter: Counter,
    samples: u64,
    /// Why drawing stopped. The reader stops too.
    failure: Option<Error>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads to the end, drawing as it goes, and leaves `out` ready for the final report.
pub fn follow(
    mut profiles: Profiles,
    column: usize,
    counter: &mut Counter,
    live_counter: Counter,
    mut view: View,
    rendering: Rendering,
    out: &mut Output,
) -> Result<Profile> {
    let header = profiles.profile().header.clone();
    let shared = &Mutex::new(Shared { counter: live_counter, samples: 0, failure: None });
    let (done, wait) = channel::<()>();
    let rows = view.rows;
    let draw = move || -> Result<()> {
        let mut drawn = 0;
        while wait.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
            let screen =
                out.screen().filter(|_| matches!(rendering, Rendering::Table(Layout::Text(_))));
            view.rows =
                screen.map_or(rows, |screen| rows.min(screen.height.saturating_sub(OTHER_LINES)));
            let mut state = lock(shared);
            if drawn == state.samples {
                continue;
            }
            drawn = state.samples;
            let ranking = state.counter.rank(&header, view);
            drop(state);
            let summary = Summary::new(&header, column, ranking.total);
            match rendering {
                Rendering::Json => write_json(out, &Json::new(&summary, &ranking))?,
                Rendering::Table(layout) => {
                    let layout = if screen.is_some() { Layout::Text(screen) } else { layout };
                    out.write_all(if screen.is_some() { CLEAR_SCREEN } else { b"" })?;
                    write_heading(out, layout, heading(&summary, &ranking, layout))?;
                    table(&summary, &ranking, layout).write(out, layout)?;
                    out.write_all(if screen.is_some() { b"" } else { b"\n" })?;
                }
            }
            out.flush()?;
        }
        if drawn > 0 && matches!(rendering, Rendering::Table(Layout::Text(Some(_)))) {
            out.write_all(CLEAR_SCREEN)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let _done = done;
        let mut draw = draw;
        profpipe_io::thread::spawn_scoped(scope, move || {
            let failure = draw().err();
            lock(shared).failure = failure;
        })?;
        // A real sample comes right after the record that takes its preview back.
        let mut follows_withdrawal = false;
        let mut count = |Reader { profile, sample, .. }: &mut Reader| -> Result<()> {
            let is_shown_already = std::mem::take(&mut follows_withdrawal);
            if pending::is_preview(sample) {
                pending::reveal(profile, sample);
                follows_withdrawal = sample.values.iter().any(|&value| value < 0);
                if sample.values[column] <= 0 {
                    return Ok(());
                }
            } else {
                counter.add(profile, sample)?;
                if is_shown_already {
                    return Ok(());
                }
            }
            let mut state = lock(shared);
            state.samples += 1;
            state.counter.add(profile, sample)
        };
        loop {
            match profiles.step()? {
                Step::Sample => {
                    count(&mut profiles.reader).map_err(|error| profiles.blame(error))?
                }
                Step::Opened | Step::Idle => lock(shared).failure.take().map_or(Ok(()), Err)?,
                Step::Done => return Ok(profiles.reader.profile),
            }
        }
    })
}
