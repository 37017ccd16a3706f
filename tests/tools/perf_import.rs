use std::io::Cursor;

use crate::support::{ROOT, Scratch, rows, says};

const FOLDED: &str = "perf-import t | folded-export --sample-type samples";

fn record(event: &str, period: u64, leaf: &str) -> String {
    format!(
        "app 1/2 1.000000: {period:10} {event}: \n\t10 {leaf}+0x1 (/app)\n\t20 main+0x2 (/app)\n\n"
    )
}

fn columns(s: &Scratch, flags: &str) -> String {
    s.ok(&format!("perf-import t {flags} -o out"));
    let (profile, samples) = profpipe_stream::read_all(Cursor::new(s.read("out"))).unwrap();
    let column = |(index, column): (usize, _)| {
        let default = if index == profile.header.default_column() { "*" } else { "" };
        format!("{default}{column}={}", samples.iter().map(|s| s.values[index]).sum::<i64>())
    };
    profile.header.sample_types.iter().enumerate().map(column).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_real_recording_agrees_with_perf_report() {
    let s = Scratch::new();
    let import = "perf-import $FIXTURES/perf/json.perf.gz | pprof-top";
    let (cpu, samples) = (s.top(import), s.top(&format!("{import} --sample-type samples")));
    let report = std::fs::read_to_string(format!("{ROOT}/fixtures/perf/json.report.tsv")).unwrap();
    assert!(report.lines().count() > 20);
    for line in report.lines().filter(|line| !line.contains("\t0x")) {
        let [count, period, name] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert_eq!(
            (samples[name].0, cpu[name].0),
            (count.parse().unwrap(), period.parse().unwrap())
        );
    }
}

#[test]
fn each_event_has_its_column_and_the_first_is_the_default() {
    let text = record("page-faults/period=100/", 100, "a")
        + &record("cpu-clock:u", 7, "b")
        + &record("task-clock", 9, "b");
    let s = Scratch::with(&[("t", &text)]);
    assert_eq!(
        columns(&s, ""),
        "samples/count=3 *page-faults/count=100 cpu/nanoseconds=7 task-clock/nanoseconds=9"
    );
    assert_eq!(
        columns(&s, "--event cpu-clock"),
        "samples/count=3 *cpu/nanoseconds=7 page-faults/count=100 task-clock/nanoseconds=9"
    );
    says(&s.succeeds("perf-import t --event cycles > out").stderr, &["no record of event cycles"]);
}

#[test]
fn a_late_event_needs_the_header_or_the_flag() {
    let text = record("cycles:u", 2, "a").repeat(60_000) + &record("faults", 5, "b");
    let s = Scratch::with(&[("t", &text)]);
    assert_eq!(columns(&s, ""), "samples/count=60001 *cycles:u/count=120000");
    says(&s.succeeds("perf-import t > out").stderr, &["1 record", "--event faults"]);
    assert_eq!(
        columns(&s, "--event faults"),
        "samples/count=60001 *faults/count=5 cycles:u/count=120000"
    );
    s.write("t", "# event : name = cycles, , id = { 1 }\n# event : name = faults, type = 1\n# event : name = dummy:HG, x\n".to_owned() + &text);
    assert_eq!(columns(&s, ""), "samples/count=60001 *cycles:u/count=120000 faults/count=5");
    assert_eq!(s.json("pprof-top out --sample-type cycles --json")["total"], 120_000);
}

#[test]
fn without_periods_there_are_only_samples() {
    let s = Scratch::with(&[("t", &"java  3244 cpu-clock: \n\t7f1e f (/a)\n")]);
    assert_eq!(columns(&s, ""), "*samples/count=1");
    says(&s.succeeds("perf-import t > out").stderr, &["note", "-F +period"]);
}

#[test]
fn labels_mappings_and_addresses_are_kept() {
    let s = Scratch::with(&[(
        "t",
        &"a 7 1.000000: PERF_RECORD_MMAP2 7/7: [0x55e100001000(0x2000) @ 0x1000 <ab12>]: r-xp /my app\n\
        pool 1  7/8 [001] 1.000000: 5 cycles: \n\t55e100001010 f+0x1 (/my app)\n\t    d44a2 [unknown] (/lib/libc.so)\n\t  1 [unknown] ([unknown])\n",
    )]);
    assert_eq!(s.ok(FOLDED), "<unknown>;[libc.so];f 1\n");
    for (key, value) in [("comm", "pool 1"), ("pid", "7"), ("tid", "8"), ("event", "cycles")] {
        assert_eq!(
            s.top(&format!("perf-import t | pprof-top --by label:{key}")),
            rows(&[(value, 5, 5)])
        );
    }
    s.ok("perf-import t -o out");
    let (p, samples) = profpipe_stream::read_all(Cursor::new(s.read("out"))).unwrap();
    let leaf = &p[samples[0].stack[0]];
    let mapping = p[leaf.mapping.unwrap()];
    assert_eq!(
        (leaf.address, mapping.start, mapping.offset),
        (0x55e1_0000_1010, 0x55e1_0000_1000, 0x1000)
    );
    assert_eq!((&p[mapping.file], &p[mapping.build_id]), ("/my app", "ab12"));
}

#[test]
fn inlined_frames_share_a_location_and_recursion_does_not() {
    let s = Scratch::with(&[(
        "t",
        &"a 1 1.000000: 1 cycles: \n\t10 mix+0x1\n  a.c:3 (inlined)\n\t10 walk+0x1 (/a)\n  a.c:9\n\
        \t20 walk+0x2 (/a)\n  a.c:11\n\t20 walk+0x2 (/a)\n  a.c:11\n\t30 _start (/a)\n  ??:0\n",
    )]);
    assert_eq!(s.ok(FOLDED), "_start;walk;walk;walk;mix 1\n");
    says(&s.ok("perf-import t | pprof-top"), &["mix (inline)"]);
    let lines =
        rows(&[("mix a.c:3", 1, 1), ("walk a.c:9", 0, 1), ("walk a.c:11", 0, 1), ("_start", 0, 1)]);
    assert_eq!(s.top("perf-import t | pprof-top --by line"), lines);
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let clean = "dd 29776 66.771979:   10 cpu-clock: \n\t          414b3b f(int) (/a)\n  a.c:1\n\t          401234 Builtin: x (/a)\n\n\
        face 2 66.771980:   10 cpu-clock: \n\t          414b3b f(int) (/a)\n\n";
    let utf16 = |text: &str| {
        ("\u{feff}".to_owned() + text).encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let each_line = |change: fn(&str) -> String| {
        clean.lines().map(|line| change(line) + "\n").collect::<String>()
    };
    for text in [
        clean.trim_end().into(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{clean}").into(),
        utf16(clean),
        clean.replace('\t', "        ").into(),
        each_line(|line| line.trim().to_owned()).into(),
        each_line(|line| format!("    {line}  ")).into(),
        each_line(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).into(),
    ] {
        let s = Scratch::with(&[("t", &text)]);
        let ran = s.succeeds("perf-import t | folded-export");
        assert_eq!(
            (&*ran.stdout, &*ran.stderr),
            ("Builtin: x;f(int) 10\nf(int) 10\n", ""),
            "{}",
            text.escape_ascii()
        );
    }
}

#[test]
fn records_without_headers_are_counted() {
    let frame = |name: &str| format!("\t            25ad {name}\n");
    let s = Scratch::with(&[(
        "t",
        &format!("\n{}{}\n\n\n\n{}\n", frame("f"), frame("main"), frame("g")),
    )]);
    assert_eq!(s.ok(FOLDED), " 1\ng 1\nmain;f 1\n");
    s.write("t", "           401210 f\n           401210 f\n ffffffff823c2e97 g\n");
    assert_eq!(s.ok(FOLDED), "f 2\ng 1\n");
}

#[test]
fn records_of_numbers_alone_are_counted() {
    let s = Scratch::with(&[(
        "t",
        &"              dd 19372     250000 \n              sh 19371     250000 \n",
    )]);
    assert_eq!(columns(&s, ""), "samples/count=2 *period/count=500000");
}

#[test]
fn stray_lines_are_counted_and_said_once() {
    let cut = "\t            25ad main (/app)\n\n";
    let noisy = record("cycles", 1, "a").replace("\t20", "no symbols found in /app\n\t20");
    let lost = "app 1 1.000000: PERF_RECORD_LOST lost 12\n";
    let s =
        Scratch::with(&[("t", &format!("{cut}Warning:\n{noisy}{lost}Check IO/CPU overload!\n"))]);
    let ran = s.succeeds(FOLDED);
    assert_eq!(ran.stdout, "main;a 1\n");
    says(&ran.stderr, &["t: skipped 4 lines", "line 1\n", "lost 12 events"]);
}

#[test]
fn input_with_no_samples_is_an_error_with_its_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("# ========\n# x\n", "only headers"),
        ("Dear reader,\n  a word\n", "not the text of perf script"),
    ] {
        Scratch::with(&[("t", &text)])
            .fails("perf-import t | pprof-top", &["t: ", "no samples", cause]);
    }
    let s = Scratch::with(&[("t", &"a 1 1.000000: 99999999999999999999 cycles: \n")]);
    s.fails("perf-import t > out", &["t: line 1: the period overflows"]);
    s.fails("tr '\\0' a < /dev/zero | perf-import > out", &["line 1: ", "limit"]);
}

#[test]
fn the_bytes_do_not_depend_on_threads_or_on_a_pipe() {
    let s = Scratch::new();
    s.ok("for i in {1..9}; do gzip -dc $FIXTURES/perf/json.perf.gz | sed s/+0x/$i+0x/; done > t");
    s.ok("perf-import t --threads 1 > a; perf-import t --threads 7 > b; cat t | perf-import > c");
    assert!(s.read("a") == s.read("b") && s.read("a") == s.read("c"));
}

#[test]
fn the_kinds_of_core_of_a_hybrid_processor_are_added_up() {
    let text = record("cpu_atom/cycles/P", 1, "a") + &record("cpu_core/cycles/P", 40, "b");
    let s = Scratch::with(&[("t", &text)]);
    let kinds = "cpu_atom/cycles/P/count=1 cpu_core/cycles/P/count=40";
    assert_eq!(columns(&s, ""), format!("samples/count=2 {kinds} *cycles:P/count=41"));
    assert_eq!(columns(&s, "--event cycles"), format!("samples/count=2 *cycles/count=41 {kinds}"));
    s.write("t", record("cpu_atom/cycles/P", 1, "a").repeat(60_000) + &text);
    says(&columns(&s, ""), &["*cycles:P/count=60041"]);
}

#[test]
fn time_off_the_cpu_is_in_nanoseconds() {
    let s = Scratch::with(&[("t", &record("offcpu-time", 250, "a"))]);
    assert_eq!(columns(&s, ""), "samples/count=1 *offcpu-time/nanoseconds=250");
}

#[test]
fn a_text_that_is_cut_in_a_line_loses_its_last_sample_and_says_so() {
    let (whole, last) = (record("cycles", 1, "first"), record("cycles", 1, "second"));
    for len in (1..last.len() - 2).filter(|&len| !matches!(last.as_bytes()[len - 1], b'\n' | b')'))
    {
        let s = Scratch::with(&[("t", &format!("{whole}{}", &last[..len]))]);
        let ran = s.succeeds(FOLDED);
        assert_eq!(ran.stdout, "main;first 1\n", "{len}");
        says(&ran.stderr, &["middle of a line"]);
    }
}

#[test]
fn text_that_is_mostly_something_else_is_refused() {
    let dtrace = "CPU ID FUNCTION:NAME\n\n              a`knead+0x1c\n              a`main+0x40\n              417\n";
    Scratch::with(&[("t", &dtrace)]).fails("perf-import t > out", &["DTrace", "stacks-import"]);
}

#[test]
fn lines_that_only_look_like_samples_or_frames_are_not_counted() {
    let text = "VM: 4242 VCPU:001 app 1 1.000000: 7 cycles: \n\t10 f+0x1 (/a)\n       1a2b3c000 4K 4K\n\
        app 1 1.000000: \tmetric:    1.20  insn per cycle\n";
    let s = Scratch::with(&[("t", &text)]);
    let ran = s.succeeds(FOLDED);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("f 1\n", ""));
    assert_eq!(s.top("perf-import t | pprof-top --by label:comm"), rows(&[("app", 7, 7)]));
}

#[test]
fn different_events_without_periods_are_not_added_up() {
    let sample = |event: &str| format!("app 7 1.000000: {event}: \n\t10 f (/srv/app)\n\n");
    let both = sample("cpu-clock").repeat(10) + &sample("page-faults").repeat(90);
    let late = sample("cpu-clock").repeat(60_000) + &sample("page-faults");
    let s = Scratch::with(&[("both", &both), ("late", &late)]);
    let total = |import: &str, flags: &str| {
        s.json(&format!("perf-import {import} | pprof-top --json {flags}"))["total"].take()
    };
    assert_eq!([total("both", ""), total("both", "--sample-type page-faults")], [10, 90]);
    s.fails("perf-import late > out", &["--event cpu-clock --event page-faults"]);
    let named = "late --event cpu-clock --event page-faults";
    assert_eq!([total(named, ""), total(named, "--sample-type page-faults")], [60_000, 1]);
}

#[test]
fn the_bare_cpu_of_the_latency_format_is_no_thread() {
    let s = Scratch::with(&[(
        "text",
        &"  pool 1   26751   0  1029.627322:    3333333 cpu-clock: \n\t10 f (/srv/app)\n\n",
    )]);
    for (key, value) in [("comm", "pool 1"), ("tid", "26751")] {
        assert_eq!(
            s.json(&format!("perf-import text | pprof-top --json --by label:{key}"))["rows"][0]["name"],
            value
        );
    }
}

#[test]
fn a_recording_without_call_graphs_is_marked() {
    let s = Scratch::with(&[(
        "text",
        &"app  7 1.100000:    1000000 cpu-clock:  401000 leaf+0x4 (/srv/app)\n",
    )]);
    assert_eq!(s.json("perf-import text | pprof-top --json")["stacks"][0], "absent");
}

#[test]
fn stacks_that_end_at_any_limit_on_depth_are_marked() {
    for limit in [16, 127] {
        let sample = |frames: Vec<&str>| {
            let lines = frames.iter().take(limit).map(|name| format!("\t10 {name}+0x1 (/app)\n"));
            format!("app 1 1.0: 1 cpu-clock:\n{}\n", lines.collect::<String>())
        };
        let stack = |depth: usize| sample([vec!["walk"; depth], vec!["main"]].concat());
        let text = |deepest: usize| [stack(2), stack(deepest), stack(deepest)].concat();
        let s = Scratch::with(&[("whole", &text(limit - 1)), ("cut", &text(limit + 9))]);
        let marks =
            |file: &str| s.json(&format!("perf-import {file} | pprof-top --json"))["stacks"].take();
        assert!(marks("whole").is_null());
        assert_eq!(marks("cut")[0], "cut");
    }
}

#[test]
fn time_that_leaves_out_the_kernel_is_incomplete() {
    for (event, is_marked) in [
        ("cycles:uppp", true),
        ("cpu_core/cycles/u", true),
        ("cpu-clock:u", true),
        ("cycles:ku", false),
        ("cycles", false),
        ("instructions:u", false),
    ] {
        let s = Scratch::with(&[("t", &record(event, 5, "spin"))]);
        assert_eq!(
            s.json("perf-import t | pprof-top --json").get("incomplete").is_some(),
            is_marked,
            "{event}"
        );
    }
}
