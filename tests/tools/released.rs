//! Files that users may have stored. `fixtures/released/` only grows, and each file must go on opening.

use serde_json::json;

use crate::support::{Scratch, says};

#[test]
fn streams_of_version_1_open() {
    let s = Scratch::new();
    // These are the counts that `alloc.mbt` is built to have.
    for (column, total) in
        [("alloc_objects", 10_101_017), ("inuse_objects", 1012), ("inuse_space", 57_104)]
    {
        assert_eq!(
            s.json(&format!(
                "pprof-top --json --sample-type {column} $FIXTURES/released/alloc.1.pb.gz"
            ))["total"],
            total
        );
    }
    let report = s.json("span-stats --json $FIXTURES/released/spans.1.pb.gz");
    assert_eq!(
        json!([
            report["rows"][0]["total"],
            report["rows"][0]["min"],
            report["invalid_clock_samples"]
        ]),
        json!([712_500, 12_500, 1])
    );
    let report = s.json("pprof-top --json --sample-type samples $FIXTURES/released/diff.1.pb.gz");
    assert_eq!(
        json!([report["base_runs"], report["new_total"], report["per_run"]["base"]]),
        json!([2, 6, 3.0])
    );
}

#[test]
fn results_of_bench_pair_of_version_1_open() {
    let (s, file) = (Scratch::new(), "$FIXTURES/released/bench-pair.1.json");
    says(&s.ok(&format!("bench-pair --load {file}")), &["6 samples", "sleep 0.1", "slower"]);
    assert_eq!(
        s.json(&format!("bench-pair --load {file} --json"))["cases"][0]["samples"],
        s.json(&format!("cat {file}"))["cases"][0]["samples"]
    );
}

#[test]
fn databases_of_moarvm_stats_of_version_1_open() {
    let s = Scratch::new();
    assert_eq!(
        s.json("moarvm-stats --json $FIXTURES/released/moarvm.1.db"),
        s.json("moarvm-stats --json $FIXTURES/formats/moarvm.sql")
    );
    assert_eq!(
        s.top("moarvm-import $FIXTURES/released/moarvm.1.db | pprof-top --sample-type calls")["push"],
        (8, 8)
    );
}
