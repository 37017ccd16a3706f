//! What both kinds of input say at their end: how long they lasted, and what they lack.

use profpipe_io::{plural, warn, warn_incomplete, warn_of_mark};
use profpipe_stream::Header;

use crate::event_names::leaves_out_kernel_time;

/// A profile that has lost more than this share of its samples, in percent, is incomplete.
const TOLERATED_LOSS: u128 = 5;

pub fn add_duration(header: &mut Header, nanos: u64) {
    header.duration_nanos = header.duration_nanos.checked_add_unsigned(nanos).unwrap_or(0);
}

/// Warns that perf has lost records, nearly all of which are samples, beside the `kept` ones.
pub fn report_lost(header: &mut Header, name: &str, kept: u64, lost: u64) {
    if lost == 0 {
        return;
    }
    let (part, whole) = (u128::from(lost) * 100, u128::from(kept) + u128::from(lost));
    let what =
        format!("perf lost {} ({:.1}% of all)", plural(lost, "event"), part as f64 / whole as f64);
    let what = format!("{what}; record with a larger -m or a lower -F");
    if part > TOLERATED_LOSS * whole {
        warn_of_mark(format!("{name}: {what}"));
        header.mark_incomplete(what);
    } else {
        warn(format!("{name}: {what}"));
    }
}

/// Warns that an input ends too early, for the reason `why`.
pub fn report_cut(header: &mut Header, name: &str, why: &str) {
    warn_of_mark(format!("{name}: {why}, so it is read only as far as its last whole record"));
    header.mark_incomplete(format!("perf's recording ends early: {why}"));
}

/// Marks the profile if `event` measures time, and only that in the program's own code.
pub fn report_missing_kernel(header: &mut Header, event: &str) {
    const REASON: &str = "perf left out the time in the kernel, as it does for an ordinary user; \
        record as root, or with native-sample";
    if leaves_out_kernel_time(event) && !header.incomplete_reasons().any(|it| it == REASON) {
        warn_incomplete(header, REASON);
    }
}
