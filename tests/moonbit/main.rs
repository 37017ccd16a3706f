//! The MoonBit package of spans, built by the real compiler: `make test-moonbit`.

#[path = "../support/mod.rs"]
mod support;

use std::fmt::Write;

use serde_json::{Value, json};
use support::{Scratch, data, says};

const COMPILERS: [&str; 2] = ["may", "new"];

/// Builds `main` with the package.
fn build(s: &Scratch, compiler: &str, target: &str, main: &str, output: &str) {
    s.ok(&format!("node $TESTS/moonbit/build.cjs $TESTS/../target/peers/moonc-{compiler} {target} {main} {output}"));
}

/// What `main` prints on each backend that can be run.
fn outputs(s: &Scratch, compiler: &str, main: &str) -> [String; 3] {
    [("js", "node"), ("wasm", "wasm-sample --no-profile"), ("wasm-gc", "wasm-sample --no-profile")]
        .map(|(target, runner)| {
            build(s, compiler, target, main, "a");
            s.ok(&format!("{runner} a"))
        })
}

#[test]
fn every_backend_prints_the_stored_output() {
    let s = Scratch::new();
    let stored = s.ok("gzip -dc $FIXTURES/moonbit/profiler.txt.gz");
    says(&stored, &["loaves 42", "burnt", "real clock: true true"]);
    for output in
        COMPILERS.into_iter().flat_map(|it| outputs(&s, it, "$FIXTURES/moonbit/profiler.mbt"))
    {
        assert_eq!(output, stored);
    }
}

/// The compilers from npm cannot print C, so this goes as far as they can.
#[test]
fn it_compiles_for_native() {
    let s = Scratch::new();
    for compiler in COMPILERS {
        build(&s, compiler, "native", "$FIXTURES/moonbit/kitchen.mbt", compiler);
        assert!(!s.read(compiler).is_empty());
    }
    s.ok("cc -Wall -Werror -c $TESTS/../common/spans/moonbit/stub.c");
}

#[test]
fn one_program_gives_time_and_allocations_by_span_on_every_backend() {
    let s = Scratch::new();
    for (compiler, target) in
        COMPILERS.into_iter().flat_map(|it| ["wasm", "wasm-gc", "js"].map(|target| (it, target)))
    {
        let (program, recorder) =
            if target == "js" { ("a.js", "v8-record --wall") } else { ("a.wasm", "wasm-sample") };
        build(&s, compiler, target, "$FIXTURES/moonbit/kitchen.mbt", program);
        let sampled =
            s.top(&format!("{recorder} -o p {program} > printed; pprof-top p --by label:span"));
        let timed = s.top("span-import --mixed printed | pprof-top");
        // The other tests load the machine, and only elapsed time is the spans' own measure.
        let parts = if target == "js" {
            ["chop", "stir ½", "taste"].map(|it| timed[it].0)
        } else {
            [8, 16, 6]
        };
        let share =
            |parts: [i64; 3], at: usize| parts[at] as f64 / parts.iter().sum::<i64>() as f64;
        let found = ["chop", "stir ½", "taste"].map(|it| sampled[it].0);
        assert!(
            (0..3).all(|at| (share(found, at) - share(parts, at)).abs() < 0.03),
            "{compiler} {target}: {sampled:?}"
        );
        if target != "js" {
            let rows = s.top("wasm-alloc -o p a.wasm > printed; pprof-top p --by label:span --sample-type alloc_objects");
            assert_eq!(
                (rows["chop"].0, rows["stir ½"].0, rows.get("taste")),
                (30, 20, None),
                "{compiler} {target}"
            );
        }
    }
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
            fn main { let spans = @spans.Profiler::new(); samples.each(it => spans.record(it.0, it.1)); spans.print_state()
            for it in spans.snapshot() { println("[\{it.p50}, \{it.p95}, \{it.p99}]") } }"#;
        let s = Scratch::with(&[("main.mbt", &main)]);
        let expected: Value = serde_json::from_str(&read("expected.json")).unwrap();
        for output in outputs(&s, "new", "main.mbt") {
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
