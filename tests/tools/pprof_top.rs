use serde_json::json;

use crate::conventions::on_terminal;
use crate::support::proto::Pprof;
use crate::support::{Scratch, rows, says};

fn scratch() -> Scratch {
    let profile = Pprof::new("samples/count cpu/nanoseconds")
        .sample(
            "main#m.c:1%/app;walk#w.c:5%/app;walk#w.c:6^mix#w.c:2%/app",
            &[5, 500_000_000],
            "tid=1",
        )
        .sample("main#m.c:1%/app;malloc%/lib/libc.so", &[3, 300_000_000], "tid=2")
        .sample("main#m.c:2%/app;%/lib/libc.so", &[1, 100_000_000], "tid=2")
        .sample("", &[1, 100_000_000], "");
    Scratch::with(&[("p", &profile.finish())])
}

#[test]
fn the_table_has_flat_and_cum() {
    let expected = "\
cpu: 1s total
memory management: 30.00% of self time (300ms)
 flat   flat%    sum%    cum    cum%  name
500ms  50.00%  50.00%  500ms  50.00%  mix (inline)
300ms  30.00%  80.00%  300ms  30.00%  malloc
100ms  10.00%  90.00%  100ms  10.00%  [libc.so]
    0      0%  90.00%  900ms  90.00%  main
    0      0%  90.00%  500ms  50.00%  walk
";
    assert_eq!(scratch().ok("pprof-top p"), expected);
}

#[test]
fn rows_are_limited_sorted_and_written_for_scripts() {
    let s = scratch();
    let expected = json!({"sample_type": "samples", "unit": "count", "total": 10, "memory_management": 3,
        "rows": [{"name": "main", "flat": 0, "cum": 9}, {"name": "mix", "flat": 5, "cum": 5}]});
    assert_eq!(s.json("pprof-top p --sample-type samples --sort cum -n 2 --json"), expected);
    assert_eq!(
        s.ok("pprof-top p -n 1 --tsv --sample-type 0"),
        "flat\tflat%\tsum%\tcum\tcum%\tname\n5\t50.00\t50.00\t5\t50.00\tmix\n"
    );
    says(
        &s.ok("pprof-top p --markdown"),
        &["| ---: | :--- |\n| 500ms | 50.00% |", "\\[libc.so\\]"],
    );
    s.fails("pprof-top p --sample-type wall", &["'wall'", "samples/count, cpu/nanoseconds"]);
}

#[test]
fn rows_can_be_lines_files_mappings_or_labels() {
    let s = scratch();
    let by = |what: &str| s.top(&format!("pprof-top p --sample-type samples --by {what}"));
    assert_eq!((by("line")["main m.c:1"], by("line")["mix w.c:2"]), ((0, 8), (5, 5)));
    assert_eq!(by("file"), rows(&[("m.c", 0, 9), ("w.c", 5, 5), ("[libc.so]", 4, 4)]));
    assert_eq!(by("mapping"), rows(&[("/app", 5, 9), ("/lib/libc.so", 4, 4)]));
    assert_eq!(by("label:tid"), rows(&[("1", 5, 5), ("2", 4, 4), ("(none)", 1, 1)]));
    says(&s.succeeds("pprof-top p --by label:pid").stderr, &["no sample has the label 'pid'"]);
}

#[test]
fn the_memory_share_is_for_time_and_its_pattern_can_be_replaced() {
    let s = scratch();
    says(&s.ok("pprof-top p --by file --mem-pattern '^mi'"), &["memory management: 50.00%"]);
    s.write("heap", Pprof::new("alloc_space/bytes").sample("malloc", &[9], "").finish());
    assert!(!s.ok("pprof-top heap").contains("memory"));
}

#[test]
fn mangled_names_bring_a_hint() {
    let s = Scratch::with(&[("p", &Pprof::folded("_M0FP11a1f 1"))]);
    says(&s.succeeds("pprof-top p").stderr, &["demangle"]);
    assert_eq!(s.succeeds("demangle p | pprof-top").stderr, "");
}

#[test]
fn names_stay_text_and_fit_the_terminal() {
    let name = format!("\x1b[2J<b>|\t{}end", "界".repeat(40));
    let s = Scratch::with(&[("p", &Pprof::folded(&format!("{name} 1")))]);
    says(&s.ok("pprof-top p"), &["\\u{1b}[2J<b>|\\t界"]);
    says(&s.ok("pprof-top p --markdown"), &["&lt;b&gt;\\|"]);
    assert_eq!(s.top("pprof-top p"), rows(&[(&name, 1, 1)]));
    says(&s.ok(&on_terminal("pprof-top p")), &["\x1b[1mflat"]);
    let plain = s.ok(&on_terminal("NO_COLOR=1 pprof-top p"));
    let row = plain.lines().last().unwrap();
    assert!(!plain.contains('\x1b') && row.contains('…') && row.ends_with("end"), "{plain}");
    assert!(row.chars().count() + row.matches('界').count() <= 60, "{row}");
}

#[test]
fn an_unknown_label_lists_those_that_exist() {
    let s = Scratch::with(&[(
        "p",
        &Pprof::new("samples/count").sample("a", &[1], "pid=1 comm=x").finish(),
    )]);
    says(
        &s.succeeds("pprof-top --by label:thread p").stderr,
        &["'thread'; the labels are comm, pid"],
    );
}

#[test]
fn the_share_of_memory_management_is_shown_only_where_it_is_known() {
    let s = Scratch::new();
    for (stacks, filter, share) in [
        ("main;lex;malloc 40\nmain;lex 60", "--focus lex", Some(40)),
        ("main;lex;malloc 40\nmain;free 1", "--hide malloc", None),
        ("main;lex 60", "--focus lex", None),
        ("main;malloc 4\nmain;[libc.so.6] 36", "--focus main", None),
    ] {
        s.write("p", Pprof::folded(stacks));
        let report = s.json(&format!("pprof-filter {filter} p | pprof-top --json"));
        assert_eq!(report["memory_management"].as_i64(), share, "{stacks}");
    }
}
