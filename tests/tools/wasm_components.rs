//! WASI 0.2 components. The fixture's comment has the right numbers.

use crate::support::{Scratch, says};

fn component() -> Scratch {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/wasm/component.wat c");
    s
}

#[test]
fn the_frames_of_all_core_modules_are_named() {
    let report =
        component().json("wasm-sample c | pprof-filter --focus '^run$' | pprof-top --json");
    assert_eq!(report["rows"][0]["name"], "knead");
}

#[test]
fn allocations_are_counted_across_modules_and_from_the_host() {
    let s = component();
    s.ok("wasm-alloc --retained --peak --temporary -o p c seven77");
    let folded = |column: &str| s.ok(&format!("folded-export --sample-type {column} p"));
    assert_eq!(folded("alloc_objects"), "run;cabi_realloc 3\nrun;serve;grab 30\n");
    // Two pairs of a pointer and a length, and the two arguments.
    assert_eq!(folded("inuse_space"), "run;cabi_realloc 24\nrun;serve;grab 320\n");
    assert_eq!(folded("peak_space"), folded("inuse_space"));
    assert_eq!(folded("temp_objects"), "run;serve;grab 10\n");

    s.ok("wasm-alloc --retained --iterations 3 -o p c");
    says(&folded("alloc_objects"), &["run;serve;grab 90\n"]);
    says(&folded("inuse_objects"), &["run;serve;grab 20\n"]);
}

#[test]
fn calls_are_counted_and_timed_across_modules() {
    let s = component();
    let expected = "run 1\nrun;cabi_realloc 2\nrun;cabi_realloc;malloc 2\nrun;knead 1\nrun;serve 10\n\
        run;serve;free 10\nrun;serve;grab 30\nrun;serve;grab;malloc 30\n";
    assert_eq!(s.ok("wasm-calls --count-only c | folded-export"), expected);
    assert_eq!(s.ok("wasm-calls --timed -o p c; folded-export --sample-type calls p"), expected);
    assert_eq!(s.json("pprof-top --json p")["rows"][0]["name"], "knead");
    assert_eq!(s.ok("wasm-calls c | folded-export"), expected);
    assert_eq!(
        s.ok("wasm-calls --instructions -o p c; folded-export --sample-type calls p"),
        expected
    );
    // The body of `free` is empty, and entering a function counts for 1.
    says(&s.ok("folded-export p"), &["run;serve;free 10\n"]);
    assert_eq!(
        s.ok("wasm-calls --only 'serve|malloc' c | folded-export --sample-type calls"),
        "malloc 2\nserve 10\nserve;malloc 30\n"
    );
}

#[test]
fn a_component_that_fails_or_is_no_command_says_so() {
    let s = component();
    s.ok("sed 's/^      (i32.const 0)))$/(i32.const 1)))/' c > fails; sed 's|wasi:cli/run@0.2.0|a:b/c|' c > other
        sed 's/(func $free (export \"free\") (param i32))/(func $free (export \"free\") (param i32) unreachable)/' c > traps");
    for tool in ["wasm-sample", "wasm-alloc", "wasm-calls"] {
        for (file, status, words) in [
            ("fails", 1, &[][..]),
            ("other", 126, &["wasi:cli/run", "a:b/c"]),
            ("traps", 134, &["unreachable", "in free\n", "in serve\n", "in run\n"]),
        ] {
            let ran = s.run(&format!("{tool} -o p {file}"));
            assert_eq!(ran.status, status, "{tool} {file}: {ran:?}");
            says(&ran.stderr, words);
        }
    }
}
