//! The label `span`, under each recorder. The programs' comments have the right numbers.

use crate::support::{Rows, Scratch, says};

/// Whether each span's share of the flat values is within 3 points of that of `expected`.
#[track_caller]
pub fn has_shares(rows: &Rows, expected: &[(&str, i64)]) {
    let whole: i64 = expected.iter().map(|(name, _)| rows[*name].0).sum();
    let true_whole: i64 = expected.iter().map(|it| it.1).sum();
    for &(name, part) in expected {
        let error = rows[name].0 as f64 / whole as f64 - part as f64 / true_whole as f64;
        assert!(error.abs() < 0.03, "{name}: {rows:?} {expected:?}");
    }
}

#[cfg(feature = "wasm")]
#[test]
fn the_moonbit_package_labels_time_allocations_and_instructions() {
    let s = Scratch::new();
    for backend in ["wasm", "wasm-gc"] {
        s.ok(&format!("gzip -dc $FIXTURES/moonbit/kitchen.{backend}.gz > m"));
        let by_span = |recorder: &str, flags: &str| {
            s.top(&format!("{recorder} -o p m > printed; pprof-top p --by label:span {flags}"))
        };
        let rows = by_span("wasm-alloc", "--sample-type alloc_objects");
        assert_eq!([rows["chop"], rows["stir ½"]], [(30, 30), (20, 20)]);
        // On wasm-gc, the first use of a literal makes its string.
        assert_eq!(rows["cook"], if backend == "wasm" { (10, 60) } else { (12, 62) });
        assert!(!rows.contains_key("taste"));
        for recorder in ["wasm-sample", "wasm-calls", "wasm-calls --instructions"] {
            has_shares(&by_span(recorder, ""), &[("chop", 8), ("stir ½", 16), ("taste", 6)]);
        }
        let inside = s
            .top("pprof-filter --tag-focus span=cook p | demangle | pprof-top --sample-type calls");
        assert_eq!(inside["@bench/app.whisk"].0, 20);
        says(
            &s.ok("wasm-calls --spans m 2> printed | folded-export --sample-type calls"),
            &["cook;chop 10"],
        );
    }
}

/// One function opens the spans itself, and `a` again inside `b`.
#[cfg(feature = "wasm")]
#[test]
fn a_span_that_opens_inside_a_function_divides_its_counts() {
    let module = r#"(module (import "profpipe" "span_begin" (func $begin (param i32 i32))) (import "profpipe" "span_end" (func $end))
        (memory (export "memory") 1) (data (i32.const 0) "ab") (func $leaf)
        (func (export "_start") (call $leaf) (call $begin (i32.const 0) (i32.const 1)) (call $leaf) (call $leaf)
            (call $begin (i32.const 1) (i32.const 1)) (call $leaf) (call $begin (i32.const 0) (i32.const 1)) (call $leaf)
            (call $end) (call $end) (call $end) (call $leaf)))"#;
    let s = Scratch::with(&[("m", &module)]);
    for flag in ["--count-only", "--instructions", "--timed"] {
        let rows = s.top(&format!(
            "wasm-calls {flag} m | pprof-merge | pprof-top --by label:span --sample-type calls"
        ));
        assert_eq!([rows["(none)"], rows["a"], rows["b"]], [(3, 3), (3, 4), (1, 2)], "{flag}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn each_thread_of_a_c_program_has_its_own_spans() {
    let s = Scratch::new();
    s.ok("cc -O2 -Wall -Werror -pthread -I$TESTS/../common/spans/moonbit $FIXTURES/programs/spans.c -o app -ldl; ./app");
    let rows = s.top(
        "native-alloc -o p ./app > used; pprof-top p --by label:span --sample-type alloc_objects",
    );
    assert_eq!(
        ["a", "a inner", "b", "b inner"].map(|it| rows[it]),
        [(60, 200), (140, 140), (60, 200), (140, 140)]
    );
    let rows =
        s.top("native-sample --interval 250us -o p ./app > used; pprof-top p --by label:span");
    let used = s.ok("cat used");
    let used: Vec<(&str, i64)> = used
        .lines()
        .filter_map(|it| it.split_once('\t'))
        .map(|it| (it.0, it.1.parse().unwrap()))
        .collect();
    has_shares(&rows, &used);
}

#[cfg(target_os = "linux")]
#[test]
fn spans_end_with_an_exec_and_a_static_program_runs_without_them() {
    let program = r#"#include <unistd.h>
        #include "profpipe_spans.h"
        int main(int count, char **arguments) {
            if (count > 1) profpipe_begin("before");
            for (volatile long i = 0; i < 100000000; i++) {}
            return count > 1 ? execv(arguments[1], arguments + 1) : 0;
        }"#;
    let s = Scratch::with(&[("a.c", &program)]);
    s.ok("cc -I$TESTS/../common/spans/moonbit a.c -o app -ldl; cc -static -I$TESTS/../common/spans/moonbit a.c -o static -ldl 2> log");
    let rows = s.top("native-sample ./app ./app | pprof-top --by label:span");
    assert!(rows["(none)"].0 > rows["before"].0 / 4 && rows["before"].0 > 0, "{rows:?}");
    assert!(s.top("native-sample ./static ./static | pprof-top")["main"].0 > 0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_rust_attribute_labels_threads_and_polls() {
    let s = Scratch::new();
    s.ok(&format!("cp {} app", env!("CARGO_BIN_EXE_marked")));
    let rows = s.top(
        "native-alloc -o p ./app > spans; pprof-top p --by label:span --sample-type alloc_objects",
    );
    let names = ["request", "marked::Parser::parse", "fetch", "idle"];
    assert_eq!(names.map(|it| rows[it]), [(200, 320), (120, 120), (2, 2), (9, 9)]);
    assert_eq!([rows["first"], rows["second"]], [(2, 2), (4, 4)]);
    let rows =
        s.top("native-sample --interval 100us -o p ./app > spans; pprof-top p --by label:span");
    assert!(
        rows["marked::Parser::parse"].0 > rows["request"].0 && rows["request"].0 > 0,
        "{rows:?}"
    );
    let stats = s.json("span-stats --json --sort label spans");
    let [fetch, idle, parse] = &stats["rows"].as_array().unwrap()[..] else { panic!("{stats}") };
    assert_eq!((&fetch["calls"], &parse["calls"]), (&1.into(), &120.into()));
    assert!(fetch["total"].as_i64() > idle["total"].as_i64());
    let own = s.top("pprof-top spans");
    assert!(own["fetch"].0 < own["idle"].0, "{own:?}");
}

fn latencies(s: &Scratch, file: &str, factor: f64) {
    let lines: String = (1..=1000)
        .map(|it| format!("parse\t{}us\nfast\t{}us\n", f64::from(it) * 10.0 * factor, it % 7 + 1))
        .collect();
    s.write("lines", lines);
    s.ok(&format!("span-import lines -o {file}"));
}

/// The percentiles of `parse` are 5, 9.5 and 9.9 ms.
#[test]
fn percentiles_are_gates() {
    let s = Scratch::new();
    latencies(&s, "p", 1.0);
    let status = |flags: &str| s.run(&format!("pprof-check p {flags}")).status;
    let budgets = [
        "--max-p50 parse=5.2ms",
        "--max-p50 parse=4.8ms",
        "--max-p50 parse=5ms",
        "--max-p99 .=10ms",
        "--max-p95 .=9ms",
    ];
    assert_eq!(budgets.map(status), [0, 1, 3, 0, 1]);
    says(
        &s.run("pprof-check p --max-p99 .=5ms").stdout,
        &["1 offender", "9.9", "--max-p99 .=5ms  parse"],
    );
    s.fails("pprof-check p --max-p99 lex=5ms", &["no span matches 'lex'"]);
    s.fails("pprof-check p --max-p99 parse=5", &["with its unit"]);
    s.fails("echo 'a 1' | folded-import | pprof-check --max-p99 a=5ms", &["lengths of spans"]);
}

#[test]
fn two_sets_of_runs_get_a_verdict_for_each_label() {
    let s = Scratch::new();
    for (run, noise) in [0.98, 1.02, 1.0, 0.99, 1.01].into_iter().enumerate() {
        latencies(&s, &format!("old{run}"), noise);
        latencies(&s, &format!("new{run}"), noise * 1.3);
        latencies(&s, &format!("same{run}"), noise * 1.01);
    }
    let verdicts = |new: &str| {
        s.ok(&format!("pprof-diff --base old? --new {new}? | span-stats | awk '/^verdict/ {{ print $2, $5, $6 }}'"))
    };
    assert_eq!(verdicts("new"), "worse worse parse\nnoise noise fast\n");
    assert_eq!(verdicts("same"), "noise noise parse\nnoise noise fast\n");
}
