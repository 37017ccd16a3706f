//! The verdicts of `pprof-check` and `bench-pair` on runs that are noisy or disturbed.

use serde_json::{Value, json};

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

const TRIALS: u32 = 300;
const RUNS_A_SIDE: usize = 5;
const CHECK: &str = "pprof-diff --base base? --new new? | pprof-check --max-increase 5%";

fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// The number of events of a Poisson process in `time`.
fn poisson(random: &mut fastrand::Rng, time: f64) -> i64 {
    let (mut events, mut now) = (0, 0.0);
    loop {
        now -= (1.0 - random.f64()).ln();
        if now >= time {
            return events;
        }
        events += 1;
    }
}

/// A sampled program of 100 functions, of which `hot` has a tenth. Each function varies by 3%.
#[derive(Clone, Copy, Debug)]
struct Simulation {
    samples: f64,
    whole_run_noise: f64,
    rise_of_all: f64,
    rise_of_hot: f64,
    /// How many times slower one run, on either side, is than it would have been.
    disturbance: Option<f64>,
}

const UNCHANGED: Simulation = Simulation {
    samples: 5000.0,
    whole_run_noise: 0.03,
    rise_of_all: 0.0,
    rise_of_hot: 0.0,
    disturbance: None,
};
const DISTURBED: Simulation = Simulation { disturbance: Some(3.0), ..UNCHANGED };

impl Simulation {
    fn profile(&self, random: &mut fastrand::Rng, slowness: f64, rise_of_hot: f64) -> Vec<u8> {
        let harmonic: f64 = (3..102).map(|rank| 1.0 / f64::from(rank)).sum();
        let slowness = slowness * (self.whole_run_noise * normal(random)).exp();
        let mut profile = Pprof::new("samples/count cpu/nanoseconds");
        for function in 0..100 {
            let (name, share) = match function {
                0 => ("hot".to_owned(), 0.1 * (1.0 + rise_of_hot)),
                _ => (format!("f{function}"), 0.9 / f64::from(function + 2) / harmonic),
            };
            let time = self.samples * share * slowness * (1.0 + 0.03 * normal(random));
            let count = poisson(random, time);
            profile = profile.sample(&name, &[count, count * 1_000_000], "");
        }
        profile.finish()
    }

    /// The percentages of trials that fail and that are inconclusive. If `hot` was slowed, a
    /// failure counts only when it names `hot`.
    fn percentages(&self) -> (f64, f64) {
        let (s, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
        let (mut failed, mut inconclusive) = (0, 0);
        for _ in 0..TRIALS {
            let disturbed =
                self.disturbance.map(|factor| (random.usize(..2 * RUNS_A_SIDE), factor));
            for run in 0..2 * RUNS_A_SIDE {
                let slowness =
                    disturbed.filter(|&(at, _)| at == run).map_or(1.0, |(_, factor)| factor);
                if run < RUNS_A_SIDE {
                    s.write(&format!("base{run}"), self.profile(&mut random, slowness, 0.0));
                } else {
                    let slowness = slowness * (1.0 + self.rise_of_all);
                    s.write(
                        &format!("new{run}"),
                        self.profile(&mut random, slowness, self.rise_of_hot),
                    );
                }
            }
            let ran = s.run(CHECK);
            assert!(ran.status < 2, "{}", ran.stderr);
            failed += u32::from(
                ran.status == 1 && (self.rise_of_hot == 0.0 || ran.stdout.contains("hot")),
            );
            inconclusive += u32::from(ran.stdout.contains("inconclusive"));
        }
        let [failed, inconclusive] =
            [failed, inconclusive].map(|count| f64::from(count) * 100.0 / f64::from(TRIALS));
        println!("{self:?}: {failed:.1}% fail, {inconclusive:.1}% are inconclusive");
        (failed, inconclusive)
    }
}

#[test]
fn a_real_rise_fails_despite_a_disturbed_run() {
    assert!(Simulation { rise_of_all: 0.5, ..DISTURBED }.percentages().0 >= 90.0);
    assert!(Simulation { rise_of_hot: 0.25, ..DISTURBED }.percentages().0 >= 85.0);
}

#[test]
fn an_unchanged_program_seldom_fails_and_is_seldom_inconclusive() {
    for simulation in [UNCHANGED, DISTURBED, Simulation { samples: 500.0, ..DISTURBED }] {
        let (failed, inconclusive) = simulation.percentages();
        assert!(failed <= 5.0 && inconclusive <= 15.0);
    }
}

#[test]
fn undisturbed_runs_give_the_figures_of_the_manual() {
    for (whole_run_noise, most_false_alarms, least_found) in [(0.03, 1.7, 99.0), (0.17, 1.35, 97.0)]
    {
        let unchanged = Simulation { whole_run_noise, ..UNCHANGED };
        let false_alarms = unchanged.percentages().0;
        let found = Simulation { rise_of_hot: 0.25, ..unchanged }.percentages().0;
        assert!(false_alarms <= most_false_alarms && found >= least_found);
    }
}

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
            (&json!(verdict), (verdict == "fail").into()),
            "{new:?}"
        );
    }
}

#[test]
fn an_inconclusive_verdict_is_said_everywhere_and_fails_only_if_strict() {
    let s = runs([800, 900, 1000, 1100, 1200], [920, 1035, 1150, 1265, 1380], 0);
    says(&s.ok(CHECK), &["inconclusive: ", "more runs a side", "+15.0%"]);
    says(&s.ok(&format!("{CHECK} --markdown")), &["**inconclusive**"]);
    assert_eq!(s.run(&format!("{CHECK} --strict")).status, 1);
    // The logarithms differ by 0.87 of their deviation. Tables of power give about 32 runs a side
    // for that at 99%, and 22 at 95%.
    let more_runs = s.json(&format!("{CHECK} --json"))["more_runs"].as_u64().unwrap();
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
        assert_eq!(ran.status, i32::from(gate == "fail"));
        assert_eq!(s.run(&format!("{GATE} --strict")).status, i32::from(gate != "pass"));
        for layout in ["", "--markdown"] {
            says(&s.run(&format!("{GATE} {layout}")).stdout, &[&format!("gate: {gate}"), words]);
        }
    }
}

#[test]
fn a_pass_says_how_large_a_rise_the_runs_do_not_rule_out() {
    // The logarithms deviate by 0.1602, and t is 3.355 at 99% with 8 degrees of freedom.
    let (noisy, steady) = ([800, 900, 1000, 1100, 1200], [1000, 1010, 990, 1000, 1020]);
    let s = runs(noisy, noisy, 0);
    for layout in ["", "--markdown"] {
        says(&s.ok(&format!("{CHECK} --strict {layout}")), &["rule out a rise of 40.5%"]);
    }
    assert!(!runs(steady, steady, 0).ok(CHECK).contains("rule out"));

    // With six pairs, the sign test's interval ends at the largest change.
    timed(&s, &[40.0; 6], &[20.0, 30.0, 38.0, 41.0, 50.0, 60.0]);
    for layout in ["", "--markdown"] {
        says(&s.ok(&format!("{GATE} {layout}")), &["gate: pass", "rule out a rise of 50.0%"]);
    }
    timed(&s, &[40.0; 6], &[39.0, 39.5, 40.0, 40.0, 40.5, 41.0]);
    assert!(!s.ok(GATE).contains("rule out"));
}

/// Eight pairs with 3% noise, of which one run is three times slower.
#[test]
fn bench_pair_meets_the_same_targets() {
    let (s, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let mut percentages = |rise: f64| {
        let mut reports = Vec::new();
        for _ in 0..TRIALS {
            let mut times: Vec<f64> =
                (0..16).map(|_| 100.0 * (0.03 * normal(&mut random)).exp()).collect();
            times[8..].iter_mut().for_each(|time| *time *= 1.0 + rise);
            times[random.usize(..16)] *= 3.0;
            timed(&s, &times[..8], &times[8..]);
            reports.push(s.run(GATE).stdout);
        }
        let found = ["gate: fail", "gate: inconclusive"].map(|words| {
            reports.iter().filter(|report| report.contains(words)).count() as f64 * 100.0
                / f64::from(TRIALS)
        });
        println!("bench-pair with a rise of {rise}: {found:.1?}% fail and are inconclusive");
        found
    };
    assert!(percentages(0.5)[0] >= 90.0);
    let [failed, inconclusive] = percentages(0.0);
    assert!(failed <= 5.0 && inconclusive <= 15.0);
}
