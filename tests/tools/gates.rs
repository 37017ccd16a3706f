//! The verdicts of `pprof-check` and `bench-pair` on runs that are noisy or disturbed.

use serde_json::{Value, json};

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

const CHECK: &str = "pprof-diff --base base? --new new? | pprof-check --max-increase 5%";

/// Writes one run for each value of `f`, beside `others` functions that take 10 s each.
fn runs(base: [i64; 5], new: [i64; 5], others: usize) -> Scratch {
    let s = Scratch::new();
    for (side, values) in [("base", base), ("new", new)] {
        for (run, value) in values.into_iter().enumerate() {
            let profile = Pprof::new("cpu/milliseconds").sample("f", &[value], "");
            let add = |profile: Pprof, other| profile.sample(&format!("g{other}"), &[10_000], "");
            s.write(&format!("{side}{run}"), (0..others).fold(profile, add).finish());
        }
    }
    s
}

#[test]
fn slow_runs_neither_hide_a_rise_nor_make_one() {
    let steady = [1000, 1010, 990, 1000, 1020];
    for (base, new, others, verdict) in [
        (steady, [2000, 2020, 1980, 2010, 6000], 0, "fail"),
        (steady, [2000, 2020, 1980, 2010, 6000], 5, "fail"),
        (steady, [2000, 2020, 3000, 4000, 6000], 0, "fail"),
        ([1000, 1010, 990, 3000, 9000], [1300, 1310, 1290, 1300, 2600], 0, "fail"),
        (steady, [1000, 1010, 990, 1000, 6000], 0, "pass"),
        (steady, [1000, 1010, 990, 6000, 6000], 0, "inconclusive"),
        ([800, 900, 1000, 1100, 1200], [900, 1000, 1150, 1300, 1400], 0, "inconclusive"),
    ] {
        let ran = runs(base, new, others).run(&format!("{CHECK} --json"));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (&report["verdict"], ran.status),
            (
                &json!(verdict),
                ["pass", "fail", "", "inconclusive"].iter().position(|&it| it == verdict).unwrap()
                    as i32
            ),
            "{new:?}"
        );
    }
}

#[test]
fn an_inconclusive_verdict_is_said_everywhere_and_has_a_status_of_its_own() {
    let s = runs([800, 900, 1000, 1100, 1200], [920, 1035, 1150, 1265, 1380], 0);
    assert_eq!(s.run(CHECK).status, 3);
    let allowing = format!("{CHECK} --allow-inconclusive");
    says(&s.ok(&allowing), &["inconclusive: ", "more runs a side", "+15.0%"]);
    says(&s.ok(&format!("{allowing} --markdown")), &["**inconclusive**"]);
    assert_eq!(s.run(&format!("{CHECK} --strict")).status, 1);
    // The logarithms differ by 0.87 of their deviation. Tables of power give about 32 runs a side
    // for that at 99%, and 22 at 95%.
    let more_runs = s.json(&format!("{allowing} --json"))["more_runs"].as_u64().unwrap();
    assert!((25..=31).contains(&more_runs), "{more_runs}");
}

/// Stored results of `bench-pair`, with these times in milliseconds.
fn timed(s: &Scratch, base: &[f64], new: &[f64]) {
    let stored = include_str!("../../fixtures/released/bench-pair.1.json");
    let mut results: Value = serde_json::from_str(stored).unwrap();
    let mut case = results["cases"][0].take();
    let mut samples = Vec::new();
    for (side, times) in [("base", base), ("new", new)] {
        let nanos = times.iter().map(|time| (time * 1e6) as u64);
        case[side]["p95_nanos"] = nanos.clone().max().into();
        samples.extend(nanos.enumerate().map(|(round, nanos)| {
            json!({"side": side, "round": round, "wall_nanos": nanos, "user_nanos": 0, "system_nanos": 0})
        }));
    }
    case["samples"] = samples.into();
    results["cases"] = json!([case]);
    s.write("results", results.to_string());
}

const GATE: &str = "bench-pair --load results --max-increase 5%";

#[test]
fn bench_pair_sees_through_a_hiccup_and_watches_the_mean() {
    let s = Scratch::new();
    let hiccup = [4000.0, 50.0, 51.0, 49.0, 50.0, 52.0, 50.0, 51.0];
    for (base, new, gate, words) in [
        (&hiccup[..], &[200.0; 8][..], "fail", "slower"),
        (&[50.0; 8], &hiccup, "pass", "disagree with the median"),
        (&[40.0; 21], &[480.0, 30.0, 30.0].repeat(7), "fail", "disagree with the median"),
        (&[40.0; 6], &[480.0, 30.0, 30.0].repeat(2), "inconclusive", "more samples"),
        (&[40.0; 6], &[30.0, 35.0, 45.0, 50.0, 55.0, 60.0], "inconclusive", "more samples"),
    ] {
        timed(&s, base, new);
        let ran = s.run(&format!("{GATE} --json"));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!([&report["gate"], &report["cases"][0]["gate"]], [gate; 2], "{new:?}");
        assert_eq!(
            ran.status,
            match gate {
                "pass" => 0,
                "fail" => 1,
                _ => 3,
            }
        );
        assert_eq!(
            s.run(&format!("{GATE} --allow-inconclusive")).status,
            i32::from(gate == "fail")
        );
        assert_eq!(s.run(&format!("{GATE} --strict")).status, i32::from(gate != "pass"));
        for layout in ["", "--markdown"] {
            says(&s.run(&format!("{GATE} {layout}")).stdout, &[&format!("gate: {gate}"), words]);
        }
    }
}

#[test]
fn a_pass_needs_a_bound_within_the_limit() {
    // The logarithms deviate by 0.1602, and t is 1.397 at a one-sided 90% with 8 degrees of freedom.
    let noisy = [800, 900, 1000, 1100, 1200];
    let s = runs(noisy, noisy, 0);
    says(&s.run(CHECK).stdout, &["inconclusive", "rule out a rise of 15.2%"]);
    assert_eq!(["15.1%", "15.3%"].map(|limit| s.run(&CHECK.replace("5%", limit)).status), [3, 0]);
}

#[test]
fn a_pass_of_bench_pair_needs_a_bound_within_the_limit() {
    let s = Scratch::new();
    // With six pairs, the sign test's bound is the largest change.
    timed(&s, &[40.0; 6], &[20.0, 30.0, 38.0, 41.0, 50.0, 60.0]);
    let ran = s.run(GATE);
    assert_eq!(ran.status, 3);
    says(&ran.stderr, &["rule out a rise of 50.0%"]);
    timed(&s, &[40.0; 6], &[39.0, 39.5, 40.0, 40.0, 40.5, 41.0]);
    s.ok(GATE);
    // A fair coin falls one way in 14 or more of 20 throws with a chance of 5.8%. That is enough
    // for one look, and not for repeated ones.
    timed(&s, &[40.0; 20], &[[39.0; 14].as_slice(), &[43.0; 6]].concat());
    s.ok(GATE);
    s.ok(r#"sed -i 's/"name":/"sampling":"sequential",&/' results"#);
    assert_eq!(s.run(GATE).status, 3);
}
