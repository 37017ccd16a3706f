use crate::support::{Scratch, says};

const CALLS: &str = "$FIXTURES/wasm/calls.wat";
const COUNTS: &str = "folded-export --sample-type calls";

#[test]
fn stacks_stay_right_across_exceptions_tail_calls_and_a_trap() {
    let s = Scratch::new();
    for mode in ["", "--timed", "--count-only"] {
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
    for mode in ["", "--timed", "--count-only"] {
        let rows = s.top(&format!("wasm-calls {mode} --invoke fib --iterations 3 {CALLS} 20 | pprof-top --sample-type calls"));
        assert_eq!(rows["fib"], (3 * 21_891, 3 * 21_891));
        let ran = s.succeeds(&format!(
            "wasm-calls {mode} --invoke deep {CALLS} 20000 | pprof-top --tsv --sample-type calls"
        ));
        says(&ran.stdout, &["\n20001\t100.00"]);
        says(&ran.stderr, &["stacks are cut"]);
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
    for mode in ["", "--timed", "--count-only"] {
        let rows = s.top(&format!(
            "wasm-calls {mode} --duration 500ms spin.wat | pprof-top --sample-type calls"
        ));
        assert!(rows["main"].0 == 1 && rows["tick"].0 > 1000, "{rows:?}");
    }
}

#[test]
fn instructions_are_counted_up_to_a_throw_and_a_trap() {
    let module = r#"(module (tag $oops)
        (func $thrower (drop (i32.const 1)) (throw $oops) (drop (i32.const 2)))
        (func $last (drop (i32.div_u (i32.const 1) (i32.const 0))) (drop (i32.const 3)))
        (func $hop (return_call $last))
        (func $main (export "_start") (local $turns i32)
          (loop $again
            (block $caught (try_table (catch $oops $caught) (call $thrower) (drop (i32.const 4))))
            (br_if $again (i32.lt_u (local.tee $turns (i32.add (local.get $turns) (i32.const 1))) (i32.const 10))))
          (call $hop) (drop (i32.const 5))))"#;
    let ran =
        Scratch::with(&[("m.wat", &module)]).run("wasm-calls --instructions m.wat | folded-export");
    // Each entry counts for 1. A turn of the loop has try_table, the call, and 7 for its condition.
    assert_eq!(ran.stdout, "main 92\nmain;hop 2\nmain;last 4\nmain;thrower 30\n", "{}", ran.stderr);
}

#[test]
fn random_numbers_are_fixed_for_instructions_and_the_clock_can_be() {
    let module = r#"(module
        (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
        (memory (export "memory") 2)
        (func $clear (memory.fill (i32.const 8) (i32.const 0) (i32.load16_u (i32.const 0))))
        (func (export "random") (drop (call $random (i32.const 0) (i32.const 2))) (call $clear))
        (func (export "clock") (drop (call $clock (i32.const 1) (i64.const 1) (i32.const 0))) (call $clear)))"#;
    let s = Scratch::with(&[("m.wat", &module)]);
    for flags in ["--invoke random", "--fixed-clock --invoke clock"] {
        let runs = [(); 3].map(|()| {
            s.succeeds(&format!("wasm-calls --instructions {flags} m.wat | folded-export"))
        });
        assert!(
            runs.iter().all(|ran| ran.stdout == runs[0].stdout && !ran.stderr.contains("clock")),
            "{runs:?}"
        );
    }
    says(
        &s.succeeds("wasm-calls --instructions --invoke clock -o p m.wat").stderr,
        &["--fixed-clock"],
    );
}

#[test]
fn legacy_exceptions_have_a_remedy() {
    let s =
        Scratch::with(&[("m.wat", &r#"(module (func (export "_start") try nop catch_all end))"#)]);
    let ran = s.run("wasm-calls -o p m.wat");
    assert_eq!(ran.status, 126);
    says(&ran.stderr, &["--translate-to-exnref"]);
}
