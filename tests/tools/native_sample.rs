//! The programs measure their own time, which is the ground truth here.

use crate::support::{FRAME_LAYOUTS, Job, Rows, Scratch, has_frame, says, wait_until};

/// The default is perf where this machine allows it.
const METHODS: [&str; 2] = ["", "--method ptrace"];
const MILLIS: i64 = 1_000_000;

fn built(program: &str) -> Scratch {
    let s = Scratch::new();
    s.ok(&format!("cc -O2 -g -fomit-frame-pointer -pthread $FIXTURES/programs/{program}.c -o app"));
    s
}

#[track_caller]
fn assert_near(rows: &Rows, name: &str, nanos: i64, percent: i64) {
    let found = rows.get(name).map_or(0, |row| row.1);
    assert!((found - nanos).abs() * 100 <= nanos * percent, "{name} should have {nanos}: {rows:?}");
}

fn lines_in(s: &Scratch, file: &str) -> usize {
    std::fs::read_to_string(s.path(file)).unwrap_or_default().lines().count()
}

#[test]
fn threads_and_children_get_their_cpu_time_with_whole_stacks_and_lines() {
    let s = built("phases");
    for method in METHODS {
        s.ok(&format!("native-sample {method} -o p -- ./app family"));
        let rows = s.top("pprof-top --by function p");
        for (name, millis) in [
            ("first", 300),
            ("second", 100),
            ("in_thread", 200),
            ("in_child", 200),
            ("spin", 800),
            ("_start", 600),
        ] {
            assert_near(&rows, name, millis * MILLIS, 15);
        }
        assert_near(&s.top("pprof-top p --by label:comm"), "worker", 200 * MILLIS, 15);
        s.ok("pprof-filter --ignore unattributed p -o p");
        assert_eq!(s.top("pprof-top p --by label:pid").len(), 2);
        assert_eq!(s.top("pprof-top p --by label:tid").len(), 3);
        says(&s.ok("pprof-list '^spin$' p"), &["volatile int i"]);
    }
}

#[test]
fn stacks_are_whole_with_any_layout_of_frames() {
    let s = Scratch::new();
    for flags in FRAME_LAYOUTS {
        s.ok(&format!(
            "cc -O1 {flags} $FIXTURES/programs/inlined.c -o app; native-sample -o p ./app"
        ));
        let rows = s.top("pprof-top p");
        let total: i64 = rows.values().map(|row| row.0).sum();
        assert!(rows["hot"].1 * 10 > total * 8, "{flags}: {rows:?}");
        let stacks = s.ok("pprof-filter --focus '^hot$' p | folded-export");
        let is_whole = |stack: &str| stack.starts_with("_start;") && stack.contains(";main;");
        assert!(stacks.lines().all(is_whole), "{flags}: {stacks}");
    }
}

#[test]
fn waiting_time_goes_to_the_function_that_waits() {
    let s = built("waits");
    for method in METHODS {
        let took = s.json(&format!("native-sample --wall {method} -o p ./app"));
        assert_near(&s.top("pprof-top p"), "few_long", took[0].as_i64().unwrap(), 5);
        assert_near(&s.top("pprof-top p --by label:state"), "blocked", 1050 * MILLIS, 15);
        assert!(
            s.json("pprof-top p --json --sample-type cpu")["total"].as_i64().unwrap()
                < 100 * MILLIS
        );
    }
}

#[test]
fn a_timeline_has_the_phases_in_order() {
    let s = built("phases");
    s.ok("native-sample --timeline 20ms -o p ./app");
    let report = s.json("pprof-filter --show '^(first|second)$' p | pprof-top --by time --json");
    let mut hottest: Vec<&str> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row["hottest"].as_str())
        .collect();
    hottest.dedup();
    assert_eq!(hottest, ["first", "second"]);
    assert!(!s.top("pprof-filter --to 280ms p | pprof-top").contains_key("second"));
}

#[test]
fn the_programs_status_and_output_are_passed_on() {
    let s = built("phases");
    for method in METHODS {
        for (what, status, words) in [("fail", 3, "status 3"), ("crash", 139, "signal 11")] {
            assert_eq!(s.run(&format!("native-sample {method} -o p ./app {what}")).status, status);
            let ran = s.succeeds("pprof-top -n 0 p");
            says(&format!("{}{}", ran.stdout, ran.stderr), &["first", words]);
        }
        let ran = s.succeeds(&format!("echo in | native-sample {method} cat > p"));
        assert!(ran.stderr.lines().any(|line| line == "in"), "{ran:?}");
        assert_eq!(s.run(&format!("native-sample {method} -o q ./missing")).status, 127);
        assert_eq!(s.run(&format!("native-sample {method} -o q ./p")).status, 126);
        assert!(!s.path("q").exists());
    }
    assert_eq!(s.run("native-sample --pid 2147483647 -o q").status, 125);
}

#[test]
fn a_server_is_stopped_by_duration_or_ctrl_c_and_a_live_report_moves() {
    let s = built("phases");
    for method in METHODS {
        s.ok(&format!("timeout -s KILL 60 native-sample {method} --duration 300ms -o p -- sh -c './app serve & wait' > log"));
        assert!(s.top("pprof-top p").contains_key("serve"));

        s.write("out", "");
        let script = format!(
            "native-sample {method} ./app serve 2> log | pprof-top --live --json > out 2> err"
        );
        let mut job = Job::start(&s, &script);
        wait_until(|| s.ok("cat out").contains("serve"));
        job.signal(libc::SIGINT);
        assert_eq!(job.status(), Some(0));
        says(&s.ok("cat err"), &["was interrupted"]);
    }
}

#[test]
fn an_attached_process_goes_on_even_when_the_recorder_is_killed() {
    let s = built("phases");
    for method in METHODS {
        // The recorder replaces the server's parent, so that it may attach under Yama's rules too.
        let attach = |flags: &str| {
            s.write("log", "");
            let script =
                format!("./app serve >> log & exec native-sample {method} --pid $! {flags}");
            Job::start(&s, &script)
        };
        let goes_on = || {
            let before = lines_in(&s, "log");
            wait_until(|| lines_in(&s, "log") > before + 3);
        };
        let mut job = attach("--duration 300ms -o p");
        assert_eq!(job.status(), Some(0));
        goes_on();
        job.signal(libc::SIGKILL);
        assert!(s.top("pprof-top p").contains_key("serve"));

        let mut job = attach("--interval 100us > cut");
        wait_until(|| lines_in(&s, "log") > 20);
        job.0.kill().unwrap();
        assert_eq!(job.status(), None);
        goes_on();
        job.signal(libc::SIGKILL);
        s.fails("pprof-top cut", &["cut: "]);
    }
}

#[test]
fn without_perf_events_ptrace_is_used_and_without_both_the_error_says_what_to_change() {
    let s = built("phases");
    s.ok("cc $FIXTURES/programs/deny.c -o deny");
    says(&s.succeeds("./deny perf native-sample -o p ./app").stderr, &["ptrace is used"]);
    assert_near(&s.top("pprof-top p"), "first", 300 * MILLIS, 15);
    for (script, words) in [
        ("./deny perf native-sample --method perf", &["PERFMON", "--method ptrace"]),
        ("./deny both native-sample", &["PERFMON", "SYS_PTRACE"]),
    ] {
        let ran = s.run(&format!("{script} -o q touch ran"));
        assert_eq!((ran.status, s.path("ran").exists()), (125, false));
        says(&ran.stderr, words);
    }
}

#[test]
fn the_waits_of_short_threads_are_counted_beside_many_idle_ones() {
    let s = built("short_waits");
    for method in METHODS {
        let slept = s.json(&format!("native-sample --wall {method} -o p ./app threads"));
        // A busy machine lets the recorder look less often, so the estimate is rough.
        assert_near(&s.top("pprof-top p"), "brief", slept.as_i64().unwrap(), 60);
    }
}

#[test]
fn dead_frames_under_an_array_are_not_taken_for_callers() {
    let s = built("short_waits");
    for method in METHODS {
        s.ok(&format!("native-sample --wall {method} -o p ./app vla"));
        let stacks = s.ok("pprof-filter --focus '^usleep$' p | folded-export");
        assert!(stacks.contains(";main;under_array;usleep;"), "{stacks}");
        assert!(!has_frame(&stacks, "dead"), "{stacks}");
    }
}

#[test]
fn a_suspension_is_not_blamed_on_the_next_wait() {
    let s = built("short_waits");
    for method in METHODS {
        let ran = s.succeeds(&format!(
            "rm -f ready go; setsid native-sample --wall {method} -o p ./app stop &
             until [ -e ready ]; do sleep 0.05; done
             kill -STOP -$!; sleep 2; touch go; kill -CONT -$!; wait $!"
        ));
        says(&ran.stderr, &["suspended"]);
        let slept: i64 = ran.stdout.trim().parse().unwrap();
        let found = s.top("pprof-top p").get("after_stop").map_or(0, |row| row.1);
        assert!(found < slept + 1000 * MILLIS, "{found} for a sleep of {slept}");
    }
}

#[test]
fn a_program_still_ignores_sigchld_where_the_recorder_was_started_so() {
    let s = Scratch::new();
    // SIGCHLD is bit 16 of the mask.
    let finds_it_ignored = "grep -E '^SigIgn:.*[13579bdf]....$' /proc/self/status";
    for recorder in ["native-sample", "native-sample --method ptrace", "native-alloc"] {
        let script = format!(
            "timeout -s KILL 60 env --ignore-signal=CHLD {recorder} -o p {finds_it_ignored}"
        );
        assert_eq!(s.run(&script).status, 0, "{recorder}");
    }
}

#[test]
fn a_deep_stack_gets_no_callers_that_it_never_had() {
    let source = "#define F __attribute__((noipa)) void
        volatile int sink;
        F spin_a(void) { for (int i = 0; i < 200000; i++) sink++; }
        F spin_b(void) { for (int i = 0; i < 200000; i++) sink++; }
        void (*volatile leaf)(void);
        F descend(int depth) { volatile char room[200]; room[0] = 0; depth ? descend(depth - 1) : leaf(); sink += room[0]; }
        F phase_a(void) { leaf = spin_a; descend(600); sink++; }
        F phase_b(void) { leaf = spin_b; descend(600); sink++; }
        int main(void) { for (int i = 0; i < 1000; i++) phase_a(), phase_b(); }";
    let s = Scratch::with(&[("a.c", &source)]);
    s.ok("cc -O1 a.c -o app");
    for method in METHODS {
        s.ok(&format!(
            "native-sample {method} ./app | folded-export --sample-type samples > stacks"
        ));
        let count = |pattern: &str| -> i64 {
            s.ok(&format!("awk '/{pattern}/ {{ sum += $NF }} END {{ print sum + 0 }}' stacks"))
                .trim()
                .parse()
                .unwrap()
        };
        let (wrong, all) = (count("phase_a.*spin_b|phase_b.*spin_a"), count("spin_"));
        assert!(wrong * 10 < all, "{method}: {wrong} of {all}");
    }
}
