//! What the values of `-n` and `--threads` mean.

use std::num::NonZeroUsize;

/// The value of `-n`, where 0 is all.
pub fn row_limit(rows: usize) -> usize {
    if rows == 0 { usize::MAX } else { rows }
}

/// The value of `--threads`: as given, or one for each core up to `default_max`.
pub fn thread_count(given: Option<NonZeroUsize>, default_max: usize) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    given.map_or_else(|| cores().min(default_max), usize::from)
}
