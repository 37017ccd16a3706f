//! How many samples a case gets.

use std::time::Duration;

use profpipe_stats::{MIN_SEQUENTIAL_PAIRS, Sampling};

use crate::{CaseResult, JudgedCase, Limits};

/// A case gets this many samples even if fewer would settle its gate, so that slow runs can recur.
const USUAL_SAMPLES: u32 = 20;
/// Results with more samples than this might be too large to be loaded again.
const MOST_SAMPLES: u32 = 100_000;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// The gate is looked at again when the samples have grown by this fraction of their number.
const LOOK_DIVISOR: u32 = 10;

/// How long each case goes on.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    /// For exactly this many samples.
    Samples(u32),
    /// Until its gate is settled, or for the time that the user has given.
    UntilSettled(Option<Duration>),
}

/// The order of so many `commands` in a round. Every other round is reversed, so that a drift of the
/// machine favours none. More than two also take turns at being first.
pub(crate) fn order(round: i64, commands: usize) -> impl Iterator<Item = usize> {
    let first = if commands > 2 { round.div_euclid(2).rem_euclid(commands as i64) } else { 0 };
    let turn = move |turn: usize| if round % 2 == 0 { turn } else { commands - 1 - turn };
    (0..commands).map(move |it| (first as usize + turn(it)) % commands)
}

/// Says when one case has enough samples.
pub(crate) struct Schedule {
    extent: Extent,
    limits: Limits,
    pub sampling: Sampling,
    next_look: u32,
    /// After this many rounds, each command has had each turn equally often.
    cycle: u32,
}

impl Schedule {
    pub fn new(extent: Extent, limits: Limits, commands: usize) -> Self {
        let has_gate = limits.max_increase.is_some() && commands > 1;
        let sampling = match extent {
            Extent::UntilSettled(_) if has_gate => Sampling::Sequential,
            _ => Sampling::Fixed,
        };
        let cycle = if commands > 2 { 2 * commands as u32 } else { 2 };
        Self { extent, limits, sampling, next_look: USUAL_SAMPLES.next_multiple_of(cycle), cycle }
    }

    /// Whether `case` is done, after so many `rounds` that took so long.
    pub fn is_done(&mut self, case: &mut CaseResult, rounds: u32, elapsed: Duration) -> bool {
        let (least, max_time) = match self.extent {
            Extent::Samples(samples) => return rounds >= samples,
            Extent::UntilSettled(Some(time)) => (MIN_SEQUENTIAL_PAIRS as u32, time),
            Extent::UntilSettled(None) => (USUAL_SAMPLES, DEFAULT_TIME),
        };
        if (rounds >= least && elapsed >= max_time) || rounds >= MOST_SAMPLES {
            return true;
        }
        if rounds < self.next_look {
            return false;
        }
        self.next_look = (rounds + rounds / LOOK_DIVISOR).next_multiple_of(self.cycle);
        case.summarize();
        self.sampling == Sampling::Fixed || JudgedCase::new(case, self.limits).is_settled
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use profpipe_stats::Gate;

    use super::*;
    use crate::{Sample, Side, SideResult};

    const TRIALS: u32 = 500;
    const LIMITS: Limits = Limits { max_increase: Some(5.0), max_memory: None };
    const DEFAULT: Extent = Extent::UntilSettled(None);

    /// A command of 0.1 s, and the machine that it runs on.
    #[derive(Clone, Copy, Debug)]
    struct World {
        rise: f64,
        /// The deviation of the logarithm of a run's time.
        noise: f64,
        /// The chance that a run of the base, and one of the new side, takes three times as long.
        slow_runs: [f64; 2],
    }

    fn world(rise: f64, noise: f64) -> World {
        World { rise, noise, slow_runs: [0.0; 2] }
    }

    fn normal(random: &mut Rng) -> f64 {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
    }

    fn trial(world: World, extent: Extent, random: &mut Rng) -> (Gate, u32) {
        let mut schedule = Schedule::new(extent, LIMITS, 2);
        let (new, sampling) = (Some(SideResult::default()), schedule.sampling);
        let mut case = CaseResult { new, sampling, ..CaseResult::default() };
        let (mut round, mut elapsed) = (0, Duration::ZERO);
        while !schedule.is_done(&mut case, round, elapsed) {
            for (side, factor) in [(Side::Base, 1.0), (Side::New, 1.0 + world.rise)] {
                let delay = if random.f64() < world.slow_runs[side as usize] { 3.0 } else { 1.0 };
                let wall_nanos =
                    (1e8 * factor * delay * (world.noise * normal(random)).exp()) as u64;
                elapsed += Duration::from_nanos(wall_nanos);
                case.samples.push(Sample {
                    side,
                    round,
                    wall_nanos,
                    user_nanos: 0,
                    system_nanos: 0,
                    peak_memory_bytes: None,
                });
            }
            round += 1;
        }
        case.summarize();
        (JudgedCase::new(&case, LIMITS).gate.unwrap(), round)
    }

    /// The percentages of trials that pass and that fail.
    fn simulate(world: World, extent: Extent) -> [f64; 2] {
        let mut random = Rng::with_seed(1);
        let trials: Vec<(Gate, u32)> =
            (0..TRIALS).map(|_| trial(world, extent, &mut random)).collect();
        let [passed, failed] = [Gate::Pass, Gate::Fail].map(|gate| {
            trials.iter().filter(|it| it.0 == gate).count() as f64 * 100.0 / f64::from(TRIALS)
        });
        let samples = trials.iter().map(|it| it.1).sum::<u32>() / TRIALS;
        println!("{world:?}, {extent:?}: {passed}% pass, {failed}% fail, {samples} samples");
        [passed, failed]
    }

    #[test]
    fn in_a_cycle_each_command_has_each_turn_twice() {
        for commands in 3..7 {
            let mut counts = vec![0; commands * commands];
            for round in 0..2 * commands as i64 {
                order(round, commands)
                    .enumerate()
                    .for_each(|(turn, it)| counts[turn * commands + it] += 1);
            }
            assert!(counts.iter().all(|&count| count == 2), "{counts:?}");
        }
    }

    #[test]
    fn a_slower_command_does_not_pass() {
        for noise in [0.03, 0.1, 0.17] {
            let [passed, failed] = simulate(world(0.2, noise), DEFAULT);
            assert!(passed <= 1.0 && failed >= 95.0);
            for samples in [6, 20] {
                assert!(simulate(world(0.2, noise), Extent::Samples(samples))[0] <= 5.0);
            }
        }
    }

    #[test]
    fn an_unchanged_command_passes() {
        for (noise, slow_runs) in [(0.03, 0.0), (0.03, 0.05), (0.1, 0.0), (0.1, 0.02)] {
            let world = World { slow_runs: [slow_runs; 2], ..world(0.0, noise) };
            let [passed, failed] = simulate(world, DEFAULT);
            assert!(passed >= if slow_runs > 0.0 { 90.0 } else { 97.0 } && failed <= 1.0);
        }
    }

    #[test]
    fn repeated_looks_do_not_let_a_change_at_the_limit_pass() {
        for noise in [0.03, 0.17] {
            assert!(simulate(world(0.05, noise), DEFAULT)[0] <= 10.0);
        }
    }

    /// The median is as it was, and the mean is 40% higher.
    #[test]
    fn a_command_that_is_slow_at_times_does_not_pass() {
        let [passed, failed] =
            simulate(World { slow_runs: [0.0, 0.2], ..world(0.0, 0.03) }, DEFAULT);
        assert!(passed <= 5.0 && failed >= 90.0);
    }

    #[test]
    fn a_given_number_or_time_is_kept() {
        let samples = |extent| trial(world(0.05, 0.001), extent, &mut Rng::with_seed(1)).1;
        let within = |millis| samples(Extent::UntilSettled(Some(Duration::from_millis(millis))));
        // A round takes 205 ms.
        assert_eq!([samples(Extent::Samples(33)), within(1), within(3000)], [33, 8, 15]);
    }
}
