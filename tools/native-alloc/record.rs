//! One recording, from the start of the program to the end of the stream.

use std::sync::atomic::Ordering::Relaxed;

use profpipe_heap::Ledger;
use profpipe_io::{Error, Result, StreamOut, warn_incomplete};
use profpipe_process::Stopwatch;
use profpipe_stream::Outcome;

use super::process;
use super::report::Reporter;
use super::server::Server;
use crate::Args;

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    let name = args.command[0].to_string_lossy();
    let in_program = |error: Error| error.in_file(&name);
    process::check_preloadable(&args.command[0]).map_err(in_program)?;
    let server = Server::start()?;
    server.shared.retained.store(args.heap.retained.into(), Relaxed);
    server.shared.sample_bytes.store(args.sample_bytes.unwrap_or(0), Relaxed);
    let mut ledger = Ledger::new(args.heap, out);
    let mut reporter = Reporter::new(&server);
    ledger.profile.header.period = args.sample_bytes.map_or(1, u64::cast_signed);

    let stopwatch = Stopwatch::start(args.duration);
    let (mut program, _library) =
        process::start(&args.command, &server.path()).map_err(in_program)?;
    let outcome = loop {
        if let Some(outcome) = program.wait(stopwatch.pause(args.heap.timeline))? {
            // Ctrl-C reaches the program too, and may end it before we hear of it.
            break match stopwatch.reason_to_stop() {
                Some(Outcome::Interrupted) => Outcome::Interrupted,
                _ => outcome,
            };
        }
        server.check()?;
        if let Some(reason) = stopwatch.reason_to_stop() {
            program.stop(&reason)?;
            break reason;
        }
        reporter.symbolize_new_frames(&mut ledger.profile);
        if ledger.is_due(stopwatch.elapsed()) {
            reporter.write(&mut ledger, stopwatch.elapsed())?;
        }
    };
    server.check()?;
    if server.registered_processes() == 0 {
        return Err(in_program(
            Error::new("the hook was never loaded, so nothing was recorded")
                .remedy(process::PRELOAD_REMEDY),
        ));
    }
    stopwatch.close(&mut ledger.profile.header, outcome.clone());
    reporter.write(&mut ledger, stopwatch.elapsed())?;
    reporter.warn(&mut ledger.profile.header);
    if profpipe_process::survivors() > 0 {
        warn_incomplete(
            &mut ledger.profile.header,
            format!(
                "{name} left processes running, which are recorded no further; run a server in the foreground"
            ),
        );
    }
    ledger.finish().map(|()| outcome)
}
