//! Our pictures in Chromium.

use crate::support::{Scratch, data};

#[test]
fn a_flame_graph_zooms_searches_and_keeps_names_as_text() {
    let s = Scratch::with(&[
        (
            "a",
            &format!(
                "main;parse;lex 20\nmain;parse 5\nmain;<script>&\"{} 75\n",
                ";deep".repeat(200)
            ),
        ),
        ("b", &"main;parse;lex 20\nmain;parse 5\n"),
    ]);
    s.ok("folded-import a | pprof-flame > plain.svg; pprof-diff <(folded-import a) <(folded-import b) | pprof-flame > diff.svg");
    for picture in ["plain.svg", "diff.svg"] {
        let seen = s.json(&format!("node $TESTS/peers/flame.cjs {picture}"));
        let expected = serde_json::json!({"errors": [], "scripts": 1, "label": "<script>&\"",
            "showsRoot": true, "before": 20, "matched": "Matched: 20.0%", "zoomed": 80, "reset": 20});
        assert_eq!(seen, expected, "{picture}");
    }
}

/// What a viewer should show: self and total by name, in whole numbers.
fn expected_rows(s: &Scratch, source: &str) -> serde_json::Value {
    // Go's pprof adds them up, and lists the functions only.
    let top = s.ok(&format!(
        "{source} -o p.pb.gz; pprof -symbolize=none -top -nodefraction=0 -unit=ns p.pb.gz"
    ));
    let row = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let flat: i64 = words[0].trim_end_matches("ns").parse().unwrap();
        (words[5..].join(" ").trim_end_matches(" (inline)").to_owned(), flat)
    };
    let rows = top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(row);
    rows.filter(|row| row.1 > 0).collect()
}

#[test]
fn speedscope_opens_our_export() {
    let s = Scratch::with(&[(
        "a",
        &"main;parse;lex 2000000000\nmain;parse 500000000\nmain;<b>\"é 7500000000\n",
    )]);
    for (flags, total) in [
        ("--type cpu --unit nanoseconds", "7.50s"),
        ("--unit bytes", "6.98 GB"),
        ("", "7,500,000,000"),
    ] {
        s.ok(&format!("folded-import {flags} a | speedscope-export > a.json"));
        let seen = s.ok("node $TESTS/peers/speedscope.cjs a.json");
        let first = seen.lines().find(|line| line.contains("<b>")).expect(&seen);
        assert_eq!(first, format!("{total} (75%) | {total} (75%) | <b>\"é"));
        assert_eq!(seen.lines().count(), 4, "{seen}");
    }
}

#[test]
fn devtools_finds_every_span_and_its_self_time() {
    let s = Scratch::new();
    let bun = format!("v8-import {}/corpus/cpuprofile/bun.cpuprofile.gz", data().display());
    for source in [&bun, "perf-import $FIXTURES/perf/json.perf.gz"] {
        let expected = expected_rows(&s, source);
        for flags in ["", "--by-thread"] {
            s.ok(&format!("trace-export {flags} p.pb.gz > t.json"));
            assert_eq!(s.json("node $TESTS/peers/devtools.cjs t.json"), expected, "{source}");
        }
    }
    s.ok("wasm-alloc --retained --timeline 20ms $FIXTURES/moonbit/alloc.wasm.release.wasm | trace-export > t.json");
    assert!(s.ok("node $TESTS/peers/devtools.cjs t.json").contains("churn__points"));
}

#[test]
fn the_firefox_profilers_own_reader_finds_the_self_times_of_gos_pprof() {
    let s = Scratch::new();
    let bun = format!("v8-import {}/corpus/cpuprofile/bun.cpuprofile.gz", data().display());
    for source in [&bun, "perf-import --timeline 100ms $FIXTURES/perf/json.perf.gz"] {
        let expected = expected_rows(&s, source);
        // `load` gives its daemon half a second to start, which a busy machine can miss. The daemon
        // starts all the same, so the question is asked until it is there to answer.
        let seen = s.json(
            "export PROFILER_CLI_SESSION_DIR=$PWD/sessions; trap 'profiler-cli stop --all >&2' EXIT
            firefox-export p.pb.gz > p.json; profiler-cli load p.json >&2 || true
            for try in {1..60}; do profiler-cli thread functions --limit 0 --json > seen && break; sleep 1; done
            cat seen",
        );
        let mut found = std::collections::BTreeMap::<&str, i64>::new();
        for function in seen["functions"].as_array().unwrap() {
            let nanos = (function["selfSamples"].as_f64().unwrap() * 1e6).round() as i64;
            *found.entry(function["name"].as_str().unwrap()).or_default() += nanos;
        }
        found.retain(|_, nanos| *nanos > 0);
        assert_eq!(serde_json::json!(found), expected);
    }
}
