//! `pprof-check`, and the statistics of diffs that it shares with `pprof-top`.

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

#[test]
fn budgets_hold_up_to_their_limits() {
    let profile = Pprof::new("cpu/nanoseconds alloc_space/bytes")
        .sample("main;parse;parse", &[1_000_000, 1024], "")
        .sample("main;emit", &[9_000_000, 3072], "");
    let s = Scratch::with(&[("p", &profile.finish())]);
    for (flags, offender) in [
        ("--max-total 4kB", None),
        ("--max-total 4095", Some("(total)")),
        ("--max '^par=25%' --max 'parse|emit=4kB'", None),
        ("--max '^par=24.9%' --max-total 1MB", Some("^par")),
        ("--sample-type cpu --max main=10ms", None),
        ("--sample-type cpu --max main=0.00999s", Some("main")),
    ] {
        let ran = s.run(&format!("pprof-check p --json {flags}"));
        let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.status, report["offenders"][0]["name"].as_str()),
            (offender.is_some().into(), offender),
            "{flags}"
        );
    }
    says(
        &s.run("pprof-check p --markdown --max 'emit|x=1%'").stdout,
        &["**failed**", "75.00%", "emit\\|x"],
    );
    s.fails("pprof-check p --max typo=1%", &["matches 'typo'"]);
    assert_eq!(s.succeeds("pprof-check p --max typo=0").stderr, "");
    assert_eq!(
        s.ok("(sleep 0.1; pprof-check p --max-total 1 || echo $? > status) | true; cat status"),
        "1\n"
    );
    s.fails("pprof-check p --max-total 1s", &["1s is no amount of alloc_space/bytes"]);
    s.fails("pprof-check p --max-increase 5%", &["needs a diff"]);
    s.fails("pprof-check p", &["--max-total"]);
}

#[test]
fn nothing_is_proved_by_a_broken_empty_or_crashed_recording() {
    let s = Scratch::with(&[
        ("p", &Pprof::folded("a 1")),
        ("crash.c", &"#include <stdlib.h>\nint main() { void *volatile p = malloc(1); abort(); }"),
    ]);
    s.ok("cc crash.c -o crash; pprof-filter --focus none p -o empty");
    for (source, words) in [
        ("true", "empty"),
        ("demangle p | head -c 20", "truncated"),
        ("cat empty", "no samples"),
        ("pprof-diff p empty", "new side"),
        ("pprof-diff --base p p --new p empty", "a run of the diff was empty"),
        ("native-alloc ./crash", "signal 6"),
    ] {
        s.fails(&format!("ulimit -c 0; {source} | pprof-check --max-total 1000000"), &[words]);
    }
    assert_eq!(
        s.run("ulimit -c 0; native-alloc ./crash | pprof-check --allow-failed --max-total 1000000")
            .status,
        0
    );
}

#[test]
fn exact_counts_have_no_noise_and_runs_are_compared_by_their_means() {
    let run = |parse: i64, labels: &str| {
        Pprof::new("alloc_objects/count")
            .sample("parse", &[parse], labels)
            .sample("emit", &[900], "")
            .finish()
    };
    let s = Scratch::with(&[
        ("a", &run(100, "run=9")),
        ("b", &run(106, "")),
        ("none", &Pprof::new("alloc_objects/count").finish()),
    ]);
    assert_eq!(
        s.run("pprof-diff --base a a a --new a a | pprof-check --max-increase 0%").status,
        0
    );
    let ran = s.run("pprof-diff --base a a a --new b b | pprof-merge --no-labels | pprof-check --max-increase 5%");
    assert!(
        ran.status == 1 && !ran.stdout.contains("emit") && !ran.stdout.contains("(total)"),
        "{ran:?}"
    );
    says(&ran.stdout, &["base 1000, new 1006", "+6.0%", "parse"]);
    says(&s.ok("pprof-diff --base a a --new b b | pprof-top"), &["2 and 2 runs", "worse  parse"]);
    assert!(!s.ok("pprof-diff a b | pprof-top").contains("noise"));
    let report = s.json("pprof-diff --base a a --new b none | pprof-top --json");
    assert_eq!(
        (&report["new_runs"], &report["per_run"]["change"], &report["per_run"]["beyond_noise"]),
        (&2.into(), &(-497.0).into(), &false.into())
    );
}

/// Student's t for 4 degrees of freedom is 4.604 at 99%, and the standard error here is 81.65.
#[test]
fn the_total_has_the_textbook_interval() {
    let s = Scratch::new();
    for (name, value) in
        [("a", 900), ("b", 1000), ("c", 1100), ("d", 1300), ("e", 1400), ("f", 1500)]
    {
        s.write(name, Pprof::new("space/bytes").sample("f", &[value], "").finish());
    }
    let total = &s.json("pprof-diff --base a b c --new d e f | pprof-top --json")["per_run"];
    assert_eq!(
        ["low", "high"].map(|end| total[end].as_f64().unwrap().round()),
        [400.0 - 376.0, 400.0 + 376.0]
    );
}

#[test]
fn a_slower_machine_or_a_faster_neighbour_is_not_a_slower_function() {
    let s = Scratch::new();
    for (new, blamed) in [
        ([7000, 3000], ""),
        ([7000, 1500], ""),
        ([3500, 3000], ""),
        ([8400, 3600], "(total)"),
        ([7000, 4500], "(total) light"),
        ([10_500, 3000], "(total) heavy"),
    ] {
        for (run, wobble) in [0, 9, -7].into_iter().enumerate() {
            for (side, [heavy, light]) in [("base", [7000, 3000]), ("new", new)] {
                s.write(
                    &format!("{side}{run}"),
                    Pprof::folded(&format!("heavy {}\nlight {}", heavy + wobble, light - wobble)),
                );
            }
        }
        let report = s.json("pprof-diff --base base? --new new? | { pprof-check --max-increase 5% --json || true; }");
        let names: Vec<&str> = report["offenders"]
            .as_array()
            .unwrap()
            .iter()
            .map(|offender| offender["name"].as_str().unwrap())
            .collect();
        assert_eq!(names.join(" "), blamed, "{new:?}");
    }
}

#[test]
fn a_function_that_stays_as_it_was_is_not_blamed_when_most_others_change() {
    let s = Scratch::new();
    for (changed, blamed) in [(1000, ""), (6000, "(total) lex parse")] {
        for (run, wobble) in [0, 9, -7].into_iter().enumerate() {
            for (side, cost) in [("base", 2000), ("new", changed)] {
                s.write(
                    &format!("{side}{run}"),
                    Pprof::folded(&format!(
                        "parse {}\nlex {}\nemit {}",
                        cost + wobble,
                        cost + wobble,
                        1000 - wobble
                    )),
                );
            }
        }
        let report = s.json("pprof-diff --base base? --new new? | { pprof-check --max-increase 5% --json || true; }");
        let names: Vec<&str> = report["offenders"]
            .as_array()
            .unwrap()
            .iter()
            .map(|offender| offender["name"].as_str().unwrap())
            .collect();
        assert_eq!(names.join(" "), blamed);
    }
}

#[test]
fn a_budget_passes_only_if_the_stacks_show_that_it_is_kept() {
    let marked = |mark: &str| {
        let profile = Pprof::new("samples/count").text(13, mark);
        profile.sample("main;parse", &[10], "").sample("leaf", &[90], "").finish()
    };
    let s = Scratch::with(&[
        ("rooted", &Pprof::folded("main;parse 10\n(unknown callers);leaf 60\nmain 30")),
        ("cut", &marked("profpipe: many stacks are cut")),
        ("absent", &marked("profpipe: stacks are absent")),
        ("estimated", &marked("profpipe: stacks are estimated")),
    ]);
    for (command, status) in [
        ("pprof-check rooted --max parse=9", 1),
        ("pprof-check rooted --max parse=69", 3),
        ("pprof-check rooted --max parse=70", 0),
        ("pprof-check rooted --max gone=0", 3),
        ("pprof-check cut --max parse=9", 1),
        ("pprof-check cut --max parse=99", 3),
        ("pprof-check absent --max parse=99", 3),
        ("pprof-check estimated --max parse=99", 3),
        ("pprof-check estimated --max parse=9", 3),
        ("pprof-check cut --max-total 100", 0),
        ("pprof-filter cut --focus parse | pprof-check --max-total 50", 3),
        ("pprof-filter cut --hide main | pprof-check --max-total 100", 0),
    ] {
        assert_eq!(s.run(command).status, status, "{command}");
    }
    let doubt = s.json("pprof-check --max parse=50 --json --allow-inconclusive rooted");
    assert_eq!(
        (&doubt["verdict"], &doubt["inconclusive"][0]["value"]),
        (&"inconclusive".into(), &70.0.into())
    );
}

#[test]
fn a_budget_that_several_columns_could_mean_needs_a_name() {
    let s = Scratch::new();
    for (columns, rivals) in [
        ("alloc_space/bytes peak_space/bytes lost_space/bytes", Some("peak_space or lost_space")),
        ("samples/count cycles/count instructions/count", Some("cycles or instructions")),
        ("alloc_space/bytes lost_objects/count lost_space/bytes", None),
        ("samples/count cpu/nanoseconds cycles/count", None),
    ] {
        s.write("p", Pprof::new(columns).sample("a", &[0, 0, 1], "").finish());
        match rivals {
            Some(rivals) => s.fails("pprof-check --max-total 1 p", &[rivals, "--sample-type"]),
            None => drop(s.ok("pprof-check --max-total 1 p")),
        }
        s.ok("pprof-check --max-total 1 --sample-type 2 p");
    }
}

#[test]
fn cost_that_only_moved_within_its_caller_is_no_regression() {
    let s = Scratch::new();
    let rust = |name: &str, hash: char| {
        format!("_ZN3app{}{name}17h{}E", name.len(), hash.to_string().repeat(16))
    };
    let build = |hash, lex, emit| {
        format!("main;{} {lex}|main;{} {emit}", rust("lex", hash), rust("emit", hash))
    };
    for (base, new, blamed) in [
        ("main;parse 500|main;emit 500", "main;parse_fast 200|main;emit 500", ""),
        ("main;parse 500|main;emit 9500", "main;read 510|main;emit 9600", ""),
        ("main;parse 500|main;emit 9500", "main;read 600|main;emit 9500", "read"),
        ("main;parse 500", "main;parse 300|main;parse;skip 200", ""),
        ("main;parse 300|main;parse;skip 200", "main;parse 500", ""),
        ("main;a;b 500|main;a 500", "main;c;d 500|main;c 500", ""),
        (
            "main;emit 9000|main;parse 500",
            "main;emit 9000|main;parse 500|main;parse;log 200",
            "log",
        ),
        ("main;render 1000|main;io 8000", "main;render 3000|main;io 6000", "render"),
        ("f 1000|g 8000", "f 5000|g 4000", "f"),
        ("main;parse 300|main;parse;skip 200", "main;parse 450|main;parse;skip 50", ""),
        ("main;parse 450|main;parse;skip 50", "main;parse 300|main;parse;skip 200", ""),
        ("main;copy 100|main;move 400", "main;copy 500", ""),
        ("main;a;f 500|main;b;g 500", "main;a;f 700|main;b;g 300", "f"),
        (&build('0', 100, 9900), &build('1', 100, 9900), ""),
        (&build('0', 200, 9800), &build('1', 260, 9800), "app::lex"),
    ] {
        s.write("base", base.replace('|', "\n"));
        s.write("new", new.replace('|', "\n"));
        s.ok("for side in base new; do folded-import --type Ir $side -o $side.pb; done");
        for runs in ["base.pb new.pb", "--base base.pb base.pb base.pb --new new.pb new.pb"] {
            let ran = s.run(&format!(
                "pprof-diff {runs} | pprof-check --max-increase 5% --json | demangle --text"
            ));
            let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            let names = report["offenders"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].as_str().unwrap());
            assert_eq!(names.collect::<String>(), blamed, "{new}: {runs}");
            assert_eq!(report["verdict"], if blamed.is_empty() { "pass" } else { "fail" });
        }
    }
}

#[test]
fn one_run_a_side_of_a_sampled_column_confirms_nothing() {
    let s = Scratch::with(&[("a", &Pprof::folded("f 100")), ("b", &Pprof::folded("f 200"))]);
    for sides in ["a b", "b a", "a a"] {
        let ran = s.run(&format!("pprof-diff {sides} | pprof-check --max-increase 5%"));
        assert_eq!(ran.status, 3);
        says(&ran.stdout, &["inconclusive: one run a side"]);
    }
}

#[test]
fn every_report_shows_means_per_run() {
    let s = Scratch::with(&[
        ("a", &Pprof::folded("main;work 1000")),
        ("b", &Pprof::folded("main;work 1200")),
    ]);
    s.ok("pprof-diff --base a a a a a --new b b b -o diff");
    for report in
        ["pprof-top", "pprof-peek work", "pprof-peek --tree", "pprof-list work", "pprof-flame"]
    {
        says(
            &s.ok(&format!("{report} < diff")),
            &["base 1000, new 1200, change +200 (+20.00%) per run"],
        );
    }
    assert_eq!(s.ok("folded-export --diff diff"), "main;work 1000 1200\n");
    assert_eq!(s.json("pprof-peek work --json diff")["functions"][0]["callers"][0]["value"], 200);
    assert_eq!(s.json("pprof-flame --json diff")["tree"][1]["cum"], 200);
    assert_eq!(s.json("pprof-list work --json diff")["functions"][0]["flat"], 200);
}

#[test]
fn no_interval_reaches_below_everything() {
    let s = Scratch::new();
    for (run, (old, new)) in [(9, 1), (6, 3), (12, 2), (8, 1), (10, 3)].into_iter().enumerate() {
        s.write(&format!("old{run}"), Pprof::folded(&format!("lex 200\njoin {old}")));
        s.write(&format!("new{run}"), Pprof::folded(&format!("lex 200\njoin {new}")));
    }
    let join = &s.json("pprof-diff --base old? --new new? | pprof-top --json")["rows"][0];
    assert_eq!((&join["name"], &join["per_run"]["low"]), (&"join".into(), &(-9.0).into()));
}

#[test]
fn a_normalized_diff_says_so_and_keeps_no_budget_of_amounts() {
    let s = Scratch::with(&[
        ("a", &Pprof::folded("f 50\ng 50")),
        ("b", &Pprof::folded("f 100\ng 100")),
    ]);
    s.ok("pprof-diff --normalize a b -o diff");
    says(&s.ok("pprof-top diff"), &["scaled to the base's total"]);
    assert_eq!(s.json("pprof-top --json diff")["normalized"], true);
    for budget in ["--max-total 150", "--max f=75"] {
        s.fails(&format!("pprof-check {budget} diff"), &["normalized"]);
    }
    s.ok("pprof-check --max f=60% diff");
}

#[test]
fn a_column_with_no_time_in_it_keeps_no_budget() {
    let profile = Pprof::new("wall/nanoseconds lost_space/bytes").sample("f", &[0, 0], "");
    let s = Scratch::with(&[("p", &profile.finish())]);
    s.fails("pprof-check --sample-type wall --max-total 1s p", &["nothing to check"]);
    s.ok("pprof-check --sample-type lost_space --max-total 0 p");
}
