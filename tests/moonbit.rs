//! The MoonBit package of spans, built by the real compiler: `make test-moonbit`.

mod support;

use std::fmt::Write;

use serde_json::{Value, json};
use support::{Scratch, data, says};

const PACKAGE: &str = "cat $TESTS/../common/spans/moonbit/*.mbt";

/// Builds `main` together with the package, for each backend that can be run, and gives its outputs.
fn outputs(s: &Scratch, main: &str) -> [String; 3] {
    s.ok(&format!("{PACKAGE} {main} > all.mbt"));
    let build = |target: &str| {
        format!("node {}/moonbit/mbt-build all.mbt --target {target} -o", data().display())
    };
    [
        s.ok(&format!("{} a.js; node a.js", build("js"))),
        s.ok(&format!("{} a.wasm; wasm-sample --no-profile a.wasm", build("wasm"))),
        s.ok(&format!("{} a.wasm; wasm-sample --no-profile a.wasm", build("wasm-gc"))),
    ]
}

#[test]
fn every_backend_prints_the_stored_output() {
    let s = Scratch::new();
    let stored = s.ok("gzip -dc $FIXTURES/moonbit/profiler.txt.gz");
    says(&stored, &["loaves 42", "burnt", "real clock: true true"]);
    for output in outputs(&s, "$FIXTURES/moonbit/profiler.mbt") {
        assert_eq!(output, stored);
    }
}

/// The compiler from npm cannot print C, so this goes as far as it can.
#[test]
fn it_compiles_for_native() {
    let s = Scratch::new();
    let driver = std::fs::read_to_string(data().join("moonbit/mbt-build")).unwrap();
    let driver = driver.replace(r#"js: "Js" }"#, r#"js: "Js", native: "Native" }"#);
    s.write(
        "driver.cjs",
        driver.replace("const linked =", r#"return console.log("compiled"); const linked ="#),
    );
    let build = format!(
        "{PACKAGE} $FIXTURES/moonbit/profiler.mbt > all.mbt; node driver.cjs all.mbt --target native"
    );
    assert_eq!(s.ok(&build), "compiled\n");
}

#[test]
fn recorded_durations_have_the_reference_figures() {
    for (name, unit) in [("basic-ms", 1_000_000), ("edges-ns", 1), ("mixed-ns", 1)] {
        let read = |ending: &str| {
            std::fs::read_to_string(data().join(format!("spans/{name}.{ending}"))).unwrap()
        };
        let mut main = "let samples : Array[(String, Int64)] = [\n".to_owned();
        for (label, duration) in
            read("samples.tsv").lines().filter_map(|line| line.rsplit_once('\t'))
        {
            // The files of milliseconds count a negative duration as 0.
            let nanos = duration.parse::<i64>().unwrap().max(if unit == 1 { -1 } else { 0 }) * unit;
            writeln!(main, "(\"{label}\", {nanos}L),").unwrap();
        }
        main += r#"]
            fn main { let spans = Profiler::new(); samples.each(it => spans.record(it.0, it.1)); spans.print_state()
            for it in spans.snapshot() { println("[\{it.p50}, \{it.p95}, \{it.p99}]") } }"#;
        let s = Scratch::with(&[("main.mbt", &main)]);
        let expected: Value = serde_json::from_str(&read("expected.json")).unwrap();
        for output in outputs(&s, "main.mbt") {
            s.write("printed", &output);
            let stats = s.json("span-import --mixed printed | span-stats --json --sort seen");
            let own = output.lines().filter(|line| line.starts_with('['));
            let rows = stats["rows"].as_array().unwrap();
            assert_eq!(rows.len(), expected["rows"].as_array().unwrap().len());
            for (row, own) in rows.iter().zip(own) {
                let mut all = expected["rows"].as_array().unwrap().iter();
                let exact =
                    &all.find(|it| it["label"] == row["label"]).unwrap()["exact_p50_p95_p99"];
                let ours = json!([row["p50"], row["p95"], row["p99"]]);
                assert_eq!(serde_json::from_str::<Value>(own).unwrap(), ours);
                for at in 0..3 {
                    let (ours, exact) =
                        (ours[at].as_f64().unwrap(), exact[at].as_f64().unwrap() * unit as f64);
                    assert!((ours - exact).abs() <= exact / 100.0, "{name}: {row}");
                }
            }
            if unit == 1 {
                let sorted = |text: String| {
                    text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
                };
                assert_eq!(
                    sorted(s.ok("span-import --mixed printed | span-stats --hotpath")),
                    sorted(read("report.txt"))
                );
            }
        }
    }
}
