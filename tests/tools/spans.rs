//! The timing library, `span-import` and `span-stats`.

use std::cell::Cell;
use std::time::Duration;

use profpipe_spans::Profiler;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Scratch, property_config, says};

proptest! {
    #![proptest_config(property_config(48))]

    #[test]
    fn merged_parts_have_the_statistics_of_the_whole(
        spans in vec((0..3_usize, 0..3_usize, (0..63_u32, any::<i64>()).prop_map(|(shift, bits)| (bits & i64::MAX) >> shift)), 1..200),
    ) {
        let (s, labels) = (Scratch::new(), ["a", "b", "c"]);
        let mut merged = Profiler::new();
        for part in 0..3 {
            let (own, profiler) = (spans.iter().filter(|span| span.0 == part), Profiler::new());
            s.write(&part.to_string(), own.clone().map(|&(_, label, nanos)| format!("{}\t{nanos}\n", labels[label])).collect::<String>());
            own.for_each(|&(_, label, nanos)| profiler.record(labels[label], Duration::from_nanos(nanos as u64)));
            merged.merge(&profiler);
        }
        merged.write_stream(std::fs::File::create(s.path("library")).unwrap()).unwrap();
        let stats = |source: &str| s.json(&format!("{source} | span-stats --json --sort label"));
        let whole = stats("span-import 0 1 2");
        prop_assert_eq!(&stats("for part in 0 1 2; do span-import $part; done | pprof-merge"), &whole);
        prop_assert_eq!(&stats("cat library"), &whole);
        for row in whole["rows"].as_array().unwrap() {
            let mut exact: Vec<i64> = spans.iter().filter(|span| labels[span.1] == row["label"]).map(|span| span.2).collect();
            exact.sort_unstable();
            let total = i64::try_from(exact.iter().map(|&nanos| i128::from(nanos)).sum::<i128>()).ok();
            let found = json!([row["calls"], row["total"], row["total_saturated"], row["min"], row["max"]]);
            prop_assert_eq!(found, json!([exact.len(), total.unwrap_or(i64::MAX), total.is_none(), exact[0], exact.last()]));
            for percent in [50, 95, 99] {
                let (truth, ours) = (exact[(exact.len() * percent).div_ceil(100) - 1], row[format!("p{percent}")].as_i64().unwrap());
                prop_assert!(ours.abs_diff(truth) <= truth as u64 / 100, "p{}: {} for {}", percent, ours, truth);
            }
        }
    }
}

#[test]
fn the_library_nests_and_omits_what_a_backward_clock_spoils() {
    let time = Cell::new(0);
    let (profiler, pass) =
        (Profiler::with_clock(|| time.get()), |nanos: i64| time.set(time.get() + nanos));
    profiler.measure("forgotten", || pass(1));
    profiler.reset();
    let result = profiler.measure("outer", || {
        pass(10);
        for nanos in [2, 4, 8, 16] {
            let _inner = profiler.span("in\tner");
            pass(nanos);
        }
        "result"
    });
    profiler.measure("backward", || pass(-5));
    assert_eq!((result, profiler.omitted()), ("result", 1));
    // hotpath.mbt gives 7, 16 and 16 as the percentiles of these four.
    says(
        &profiler.report(),
        &[
            "total_saturated\nin\\tner\t4\t30\t7\t2\t16\t7\t16\t16\tfalse\nouter\t1\t40\t40\t40\t40\t40\t40\t40\tfalse\n",
        ],
    );
    let s = Scratch::new();
    profiler.write_stream(std::fs::File::create(s.path("p")).unwrap()).unwrap();
    let rows = s.top("pprof-top p");
    assert_eq!((rows["outer"], rows["in\tner"], rows.len()), ((10, 40), (30, 30), 2));
    assert_eq!(s.ok("span-stats --hotpath p"), profiler.report());
    assert_eq!(s.json("span-stats --json p")["invalid_clock_samples"], 1);
}

#[test]
fn recursion_does_not_grow_a_label_without_bound() {
    fn descend(profiler: &Profiler<impl profpipe_spans::Clock>, depth: u32) {
        (0..depth.min(1)).for_each(|_| profiler.measure("level", || descend(profiler, depth - 1)));
    }
    let time = Cell::new(0);
    let (profiler, s) = (Profiler::with_clock(|| time.replace(time.get() + 1)), Scratch::new());
    descend(&profiler, 1000);
    profiler.write_stream(std::fs::File::create(s.path("p")).unwrap()).unwrap();
    assert_eq!(
        (profiler.snapshot()[0].durations.calls(), s.top("pprof-top p")["level"]),
        (1000, (1999, 1999))
    );
    assert!(s.ok("folded-export p").lines().count() <= 17);
    assert_eq!(s.json("span-stats --json p")["rows"][0]["total"], 1999);
}

#[test]
fn a_span_may_end_before_one_inside_it() {
    let time = Cell::new(0);
    let (profiler, s) = (Profiler::with_clock(|| time.get()), Scratch::new());
    let pass = |nanos: i64| time.set(time.get() + nanos);
    let mut phase = profiler.span("read");
    pass(10);
    drop(std::mem::replace(&mut phase, profiler.span("write")));
    pass(20);
    drop(phase);
    let outer = profiler.span("outer");
    pass(3);
    let inner = profiler.span("inner");
    pass(40);
    drop(outer);
    pass(1);
    drop(inner);
    profiler.measure("last", || pass(5));
    profiler.write_stream(std::fs::File::create(s.path("p")).unwrap()).unwrap();
    assert_eq!(
        s.ok("folded-export p | sort"),
        "last 5\nouter 3\nouter;inner 41\nread 10\nwrite 20\n"
    );
}

#[test]
fn every_form_of_line_gives_the_same_spans() {
    let s = Scratch::new();
    for (text, flags) in [
        ("a b\t1.5\na b\t3\n", "--unit ms"),
        ("\"a b\"\t\"1.5\"\n\"a b\"\t\"3\"\n", "--unit ms"),
        ("name\ttime (ms)\na b\t1.5\n# old\t9\na b\t3\n", ""),
        ("\u{feff}label\tduration\r\n# note\r\n\r\na b\t1500us \r\na b\t0.003 s", ""),
        (
            "{\"label\":\"a b\",\"duration\":1500,\"x\":[]}\n {\"name\":\"a b\",\"duration_ms\":\"3\"}\n",
            "--unit us",
        ),
    ] {
        s.write("in", text);
        let row = &s.json(&format!("span-import {flags} in | span-stats --json"))["rows"][0];
        assert_eq!(
            json!([row["label"], row["calls"], row["total"], row["min"]]),
            json!(["a b", 2, 4_500_000, 1_500_000]),
            "{text}"
        );
    }
    for (text, words) in [
        ("a\t1\nhello\n", "line 2: the line has no tab"),
        ("a\tNaN\na\t1\n", "line 1: 'NaN' is no duration"),
        ("hello\na\t1\n", "line 1:"),
        ("a\t0.3\n", "--unit s"),
        ("# nothing\n", "no spans"),
        ("a\t1,5\n", "'1,5' is no duration"),
        ("{\"label\":\"a\"}", "no duration"),
    ] {
        s.write("in", text);
        s.fails("span-import in | span-stats", &[words]);
    }
    s.fails("echo 'a 1' | folded-import | span-stats", &["no lengths of spans"]);
}

#[test]
fn milliseconds_keep_their_powers_of_two_and_a_report_its_totals() {
    let s = Scratch::with(&[("in", &"a\t1\na\t1023\na\t1023\na\t1024\na\t1024\na\t5000\n")]);
    let report = s.ok("span-import --unit ms in | pprof-merge | span-stats --hotpath");
    says(&report, &["hotpath.mbt\n", "a\t6\t9095\t1515\t1\t5000\t1023\t5000\t5000\n"]);
    s.write("report", format!("Some prose.\n{report}"));
    let row = &s.json("span-import report | span-stats --json")["rows"][0];
    assert_eq!(
        json!([row["calls"], row["total"], row["min"], row["max"], row["p50"]]),
        json!([6, 9_095_000_000_i64, 1_000_000, 5_000_000_000_i64, null])
    );
}

#[test]
fn a_diff_shows_both_sides_and_a_trace_has_lengths() {
    let span = |name: &str, start: u32, length: u32| {
        format!(r#"{{"ph":"X","name":"{name}","ts":{start},"dur":{length}}}"#)
    };
    let s = Scratch::with(&[
        ("a", &format!("[{},{},{}]", span("out", 0, 100), span("in", 0, 10), span("in", 50, 30))),
        ("b", &format!("[{}]", span("in", 0, 60))),
    ]);
    s.ok("pprof-diff <(trace-import --spans a) <(trace-import --spans b) -o diff");
    let rows = &s.json("span-stats --json --sort label diff")["rows"];
    assert_eq!(
        json!([
            rows[0]["base"]["total"],
            rows[0]["base"]["max"],
            rows[0]["new"]["p50"],
            rows[1]["base"]["total"],
            rows[1]["new"]
        ]),
        json!([40_000, 30_000, 60_000, 100_000, null])
    );
    says(&s.ok("span-stats diff"), &["-50.0%", "+50.0%"]);
}

/// `profiler.mbt` has a clock of its own, and prints its state twice.
#[test]
fn the_moonbit_package_keeps_nesting_and_percentiles() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/formats/tagged.txt first; gzip -dc $FIXTURES/moonbit/profiler.txt.gz > all");
    let stacks = "bake 1000\nbake;fold 30\nbake;knead 5050000\nbake;oven 7\n";
    assert_eq!(s.ok("sed 's/^/[app] /' first | span-import --mixed | folded-export"), stacks);
    assert_eq!(s.ok("span-import --mixed all | folded-export"), format!("{stacks}knead 500\n"));
    assert_eq!(s.top("cat first first | span-import --mixed | pprof-top")["oven"], (14, 14));
    let knead =
        s.json("grep ^prof first | span-import | span-stats --json --sort total")["rows"][1].take();
    assert_eq!(json!([knead["calls"], knead["min"], knead["max"]]), json!([100, 1000, 100_000]));
    for (key, exact) in [("p50", 50_000.0), ("p95", 95_000.0), ("p99", 99_000.0)] {
        assert!((knead[key].as_f64().unwrap() / exact - 1.0).abs() < 0.01, "{knead}");
    }
    for (source, words) in [
        ("cat first | span-import", "--mixed"),
        ("head -n 4 first | span-import --mixed", "cut short"),
        ("grep -v fold first | span-import --mixed", "does not fit"),
        ("echo hi | span-import --mixed", "print_state"),
    ] {
        s.fails(&format!("{source} | span-stats"), &[words]);
    }
}

#[test]
fn an_input_with_no_spans_is_told() {
    let s = Scratch::with(&[
        ("empty", &""),
        ("heading", &"label\tduration_ms\n"),
        ("one", &"parse\t2ms\n"),
    ]);
    for file in ["empty", "heading"] {
        says(
            &s.run(&format!("span-import one {file} > p")).stderr,
            &[&format!("{file}: it has no spans")],
        );
    }
    assert_eq!(s.run("span-import one > p").stderr, "");
}
