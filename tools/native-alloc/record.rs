//! One recording, from the start of the program to the end of the stream.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use profpipe_heap::{HeapSettings, Ledger};
use profpipe_io::{Error, Result, StreamOut, note, warn_incomplete};
use profpipe_preload::shared::{Signature, option};
use profpipe_process::{LaunchOptions, NextTick, Recording};
use profpipe_stream::Outcome;

use super::hooks::Wanted;
use super::process;
use super::report::Reporter;
use super::server::Server;
use crate::Args;

/// The arguments beyond these are not in registers.
const INTEGER_REGISTERS: u32 = 6;

fn wanted(flags: &HeapSettings) -> Result<Wanted> {
    let options = [
        (option::FOLLOW_FREES, flags.follows_frees()),
        // The peak also tells whether the heap that is seen is all that there is.
        (option::PEAK, flags.peak || flags.leaks || flags.retained),
        (option::TEMPORARY, flags.temporary),
        (option::LEAKS, flags.leaks),
    ];
    let options = options.iter().filter(|(_, is_set)| *is_set).map(|(bit, _)| bit).sum();
    let allocs = flags.alloc_fn.iter().map(|arg| (arg.clone(), Signature::UserAlloc));
    let frees = flags.free_fn.iter().map(|arg| (arg.clone(), Signature::UserFree));
    let named: Vec<_> = allocs.chain(frees).collect();
    match named.iter().find(|(arg, _)| arg.param >= INTEGER_REGISTERS) {
        Some((arg, _)) => {
            Err(Error::new(format!("parameter {} of {} cannot be read", arg.param, arg.name))
                .remedy(format!("N must be below {INTEGER_REGISTERS}")))
        }
        None => Ok(Wanted { options, named }),
    }
}

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    let heap = HeapSettings { leaks: args.leaks, ..args.heap.settings() };
    let name = args.command[0].to_string_lossy();
    let in_program = |error: Error| error.in_file(&name);
    process::check_preloadable(&args.command[0]).map_err(in_program)?;
    let server = Server::start(wanted(&heap)?, args.command_lines.get())?;
    server.shared.sample_bytes.store(args.sample_bytes.unwrap_or(0), Relaxed);
    let mut ledger = Ledger::new(&heap, out);
    let mut reporter = Reporter::new(&server);
    ledger.profile.header.period = args.sample_bytes.map_or(1, u64::cast_signed);

    let (mut command, _library) = process::command(&args.command, &server)?;
    let ending =
        Recording::launch(&mut command, LaunchOptions::lasting(args.duration))?.run(|now| {
            server.check()?;
            if ledger.is_due(now) {
                reporter.write(&mut ledger, now)?;
            }
            reporter.symbolize_new_frames(&mut ledger.profile);
            Ok(NextTick::Soon(heap.timeline))
        })?;
    server.check()?;
    if server.registered_processes() == 0 {
        return Err(in_program(
            Error::new("the hook was never loaded, so nothing was recorded")
                .remedy(process::PRELOAD_REMEDY),
        ));
    }
    let mut misses = misses(&server);
    misses
        .extend(server.shared.spans.was_full().then(|| profpipe_marks::TOO_MANY_SPANS.to_owned()));
    ending.close(&mut ledger.profile.header);
    reporter.write(&mut ledger, ending.elapsed)?;
    reporter.add_notes(&heap);
    misses.extend(server.state().heaps.unexplained_by(reporter.peak).map(|anonymous| {
        let [heap, anonymous] = [reporter.peak.bytes, anonymous.cast_signed()].map(|it| it >> 20);
        format!("the heap's peak of {heap} MB explains little of the program's {anonymous} MB of anonymous memory; native-sample --resident shows all of it")
    }));
    if let Some((_, name)) = server
        .state()
        .last_launched
        .take()
        .filter(|it| heap.peak && it.0 == server.shared.heap.peak.load(Relaxed))
    {
        note(format!(
            "the peak came before {name} was started by exec; to see that program's own, record it directly"
        ));
    }
    if ending.outcome == Outcome::Signaled(libc::SIGSYS) {
        note(
            "a seccomp filter has killed the program, perhaps for a system call of the recorder's library",
        );
    }
    for reason in misses {
        warn_incomplete(&mut ledger.profile.header, reason);
    }
    ledger.finish().map(|()| ending.outcome)
}

/// The reasons why the profile of the program, which has ended, is incomplete.
fn misses(server: &Server) -> BTreeSet<String> {
    let state = &mut *server.state();
    state.check_named_functions();
    state.check_allocators();
    std::mem::take(&mut state.coverage).finish(server.shared)
}
