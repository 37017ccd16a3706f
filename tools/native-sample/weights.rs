//! Shares a thread's CPU time among the samples that ptrace takes of it.
//!
//! A sample weighs the time since the thread was last looked at, since that is its chance of being
//! taken. To give it all the CPU time since the last sample would favour whatever ends a long burst.
//! The thread's own clock still has the last word: no more is given out than it has used, and what is
//! left over is spread among the next samples.

/// So many looks' worth of time may be left over, as a reserve against chance.
const RESERVE_LOOKS: u64 = 3;
/// A sample takes this part of what is left beyond that.
const CATCH_UP_PART: u64 = 4;
/// A thread that has run for so many looks without being found on a CPU is not going to be.
const OVERDUE_LOOKS: u64 = 12;
/// A thread that has been found on a CPU gets one more look for each time, up to this many.
const MOST_FURTHER_LOOKS: u64 = 84;
/// The longest recent gap between looks shrinks by this part at each look.
const DECAY_PART: u64 = 256;

/// All are nanoseconds. Those of CPU time are on the scale of the scheduler's count.
#[derive(Default)]
pub struct Weights {
    given: u64,
    /// The thread's CPU time at its last sample.
    at_last_sample: u64,
    random_samples: u64,
    /// The time between the last two looks, and the longest such time of late.
    gap: u64,
    longest_gap: u64,
}

impl Weights {
    /// For a thread whose first `running` nanoseconds are no part of the recording.
    pub fn after(running: u64) -> Self {
        Self { given: running, at_last_sample: running, ..Self::default() }
    }

    pub fn look(&mut self, gap: u64) {
        (self.gap, self.longest_gap) =
            (gap, gap.max(self.longest_gap - self.longest_gap / DECAY_PART));
    }

    /// The CPU time that no sample has had yet.
    pub fn left_over(&self, running: u64) -> u64 {
        running.saturating_sub(self.given)
    }

    /// The CPU time since its last sample.
    pub fn since_sample(&self, running: u64) -> u64 {
        running.saturating_sub(self.at_last_sample)
    }

    /// Whether it has run for long without being found on a CPU.
    pub fn is_overdue(&self, running: u64, interval: u64) -> bool {
        self.since_sample(running) >= OVERDUE_LOOKS * interval.max(self.gap)
    }

    /// The same for a thread that would most likely be found in the call in which it sleeps. If it has
    /// had samples at random places, the next of those are the better guess.
    pub fn is_long_overdue(&self, running: u64, interval: u64) -> bool {
        let looks = OVERDUE_LOOKS + self.random_samples.min(MOST_FURTHER_LOOKS);
        self.since_sample(running) >= looks * interval.max(self.gap)
    }

    /// The weight of a sample at a random place.
    pub fn of_random_sample(&mut self, running: u64) -> u64 {
        self.random_samples += 1;
        let excess =
            self.left_over(running).saturating_sub(self.gap + RESERVE_LOOKS * self.longest_gap);
        self.give(running, self.gap + excess / CATCH_UP_PART)
    }

    /// The weight of a sample that was overdue.
    pub fn of_overdue_sample(&mut self, running: u64) -> u64 {
        self.give(running, self.since_sample(running))
    }

    fn give(&mut self, running: u64, wanted: u64) -> u64 {
        let weight = wanted.min(self.left_over(running));
        (self.given, self.at_last_sample) = (self.given + weight, running);
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::Weights;

    /// In each 10,000 units a thread has a burst of 2,000, and later one of 100, which is 4.8% of its time.
    #[test]
    fn a_short_burst_after_a_long_one_gets_its_share() {
        let (mut random, mut weights) = (fastrand::Rng::with_seed(1), Weights::default());
        let (mut now, mut sums) = (0, [0; 2]);
        while now < 400_000_000 {
            let gap = random.u64(500..1500);
            now += gap;
            weights.look(gap);
            let phase = now % 10_000;
            let running = now / 10_000 * 2100 + phase.min(2000) + phase.clamp(5000, 5100) - 5000;
            if let Some(burst) = [0..2000, 5000..5100].iter().position(|it| it.contains(&phase)) {
                sums[burst] += weights.of_random_sample(running);
            }
        }
        let total = sums[0] + sums[1];
        assert!((83_900_000..=84_002_100).contains(&total), "{sums:?}");
        assert!((43..53).contains(&(sums[1] * 1000 / total)), "{sums:?}");
    }
}
