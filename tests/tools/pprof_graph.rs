use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

#[test]
fn a_recursive_call_counts_once_and_a_small_function_is_passed_over() {
    let profile = Pprof::folded("main;a;b;a;b 600\nmain;b 397\nmain;tiny;c 3\nmain;a;c 1000");
    let dot = Scratch::with(&[("p", &profile)]).ok("pprof-graph --min-edge-percent 0 p");
    says(&dot, &["main -> a (1600)", "a -> b (600)", "b -> a (600)", "main -> b (397)", "4 of 5"]);
    assert!(!dot.contains("tiny"));
}

#[test]
fn a_diff_has_its_changes() {
    let [old, new] = ["main;a 10\nmain;b 50", "main;a 40\nmain;b 30"].map(Pprof::folded);
    let dot = Scratch::with(&[("old", &old), ("new", &new)]).ok("pprof-diff old new | pprof-graph");
    says(&dot, &["main -> a (+30)", "main -> b (-20)", "red has grown"]);
}
