//! Whatever cannot be sampled, the total is the CPU time that the shell's `times` gives.

use crate::support::{Scratch, says};

const METHODS: [&str; 2] = ["", "--method ptrace"];

fn crowd() -> Scratch {
    let s = Scratch::new();
    s.ok("cc -O1 -pthread $FIXTURES/programs/crowd.c -o crowd");
    s
}

/// Records `command` as `p`, and returns the nanoseconds that bash says it and the shell have used.
fn record(s: &Scratch, flags: &str, command: &str) -> f64 {
    let times = s.ok(&format!("native-sample {flags} -o p -- bash -c '{command}; times'"));
    let seconds =
        |word: &str| word.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    times.split_whitespace().map(seconds).sum::<f64>() * 1e9
}

#[test]
fn short_threads_and_processes_are_in_the_total() {
    let s = crowd();
    for method in METHODS {
        for command in ["./crowd threads", "./crowd processes", "./crowd exec"] {
            let used = record(&s, method, command);
            let report = s.json("pprof-top --json p");
            for figure in [&report["total"], &report["measured"]["cpu"]] {
                let error = figure.as_f64().unwrap() - used;
                assert!(error.abs() < 0.03 * used + 5e6, "{method} {command}: {figure} for {used}");
            }
        }
    }
}

#[test]
fn time_with_no_stack_keeps_a_budget_on_a_function_from_passing() {
    let s = crowd();
    // Each process works for half an interval, and all of them for 300 ms.
    record(&s, "--timeline 100ms", "./crowd processes");
    assert!(s.top("pprof-top p")["(unattributed)"].1 > 100_000_000);
    s.ok("pprof-top --by time p");
    for gate in [
        "pprof-check --max '.=200ms' p",
        "pprof-filter --focus '^(main|_start)$' p | pprof-check --max-total 200ms",
    ] {
        assert_ne!(s.run(gate).status, 0, "{gate}");
    }
    s.ok("pprof-filter --ignore unattributed p | pprof-check --max-total 9s");
}

#[test]
fn the_measured_time_adds_up_over_runs_and_a_diff_has_none() {
    let s = crowd();
    let used = record(&s, "", "./crowd threads");
    let twice = s.json("cat p p | demangle | pprof-merge | pprof-top --json")["measured"]["cpu"]
        .as_f64()
        .unwrap();
    assert!((twice / used - 2.0).abs() < 0.1, "{twice} for twice {used}");
    assert!(s.json("pprof-diff p p | pprof-top --json").get("measured").is_none());
}

#[test]
fn the_waits_of_more_threads_than_descriptors_are_counted() {
    let s = crowd();
    for method in METHODS {
        s.ok(&format!("ulimit -n 100; native-sample --wall {method} -o p ./crowd sleepers"));
        let slept = s.top("pprof-top p")["in_thread"].1;
        assert!(slept > 200_000_000_000, "{method}: {slept} for 300 s");
    }
}

#[test]
fn a_stop_makes_no_call_fail() {
    let source = "#include <signal.h>\n#include <sys/epoll.h>
        int main(void) { struct epoll_event event; int set = epoll_create1(0); sigset_t none = {0};
            for (int i = 0; i < 3000; i++) { for (volatile int k = 0; k < 20000; k++) {}
                if (epoll_pwait2(set, &event, 1, &(struct timespec){0, 20000}, &none) < 0) return 7; } }";
    let s = Scratch::with(&[("app.c", &source)]);
    let status = s
        .run("cc -O1 app.c -o app; native-sample --method ptrace --interval 100us -o p ./app")
        .status;
    assert!(status == 0 || (cfg!(target_arch = "aarch64") && status == 7), "{status}");
}

#[test]
fn programs_are_told_apart_and_their_arguments_stay_out_unless_asked_for() {
    let s = Scratch::new();
    s.ok("cc -O2 -pthread $FIXTURES/programs/phases.c -o one; cp one other; ln -s one link");
    for recorder in ["native-sample", "native-sample --method ptrace", "native-alloc"] {
        let record = |flag: &str| {
            s.ok(&format!("{recorder} {flag} --no-gzip -o p -- sh -c './link family secret; ./other family; :'"))
        };
        record("");
        let programs = s.top("pprof-top --by label:process p");
        assert!(
            programs.contains_key("one") && programs.contains_key("other"),
            "{recorder}: {programs:?}"
        );
        assert_eq!(s.run("grep -c secret p").stdout, "0\n");
        record("--command-lines");
        says(&s.ok("pprof-top --by label:command p"), &["./link family secret", "./other family"]);
    }
}

#[test]
fn several_processes_are_attached_to_and_each_counts_once() {
    let s = Scratch::new();
    s.ok("cc -O2 -pthread $FIXTURES/programs/phases.c -o app");
    for method in METHODS {
        // The recorder replaces their parent, so that it may attach under Yama's rules too.
        let mut job = crate::support::Job::start(
            &s,
            &format!(
                "./app serve > a & one=$!; ./app serve > b & exec native-sample {method} -p $one -p $! -p $one --duration 1s -o p"
            ),
        );
        assert_eq!(job.status(), Some(0));
        job.signal(libc::SIGKILL);
        let report =
            s.json("pprof-filter --ignore unattributed p | pprof-top --by label:pid --json");
        assert_eq!(report["rows"].as_array().unwrap().len(), 2, "{method}");
        assert!(
            report["total"].as_f64() < report["measured"]["cpu"].as_f64().map(|it| it * 1.3),
            "{report}"
        );
    }
}

#[test]
fn an_attached_process_that_has_ended_hides_no_time_of_another() {
    let s = Scratch::new();
    // The first has used a second before we attach, and ends while the second is at work.
    let report = s.json(
        "spin() { end=$((${EPOCHREALTIME/./} + $1)); while ((${EPOCHREALTIME/./} < end)); do :; done; }
        (spin 1000000; touch ready; sleep 0.3) & first=$!
        (until [ -e ready ]; do sleep 0.05; done; sleep 0.3; spin 400000; times > used; sleep 0.1) & second=$!
        until [ -e ready ]; do sleep 0.02; done
        native-sample --pid $first --pid $second | pprof-top --json",
    );
    let used: f64 =
        s.ok("head -1 used | tr -d ms | awk '{ print ($1 + $2) * 1e9 }'").trim().parse().unwrap();
    assert!(report["measured"]["cpu"].as_f64().unwrap() > 0.9 * used - 2e7, "{report} for {used}");
}

#[test]
fn threads_that_are_found_late_have_their_waits_from_their_start() {
    let source = "#include <pthread.h>\n#include <unistd.h>
        void *nap(void *unused) { for (;;) pause(); }
        int main(void) { pthread_t it; usleep(50000); for (int i = 0; i < 100; i++) pthread_create(&it, 0, nap, 0); pause(); }";
    let s = Scratch::with(&[("app.c", &source)]);
    s.ok("cc -O1 -pthread app.c -o app");
    for method in METHODS {
        // The first visit after their start comes 0.5 to 1.5 s into the run.
        s.ok(&format!("native-sample --wall --interval 1s --duration 2s {method} -o p ./app"));
        let rows = s.top("pprof-top p");
        let (each, main) = (rows["nap"].1 / 100, rows["main"].1);
        assert!((each - main).abs() < 350_000_000, "{method}: {each} and {main}");
    }
}
