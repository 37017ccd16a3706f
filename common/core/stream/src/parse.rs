//! Reads the quantities that users type: percentages, times and sizes.

use std::time::Duration;

use crate::units::{Dimension, Unit};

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

/// As [`interval`], and a bare number is seconds, as for `timeout`.
///
/// # Errors
/// When it is no time above 0.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    if text.ends_with(char::is_alphabetic) { interval(text) } else { interval(&format!("{text}s")) }
}

/// Reads a time that has its unit, such as `500ms`, `1.5s` or `2m`.
///
/// # Errors
/// When it is no time above 0.
pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let nanos = quantity(text, Dimension::Time).filter(|&nanos| nanos > 0);
    nanos.map(Duration::from_nanos).ok_or("use a time with its unit, such as 100us, 5ms or 30s")
}

/// Reads a moment of a run, such as `0` or `2.5s`, in nanoseconds from its start.
///
/// # Errors
/// When it is no time.
pub fn moment(text: &str) -> Result<i64, &'static str> {
    match text.trim_end_matches(char::is_alphabetic).parse() {
        Ok(0.0_f64) => Ok(0),
        _ => duration(text).map(|time| time.as_nanos() as i64),
    }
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

/// A number and a unit, in the dimension's smallest unit.
fn quantity(text: &str, dimension: Dimension) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit = Unit::typed(unit).filter(|unit| unit.dimension == dimension)?;
    let value = number.trim_end().parse::<f64>().ok()? * unit.factor as f64;
    (0.0..i64::MAX as f64).contains(&value).then_some(value.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::{duration, increase, interval, percentage, size};

    #[test]
    fn quantities_are_read_with_their_units() {
        for (text, nanos) in [("2", 2e9), ("1.5s", 1.5e9), ("100us", 1e5), ("2m", 120e9)] {
            assert_eq!(duration(text).map(|time| time.as_nanos() as f64), Ok(nanos), "{text}");
        }
        for (text, bytes) in [("4096", 4096), ("512k", 524_288), ("1.5MB", 1_572_864)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert_eq!((percentage("5%"), increase("250")), (Ok(5.0), Ok(250.0)));
    }

    #[test]
    fn quantities_out_of_range_or_of_another_kind_are_refused() {
        assert!(["2", "0s", "-1s", "3MB"].iter().all(|text| interval(text).is_err()));
        assert!(["0", "1s", "1e30"].iter().all(|text| size(text).is_err()));
        assert!(["101", "-1", "NaN"].iter().all(|text| percentage(text).is_err()));
    }
}
