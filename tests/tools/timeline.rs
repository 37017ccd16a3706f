//! The time axis: `--timeline` in the importers, and the tools that read its label.

use serde_json::json;

use crate::support::proto::Pprof;
use crate::support::{Scratch, rows, says};

/// Four intervals of a second. Nothing ran in the third.
fn timed() -> Scratch {
    let at = |seconds: i64| format!("time:{}:nanoseconds", seconds * 1_000_000_000);
    let profile = Pprof::new("cpu/nanoseconds")
        .sample("main;write", &[250_000_000], &at(4))
        .sample("main;read", &[900_000_000], &at(1))
        .sample("main;parse", &[600_000_000], &at(2))
        .sample("main;read", &[400_000_000], &at(2));
    Scratch::with(&[("p", &profile.finish()), ("untimed", &Pprof::folded("main 1"))])
}

/// The end in milliseconds, the value and the hottest function of each interval.
#[track_caller]
fn intervals(s: &Scratch, script: &str, column: &str) -> Vec<(i64, i64, String)> {
    let report = s.json(&format!("{script} | pprof-top --by time --json --sample-type {column}"));
    let row = |row: &serde_json::Value| {
        let hottest = row["hottest"].as_str().unwrap_or("").to_owned();
        (row["end"].as_i64().unwrap() / 1_000_000, row["value"].as_i64().unwrap(), hottest)
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn expected(list: &[(i64, i64, &str)]) -> Vec<(i64, i64, String)> {
    list.iter().map(|&(end, value, name)| (end, value, name.to_owned())).collect()
}

#[test]
fn a_phase_is_kept() {
    let s = timed();
    assert_eq!(
        s.top("pprof-filter --from 1s --to 2s p | pprof-top"),
        rows(&[
            ("main", 0, 1_000_000_000),
            ("parse", 600_000_000, 600_000_000),
            ("read", 400_000_000, 400_000_000)
        ])
    );
    assert_eq!(s.json("pprof-filter --from 2s p | pprof-top --json")["total"], 250_000_000);
    assert_eq!(s.json("pprof-filter --from 0 --to 1s p | pprof-top --json")["total"], 900_000_000);
    says(&s.succeeds("pprof-filter --from 9s p -o q").stderr, &["the last one ends at 4"]);
    s.fails("pprof-filter --from 2s --to 1s p -o q", &["later"]);
}

#[test]
fn a_phase_that_cuts_an_interval_says_what_it_has_kept() {
    let s = timed();
    assert_eq!(s.succeeds("pprof-filter --from 1s --to 2s p -o q").stderr, "");
    says(
        &s.succeeds("pprof-filter --from 1.5s --to 2.5s p -o q").stderr,
        &["from 1s to 2s", "shorter intervals"],
    );
}

#[test]
fn a_stream_without_times_names_the_flag() {
    let s = timed();
    s.fails("pprof-filter --from 1s untimed -o q", &["--timeline"]);
    s.fails("pprof-top --by time untimed", &["--timeline"]);
}

#[test]
fn the_intervals_are_listed_in_order_with_the_empty_ones() {
    let s = timed();
    assert_eq!(
        intervals(&s, "cat p", "cpu"),
        expected(&[
            (1000, 900_000_000, "read"),
            (2000, 1_000_000_000, "parse"),
            (3000, 0, ""),
            (4000, 250_000_000, "write")
        ])
    );
    let bars: Vec<usize> =
        s.ok("pprof-top --by time p").lines().map(|line| line.matches('█').count()).collect();
    assert_eq!(bars, [0, 0, 18, 20, 0, 5]);
    says(
        &s.ok("pprof-top --by time --csv p"),
        &["1000000000,2000000000,1000000000,600000000,parse"],
    );
}

#[test]
fn a_trace_is_drawn_in_time_order() {
    let trace = timed().json("trace-export p");
    let leaves = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["ph"] == "X" && it["name"] != "main");
    let millis = |value: &serde_json::Value| value.as_f64().unwrap() as i64 / 1000;
    let found: Vec<_> = leaves
        .map(|it| (it["name"].as_str().unwrap(), millis(&it["ts"]), millis(&it["dur"])))
        .collect();
    assert_eq!(
        found,
        [("read", 0, 900), ("parse", 1000, 600), ("read", 1600, 400), ("write", 3000, 250)]
    );
}

#[test]
fn perfs_samples_count_from_the_first() {
    let record =
        |time: &str, name: &str| format!("app 1 {time}: 5 cpu-clock: \n\t10 {name} (/app)\n\n");
    let text = [("7.500000", "a"), ("7.505000", "a"), ("7.525000", "b")]
        .map(|(time, name)| record(time, name))
        .concat();
    let s = Scratch::with(&[("t", &text)]);
    assert_eq!(
        intervals(&s, "perf-import --timeline 10ms t", "cpu"),
        expected(&[(10, 10, "a"), (20, 0, ""), (30, 5, "b")])
    );
}

#[test]
fn a_long_sample_or_span_is_shared_among_its_intervals() {
    let node = |id: i64, name: &str, children: &[i64]| json!({"id": id, "callFrame": {"functionName": name, "url": ""}, "children": children});
    let v8 = json!({"nodes": [node(1, "(root)", &[2, 3]), node(2, "a", &[]), node(3, "b", &[])],
        "startTime": 5000, "endTime": 29000, "samples": [2, 3, 3], "timeDeltas": [0, 14000, 2000]});
    let trace = json!([{"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 700, "dur": 14000},
        {"ph": "X", "name": "b", "pid": 1, "tid": 1, "ts": 14700, "dur": 10000}]);
    let speedscope = json!({"$schema": "https://www.speedscope.app/file-format-schema.json", "shared": {"frames": [{"name": "a"}, {"name": "b"}]},
        "profiles": [{"type": "sampled", "unit": "milliseconds", "startValue": 0, "samples": [[0], [1]], "weights": [14, 10]}]});
    let s = Scratch::with(&[
        ("v8", &v8.to_string()),
        ("trace", &trace.to_string()),
        ("speedscope", &speedscope.to_string()),
    ]);
    for (format, column) in [("v8", "cpu"), ("trace", "wall"), ("speedscope", "wall")] {
        assert_eq!(
            intervals(&s, &format!("{format}-import --timeline 10ms {format}"), column),
            expected(&[(10, 10_000_000, "a"), (20, 10_000_000, "b"), (30, 4_000_000, "b")]),
            "{format}"
        );
    }
}

#[test]
fn a_timeline_changes_no_total_and_needs_times() {
    let s = Scratch::new();
    for import in [
        "perf-import $FIXTURES/perf/data/zstd.data",
        "perf-import $FIXTURES/perf/json.perf.gz",
        "v8-import $FIXTURES/formats/v8.cpuprofile",
        "trace-import $FIXTURES/formats/samples.trace.json",
        "trace-import $FIXTURES/formats/spans.trace.json",
        "speedscope-import $FIXTURES/formats/speedscope.json",
    ] {
        assert_eq!(
            s.top(&format!("{import} --timeline 1ms | pprof-filter --from 0 | pprof-top")),
            s.top(&format!("{import} | pprof-top")),
            "{import}"
        );
    }
    s.fails("v8-import --timeline 1ms $FIXTURES/formats/v8.heapprofile -o p", &["no times"]);
}

#[test]
fn firefoxs_samples_have_times_in_either_form() {
    let s = Scratch::new();
    let file = s.json("cat $FIXTURES/formats/firefox-70.json");
    s.write("f", file.to_string());
    s.fails("firefox-import --timeline 10ms f -o p", &["no times"]);
    for (key, times) in [("time", [500.0, 509.5, 525.0]), ("timeDeltas", [500.0, 9.5, 15.5])] {
        let mut file = file.clone();
        file["threads"][0]["samples"] = json!({"stack": [0, 0, 0], key: times, "length": 3});
        file["threads"].as_array_mut().unwrap().truncate(1);
        s.write("f", file.to_string());
        let found = intervals(&s, "firefox-import --timeline 10ms f", "samples");
        let counts: Vec<(i64, i64)> = found.iter().map(|row| (row.0, row.1)).collect();
        assert_eq!(counts, [(10, 2), (20, 0), (30, 1)], "{key}");
    }
}
