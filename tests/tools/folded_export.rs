use proptest::prelude::*;

use crate::support::proto::Pprof;
use crate::support::{Scratch, property_config};

#[test]
fn stacks_are_summed_for_the_chosen_column() {
    let profile = Pprof::new("n/count size/bytes")
        .sample("main#a.c:1;f^g", &[1, 10], "pid=1")
        .sample("main#a.c:2;f;g", &[2, 20], "pid=2")
        .sample("main;x\ny", &[4, 0], "")
        .sample("", &[8, 0], "");
    let s = Scratch::with(&[("p", &profile.finish())]);
    assert_eq!(s.ok("folded-export p"), "main;f;g 30\n");
    assert_eq!(s.ok("folded-export p --sample-type n"), " 8\nmain;f;g 3\nmain;x\\ny 4\n");
}

#[test]
fn a_semicolon_in_a_name_does_not_make_a_frame() {
    let s = Scratch::with(&[(
        "t",
        &"a 1 1.000000: 1 x: \n\t10 f<[u8; 4]>\n\na 1 1.000000: 2 x: \n\t10 f<[u8: 4]>\n",
    )]);
    assert_eq!(s.ok("perf-import t | folded-export"), "f<[u8: 4]> 3\n");
}

#[test]
fn a_diff_gives_its_change_or_both_sides() {
    let diff = Pprof::new("n/count").sample("a", &[-3], "pprof::base=true").sample("a", &[1], "");
    let s = Scratch::with(&[("d", &diff.finish()), ("p", &Pprof::folded("a 1"))]);
    assert_eq!(s.ok("folded-export d; folded-export d --diff"), "a -2\na 3 1\n");
    s.fails("folded-export p --diff", &["pprof-diff"]);
}

proptest! {
    #![proptest_config(property_config(24))]

    #[test]
    fn lines_are_sorted_bytewise(stacks in proptest::collection::btree_map("a[ :<1]{0,2}(;a[ :<1]{0,2}){0,2}", 1..99, 1..60)) {
        let mut lines: Vec<String> = stacks.iter().map(|(stack, n)| format!("{stack} {n}")).collect();
        let s = Scratch::with(&[("p", &Pprof::folded(&lines.join("\n")))]);
        lines.sort();
        prop_assert_eq!(s.ok("folded-export p"), lines.join("\n") + "\n");
    }
}
