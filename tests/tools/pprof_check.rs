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
    says(&s.succeeds("pprof-check p --max typo=1%").stderr, &["no function matches"]);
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
    says(&s.ok("pprof-diff a b | pprof-top"), &["noise is unknown"]);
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
fn a_budget_that_cut_stacks_could_break_is_warned_of() {
    let s = Scratch::with(&[("p", &Pprof::folded("main;parse 10\n(unknown callers);leaf 90"))]);
    says(&s.succeeds("pprof-check --max parse=50 p").stderr, &["90.0%", "outer callers"]);
    let doubt = s.json("pprof-check --max parse=50 --json p");
    assert_eq!(
        (&doubt["verdict"], &doubt["inconclusive"][0]["value"]),
        (&"inconclusive".into(), &100.0.into())
    );
    let strict = s.run("pprof-check --max parse=50 --strict p");
    assert_eq!(strict.status, 1);
    says(&strict.stdout, &["inconclusive: cut stacks may hide enough to break 1 budget"]);
    assert_eq!(s.succeeds("pprof-check --max parse=100 --strict p").stderr, "");
    let cut = "perf-import $FIXTURES/perf/data/dwarf.data.gz -o cut";
    says(
        &s.succeeds(&format!("{cut} 2> said; pprof-check --max .=100% cut")).stderr,
        &["outer callers"],
    );
}
