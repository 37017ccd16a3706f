//! `callgrind-import`, on files that are small enough to add up by eye, and on random programs.

use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{Rows, Scratch, property_config, rows, says};

const IMPORT: &str = "callgrind-import $FIXTURES/formats/bakery.callgrind";

#[test]
fn own_costs_and_the_costs_of_calls_are_the_files() {
    let s = Scratch::new();
    let expected = [
        ("main", 10, 1000),
        ("light", 10, 110),
        ("heavy", 20, 820),
        ("knead", 900, 900),
        ("fib", 60, 60),
    ];
    assert_eq!(s.top(&format!("{IMPORT} | pprof-top")), rows(&expected));
    assert_eq!(s.top(&format!("{IMPORT} | pprof-top --sample-type Dr"))["heavy"], (2, 82));
    let lines = s.top(&format!("{IMPORT} | pprof-top --by line"));
    let at = ["knead dough.c:3", "knead mix.h:40", "main bakery.c:22"].map(|line| lines[line]);
    assert_eq!(at, [(600, 600), (300, 300), (0, 820)]);
    assert_eq!(s.succeeds(&format!("{IMPORT} > p")).stderr, "");
}

#[test]
fn contexts_give_the_stacks_that_proportions_would_miss() {
    let call = |callee: &str, cost: u32| format!("cfn={callee}\ncalls=1 1\n1 {cost}\n");
    let text = format!(
        "creator: callgrind\nevents: Ir\nfn=a'main\n{}fn=b'main\n{}fn=c'a'main\n{}fn=c'b'main\n1 10\n\
         fn=d'c'a'main\n1 30\ntotals: 40\n",
        call("c'a'main", 30),
        call("c'b'main", 10),
        call("d'c'a'main", 30)
    );
    let s = Scratch::with(&[("c", &text)]);
    let ran = s.succeeds("callgrind-import c | folded-export");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("main;a;c;d 30\nmain;b;c 10\n", ""));
    let ran = s.succeeds("sed \"s/'.*//\" c | callgrind-import | folded-export");
    says(&ran.stdout, &["a;c;d 2", "b;c;d "]);
    says(&ran.stderr, &["estimated"]);
}

#[test]
fn parts_add_up_and_damage_is_refused() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/formats/bakery.callgrind c");
    assert_eq!(s.top("cat c c | callgrind-import | pprof-top")["heavy"], (40, 1640));
    for (edit, words) in [
        ("head -n 30", "cut short"),
        ("sed '/^+8 40/d'", "its total of Ir is 1000, and its lines add up to 700"),
        ("sed 's/^fn=(3)$/fn=(9)/'", "line 31: the name (9) is used before"),
        ("sed 's/600 60/600 60 6/'", "more costs than the 2 events"),
        ("echo 'a;b 1' #", "folded-import"),
    ] {
        s.fails(&format!("(cat c | {edit}\n) | callgrind-import | pprof-top"), &[words]);
    }
    s.fails("folded-import c > p", &["callgrind-import"]);
}

#[test]
fn a_file_of_cachegrind_must_end_with_its_summary() {
    let whole =
        "desc: I1 cache: 32768 B\ncmd: ./app\nevents: Ir\nfl=a.c\nfn=f\n1 5\n2 7\nsummary: 12\n";
    let s = Scratch::with(&[("c", &whole)]);
    assert_eq!(s.ok("callgrind-import c | folded-export"), "f 12\n");
    assert_eq!(s.json("callgrind-import c | pprof-top --json")["stacks"][0], "absent");
    s.fails("head -n 6 c | callgrind-import | pprof-top", &["cut short"]);
    s.fails("sed 6d c | callgrind-import | pprof-top", &["add up to 7"]);
}

#[test]
fn stripped_code_that_has_only_moved_passes_a_gate() {
    let at =
        |address: &str| format!("events: Ir\nob=/srv/app\nfn=0x000000000000{address}\n0 500\n");
    let s = Scratch::with(&[("old", &at("1139")), ("new", &at("1146"))]);
    s.ok("pprof-diff <(callgrind-import old) <(callgrind-import new) | pprof-check --max-increase 1%");
}

/// The file that callgrind would write for these stacks, root first, and their true flat and cum.
fn recorded(stacks: &[(Vec<u8>, i64)]) -> (String, Rows) {
    let (mut costs, mut truth) = (BTreeMap::<(String, Option<String>), i64>::new(), Rows::new());
    for (stack, cost) in stacks {
        let mark = |at: usize| if stack[..at].contains(&stack[at]) { "'2" } else { "" };
        let name = |at: usize| (at < stack.len()).then(|| format!("f{}{}", stack[at], mark(at)));
        for at in 0..stack.len() {
            *costs.entry((name(at).unwrap(), name(at + 1))).or_default() += cost;
            let row = truth.entry(format!("f{}", stack[at])).or_default();
            row.0 += if at + 1 == stack.len() { *cost } else { 0 };
            row.1 += if mark(at).is_empty() { *cost } else { 0 };
        }
    }
    let mut text = "creator: callgrind\nevents: Ir\n".to_owned();
    for ((function, callee), cost) in costs {
        let call = callee.map_or(String::new(), |callee| format!("cfn={callee}\ncalls=1 1\n"));
        writeln!(text, "fn={function}\n{call}1 {cost}").unwrap();
    }
    writeln!(text, "totals: {}", stacks.iter().map(|(_, cost)| cost).sum::<i64>()).unwrap();
    (text, truth)
}

proptest! {
    #![proptest_config(property_config(48))]

    #[test]
    fn without_cycles_flat_and_cum_are_exact(mut stacks in vec((vec(0..12_u8, 1..8), 1..1_000_000_i64), 1..60)) {
        stacks.iter_mut().for_each(|(stack, _)| stack.sort_unstable());
        let (text, truth) = recorded(&stacks);
        prop_assert_eq!(Scratch::with(&[("c", &text)]).top("callgrind-import c | pprof-top"), truth);
    }

    #[test]
    fn with_cycles_flat_is_exact_and_a_comment_bounds_cum(stacks in vec((vec(0..8_u8, 1..12), 1..1_000_000_i64), 1..60)) {
        let (text, truth) = recorded(&stacks);
        let s = Scratch::with(&[("c", &text)]);
        let said = s.ok("callgrind-import --no-gzip c > p; tr -cd '[:print:]' < p");
        let stated = said.split_once(", by ").map_or(0.0, |(_, rest)| rest.split('%').next().unwrap().parse().unwrap());
        let (found, total) = (s.top("pprof-top p"), truth.values().map(|row| row.0).sum::<i64>());
        for (name, (flat, cum)) in truth {
            let ours = found.get(&name).copied().unwrap_or_default();
            prop_assert_eq!(ours.0, flat);
            prop_assert!(100.0 * (ours.1 - cum).abs() as f64 / total as f64 <= stated + 0.05, "{} {}", name, said);
        }
    }
}

#[test]
fn xdebugs_appended_runs_add_up_and_a_cut_one_is_incomplete() {
    let run = "\n==== NEW PROFILING FILE ====\nversion: 1\ncreator: xdebug 3.2.0\nevents: Time\n\
        fn=(1) price\n3 40\nfn=(2) {main}\n1 10\ncfn=(1)\ncalls=1 0\n9 40\nsummary: 50\n";
    let s = Scratch::with(&[("c", &run.repeat(2))]);
    let whole = s.json("callgrind-import c | pprof-top --json");
    assert_eq!((whole["total"].as_i64(), whole.get("incomplete")), (Some(100), None));
    let cut = s.json("sed '$d' c | callgrind-import | pprof-top --json");
    says(&cut["incomplete"].to_string(), &["no summary"]);
    s.fails("head -n 5 c | callgrind-import > p", &["no costs"]);
}

#[test]
fn a_callee_that_is_never_named_costs_nothing_else() {
    let text =
        "creator: yappi\nevents: Ticks\nfn=(1) a\n9 100\ncfl=(55)\ncfn=(55)\ncalls=1 0\n0 40\n";
    assert_eq!(Scratch::with(&[("c", &text)]).ok("callgrind-import c | folded-export"), "a 100\n");
}
