//! Parsers for the values of flags that several tools have.

/// Reads `5` or `5%`.
///
/// # Errors
/// When it is not a number from 0 to 100.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("use a number from 0 to 100")
}
