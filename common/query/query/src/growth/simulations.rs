//! How often the gate is right, on seeded diffs whose true change is known.
//!
//! `make quick-unit ONLY=simulations SHOW=yes` prints the figures of pprof-diff(1).

use profpipe_stats::Gate;
use profpipe_stream::{Header, Label, Profile, Runs, Sample, ValueType, keys};

use super::Growth;

const TRIALS: u32 = 1000;
const RUNS: Runs = Runs { base: 5, new: 5 };
const LIMIT: f64 = 5.0;

fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// The number of events of a Poisson process in `time`. Many are as good as normally distributed.
fn poisson(random: &mut fastrand::Rng, time: f64) -> i64 {
    if time > 30.0 {
        return (time + time.sqrt() * normal(random)).round().max(0.0) as i64;
    }
    let (mut product, least) = (1.0, (-time).exp());
    let happens = |_: &i64| {
        product *= random.f64();
        product > least
    };
    (0..).take_while(happens).count() as i64
}

/// A sampled program of 100 functions under `main`, of which `hot` has a tenth. Each varies by 3%.
#[derive(Clone, Copy, Debug)]
struct Simulation {
    samples: f64,
    whole_run_noise: f64,
    rise_of_all: f64,
    rise_of_hot: f64,
    /// The name of `hot` on the new side.
    new_hot: &'static str,
    /// How many times slower one run, on either side, is than it would have been.
    disturbance: f64,
}

const UNCHANGED: Simulation = Simulation {
    samples: 5000.0,
    whole_run_noise: 0.03,
    rise_of_all: 0.0,
    rise_of_hot: 0.0,
    new_hot: "hot",
    disturbance: 1.0,
};
const DISTURBED: Simulation = Simulation { disturbance: 3.0, ..UNCHANGED };

/// The percentage of the trials with each verdict.
#[derive(Debug)]
struct Verdicts {
    pass: f64,
    fail: f64,
}

impl Simulation {
    fn trial(&self, profile: &mut Profile, names: &[String], random: &mut fastrand::Rng) -> Gate {
        let harmonic: f64 = (3..102).map(|rank| 1.0 / f64::from(rank)).sum();
        let (mut growth, disturbed) = (Growth::new(1), random.u32(..RUNS.base + RUNS.new));
        let (main, mut frame) =
            (profile.frame("main", "", 0), |name: &str| profile.frame(name, "", 0));
        let (frames, new_hot): (Vec<_>, _) =
            (names.iter().map(|it| frame(it)).collect(), frame(self.new_hot));
        for run in 0..RUNS.base + RUNS.new {
            let is_new = run >= RUNS.base;
            let number = profile.string(&(run % RUNS.base + 1).to_string());
            let labels = [Label::text(keys::RUN, number)]
                .into_iter()
                .chain((!is_new).then_some(Label::BASE));
            let mut sample =
                Sample { labels: labels.collect(), stack: vec![main; 2], values: vec![0; 2] };
            let slowness = (self.whole_run_noise * normal(random)).exp()
                * if run == disturbed { self.disturbance } else { 1.0 }
                * if is_new { 1.0 + self.rise_of_all } else { 1.0 };
            for (rank, &leaf) in frames.iter().enumerate() {
                let (leaf, share) = match rank {
                    0 if is_new => (new_hot, 0.1 * (1.0 + self.rise_of_hot)),
                    0 => (leaf, 0.1),
                    _ => (leaf, 0.9 / (rank + 2) as f64 / harmonic),
                };
                let time = self.samples * share * slowness * (1.0 + 0.03 * normal(random));
                let count = poisson(random, time) * if is_new { 1 } else { -1 };
                sample.stack[0] = leaf;
                sample.values.copy_from_slice(&[count, count * 1_000_000]);
                growth.add(profile, &sample).unwrap();
            }
        }
        growth.sums.close(&profile.header);
        let frames = &growth.sums.totals.frames;
        let rises = growth.judge(&profile.header, LIMIT, 1.0).rises;
        // Where only `hot` is slower, a failure that blames something else is no success.
        let gate = |rise: &super::Rise| match rise.function.map(|it| frames.name(it)) {
            name if self.rise_of_hot > 0.0 && name != Some(self.new_hot) => Gate::Inconclusive,
            _ => rise.gate,
        };
        rises.iter().map(gate).max().unwrap_or(Gate::Pass)
    }

    fn verdicts(&self) -> Verdicts {
        let header =
            Header { diff: Some(RUNS), ..Header::new([ValueType::samples(), ValueType::cpu()]) };
        let (mut profile, mut random) = (Profile::new(header), fastrand::Rng::with_seed(1));
        let names: Vec<String> =
            (0..100).map(|it| if it == 0 { "hot".into() } else { format!("f{it}") }).collect();
        let gates: Vec<Gate> =
            (0..TRIALS).map(|_| self.trial(&mut profile, &names, &mut random)).collect();
        let percent = |gate: Gate| {
            gates.iter().filter(|&&it| it == gate).count() as f64 * 100.0 / f64::from(TRIALS)
        };
        let verdicts = Verdicts { pass: percent(Gate::Pass), fail: percent(Gate::Fail) };
        println!("{self:?}: {verdicts:?}");
        verdicts
    }
}

#[test]
fn a_program_that_is_a_fifth_slower_seldom_passes() {
    for (whole_run_noise, disturbance) in [(0.03, 3.0), (0.17, 1.0), (0.17, 3.0)] {
        let slower = Simulation { rise_of_all: 0.2, whole_run_noise, disturbance, ..UNCHANGED };
        assert!(slower.verdicts().pass <= 5.0);
    }
}

#[test]
fn an_unchanged_program_mostly_passes_and_seldom_fails() {
    for unchanged in [UNCHANGED, DISTURBED] {
        let Verdicts { pass, fail } = unchanged.verdicts();
        assert!(pass >= 75.0 && fail <= 5.0);
    }
}

#[test]
fn noise_and_renames_seldom_make_a_failure() {
    for unchanged in [
        Simulation { whole_run_noise: 0.17, ..UNCHANGED },
        Simulation { samples: 500.0, ..DISTURBED },
        Simulation { new_hot: "renamed", ..DISTURBED },
    ] {
        assert!(unchanged.verdicts().fail <= 5.0);
    }
}

#[test]
fn a_slower_function_fails_despite_a_disturbed_run() {
    assert!(Simulation { rise_of_hot: 0.25, ..DISTURBED }.verdicts().fail >= 85.0);
    assert!(
        Simulation { rise_of_hot: 0.25, new_hot: "renamed", ..DISTURBED }.verdicts().pass <= 15.0
    );
}
