//! Tells a change from run-to-run noise: between profiles of several runs, and between paired times.

mod gate;
mod moderated;
mod paired;
mod runs;
mod scaling;
mod speed;
mod trimmed;

pub use gate::{Evidence, Gate, PASS_CONFIDENCE, TestResult};
pub use moderated::{Comparison, Estimate, FUNCTION_CONFIDENCE, Measure, TOTAL_CONFIDENCE};
pub use paired::{MIN_PAIRS, MIN_SEQUENTIAL_PAIRS, PairedChange, Sampling, median, percentile};
pub use runs::{BadRun, RunTable};
pub use scaling::{Exponent, Noise, Point};
