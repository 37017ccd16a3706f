use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

fn filtered(profile: &[u8], flags: &str) -> String {
    let ran = Scratch::with(&[("p", &profile)])
        .succeeds(&format!("pprof-filter p {flags} | folded-export"));
    assert_eq!(ran.stderr, "", "{flags}");
    ran.stdout.trim_end().replace('\n', ", ")
}

#[test]
fn frames_are_filtered_as_in_go() {
    let profile = Pprof::folded("A;B;C;B;D 1\nA;E^F#f.c:1 2\nG%/lib/z.so 4\n 8");
    for (flags, expected) in [
        ("--focus B", "A;B;C;B;D 1"),
        ("--focus f.c --focus z.so", "A;E;F 2, G 4"),
        ("--focus A --ignore D", "A;E;F 2"),
        ("--hide 'B|F|G'", "A;C;D 1, A;E 2"),
        ("--focus B --hide B", "A;C;D 1"),
        ("--show 'B|F'", "B;B 1, F 2"),
        ("--show-from 'B|F'", "B;C;B;D 1, F 2"),
        ("--prune-from 'B|E'", " 8, A;B;C;B 1, A;E 2, G 4"),
    ] {
        assert_eq!(filtered(&profile, flags), expected, "{flags}");
    }
}

#[test]
fn labels_are_filtered_as_in_go() {
    let profile = Pprof::new("n/count")
        .sample("a", &[1], "comm=web pid=12 bytes:512:")
        .sample("b", &[2], "comm=db pid=123 bytes:4096: depth:7:")
        .sample("c", &[4], "wait:5:milliseconds")
        .finish();
    for (flags, expected) in [
        ("--tag-focus comm=web,db", "a 1, b 2"),
        ("--tag-focus comm:db,pid:12", "b 2"),
        ("--tag-ignore 'pid=^12$'", "b 2, c 4"),
        ("--tag-focus bytes=1kb:", "b 2"),
        ("--tag-focus :512b", "a 1"),
        ("--tag-focus pid=12", "a 1"),
        ("--tag-focus 7", "b 2"),
        ("--tag-focus wait=4000us:1s", "c 4"),
        ("--tag-root comm,pid --focus 'a|b'", "db;123;b 2, web;12;a 1"),
        ("--tag-leaf wait --ignore 'b|^a'", "c;5ms 4"),
        ("--tag-hide pid | pprof-filter --tag-root comm --tag-focus comm=db", "db;b 2"),
    ] {
        assert_eq!(filtered(&profile, flags), expected, "{flags}");
    }
    let s = Scratch::with(&[("p", &profile)]);
    for flags in ["--tag-hide pid", "--tag-show comm"] {
        assert_eq!(
            s.top(&format!("pprof-filter p {flags} | pprof-top --by label:pid"))["(none)"].0,
            7
        );
    }
}

#[test]
fn functions_are_renamed_and_recursion_is_collapsed() {
    let profile = Pprof::folded("main;f<1>;f<2>^f<3>^g;g;h;g 1\noperator=;x 2");
    assert_eq!(
        filtered(&profile, "--rename '<.*>=' --collapse-recursion"),
        "main;f;g;h;g 1, operator=;x 2"
    );
    assert_eq!(
        filtered(&profile, "--focus x --rename '(op)erator==$1_set' --rename x=y"),
        "op_set;y 2"
    );
}

#[test]
fn chosen_columns_are_kept() {
    let profile = Pprof::new("a/count b/bytes c/count").sample("f", &[1, 2, 3], "").finish();
    assert_eq!(filtered(&profile, "p --sample-type b,a"), "f 4");
    let s = Scratch::with(&[("p", &profile)]);
    s.fails("pprof-filter p --sample-type b | pprof-top --sample-type a", &["has b/bytes\n"]);
    s.fails("pprof-filter p --sample-type x | pprof-top", &["no sample type 'x'"]);
}

#[test]
fn a_pattern_that_matches_nothing_is_a_warning() {
    let s = Scratch::with(&[("p", &Pprof::folded("a 1"))]);
    for flag in "focus ignore hide show show-from prune-from tag-focus tag-ignore tag-show tag-hide tag-root".split(' ') {
        says(&s.succeeds(&format!("pprof-filter p --{flag} zzz | pprof-top")).stderr, &[&format!("--{flag} 'zzz' matched nothing")]);
    }
    says(&s.succeeds("pprof-filter p --rename z=y | pprof-top").stderr, &["--rename 'z'"]);
}

#[test]
fn a_profiles_own_rules_do_not_cut_what_the_filter_makes() {
    let profile =
        Pprof::new("n/count").sample("gc;mark", &[1], "comm=app").text(7, "gc|new").finish();
    assert_eq!(filtered(&profile, "--tag-root comm --rename mark=new"), "app;gc;new 1");
    Scratch::with(&[("p", &profile)]).fails(
        "(pprof-filter p --rename 'a=$2'; cat p) | pprof-top",
        &["no group 2", "pprof-top: stdin"],
    );
}

#[test]
fn a_run_that_is_dropped_from_a_diff_is_not_counted() {
    let s = Scratch::with(&[
        ("a", &Pprof::folded("f 100")),
        ("b", &Pprof::folded("f 200")),
        ("slow", &Pprof::folded("f 900")),
    ]);
    s.ok("pprof-diff --base a a a --new b slow b b -o diff");
    for (flags, runs) in [
        ("--tag-ignore run=2", "over 2 and 3 runs"),
        ("--tag-ignore run:2", "over 2 and 3 runs"),
        ("--tag-focus run=3:4", "over 1 and 2 runs"),
    ] {
        let report = s.ok(&format!("pprof-filter {flags} diff | pprof-top"));
        says(&report, &["base 100, new 200", runs]);
    }
    assert_eq!(s.ok("pprof-filter --tag-focus run=3 diff | folded-export --diff"), "f 100 200\n");
    s.fails("pprof-filter --tag-focus run=4 diff > out", &["no run"]);
}

#[test]
fn the_calls_of_a_span_stay_its_own() {
    let span = |name: &str, start: u32, length: u32| {
        format!(r#"{{"name":"{name}","ph":"X","pid":1,"tid":1,"ts":{start},"dur":{length}}}"#)
    };
    let spans =
        [span("outer", 0, 100), span("outer", 5, 80), span("inner", 10, 10), span("inner", 30, 10)];
    let s = Scratch::with(&[("t.json", &format!("[{}]", spans.join(",")))]);
    s.ok("trace-import t.json -o p");
    for flags in ["--hide inner", "--show outer", "--prune-from outer", "--collapse-recursion"] {
        s.ok(&format!("pprof-filter {flags} p -o q"));
        let outer = s.ok("span-stats q | grep outer | tr -s \" \"");
        assert_eq!(outer, s.ok("span-stats p | grep outer | tr -s \" \""), "{flags}");
        assert_eq!(s.top("pprof-top --sample-type calls q")["outer"].0, 2, "{flags}");
        assert_eq!(s.json("pprof-top --sample-type wall --json q")["total"], 100_000, "{flags}");
        assert_eq!(s.run("pprof-check --max-p50 outer=50us q").status, 1, "{flags}");
    }
}
