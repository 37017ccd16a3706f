use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::support::{Scratch, property_config};

#[test]
fn lines_are_read_however_they_were_saved() {
    let text = "# took 12\n#note\n\nmain;läuft 2 ;x\t 4 \n#priv;;b 5000000000\nmain;läuft 2 ;x 1e1\n 3\nzero 0";
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in
        [text.into(), text.replace('\n', "\r\n").into(), text.replace('\n', "\r").into(), utf16]
    {
        let ran = Scratch::with(&[("t", &bytes)]).succeeds("folded-import t | folded-export");
        assert_eq!(
            (&*ran.stdout, &*ran.stderr),
            (" 3\n#priv;;b 5000000000\nmain;läuft 2 ;x 14\n", "")
        );
    }
}

#[test]
fn names_that_look_like_other_things_are_stacks() {
    let s = Scratch::with(&[("t", &"BEGIN;f 3\n#priv 100\n#total: 5\n")]);
    assert_eq!(s.ok("folded-import t | folded-export"), "#priv 100\nBEGIN;f 3\n");
}

#[test]
fn the_column_is_named_by_flags() {
    let s = Scratch::with(&[("t", &"a 1")]);
    for (flags, name, unit) in [
        ("", "samples", "count"),
        ("--off-cpu", "delay", "microseconds"),
        ("--type x --unit bytes", "x", "bytes"),
    ] {
        let report = s.json(&format!("folded-import t {flags} | pprof-top --json"));
        assert_eq!([&report["sample_type"], &report["unit"]], [name, unit]);
    }
}

#[test]
fn two_counts_are_a_diff_only_when_asked() {
    let s = Scratch::with(&[("t", &"a 3 5\nb 2 0\nc 7\n")]);
    assert_eq!(s.ok("folded-import --diff t | folded-export --diff"), "a 3 5\nb 2 0\nc 0 7\n");
    assert_eq!(s.ok("folded-import --no-diff t | folded-export"), "a 3 5\nc 7\n");
    s.fails("folded-import t | folded-export", &["--diff", "--no-diff"]);
}

#[test]
fn a_bad_line_is_an_error_with_its_number() {
    for (text, words) in [
        ("a 1\nb 1,5\n", "t: line 2: the line does not end in a count: 'b 1,5'"),
        ("a NaN\n", "line 1"),
        ("a 9223372036854775808\n", "line 1: the count overflows"),
        ("a 1e999\n", "overflows"),
        ("# nothing\n", "no stacks"),
        ("app 1 1.000000: 5 cpu-clock: \n\t10 spin (/app)\n", "perf-import"),
    ] {
        Scratch::with(&[("t", &text)]).fails("folded-import t | pprof-top", &[words]);
    }
}

proptest! {
    #![proptest_config(property_config(24))]

    #[test]
    fn the_total_of_fractions_is_the_exact_one_rounded(thousandths in vec(0..3000_i64, 1..200)) {
        let text: String = thousandths.iter().map(|n| format!("f{} {}.{:03}\n", n % 7, n / 1000, n % 1000)).collect();
        let total = Scratch::with(&[("t", &text)]).json("folded-import t | pprof-top --json")["total"].as_i64();
        prop_assert_eq!(total, Some((thousandths.iter().sum::<i64>() + 500) / 1000));
    }

    #[test]
    fn import_then_export_keeps_every_stack(stacks in btree_map("[a-c]([a 1é<]{0,2};){0,3}[a-c1]", 1..i64::MAX >> 8, 1..30)) {
        let mut lines: Vec<String> = stacks.iter().map(|(stack, n)| format!("{stack} {n}\n")).collect();
        let s = Scratch::with(&[("t", &lines.concat())]);
        lines.sort();
        prop_assert_eq!(s.ok("folded-import --no-diff t | folded-export"), lines.concat());
    }
}
