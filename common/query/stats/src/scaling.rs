//! The exponent with which a cost grows with the size of the input.
//!
//! It is the slope of a line through the logarithms at the largest sizes, since a constant part of a
//! cost flattens it at the small ones. A few runs say little about their own noise,
//! so the noise that they show is averaged with the noise that runs usually have.

use serde::Serialize;

use crate::trimmed::critical_value;
use crate::{Gate, PASS_CONFIDENCE};

/// How much a time is taken to vary between runs, until the runs show otherwise.
const USUAL_NOISE: f64 = 0.05;
/// That assumption counts for as much as this many degrees of freedom.
const USUAL_NOISE_WEIGHT: f64 = 6.0;
/// The chance that an interval misses, and that a gate fails any of the costs that keep its limit.
const RISK: f64 = 0.05;

/// Sizes must be this many times apart to tell growth from a step, such as a table that doubles.
const LEAST_SPAN: f64 = 4.0;

/// Logarithms are rounded, and an exactly linear cost must keep a limit of 1.
const ROUNDING: f64 = 1e-9;

/// How a cost was measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    /// The same work gives the same value.
    Exact,
    /// It varies from run to run.
    Timed,
    /// It also comes in samples, of which each stands for this much.
    Sampled(f64),
}

/// A cost in one run.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// The size of the input, above 0.
    pub size: f64,
    /// What it cost.
    pub cost: f64,
}

impl Point {
    /// Reads a size such as `2000` or `2k`.
    pub fn size_of(text: &str) -> Option<f64> {
        let suffixes = [('k', 1e3), ('M', 1e6), ('G', 1e9)].into_iter();
        let mut suffixed =
            suffixes.filter_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
        let (digits, factor) = suffixed.next().unwrap_or((text, 1.0));
        digits.parse().ok().map(|it: f64| it * factor).filter(|it| it.is_normal() && *it > 0.0)
    }
}

/// How a cost grows.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Exponent {
    /// 1 is linear, and 2 is quadratic.
    pub exponent: f64,
    /// A 95% interval. For exact costs, it reaches from the flattest to the steepest step.
    #[serde(rename = "exponent_interval")]
    pub interval: (f64, f64),
    /// The standard error and its degrees of freedom, unless the costs are exact.
    #[serde(skip)]
    error: Option<(f64, f64)>,
    /// The exponent to expect beyond the largest size. For exact costs it is that of the last step.
    #[serde(skip)]
    pub trend: f64,
    /// How many times the smallest size the largest is.
    #[serde(skip)]
    span: f64,
}

/// A point in logarithms.
#[derive(Clone, Copy)]
struct Logs {
    x: f64,
    y: f64,
    /// The variance of `y` that comes from sampling.
    sampling: f64,
}

/// A line by weighted least squares, where each run adds `variance`.
struct Fit {
    slope: f64,
    /// The variance of the slope.
    variance: f64,
    /// The sum of the squared residuals, each in units of its variance.
    misfit: f64,
}

impl Fit {
    fn of(points: &[Logs], variance: f64) -> Self {
        let sum = |term: &dyn Fn(&Logs) -> f64| -> f64 {
            points.iter().map(|it| term(it) / (variance + it.sampling)).sum()
        };
        let (x, y) = (sum(&|it| it.x) / sum(&|_| 1.0), sum(&|it| it.y) / sum(&|_| 1.0));
        let spread = sum(&|it| (it.x - x).powi(2));
        let slope = sum(&|it| (it.x - x) * (it.y - y)) / spread;
        let misfit = sum(&|it| (it.y - y - slope * (it.x - x)).powi(2));
        Self { slope, variance: 1.0 / spread, misfit }
    }
}

/// The slope from each size to the next.
fn steps(points: &[Logs]) -> Vec<f64> {
    let mean =
        |runs: &[Logs]| (runs[0].x, runs.iter().map(|it| it.y).sum::<f64>() / runs.len() as f64);
    let means: Vec<(f64, f64)> = points.chunk_by(|a, b| a.x == b.x).map(mean).collect();
    means.windows(2).map(|step| (step[1].1 - step[0].1) / (step[1].0 - step[0].0)).collect()
}

/// The points at the three largest sizes, and at more if those are too near to each other.
fn largest(points: &[Logs]) -> &[Logs] {
    let (mut kept, last) = (0, points.last().map_or(0.0, |it| it.x));
    for (sizes, runs) in (1..).zip(points.chunk_by(|a, b| a.x == b.x).rev()) {
        kept += runs.len();
        if sizes >= 3 && last - runs[0].x >= LEAST_SPAN.ln() - ROUNDING {
            break;
        }
    }
    &points[points.len() - kept..]
}

impl Exponent {
    /// `None` unless there is a cost at two sizes.
    pub fn of(points: &[Point], noise: Noise) -> Option<Self> {
        let logs = |&Point { size, cost }: &Point| match noise {
            // A run without a sample says that the cost was small, and not that there was none.
            Noise::Sampled(each) => {
                let samples = (cost / each).max(0.5);
                Some(Logs { x: size.ln(), y: samples.ln(), sampling: 1.0 / samples })
            }
            _ => (cost > 0.0).then(|| Logs { x: size.ln(), y: cost.ln(), sampling: 0.0 }),
        };
        let mut logs: Vec<Logs> = points.iter().filter_map(logs).collect();
        logs.sort_by(|a, b| a.x.total_cmp(&b.x));
        let logs = largest(&logs);
        let span = (logs.last()?.x - logs.first()?.x).exp();
        if span == 1.0 || points.iter().all(|it| it.cost <= 0.0) {
            return None;
        }
        let fit = Fit::of(logs, USUAL_NOISE.powi(2));
        if noise == Noise::Exact {
            let steps = steps(logs);
            let interval = steps
                .iter()
                .fold((f64::MAX, f64::MIN), |(low, high), &it| (low.min(it), high.max(it)));
            return Some(Self {
                exponent: fit.slope,
                interval,
                error: None,
                trend: *steps.last()?,
                span,
            });
        }
        let freedom = USUAL_NOISE_WEIGHT + (logs.len() - 2) as f64;
        let error = (fit.variance * (USUAL_NOISE_WEIGHT + fit.misfit) / freedom).sqrt();
        let margin = error * critical_value(freedom, RISK);
        let interval = (fit.slope - margin, fit.slope + margin);
        Some(Self {
            exponent: fit.slope,
            interval,
            error: Some((error, freedom)),
            trend: fit.slope,
            span,
        })
    }

    /// Holds it against `limit`, as one of `tested` costs of which any can fail the gate.
    pub fn gate(&self, limit: f64, tested: usize) -> Gate {
        let (low, high) = self.error.map_or(self.interval, |(error, freedom)| {
            let one_sided = |risk: f64| error * critical_value(freedom, 2.0 * risk);
            let low = self.exponent - one_sided(RISK / tested as f64);
            (low, self.exponent + one_sided(1.0 - PASS_CONFIDENCE))
        });
        match (low > limit + ROUNDING, high > limit + ROUNDING) {
            (true, _) if self.span >= LEAST_SPAN - ROUNDING => Gate::Fail,
            (_, true) => Gate::Inconclusive,
            _ => Gate::Pass,
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const SIZES: [f64; 3] = [1000.0, 2000.0, 4000.0];

    fn exponent(noise: Noise, mut cost: impl FnMut(f64) -> f64) -> Exponent {
        Exponent::of(&SIZES.map(|size| Point { size, cost: cost(size) }), noise).unwrap()
    }

    fn normal(random: &mut Rng) -> f64 {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
    }

    #[test]
    fn exact_costs_are_told_apart() {
        let [linear, sorting, square] = [|n| 7.0 * n, |n: f64| n * n.log2(), |n| n * n]
            .map(|it: fn(f64) -> f64| exponent(Noise::Exact, it));
        assert!((linear.exponent - 1.0).abs() < 1e-9 && (square.exponent - 2.0).abs() < 1e-9);
        assert!(linear.interval.1 < sorting.interval.0 && sorting.interval.1 < 1.15);
        assert_eq!(
            [linear, sorting, square].map(|it| it.gate(1.0, 3)),
            [Gate::Pass, Gate::Fail, Gate::Fail]
        );
        assert_eq!(sorting.gate(1.3, 3), Gate::Pass);
    }

    #[test]
    fn small_sizes_hide_nothing_and_near_ones_prove_nothing() {
        let of = |points: &[(f64, f64)]| {
            let points: Vec<Point> =
                points.iter().map(|&(size, cost)| Point { size, cost }).collect();
            Exponent::of(&points, Noise::Exact).unwrap().gate(1.3, 1)
        };
        assert_eq!(
            of(&[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0].map(|n| (n, 50.0 + n * n))),
            Gate::Fail
        );
        // A hash table doubles twice.
        assert_eq!(of(&[(2000.0, 2048.0), (3000.0, 4096.0), (5000.0, 8192.0)]), Gate::Inconclusive);
    }

    #[test]
    fn one_size_gives_no_exponent() {
        let points = [(1.0, 0.0), (2.0, 5.0), (2.0, 6.0)].map(|(size, cost)| Point { size, cost });
        assert!(Exponent::of(&points, Noise::Exact).is_none());
    }

    /// The percentages of trials that pass and that fail. A program has ten linear functions, with
    /// 2000 samples at the largest size, and one more with `power` and `samples` there.
    fn simulate(limit: f64, power: f64, samples: f64) -> [usize; 2] {
        let mut random = Rng::with_seed(1);
        let mut trial = || {
            let mut gate = |(power, samples): (f64, f64)| {
                let cost = |size: f64| {
                    let mean =
                        samples * (size / 4000.0).powf(power) * (0.05 * normal(&mut random)).exp();
                    (mean + mean.sqrt() * normal(&mut random)).round().max(0.0)
                };
                exponent(Noise::Sampled(1.0), cost).gate(limit, 11)
            };
            [(1.0, 200.0); 10].into_iter().chain([(power, samples)]).map(&mut gate).max().unwrap()
        };
        let gates: Vec<Gate> = (0..1000).map(|_| trial()).collect();
        let found = [Gate::Pass, Gate::Fail]
            .map(|gate| gates.iter().filter(|&&it| it == gate).count() / 10);
        println!("limit {limit}, power {power}, {samples} samples: {found:?}");
        found
    }

    #[test]
    fn a_linear_program_rarely_fails_and_a_quadratic_one_never_passes() {
        assert_eq!(simulate(1.3, 1.0, 200.0)[1], 0);
        assert!(simulate(1.0, 1.0, 200.0)[1] <= 5);
        assert_eq!(simulate(1.3, 2.0, 40.0)[0], 0);
        assert!(simulate(1.3, 2.0, 1000.0)[1] >= 95);
    }
}
