use crate::support::{Scratch, rows, says};

/// Events from lines like `X name ts dur`.
fn events(lines: &str) -> String {
    let event = |line: &str| {
        let words: Vec<&str> = line.split(' ').collect();
        let length = words.get(3).map(|length| format!(r#","dur":{length}"#)).unwrap_or_default();
        format!(
            r#"{{"ph":"{}","name":"{}","pid":1,"tid":"2","ts":{}{length}}}"#,
            words[0],
            words[1].trim_matches('_'),
            words[2]
        )
    };
    lines.split(", ").map(event).collect::<Vec<_>>().join(",")
}

#[test]
fn spans_give_self_time_and_calls() {
    for (lines, wall, calls) in [
        ("X b 2 3, X a 0 10, X b 5 0.5", "a 6500\na;b 3500\n", "a 1\na;b 2\n"),
        (
            "B a 0, B b 0, E _ 0, B c 0, E c 4, B d 4, E d 4, E a 4",
            "a;c 4000\n",
            "a 1\na;b 1\na;c 1\na;d 1\n",
        ),
        // A cut recording.
        ("E lost 1, B a 2, X b 3 4", "a 1000\na;b 4000\n", "a 1\na;b 1\n"),
        // A child that outlasts its parent keeps its time, and not the parent's next sibling.
        ("X a 0 10, X b 8 4, X c 11 2", "a 8000\na;b 3000\nc 2000\n", "a 1\na;b 1\nc 1\n"),
        // Rounded one by one, the first would end after the second begins.
        ("X a 0.0006 1.0006, X b 1.0012 1", "a 1000\nb 1000\n", "a 1\nb 1\n"),
        // Children before parents, with equal times.
        ("X c 1 1, X b 0 4, X a 0 4", "a;b 3000\na;b;c 1000\n", "a 1\na;b 1\na;b;c 1\n"),
        ("X a 1700000000000000.001 0.002", "a 2\n", "a 1\n"),
    ] {
        for end in ["]", "", ",\n", ",]"] {
            let s = Scratch::with(&[("t", &format!("[{}{end}", events(lines)))]);
            assert_eq!(s.ok("trace-import t | folded-export"), wall, "{lines}");
            assert_eq!(
                s.ok("trace-import t | folded-export --sample-type calls"),
                calls,
                "{lines}"
            );
        }
    }
}

#[test]
fn samples_come_before_spans_and_belong_to_the_sampled_thread() {
    let chunk = |time: u32, data: &str| {
        format!(
            r#"{{"args":{{"data":{data}}},"id":"0x1","name":"ProfileChunk","ph":"P","pid":1,"tid":9,"ts":{time}}}"#
        )
    };
    let parts = [
        chunk(20, r#"{"cpuProfile":{"nodes":[{"id":3,"parent":2,"callFrame":{"functionName":"g"}}],"samples":[3,8]},"timeDeltas":[10,30]}"#),
        chunk(10, r#"{"timeDeltas":[5],"cpuProfile":{"nodes":[{"id":1,"callFrame":{"functionName":"(root)"}},{"id":2,"parent":1,"callFrame":{"functionName":"f"}}],"samples":[2]}}"#),
        r#"{"id":"0x1","name":"Profile","ph":"P","pid":1,"tid":2,"args":{"data":{"startTime":0}}}"#.to_owned(),
        r#"{"ph":"M","name":"thread_name","pid":1,"tid":2,"args":{"name":"main"}},{"ph":"i","args":{"name":[],"data":"x"},"id":{}}"#.to_owned(),
        events("X task 0 50"),
    ];
    let s = Scratch::with(&[("t", &format!(r#"{{"traceEvents":[{}]}}"#, parts.join(",")))]);
    let ran = s.succeeds("trace-import t | folded-export");
    assert_eq!(ran.stdout, "(unknown) 20000\nf 10000\nf;g 30000\n");
    says(&ran.stderr, &["1 reference to nodes that the trace has lost"]);
    assert_eq!(
        s.top("trace-import t | pprof-top --sample-type samples --by label:comm"),
        rows(&[("main", 3, 3)])
    );
    assert_eq!(s.ok("trace-import --spans t | folded-export"), "task 50000\n");
}

#[test]
fn a_sample_table_is_read() {
    let text = r#"{"traceEvents":[],"samples":[{"ts":"10","tid":1,"sf":2,"weight":"1"},{"ts":"14","tid":1,"sf":1}],
        "stackFrames":{"2":{"name":"g","parent":1},"1":{"name":"f"}}}"#;
    let s = Scratch::with(&[("t", &text), ("lost", &text.replace("\"sf\":2", "\"sf\":3"))]);
    assert_eq!(s.ok("trace-import t | folded-export --sample-type samples"), "f 1\nf;g 1\n");
    s.fails("trace-import lost > out", &["lost: `stackFrames` has no frame '3'"]);
}

#[test]
fn a_trace_that_is_cut_inside_an_event_is_refused() {
    let s = Scratch::with(&[("t", &r#"[{"ph":"X","ts":1,"du"#), ("u", &r#"[{"ph":"X","dur":1}]"#)]);
    s.fails("trace-import t | pprof-top", &["t: byte 21: the JSON ends too early"]);
    s.fails("trace-import u | pprof-top", &["has no `ts`"]);
}

#[test]
fn async_spans_join_the_stacks_only_where_they_nest_like_calls() {
    let pair = |name: &str, id: u32, begin: u32, end: u32| {
        let event = |phase: char, time: u32| {
            format!(
                r#"{{"ph":"{phase}","name":"{name}","id2":{{"local":{id}}},"pid":1,"tid":"2","ts":{time}}}"#
            )
        };
        format!("{},{}", event('b', begin), event('e', end))
    };
    let parts = [
        events("X task 0 10, X inner 2 1, X task 20 10, b never 3"),
        pair("parse", 1, 1, 4),
        pair("layout", 1, 4, 9),
        pair("fetch", 2, 5, 25),
    ];
    let s = Scratch::with(&[("t", &format!("[{}]", parts.join(",")))]);
    let stacks = "task 12000\ntask;layout 5000\ntask;parse 2000\ntask;parse;inner 1000\n";
    let ran = s.succeeds("trace-import t | folded-export");
    assert_eq!((&*ran.stdout, &*ran.stderr), (stacks, ""));
    assert_eq!(
        s.json("trace-import t | span-stats --json --sort label")["rows"][0]["total"],
        20_000
    );
    assert_eq!(s.ok("trace-import --spans t | folded-export"), format!("fetch 20000\n{stacks}"));
    let filtered = "trace-import --spans t | pprof-filter --tag-ignore type=async | folded-export";
    assert_eq!(s.ok(filtered), stacks);
}

#[test]
fn clangs_headers_are_work_and_its_totals_are_not() {
    // The header begins inside a declaration, since clang reads one token ahead.
    let text = format!(
        r#"[{},{{"ph":"b","name":"Source","id":0,"pid":1,"tid":"2","ts":18,"args":{{"detail":"a.h"}}}},
        {{"ph":"e","name":"Source","id":0,"pid":1,"tid":"2","ts":78}},
        {{"ph":"X","name":"Total Frontend","pid":1,"tid":3,"ts":0,"dur":100,"args":{{"count":1,"avg ms":0}}}}]"#,
        events("X Frontend 0 100, X Declaration 10 10, X Class 30 5, X Total 100 1")
    );
    let ran = Scratch::with(&[("t", &text)]).succeeds("trace-import t | folded-export");
    let expected = "Frontend 32000\nFrontend;Declaration 8000\nFrontend;Source a.h 55000\n\
        Frontend;Source a.h;Class 5000\nTotal 1000\n";
    assert_eq!(ran.stdout, expected);
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_thread_is_counted_once_where_two_profiles_cover_it() {
    let profile = |id: u32, source: &str, start: u32| {
        format!(
            r#"{{"name":"Profile","ph":"P","id":{id},"pid":1,"tid":2,"ts":{start},"args":{{"data":{{"source":"{source}"}}}}}},
            {{"name":"ProfileChunk","ph":"P","id":{id},"pid":1,"tid":9,"ts":99,"args":{{"data":{{"timeDeltas":[5,5],
            "cpuProfile":{{"nodes":[{{"id":1,"callFrame":{{"functionName":"f{id}"}}}}],"samples":[1,1]}}}}}}}}"#
        )
    };
    for (sources, second_start, expected) in [
        (["Inspector", "Internal"], 1, "f2 10000\n"),
        (["SelfProfiling", "Inspector"], 1, "f2 10000\n"),
        (["", ""], 1, "f1 10000\n"),
        (["Inspector", "Inspector"], 50, "f1 10000\nf2 10000\n"),
    ] {
        let text =
            format!("[{},{}]", profile(1, sources[0], 0), profile(2, sources[1], second_start));
        assert_eq!(Scratch::with(&[("t", &text)]).ok("trace-import t | folded-export"), expected);
    }
}

#[test]
fn a_trace_that_misses_work_is_incomplete() {
    let many = (0..200).map(|n| format!("X a {n} 1, ")).collect::<String>();
    for (text, is_incomplete) in [
        (format!("[{}]", events("B a 0, X b 1 1, E a 3")), false),
        (format!("[{},", events("X a 0 1")), true),
        (format!("[{}]", events("i a 0")), true),
        (format!("[{}]", events("B a 0, X b 1 1")), true),
        (format!("[{}]", events("X b 1 1, E a 3")), true),
        (format!("[{}]", events(&format!("{many}B stopped 200"))), false),
        (format!("[{}]", events(&format!("{many}X b \"x\" 900"))), true),
        (format!("[{}]", events(&format!("{many}X b 200 \"x\""))), true),
    ] {
        let report = Scratch::with(&[("t", &text)]).json("trace-import t | pprof-top --json");
        assert_eq!(report.get("incomplete").is_some(), is_incomplete, "{text}");
    }
}

#[test]
fn a_span_is_counted_once_in_its_total_and_a_job_once_in_its_calls() {
    let text = events("X parse 0 10, X lex 1 8, X parse 2 6, X job 20 5, b job 15, e job 30");
    let s = Scratch::with(&[("t", &format!("[{text}]"))]);
    let report = s.json("trace-import t | span-stats --json --sort label");
    let figures = |row: &serde_json::Value| {
        format!("{} {} {} {}", row["label"], row["calls"], row["total"], row["average"])
    };
    assert_eq!(
        report["rows"].as_array().unwrap().iter().map(figures).collect::<Vec<_>>(),
        [
            r#""job" 1 5000 5000"#,
            r#""job (async)" 1 15000 15000"#,
            r#""lex" 1 8000 8000"#,
            r#""parse" 2 10000 8000"#
        ]
    );
}

#[test]
fn a_thread_is_idle_between_its_tasks() {
    let profile = r#"{"id":"1","name":"Profile","ph":"P","pid":1,"tid":"2","ts":100},
        {"id":"1","name":"ProfileChunk","ph":"P","pid":1,"tid":9,"ts":200,"args":{"data":{
        "timeDeltas":[10,10,10,10,10,10],"cpuProfile":{"samples":[2,3,2,2,2,3],"nodes":[
        {"id":1,"callFrame":{"functionName":"(root)"}},
        {"id":2,"parent":1,"callFrame":{"functionName":"(program)"}},
        {"id":3,"parent":1,"callFrame":{"functionName":"f"}}]}}}}"#;
    for (spans, flag, samples) in [
        ("X RunTask 105 20, X RunTask 145 20", "", "(program) 2\nf 2\n"),
        ("X RunTask 105 20, X RunTask 145 20", "--idle", "(idle) 2\n(program) 2\nf 2\n"),
        // Other spans do not show when a thread waited.
        ("X Layout 105 20", "", "(program) 4\nf 2\n"),
    ] {
        let s = Scratch::with(&[("t", &format!("[{profile},{}]", events(spans)))]);
        let command = format!("trace-import {flag} t | folded-export --sample-type samples");
        assert_eq!(s.ok(&command), samples, "{spans} {flag}");
    }
}
