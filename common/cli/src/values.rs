//! Parsers for the values of flags that several tools have.

use std::num::NonZeroUsize;
use std::time::Duration;

use profpipe_analysis::units::{Dimension, Unit};

/// Reads `5` or `5%`.
///
/// # Errors
/// When it is not a number from 0 to 100.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("use a number from 0 to 100")
}

/// As [`percentage`], and it may be past 100.
///
/// # Errors
/// When it is not a number from 0.
pub fn increase(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("use a percentage such as 5%")
}

/// Reads `500ms` or `1.5s`. A bare number is seconds, as for `timeout`, and `m` is minutes.
///
/// # Errors
/// When it is no time above 0.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match text.strip_suffix('m') {
        Some(_) => interval(&format!("{text}in")),
        None if text.ends_with(char::is_alphabetic) => interval(text),
        None => interval(&format!("{text}s")),
    }
}

/// Reads a time that has its unit.
///
/// # Errors
/// When it is no time above 0.
pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let nanos = quantity(text, Dimension::Time).filter(|&nanos| nanos > 0);
    nanos.map(Duration::from_nanos).ok_or("use a time with its unit, such as 100us, 5ms or 30s")
}

/// Reads `4096`, `512k` or `1.5MB`, in steps of 1024.
///
/// # Errors
/// When it is no size above 0.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes =
        quantity(text, Dimension::Size).or_else(|| quantity(&format!("{text}b"), Dimension::Size));
    bytes.filter(|&bytes| bytes > 0).ok_or("use a size such as 4096, 512k or 2MB")
}

/// The value of `-n`, where 0 is all.
pub fn row_limit(rows: usize) -> usize {
    if rows == 0 { usize::MAX } else { rows }
}

/// The value of `--threads`: as given, or one for each core up to `default_max`.
pub fn thread_count(given: Option<NonZeroUsize>, default_max: usize) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    given.map_or_else(|| cores().min(default_max), usize::from)
}

/// A number and a unit, in the dimension's smallest unit.
fn quantity(text: &str, dimension: Dimension) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit = Unit::named(unit).filter(|unit| unit.dimension == dimension)?;
    let value = number.trim_end().parse::<f64>().ok()? * unit.factor as f64;
    (0.0..i64::MAX as f64).contains(&value).then_some(value.round() as u64)
}
