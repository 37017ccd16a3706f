//! `speedscope-export` and `trace-export`, and the way back.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::proto::Pprof;
use crate::support::{Scratch, property_config};

proptest! {
    #![proptest_config(property_config(24))]

    #[test]
    fn export_then_import_keeps_every_stack_and_value(
        stacks in vec((vec("[ab]|[a-z\"\\\\<é😀][ a-z:(]{0,3}[z)]|\\(no stack\\)", 0..6), prop_oneof![1..9_i64, 1..1_i64 << 40]), 0..40),
        (unit, nanos) in prop::sample::select(&[("count", 1), ("bytes", 1), ("widgets", 1), ("nanoseconds", 1), ("microseconds", 1000)][..]),
    ) {
        let mut sums = BTreeMap::<String, i64>::new();
        let mut text = String::new();
        for (stack, value) in &stacks {
            *sums.entry(stack.join(";")).or_default() += value;
            text += &format!("{} {value}\n", stack.join(";"));
        }
        let s = Scratch::with(&[("in", &text)]);
        for (format, factor) in [("folded", 1), ("speedscope", nanos), ("trace", nanos)] {
            let back = s.ok(&format!("folded-import --unit {unit} in | {format}-export | {format}-import | folded-export"));
            let line = |line: &str| line.rsplit_once(' ').map(|(stack, value)| (stack.to_owned(), value.parse().unwrap())).unwrap();
            let expected: BTreeMap<String, i64> = sums.iter().map(|(stack, sum)| (stack.clone(), sum * factor)).collect();
            prop_assert_eq!(back.lines().map(line).collect::<BTreeMap<_, _>>(), expected, "{}", format);
        }
    }
}

#[test]
fn the_column_and_the_threads_come_back() {
    let profile = Pprof::new("inuse_space/bytes").sample("a;b", &[5], "comm=x tid=7").sample(
        "a;b",
        &[6],
        "comm=y tid=7",
    );
    let s = Scratch::with(&[("p", &profile.finish())]);
    for format in ["speedscope", "trace"] {
        let report = s.json(&format!(
            "{format}-export --by-thread p | {format}-import | pprof-top --json --by label:comm"
        ));
        assert_eq!(
            (&report["sample_type"], &report["unit"]),
            (&"inuse_space".into(), &"bytes".into())
        );
        assert_eq!(
            (&report["rows"][0]["flat"], &report["rows"][1]["flat"]),
            (&6.into(), &5.into())
        );
    }
}

#[test]
fn what_a_format_cannot_hold_is_an_error() {
    let s = Scratch::with(&[
        ("minus", &"a;b -1\na 5\n"),
        ("huge", &"a 9007199254740993\n"),
        ("p", &Pprof::folded("a 1")),
    ]);
    for tool in ["speedscope-export", "trace-export"] {
        s.fails(&format!("folded-import minus | {tool}"), &["cannot hold negative values", "'b'"]);
        s.fails(&format!("folded-import huge | {tool}"), &["2^53"]);
        s.fails(&format!("pprof-diff p p | {tool}"), &["negative values of a diff"]);
    }
}

#[test]
fn a_timeline_gives_running_totals_and_spans() {
    let profile = Pprof::new("alloc_space/bytes inuse_space/bytes")
        .sample("main;keep", &[30, 30], "time:1000000:nanoseconds")
        .sample("main;churn", &[10, 10], "time:1000000:nanoseconds")
        .sample("main;churn", &[0, -10], "time:2000000:nanoseconds");
    let s = Scratch::with(&[("p", &profile.finish())]);
    let trace = s.json("trace-export p");
    let named = |name: &str, pointer: &str| -> Vec<(i64, i64)> {
        let events =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name);
        events
            .map(|event| {
                (event["ts"].as_i64().unwrap(), event.pointer(pointer).unwrap().as_i64().unwrap())
            })
            .collect()
    };
    assert_eq!(named("inuse_space", "/args/bytes"), [(0, 0), (1000, 40), (2000, 30)]);
    assert_eq!(named("inuse_space by function", "/args/churn"), [(0, 0), (1000, 10), (2000, 0)]);
    assert_eq!(named("keep", "/dur"), [(250, 750)]);
    assert_eq!(s.ok("trace-export --summed p | trace-import | folded-export"), "main;keep 30\n");
}
