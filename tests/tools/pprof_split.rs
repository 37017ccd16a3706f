use crate::support::{Job, Scratch, says, wait_until};

/// The text of perf script for samples of `(seconds, function)`, each of 1 ms.
fn text(samples: &[(f64, &str)]) -> String {
    let record = |(time, name): &(f64, &str)| {
        format!(
            "app 1 {:.6}: 1000000 cpu-clock:\n\t10 {name}+0x1 (/app)\n\t20 main+0x2 (/app)\n\n",
            100.0 + time
        )
    };
    samples.iter().map(record).collect()
}

fn scratch() -> Scratch {
    let s = Scratch::with(&[(
        "t",
        &text(&[(0.0, "a"), (1.5, "a"), (2.5, "b"), (7.5, "c"), (0.5, "late")]),
    )]);
    s.ok("perf-import --timeline 1s t > p");
    s
}

/// The name of each file, with its stacks.
fn contents(s: &Scratch) -> String {
    s.ok("for file in part-*; do echo $file $(folded-export $file | sed 's/main;//; s/000000//'); done")
}

#[test]
fn each_period_gets_a_file_whatever_the_order_of_the_samples() {
    let s = scratch();
    for command in
        ["pprof-split --every 2s part-%n p", "rm part-*; cat p | pprof-split --every 2s part-%n"]
    {
        assert_eq!(s.succeeds(command).stderr, "");
        assert_eq!(
            contents(&s),
            "part-000001 a 2 late 1\npart-000002 b 1\npart-000003\npart-000004 c 1\n"
        );
    }
    assert_eq!(s.json("pprof-top --json part-000002")["duration_nanos"], 2_000_000_000);
    assert_eq!(s.top("pprof-top --by label:time part-*"), s.top("pprof-top --by label:time p"));
}

#[test]
fn only_the_latest_files_are_kept() {
    let s = scratch();
    s.ok("pprof-split --every 2s --keep 2 part-%n p");
    assert_eq!(contents(&s), "part-000003\npart-000004 c 1\n");
}

#[test]
fn a_live_stream_gets_its_files_early_and_its_late_samples_and_marks_in_the_end() {
    let s = scratch();
    s.write("first", text(&[(0.0, "a"), (1.5, "b"), (2.5, "c"), (3.5, "d"), (4.5, "e")]));
    s.write(
        "last",
        text(&[(1.6, "late"), (5.5, "f")]) + "app 1 106.0: 1000000 cpu-clock:\n\t10 cu",
    );
    let feed = "{ echo '# event : name = cpu-clock,'; cat first; until [ -e go ]; do sleep 0.2; cat tick; done; cat last; }";
    s.write("tick", text(&[(4.5, "e")]));
    let mut job = Job::start(
        &s,
        &format!("{feed} | perf-import --timeline 1s | pprof-split --every 1s --keep 5 part-%n"),
    );
    wait_until(|| s.path("part-000003").exists());
    says(&contents(&s), &["part-000001 a 1\npart-000002 b 1\npart-000003 c 1\n"]);
    s.write("go", "");
    assert_eq!(job.status(), Some(0));
    assert!(contents(&s).starts_with("part-000002 b 1 late 1\npart-000003 c 1\npart-000004 d 1\n"));
    assert!(s.json("pprof-top --json part-000003")["incomplete"].is_array());
}

#[test]
fn the_parts_of_a_recording_add_up_and_an_idle_program_still_gets_its_files() {
    let s = Scratch::new();
    s.ok("cc -O2 -pthread $FIXTURES/programs/phases.c -o app; mkfifo go");
    let script = "native-sample --timeline 100ms -- sh -c './app; cat go' | tee whole | pprof-split --every 500ms part-%n";
    let mut job = Job::start(&s, script);
    wait_until(|| s.path("part-000004").exists());
    s.ok(": > go");
    assert_eq!(job.status(), Some(0));
    assert_eq!(s.ok("folded-export part-*"), s.ok("folded-export whole"));
    let duration = |files: &str| {
        s.json(&format!("pprof-top --json {files}"))["duration_nanos"].as_i64().unwrap()
    };
    assert!((duration("part-*") - duration("whole")).abs() <= 500_000_000);
}

#[test]
fn what_cannot_be_split_or_would_be_replaced_is_refused() {
    let s = scratch();
    s.fails("perf-import t | pprof-split --every 1s part-%n", &["--timeline"]);
    s.fails("pprof-split --every 1s part p", &["%n"]);
    s.fails("pprof-split --every 1s missing/%n p", &["missing"]);
    s.fails("gzip -dc p | head -c -3 | pprof-split --every 1s part-%n", &["truncated"]);
    s.fails("pprof-split --every 1us part-%n p", &["longer --every"]);
    s.fails(
        "echo old > part-000077; pprof-split --every 1s part-%n p",
        &["part-000077", "earlier run"],
    );
    assert_eq!(s.ok("cat part-*"), "old\n");
    says(&s.succeeds("pprof-split --every 1500ms odd-%n p").stderr, &["multiple"]);
}
