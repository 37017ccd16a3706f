use crate::support::{Scratch, says};
use crate::wasm_host::CONTROL;

/// The stacks of a run, each with its number of samples, the commonest first.
fn stacks(call: &str) -> Vec<(String, i64)> {
    stacks_with("", call)
}

/// `call` is an export, and its arguments.
fn stacks_with(flags: &str, call: &str) -> Vec<(String, i64)> {
    let (export, arguments) = call.split_once(' ').unwrap_or((call, ""));
    let folded = Scratch::new().ok(&format!(
        "wasm-sample --interval 200us {flags} --invoke {export} {CONTROL} {arguments} | folded-export --sample-type samples"
    ));
    let row = |line: &str| {
        line.rsplit_once(' ').map(|(stack, n)| (stack.to_owned(), n.parse().unwrap())).unwrap()
    };
    let mut stacks: Vec<(String, i64)> = folded.lines().map(row).collect();
    stacks.sort_by_key(|row| -row.1);
    stacks
}

#[test]
fn stacks_are_right_across_every_kind_of_call() {
    for (export, expected) in [
        ("indirect", "indirect;left;work;spin"),
        ("tail", "tail;work;spin"),
        ("catch", "catch;work;spin"),
    ] {
        assert_eq!(stacks(export)[0].0, expected);
    }
    assert_eq!(stacks("down 5000")[0].0, "down;".repeat(5001) + "work;spin");
    assert!(stacks("down 50000")[0].0.starts_with("(deeper frames);down;"));
}

#[test]
fn a_sample_on_a_prologue_keeps_its_caller() {
    let stacks = stacks("calls");
    assert!(stacks.iter().any(|row| row.0 == "calls;tiny"));
    assert!(
        stacks.iter().all(|row| ["calls", "calls;tiny", "(runtime)"].contains(&&*row.0)),
        "{stacks:?}"
    );
}

#[test]
fn time_in_an_import_is_a_leaf_under_its_caller() {
    assert_eq!(stacks("prints 2> /dev/null")[0].0, "prints;(import spectest.print_char)");
}

#[test]
fn moonbit_frames_have_lines_and_stripped_ones_numbers() {
    let s = Scratch::new();
    let lines = s.ok(
        "wasm-sample $FIXTURES/moonbit/alloc.wasm.release.wasm | demangle | pprof-top --by line",
    );
    says(&lines, &["@bench/alloc.churn_points src/alloc.mbt:41"]);
    let collected = s.ok("wasm-sample --interval 50us $FIXTURES/moonbit/alloc.wasm-gc.release.wasm | demangle | folded-export");
    says(&collected, &["@bench/alloc.churn_points;(garbage collector) "]);
    let ran = s.succeeds("wasm-sample $FIXTURES/moonbit/alloc.wasm.strip.wasm | pprof-top");
    says(&ran.stdout, &["wasm-function["]);
    says(&ran.stderr, &["--no-strip", "499500"]);
}

#[test]
fn epochs_give_the_same_stacks_and_say_their_bias() {
    for (export, expected) in
        [("indirect", "indirect;left;work;spin"), ("catch", "catch;work;spin")]
    {
        assert_eq!(stacks_with("--method epoch", export)[0].0, expected);
    }
    let module = "$FIXTURES/moonbit/alloc.wasm.release.wasm";
    let ran = Scratch::new()
        .succeeds(&format!("wasm-sample --method epoch {module} | demangle | pprof-top"));
    says(&ran.stdout, &["@bench/alloc.churn_points"]);
    says(&ran.stderr, &["where a function or a loop begins"]);
}

#[test]
fn a_walk_that_takes_longer_than_the_interval_does_not_stop_the_program() {
    Scratch::new().ok(&format!(
        "timeout -s KILL 100 wasm-sample --interval 50us -o p --invoke down {CONTROL} 50000"
    ));
}
