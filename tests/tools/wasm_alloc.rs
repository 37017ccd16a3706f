use std::io::Cursor;

use crate::native_heap::assert_leaves;
use crate::support::{Scratch, rows, says};
use crate::wasm_host::CONTROL;

/// The flat value of each function that has one, in the profile `p`.
pub fn leaves(s: &Scratch, column: &str) -> Vec<(String, i64)> {
    let rows = s.top(&format!("demangle p | pprof-top --sample-type {column}"));
    let short =
        |name: String| name.rsplit(['.', ':']).find(|part| *part != "inner").unwrap().to_owned();
    let mut leaves: Vec<_> = rows
        .into_iter()
        .filter(|row| row.1.0 != 0)
        .map(|(name, row)| (short(name), row.0))
        .collect();
    leaves.sort();
    leaves
}

#[test]
fn the_moonbit_workload_matches_its_ground_truth_site_by_site() {
    let s = Scratch::new();
    let sites = [
        "@__moonbit_init",
        "@__moonbit_main",
        "churn_arrays",
        "churn_points",
        "retain_blocks",
        "retain_nodes",
        "to_string",
    ];
    let by_site = |values: [i64; 7]| {
        sites
            .map(str::to_owned)
            .into_iter()
            .zip(values)
            .filter(|row| row.1 != 0)
            .collect::<Vec<_>>()
    };
    for (backend, bytes) in [
        ("wasm-gc", [48, 128, 40_000_000, 120_000_000, 40_960, 12_000, 30]),
        ("wasm", [64, 144, 40_800_000, 200_000_000, 41_040, 16_000, 56]),
    ] {
        let flag = if backend == "wasm" { "--retained" } else { "" };
        let printed =
            s.ok(&format!("wasm-alloc {flag} -o p $FIXTURES/moonbit/alloc.{backend}.release.wasm"));
        assert_eq!(printed, "2856\n50488\n499500\n");
        assert_eq!(leaves(&s, "alloc_objects"), by_site([2, 2, 100_000, 10_000_000, 10, 1000, 3]));
        assert_eq!(leaves(&s, "alloc_space"), by_site(bytes));
    }
    assert_eq!(leaves(&s, "inuse_objects"), by_site([2, 0, 0, 0, 10, 1000, 0]));
    assert_eq!(leaves(&s, "inuse_space"), by_site([64, 0, 0, 0, 41_040, 16_000, 0]));
    says(
        &s.ok("demangle p | pprof-list retain_blocks --source-path $FIXTURES/moonbit"),
        &["40.08kB  40.08kB    68      keep.blocks[i]"],
    );
}

#[test]
fn stacks_are_right_across_every_kind_of_call() {
    let s = Scratch::new();
    let folded = |call: &str, column: &str| {
        let (invocation, arguments) = call.split_once(':').unwrap_or((call, ""));
        s.ok(&format!(
            "wasm-alloc --retained --invoke {invocation} {CONTROL} {arguments} | folded-export --sample-type {column}"
        ))
    };
    assert_eq!(folded("indirect", "alloc_space"), "indirect;left;work 8\nindirect;right 8\n");
    assert_eq!(
        folded("indirect --iterations 3", "inuse_space"),
        "indirect;left;work 24\nindirect;right 15\n"
    );
    assert_eq!(folded("tail", "alloc_objects"), "tail;ping 1000000\ntail;work 1\n");
    assert_eq!(folded("catch", "alloc_objects"), "catch;work 1\n");
    assert_eq!(folded("down: 500", "alloc_objects"), "down;".repeat(501) + "work 1\n");
    assert!(folded("down: 50000", "alloc_objects").starts_with("(unknown callers);down;"));
}

#[test]
fn past_the_limit_on_stacks_totals_and_leaves_stay_exact() {
    let s = Scratch::new();
    says(
        &s.succeeds(&format!("wasm-alloc --retained -o p --invoke split {CONTROL} 18")).stderr,
        &["limit on distinct stacks"],
    );
    assert_eq!(leaves(&s, "alloc_objects"), [("split".to_owned(), 1 << 18)]);
    assert_eq!(leaves(&s, "inuse_space"), [("split".to_owned(), 8 << 18)]);
}

#[test]
fn every_way_to_make_an_object_counts_by_type() {
    let module = r#"(module
        (type $pair (struct (field i64) (field i8))) (type $shorts (array i16)) (type $funcs (array funcref))
        (global $n i32 (i32.const 5))
        (global (ref $shorts) (array.new_default $shorts (i32.mul (global.get $n) (i32.const 2))))
        (data $d "abcdef") (elem $e func $main)
        (func $main (export "_start")
            (drop (struct.new $pair (i64.const 1) (i32.const 2))) (drop (struct.new_default $pair))
            (drop (array.new $shorts (i32.const 1) (i32.const 100)))
            (drop (array.new_fixed $shorts 2 (i32.const 1) (i32.const 2)))
            (drop (array.new_data $shorts $d (i32.const 0) (i32.const 3)))
            (drop (array.new_elem $funcs $e (i32.const 0) (i32.const 1)))))"#;
    let s = Scratch::with(&[("m", &module)]);
    assert_eq!(
        s.ok("wasm-alloc --iterations 2 -o p m; folded-export p"),
        "(global initializers) 40\nmain 464\n"
    );
    assert_eq!(
        s.top("pprof-top p --by label:type"),
        rows(&[("pair", 36, 36), ("shorts", 460, 460), ("funcs", 8, 8)])
    );
}

#[test]
fn an_allocator_must_be_found_or_named() {
    let module = r#"(module (memory 1) (global $next (mut i32) (i32.const 1))
        (func $take (param i32 i32) (result i32) (global.get $next) (global.set $next (i32.add (global.get $next) (local.get 1))))
        (func $give (param i32))
        (func $main (export "_start") (call $give (call $take (i32.const 0) (i32.const 2))) (drop (call $take (i32.const 0) (i32.const 3)))))"#;
    let s = Scratch::with(&[("m", &module)]);
    s.fails("wasm-alloc m | pprof-top", &["no allocator", "--alloc-fn"]);
    s.fails("wasm-alloc --alloc-fn typo m | pprof-top", &["no function typo"]);
    s.fails(
        "wasm-alloc $FIXTURES/moonbit/alloc.wasm.strip.wasm | pprof-top",
        &["stripped", "--no-strip"],
    );
    assert_eq!(
        s.ok("wasm-alloc --retained --alloc-fn take:1 --free-fn give m | folded-export"),
        "main 3\n"
    );
}

#[test]
fn a_timeline_has_times_and_adds_up_to_the_whole() {
    let s = Scratch::new();
    s.ok("wasm-alloc --retained --timeline 5ms -o p $FIXTURES/moonbit/alloc.wasm.release.wasm");
    let (_, samples) = profpipe_stream::read_all(Cursor::new(s.read("p"))).unwrap();
    let sums: Vec<i64> =
        (0..4).map(|column| samples.iter().map(|sample| sample.values[column]).sum()).collect();
    assert_eq!(sums, [10_101_017, 240_857_304, 1012, 57_104]);
    assert!(samples.iter().all(|sample| sample.labels[0].key == profpipe_stream::keys::TIME));
    assert!(
        samples.is_sorted_by_key(|sample| sample.labels[0])
            && samples[0].labels != samples.last().unwrap().labels
    );
}

#[test]
fn the_peak_and_the_temporary_blocks_are_exact() {
    // `take` returns addresses that are `step` apart, and never reuses one.
    let module = |step: u32| {
        format!(
            r#"(module (memory 1) (global $next (mut i32) (i32.const 0))
        (func $take (param i32) (result i32) (global.set $next (i32.add (global.get $next) (i32.const {step}))) (global.get $next))
        (func $give (param i32))
        (func $cache (drop (call $take (i32.const 10))))
        (func $churn (call $give (call $take (i32.const 500))))
        (func $spike (call $take (i32.const 300)) (call $take (i32.const 400)) (call $cache) (call $give) (call $give))
        (func $main (export "_start") (call $cache) (call $churn) (call $spike) (call $churn) (call $cache)))"#
        )
    };
    let s = Scratch::with(&[("aligned", &module(8)), ("unaligned", &module(3))]);
    for arguments in ["aligned", "unaligned", "--timeline 1ms aligned"] {
        s.ok(&format!(
            "wasm-alloc --peak --temporary --alloc-fn take --free-fn give -o p {arguments}"
        ));
        assert_leaves(&s, "peak", &[("cache", 2, 20), ("spike", 2, 700)]);
        assert_leaves(&s, "temp", &[("churn", 2, 1000)]);
    }
    says(&s.ok("trace-export p"), &["highest in each interval", "720"]);
    s.ok("wasm-alloc --peak --iterations 3 --alloc-fn take --free-fn give -o p aligned");
    assert_leaves(&s, "peak", &[("cache", 2, 20), ("spike", 2, 700)]);
    s.fails(
        "wasm-alloc --peak $FIXTURES/moonbit/alloc.wasm-gc.release.wasm | pprof-top",
        &["need an allocator in linear memory"],
    );
}

#[test]
fn memory_that_the_seen_allocator_does_not_explain_marks_the_profile() {
    let module = r#"(module (memory 1)
        (func $malloc (param i32) (result i32) (i32.const 1024))
        (func $main (export "_start") (drop (call $malloc (i32.const 11))) (drop (memory.grow (i32.const 255)))))"#;
    let report = Scratch::with(&[("m.wat", &module)]).json("wasm-alloc m.wat | pprof-top --json");
    assert_eq!(report["measured"]["peak_linear"], 16 << 20);
    says(report["incomplete"][0].as_str().unwrap(), &["linear memory grew by", "11B"]);
}
