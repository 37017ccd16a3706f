use serde_json::json;

use crate::support::proto::Pprof;
use crate::support::{Scratch, rows, says};

fn scratch() -> Scratch {
    Scratch::with(&[
        ("a", &Pprof::folded("main;same 50\nmain;slower 20\nmain;old 30")),
        ("b", &Pprof::folded("main;same 50\nmain;slower 140\nmain;fresh 10")),
    ])
}

#[test]
fn top_shows_both_sides_by_size_of_change() {
    let s = scratch();
    let expected = "\
base  new  change   change%  status  name
  20  140    +120  +600.00%          slower
  30    0     -30  -100.00%    gone  old
   0   10     +10         -     new  fresh
   0    0       0         -          main
  50   50       0    +0.00%          same
";
    says(
        &s.ok("pprof-diff a b | pprof-top"),
        &["base 100, new 200, change +100 (+100.00%)", expected],
    );
    let report = s.json("cat b | pprof-diff a - | pprof-top --json");
    assert_eq!([&report["total"], &report["base_total"], &report["new_total"]], [100, 100, 200]);
    let gone = json!({"name": "old", "flat": -30, "cum": -30, "base_flat": 30, "new_flat": 0, "base_cum": 30, "new_cum": 0, "status": "gone"});
    assert_eq!(report["rows"][1], gone);
}

#[test]
fn normalizing_scales_the_new_side() {
    let s = scratch();
    assert_eq!(
        s.ok("pprof-diff --normalize a b | folded-export"),
        "main;fresh 5\nmain;old -30\nmain;same -25\nmain;slower 50\n"
    );
    s.write("clean", Pprof::new("n/count leak/bytes").sample("f", &[1, 0], "").finish());
    s.write("leaky", Pprof::new("n/count leak/bytes").sample("f", &[2, 9], "").finish());
    assert_eq!(s.ok("pprof-diff --normalize clean leaky | folded-export"), "f 9\n");
    s.write("ones", Pprof::folded(&(0..140).map(|n| format!("f{n} 1\n")).collect::<String>()));
    says(&s.succeeds("pprof-diff --normalize a ones > out").stderr, &["140, not 100"]);
}

#[test]
fn a_diff_stays_one_through_filters_and_is_not_diffed_again() {
    let s = scratch();
    let report = s.json("pprof-diff a b | pprof-filter --focus fresh | pprof-top --json");
    assert_eq!([&report["base_total"], &report["new_total"]], [0, 10]);
    let report = s.json(
        "pprof-diff a b | pprof-filter --tag-hide . | pprof-merge --no-labels | pprof-top --json",
    );
    assert_eq!(report["base_total"], 100);
    s.fails("pprof-diff a b | pprof-diff a - > out", &["stdin: this is a diff already"]);
    s.fails("pprof-diff a b | pprof-merge a - > out", &["plain profile"]);
}

#[test]
fn builds_with_other_paths_pair_up() {
    let s = Scratch::with(&[
        (
            "a",
            &Pprof::folded(
                "main#/one/m.c:3%/bin/v1;%/bin/v1 5\nmain#/one/m.c:3%/bin/v1;%/lib/gone.so 1",
            ),
        ),
        ("b", &Pprof::folded("x 1\nmain#/two/m.c:3%/opt/v2;%/opt/v2 7")),
    ]);
    let expected =
        rows(&[("main /two/m.c:3", 0, 1), ("[v2]", 2, 2), ("[gone.so]", -1, -1), ("x", 1, 1)]);
    assert_eq!(s.top("pprof-diff a b | pprof-top --by line"), expected);
}

/// Each case has the base, the new side, and the change that each name must show.
#[test]
fn anonymous_functions_pair_up_by_file_and_order() {
    for (base, new, changes) in [
        // Another folder, in which the second function has moved to where the third was.
        (
            "(anonymous /old/a.js:3:5) 400\n(anonymous /old/a.js:4:5) 100\n(anonymous /old/lib/a.js:3:5) 7",
            "(anonymous /new/a.js:4:5) 400\n(anonymous /new/a.js:5:5) 150\n(anonymous /new/lib/a.js:3:5) 7",
            "(anonymous /new/a.js:5:5) 50\n",
        ),
        // Each side has sampled another rare function.
        (
            "(anonymous a.js:1:5) 1\n(anonymous a.js:2:5) 900",
            "(anonymous a.js:2:5) 900\n(anonymous a.js:3:5) 1",
            "(anonymous a.js:1:5) -1\n(anonymous a.js:3:5) 1\n",
        ),
        // Work that moves between two functions does not make them change places.
        (
            "(anonymous a.js:1:5) 900\n(anonymous a.js:2:5) 100",
            "(anonymous a.js:1:5) 100\n(anonymous a.js:2:5) 900",
            "(anonymous a.js:1:5) -800\n(anonymous a.js:2:5) 800\n",
        ),
        // A new function is added above an old one.
        (
            "<lambda> (/old/a.py:3) 500",
            "<lambda> (/new/a.py:3) 40\n<lambda> (/new/a.py:9) 500",
            "<lambda> (/new/a.py:3) 40\n",
        ),
        // A function is removed, and the next takes its line.
        (
            "f.anonymous[line=3] 40\nf.anonymous[line=4] 500",
            "f.anonymous[line=3] 500",
            "f.anonymous[line=3] (base) -40\n",
        ),
    ] {
        let s = Scratch::with(&[("a", &Pprof::folded(base)), ("b", &Pprof::folded(new))]);
        assert_eq!(s.ok("pprof-diff a b | folded-export"), changes);
    }
}
