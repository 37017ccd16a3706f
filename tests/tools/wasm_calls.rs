use crate::support::{Scratch, says};

const CALLS: &str = "$FIXTURES/wasm/calls.wat";
const COUNTS: &str = "folded-export --sample-type calls";

#[test]
fn stacks_stay_right_across_exceptions_tail_calls_and_a_trap() {
    let s = Scratch::new();
    for mode in ["", "--count-only"] {
        let ran = s.run(&format!("wasm-calls {mode} {CALLS} | {COUNTS}"));
        let expected = "main 1\nmain;crash 1\nmain;double 3\nmain;even 1000001\nmain;middle 5\nmain;middle;thrower 5\nmain;negate 2\nmain;odd 1000000\nmain;pair 1\n";
        assert_eq!(ran.stdout, expected, "{mode}: {}", ran.stderr);
        says(&ran.stderr, &["trapped"]);
        let chosen =
            s.run(&format!("wasm-calls {mode} --only 'main|thrower|negate' {CALLS} | {COUNTS}"));
        assert_eq!(chosen.stdout, "main 1\nmain;negate 2\nmain;thrower 5\n", "{mode}");
    }
    assert_eq!(s.run(&format!("wasm-calls --only nothing {CALLS} > p")).status, 125);
}

/// fib(n) makes 2 * F(n + 1) - 1 calls, and F(21), F(27) and F(30) are 10946, 196418 and 832040.
#[test]
fn recursion_has_the_count_of_its_formula() {
    let s = Scratch::new();
    for mode in ["", "--count-only"] {
        let rows = s.top(&format!("wasm-calls {mode} --invoke fib --iterations 3 {CALLS} 20 | pprof-top --sample-type calls"));
        assert_eq!(rows["fib"], (3 * 21_891, 3 * 21_891));
        let ran = s.succeeds(&format!(
            "wasm-calls {mode} --invoke deep {CALLS} 20000 | pprof-top --tsv --sample-type calls"
        ));
        says(&ran.stdout, &["\n20001\t100.00"]);
        says(&ran.stderr, &["(unknown callers)"]);
    }
    for backend in ["wasm", "wasm-gc"] {
        let rows = s.top(&format!("wasm-calls --count-only $FIXTURES/moonbit/spans.{backend}.release.wasm | demangle | pprof-top"));
        assert_eq!(rows["@bench/spans.fib"].0, 20 * (2 * 196_418 - 1 + 2 * 832_040 - 1));
    }
    let report = s.json(&format!(
        "wasm-calls --only fib --invoke fib {CALLS} 20 | tee p | span-stats --json"
    ));
    assert_eq!(
        (&report["rows"][0]["calls"], &report["rows"][0]["max"]),
        (&21_891.into(), &s.json("pprof-top --json p")["total"])
    );
}

#[test]
fn a_guests_spans_are_timed_and_label_its_samples() {
    let s = Scratch::new();
    for backend in ["wasm", "wasm-gc"] {
        let module = format!("$FIXTURES/moonbit/spans.{backend}.release.wasm");
        assert_eq!(
            s.ok(&format!("wasm-calls --spans {module} | {COUNTS}")),
            "request 20\nrequest;parse 20\nrequest;render 20\n"
        );
        let rows =
            s.top(&format!("wasm-sample --interval 200us {module} | pprof-top --by label:span"));
        assert!(rows["render"].0 > 2 * rows["parse"].0 && rows["parse"].0 > 0, "{rows:?}");
        s.ok(&format!("wasm-alloc {module} > p"));
    }
    s.write("c.wat", r#"(module (import "profpipe" "span_begin" (func $begin (param i32 i32))) (import "profpipe" "span_end" (func $end))
        (memory (export "memory") 1) (data (i32.const 8) "größe")
        (func (export "_start") (call $end) (call $begin (i32.const 8) (i32.const 7))))"#);
    let ran = s.succeeds(&format!("wasm-calls --spans c.wat | {COUNTS}"));
    assert_eq!(ran.stdout, "größe 1\n");
    says(&ran.stderr, &["1 time with no span open"]);
}

#[test]
fn a_program_that_is_stopped_keeps_its_calls() {
    let s = Scratch::with(&[(
        "spin.wat",
        &r#"(module (func $tick) (func $main (export "_start") (loop $again (call $tick) (br $again))))"#,
    )]);
    for mode in ["", "--count-only"] {
        let rows = s.top(&format!(
            "wasm-calls {mode} --duration 500ms spin.wat | pprof-top --sample-type calls"
        ));
        assert!(rows["main"].0 == 1 && rows["tick"].0 > 1000, "{rows:?}");
    }
}
