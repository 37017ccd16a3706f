//! `perf-import --off-cpu`, on texts whose waits can be read off their times.

use crate::support::{Scratch, says};

fn leaves(time: &str, function: &str) -> String {
    format!("app 7 {time}: 1 context-switches: \n\t10 {function} (/app)\n\t20 main (/app)\n\n")
}

fn switch(time: &str, direction: &str) -> String {
    format!("app 7 {time}: PERF_RECORD_SWITCH {direction}\n")
}

fn sched_switch(time: &str, from: i32, state: &str, to: i32, function: &str) -> String {
    format!(
        "app {from} [000] {time}: sched:sched_switch: prev_comm=app prev_pid={from} prev_prio=120 prev_state={state} \
         ==> next_comm=app next_pid={to} next_prio=120\n\t10 {function} (/app)\n\n"
    )
}

#[test]
fn a_wait_lasts_from_its_switch_out_to_its_switch_in() {
    let text = [
        leaves("1.000000", "long_wait"),
        switch("1.000000", "OUT"),
        switch("1.500000", "IN"),
        leaves("1.600000", "compute"),
        switch("1.600000", "OUT preempt"),
        switch("1.602000", "IN"),
    ];
    let s = Scratch::with(&[("t", &text.concat())]);
    assert_eq!(
        s.ok("perf-import --off-cpu t | pprof-filter --tag-root state | folded-export"),
        "blocked;main;long_wait 500000000\npreempted;main;compute 2000000\n"
    );
    assert_eq!(
        s.json(
            "perf-import --off-cpu --timeline 100ms t | pprof-filter --to 300ms | pprof-top --json"
        )["total"],
        300_000_000
    );
}

#[test]
fn the_schedulers_tracepoint_ends_the_next_threads_wait() {
    let text = [
        sched_switch("1.000000", 7, "S", 8, "read"),
        sched_switch("1.250000", 8, "R+", 7, "compute"),
        sched_switch("1.300000", 7, "Z", 8, "exit"),
    ];
    let s = Scratch::with(&[("t", &text.concat())]);
    assert_eq!(
        s.ok("perf-import --off-cpu t | folded-export"),
        "compute 50000000\nread 250000000\n"
    );
}

#[test]
fn what_the_recording_lacks_is_said() {
    let s = Scratch::with(&[
        ("no-ends", &[leaves("1.000000", "a"), leaves("2.000000", "b")].concat()),
        ("no-stacks", &[switch("1.000000", "OUT"), switch("2.000000", "IN")].concat()),
    ]);
    says(
        &s.ok("perf-import --off-cpu no-ends -o p 2>&1; pprof-top p"),
        &["--switch-events", "incomplete"],
    );
    says(
        &s.ok("perf-import --off-cpu no-stacks -o p 2>&1; pprof-top p"),
        &["100% of the waiting has no stack", "incomplete"],
    );
    s.fails("perf-import --off-cpu $FIXTURES/perf/json.perf.gz -o p", &["--switch-events"]);
}

#[test]
fn a_switch_that_both_events_sample_is_one_wait_and_the_duration_covers_it() {
    let text = [
        sched_switch("1.000000", 7, "S", 0, "read"),
        leaves("1.000002", "read"),
        switch("1.000003", "OUT"),
        switch("1.500000", "IN"),
    ];
    let s = Scratch::with(&[("t", &text.concat())]);
    s.ok("perf-import --off-cpu t -o p");
    assert_eq!(s.json("pprof-top p --json --sample-type samples")["total"], 1);
    says(&s.ok("pprof-top p"), &["delay: 500ms total, recorded over 500ms"]);
}

#[test]
fn the_default_column_of_context_switches_is_the_time_waited() {
    let wait = |name: &str, from: &str, to: &str| {
        [leaves(from, name), switch(from, "OUT"), switch(to, "IN")].concat()
    };
    let text = [
        wait("poll", "1.000000", "1.001000"),
        wait("poll", "1.002000", "1.003000"),
        wait("sleep", "2.000000", "3.000000"),
    ];
    let s = Scratch::with(&[("text", &text.concat())]);
    let (waits, counts) = (
        s.top("perf-import text | pprof-top"),
        s.top("perf-import text | pprof-top --sample-type samples"),
    );
    assert_eq!([waits["poll"].0, waits["sleep"].0], [2_000_000, 1_000_000_000]);
    assert_eq!([counts["poll"].0, counts["sleep"].0], [2, 1]);
}
