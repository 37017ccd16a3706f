//! What each of V8's samples weighs. A sample stands for the time until the next one: all of it in
//! `wall`, and in `cpu` what its thread's clock has counted meanwhile.

use crate::clocks::Curve;

/// The readings of a clock are not at the samples' times, so brief work leaks into the idle samples
/// around it. Up to this many intervals of it are given back to the busy samples that follow.
const MOST_CARRIED_INTERVALS: i64 = 8;

/// What V8 says that a thread was doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupation {
    /// It was waiting for an event or for a child.
    Idle,
    /// It ran code, which may have waited in a call.
    Busy,
}

/// Nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub wall: i64,
    pub cpu: i64,
    /// The part of `wall` in which the thread neither ran nor wanted to.
    pub blocked: i64,
}

/// The weights of `samples`, which are in the order of time, and the last of which lasts until `end`.
pub fn weigh(
    samples: &[(i64, Occupation)],
    end: i64,
    curve: Option<&Curve>,
    interval: i64,
) -> Vec<Weight> {
    let ends = samples.iter().skip(1).map(|sample| sample.0).chain([end]);
    let mut carried = 0;
    let weigh = |(&(start, occupation), end): (&(i64, Occupation), i64)| {
        let wall = (end - start).max(0);
        let Some(curve) = curve else { return Weight { wall, ..Weight::default() } };
        let (from, to) = (curve.at(start), curve.at(start + wall));
        let own = (to.running - from.running).clamp(0, wall);
        if occupation == Occupation::Idle {
            carried = (carried + own).min(interval * MOST_CARRIED_INTERVALS);
            return Weight { wall, cpu: 0, blocked: wall };
        }
        let given = carried.min(wall.min(2 * interval) - own).max(0);
        carried -= given;
        let blocked = (wall - (to.runnable - from.runnable) - given).clamp(0, wall);
        Weight { wall, cpu: own + given, blocked }
    };
    samples.iter().zip(ends).map(weigh).collect()
}

#[cfg(test)]
mod tests {
    use super::Occupation::{Busy, Idle};
    use super::weigh;
    use crate::clocks::{Curve, Reading};

    /// The CPU time of samples 10 apart, from readings 10 apart.
    fn cpu(occupations: &[super::Occupation], running: &[i64]) -> Vec<i64> {
        let reading = |(&running, time)| Reading { time, running, runnable: running };
        let curve = Curve::new(running.iter().zip((0..).step_by(10)).map(reading).collect());
        let samples: Vec<_> = (0..).step_by(10).zip(occupations.iter().copied()).collect();
        weigh(&samples, samples.len() as i64 * 10, Some(&curve), 10)
            .iter()
            .map(|it| it.cpu)
            .collect()
    }

    #[test]
    fn a_sleep_weighs_nothing_although_the_clock_lags() {
        assert_eq!(cpu(&[Busy; 6], &[0, 0, 0, 0, 0, 40, 40]), [0, 10, 10, 10, 10, 0]);
    }

    #[test]
    fn brief_work_goes_to_the_samples_that_saw_it() {
        assert_eq!(cpu(&[Idle, Idle, Busy, Idle], &[0, 3, 6, 9, 12]), [0, 0, 9, 0]);
    }
}
