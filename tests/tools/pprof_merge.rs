use std::io::Cursor;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::proto::Pprof;
use crate::support::{Scratch, property_config, says};

fn samples(s: &Scratch, arguments: &str) -> Vec<Vec<i64>> {
    s.ok(&format!("pprof-merge {arguments} -o out"));
    profpipe_stream::read_all(Cursor::new(s.read("out")))
        .unwrap()
        .1
        .into_iter()
        .map(|s| s.values)
        .collect()
}

#[test]
fn equal_stacks_and_labels_add_up() {
    let profile = |labels, value| {
        Pprof::new("n/count").sample("main;f", &[1], labels).sample("g", &[value], "").finish()
    };
    let s = Scratch::with(&[
        ("a", &profile("pid=1 x=y", 5)),
        ("b", &profile("x=y pid=1", -5)),
        ("c", &profile("pid=2", 0)),
    ]);
    assert_eq!(samples(&s, "a b c"), [[2], [1]]);
    assert_eq!(samples(&s, "--no-labels a b c"), [[3]]);
    assert_eq!(samples(&s, "--no-labels < <(gzip -c a b c)"), [[3]]);
    assert_eq!(samples(&s, "a --files-from <(printf 'b\\r\\n\\nb\\n')"), [[3], [-5]]);
}

#[test]
fn a_program_loaded_at_two_addresses_is_one() {
    let text = |base| {
        format!(
            "a 1 1.000000: PERF_RECORD_MMAP2 1/1: [0x{base}000(0x1000) @ 0 <ab>]: r-xp /a\na 1 1.000000: 1 x: \n\t{base}010 f (/a)\n"
        )
    };
    let s = Scratch::with(&[("a", &text("55e100001")), ("b", &text("55f200007"))]);
    assert_eq!(samples(&s, "<(perf-import a) <(perf-import b)"), [[2, 2]]);
}

#[test]
fn columns_are_converted_and_common_unless_united() {
    let s = Scratch::with(&[
        ("a", &Pprof::new("n/count cpu/milliseconds").sample("f", &[1, 2], "").finish()),
        ("b", &Pprof::new("cpu/microseconds size/bytes").sample("f", &[3, 4], "").finish()),
        ("c", &Pprof::new("cpu/bytes").sample("f", &[1], "").finish()),
        ("d", &Pprof::new("other/count").sample("f", &[i64::MAX], "").finish()),
    ]);
    assert_eq!(samples(&s, "a b"), [[2003]]);
    says(
        &s.succeeds("pprof-merge a b > out").stderr,
        &["n/count, size/bytes", "cpu/microseconds", "--union"],
    );
    assert_eq!(samples(&s, "--union a b"), [[1, 2003, 4]]);
    s.fails("pprof-merge a c > out", &["c: cannot convert cpu/bytes"]);
    s.fails("pprof-merge a d > out", &["d: no sample type is common", "--union"]);
    s.fails("pprof-merge a a a b d a > out", &["d: no sample type"]);
    s.fails("pprof-merge d d > out", &["overflows"]);
}

#[test]
fn a_bad_input_fails_by_name_or_is_skipped_whole() {
    let s = Scratch::with(&[("a", &Pprof::folded("f 1"))]);
    s.ok("demangle a --no-gzip | head -c -3 > cut");
    s.fails("pprof-merge a cut a | pprof-top", &["pprof-merge: cut: "]);
    assert_eq!(samples(&s, "--skip-bad a cut missing a"), [[2]]);
    says(
        &s.succeeds("pprof-merge --skip-bad a cut missing > out").stderr,
        &["skipped cut", "skipped missing"],
    );
    s.fails("pprof-merge --skip-bad cut > out", &["no input could be read"]);
}

proptest! {
    #![proptest_config(property_config(16))]

    #[test]
    fn merging_is_associative(
        profiles in vec((0..3_usize, vec(("[ab](;[ab]%/x){0,2}", 1..9_i64, "(k=[uv])?"), 0..5)), 3),
        flags in "(--union )?(--no-labels)?",
    ) {
        let s = Scratch::new();
        for (name, (kind, stacks)) in ["a", "b", "c"].iter().zip(&profiles) {
            let empty = Pprof::new(["n/count t/ms", "t/ns n/count", "m/bytes t/us"][*kind]);
            s.write(name, stacks.iter().fold(empty, |p, (stack, n, labels)| p.sample(stack, &[*n, n + 1], labels)).finish());
        }
        let m = format!("pprof-merge {flags}");
        s.ok(&format!("{m} --threads 1 a b c > flat; {m} a b | {m} - c > left; {m} b c | {m} a - > right; {m} --threads 3 a b c > threads"));
        prop_assert!(["left", "right", "threads"].iter().all(|other| s.read(other) == s.read("flat")));
    }
}
