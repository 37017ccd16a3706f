use serde_json::json;

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

fn scratch() -> Scratch {
    Scratch::with(&[("p", &Pprof::folded("main;f;f;g;f;g 6\nmain;f 3\nmain;h^g 1"))])
}

fn tree(s: &Scratch, arguments: &str) -> String {
    let report = s.json(&format!("pprof-peek --tree --json {arguments}"));
    let row = |row: &serde_json::Value| {
        format!("{}{}:{}", row["depth"], row["name"].as_str().unwrap(), row["cum"])
    };
    report["tree"].as_array().unwrap().iter().map(row).collect::<Vec<_>>().join(" ")
}

#[test]
fn calls_count_once_a_sample() {
    let s = scratch();
    let expected = json!([{"name": "f", "flat": 3, "cum": 9,
        "callers": [{"name": "main", "value": 9}, {"name": "g", "value": 6}], "callees": [{"name": "g", "value": 6}]}]);
    assert_eq!(s.json("pprof-peek '^f' p --json")["functions"], expected);
    says(
        &s.ok("pprof-peek '^f' < p"),
        &["9    100%    <- main\n", "3  30.00%    9  90.00%", "6  66.67%    -> g\n"],
    );
    s.fails("pprof-peek zzz p", &["no function with samples matches 'zzz'"]);
    s.fails("pprof-peek '(' p", &["bad pattern", "unclosed"]);
}

#[test]
fn the_tree_goes_down_or_up() {
    let s = scratch();
    assert_eq!(tree(&s, "p"), "0main:10 1f:9 2f:6 3g:6 4f:6 5g:6 1h:1 2g:1");
    assert_eq!(tree(&s, "--inverted --depth 2 < p"), "0g:7 1f:6 1h:1 0f:3 1main:3");
    assert_eq!(tree(&s, "g p"), "0g:7 1f:6 2g:6");
    assert_eq!(tree(&s, "--inverted h p"), "0h:1 1main:1");
    assert_eq!(tree(&s, "--min-percent 70 p"), "0main:10 1f:9");
    says(&s.ok("pprof-peek --tree p"), &["  9  90.00%     3    f\n"]);
}

#[test]
fn a_very_deep_stack_is_no_trouble() {
    let s = Scratch::with(&[("t", &("f;".repeat(200_000) + "g 1"))]);
    says(&s.ok("folded-import t | pprof-peek --tree | tail -n 1"), &["[200000] g"]);
}
