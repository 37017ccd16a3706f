//! Times the two commands of a case in turn, until their ratio is settled or the time is used up.

use std::time::{Duration, Instant};

use profpipe_stats::{PairedChange, Sampling, median};
use serde_json::Value;

use crate::cases::{Case, Outputs, Reading};
use crate::support::Scratch;

/// The sign test needs so many pairs.
const LEAST_PAIRS: usize = 6;
/// A ratio whose interval reaches further from it than this is not printed.
const WIDEST_PERCENT: f64 = 20.0;

/// The runs of one command.
#[derive(Default)]
pub struct Runs {
    pub wall: Vec<f64>,
    pub cpu: Vec<f64>,
    pub peak_bytes: f64,
}

impl Runs {
    fn add(&mut self, result: &Value, side: &str) {
        for run in result["samples"].as_array().unwrap().iter().filter(|it| it["side"] == side) {
            let figure = |key: &str| run[key].as_f64().unwrap();
            self.wall.push(figure("wall_nanos"));
            self.cpu.push(figure("user_nanos") + figure("system_nanos"));
        }
        self.peak_bytes = self.peak_bytes.max(result[side]["peak_memory_bytes"].as_f64().unwrap());
    }

    pub fn cells(&self) -> String {
        let [wall, cpu] = [&self.wall, &self.cpu].map(|it| median(it).unwrap() / 1e9);
        format!("{wall:.3} s | {cpu:.3} s | {:.0} MB", self.peak_bytes / 1_048_576.0)
    }
}

/// The median over the pairs of runs, and its 95% interval.
pub struct Ratio([f64; 3]);

impl Ratio {
    pub fn of(ours: &[f64], peer: &[f64], reading: Reading) -> Self {
        let (base, new) = if reading == Reading::Speedup { (ours, peer) } else { (peer, ours) };
        let change = PairedChange::of(base, new, Sampling::Fixed).unwrap();
        let (low, high) = change.interval_percent.unwrap();
        Self([change.median_percent, low, high].map(|percent| 1.0 + percent / 100.0))
    }

    fn reach_percent(&self) -> f64 {
        let [median, low, high] = self.0;
        ((high / median).max(median / low) - 1.0) * 100.0
    }

    pub fn text(&self) -> String {
        let [median, low, high] = self.0;
        let digits = [10.0, 3.0].iter().filter(|&&it| median < it).count();
        if self.reach_percent() > WIDEST_PERCENT {
            return "unsettled".to_owned();
        }
        format!("{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}

/// Our runs and the peer's.
pub fn measure(scratch: &Scratch, case: &Case, time: Duration) -> [Runs; 2] {
    let outputs = match case.outputs {
        Outputs::Equal => "",
        Outputs::Steady => "--allow-different-output=sides",
        Outputs::Varying => "--allow-different-output",
    };
    let ([mut ours, mut peer], start) = (<[Runs; 2]>::default(), Instant::now());
    let (mut pairs, mut warmups) = (LEAST_PAIRS, 1);
    while pairs > 0 {
        let flags = format!("--json --samples {pairs} --warmups {warmups} {outputs}");
        let command = format!("bench-pair {flags} --base '{}' --new '{}'", case.peer, case.ours);
        let result = &scratch.json(&command)["cases"][0];
        ours.add(result, "new");
        peer.add(result, "base");
        // A cost near 1 says nothing unless it is known to a percent or two.
        let ratio = Ratio::of(&ours.wall, &peer.wall, case.reading);
        let is_settled = ratio.reach_percent() < if ratio.0[0] < 1.3 { 1.5 } else { 4.0 };
        let done = ours.wall.len();
        let room = time.saturating_sub(start.elapsed()).div_duration_f64(start.elapsed());
        (pairs, warmups) = (if is_settled { 0 } else { (room.min(1.0) * done as f64) as usize }, 0);
    }
    [ours, peer]
}
