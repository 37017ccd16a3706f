//! What is asked of V8's inspector.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Args;

/// What is sampled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Cpu,
    Allocated,
    Retained,
}

impl Measure {
    pub fn of(args: &Args) -> Self {
        match (args.alloc, args.retained) {
            (false, _) => Self::Cpu,
            (true, false) => Self::Allocated,
            (true, true) => Self::Retained,
        }
    }
}

/// A method of the inspector's protocol, and its parameters.
pub struct Command(pub &'static str, pub Value);

/// When the samples so far are saved, in case the program dies. The wait is half of the thread's
/// age, within `shortest_ms` and `longest_ms`. After two slow checkpoints it is `cost_factor` times
/// as long as the quicker took, up to `limit_ms`.
#[derive(Clone, Copy)]
pub struct Checkpoints {
    shortest_ms: u32,
    longest_ms: u32,
    cost_factor: u32,
    limit_ms: u32,
}

impl Checkpoints {
    /// The time until the next checkpoint, after one that took `cost`.
    pub fn wait(self, age: Duration, cost: Duration) -> Duration {
        let millis = |millis: u32| Duration::from_millis(millis.into());
        let by_age = (age / 2).clamp(millis(self.shortest_ms), millis(self.longest_ms));
        by_age.max((cost * self.cost_factor).min(millis(self.limit_ms)))
    }
}

pub struct Plan {
    pub setup: Vec<Command>,
    pub start: Command,
    /// What follows the first `start` in a program that was running already.
    pub after_attaching: Vec<Command>,
    /// Its answer has the samples since `start`.
    pub stop: Command,
    /// A checkpoint is `stop` and `start`, unless this is set. Its answer replaces earlier ones.
    pub peek: Option<Command>,
    pub measure: Measure,
    pub checkpoints: Checkpoints,
}

impl Plan {
    pub fn new(args: &Args) -> Self {
        let plain = |method| Command(method, json!({}));
        let checkpoints =
            Checkpoints { shortest_ms: 200, longest_ms: 1000, cost_factor: 50, limit_ms: 5000 };
        let measure = Measure::of(args);
        if measure == Measure::Cpu {
            let interval = args.interval.as_micros().clamp(1, i32::MAX as u128) as u32;
            let interval = Command("Profiler.setSamplingInterval", json!({ "interval": interval }));
            // V8 does not tell a new profiler of the code that it compiled for a running loop
            // (on-stack replacement), so such a function would vanish into its caller. Switching
            // coverage on and off discards optimized code, and V8 compiles it again.
            let deoptimize = ["Profiler.startPreciseCoverage", "Profiler.stopPreciseCoverage"];
            return Self {
                setup: vec![plain("Profiler.enable"), interval],
                after_attaching: if args.no_deopt {
                    Vec::new()
                } else {
                    deoptimize.map(plain).into()
                },
                start: plain("Profiler.start"),
                stop: plain("Profiler.stop"),
                peek: None,
                measure,
                checkpoints,
            };
        }
        let parameters = json!({
            "samplingInterval": args.sample_bytes,
            "includeObjectsCollectedByMajorGC": measure == Measure::Allocated,
            "includeObjectsCollectedByMinorGC": measure == Measure::Allocated,
        });
        Self {
            setup: Vec::new(),
            after_attaching: Vec::new(),
            start: Command("HeapProfiler.startSampling", parameters),
            stop: plain("HeapProfiler.stopSampling"),
            peek: (measure == Measure::Retained).then(|| plain("HeapProfiler.getSamplingProfile")),
            measure,
            // V8 collects all garbage before it answers, which takes seconds in a large heap.
            checkpoints: Checkpoints { cost_factor: 20, limit_ms: 60_000, ..checkpoints },
        }
    }
}
