//! Units of time and size, and numbers as Go's pprof prints them.

/// What a unit measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Counted in nanoseconds.
    Time,
    /// Counted in bytes.
    Size,
}

/// A unit that can be converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    /// What it measures.
    pub dimension: Dimension,
    /// How many nanoseconds or bytes it is.
    pub factor: i64,
    /// How it is printed.
    pub symbol: &'static str,
    names: &'static [&'static str],
}

const fn time(factor: i64, symbol: &'static str, names: &'static [&'static str]) -> Unit {
    Unit { dimension: Dimension::Time, factor, symbol, names }
}

const fn size(factor: i64, symbol: &'static str, names: &'static [&'static str]) -> Unit {
    Unit { dimension: Dimension::Size, factor, symbol, names }
}

/// Smallest first within a dimension.
const PRINTED: [Unit; 11] = [
    time(1, "ns", &["ns", "nanosecond"]),
    time(1_000, "us", &["us", "µs", "μs", "microsecond"]),
    time(1_000_000, "ms", &["ms", "millisecond"]),
    time(1_000_000_000, "s", &["s", "sec", "second"]),
    time(3_600_000_000_000, "hrs", &["h", "hr", "hour"]),
    size(1, "B", &["b", "byte"]),
    size(1 << 10, "kB", &["kb", "kib", "kbyte", "kilobyte"]),
    size(1 << 20, "MB", &["mb", "mib", "mbyte", "megabyte"]),
    size(1 << 30, "GB", &["gb", "gib", "gbyte", "gigabyte"]),
    size(1 << 40, "TB", &["tb", "tib", "tbyte", "terabyte"]),
    size(1 << 50, "PB", &["pb", "pib", "pbyte", "petabyte"]),
];

/// Read, and never chosen for printing.
const MINUTE: Unit = time(60_000_000_000, "min", &["min", "minute"]);

impl Unit {
    /// The unit of this name, in any case, singular or plural.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let find =
            |name: &str| PRINTED.into_iter().chain([MINUTE]).find(|u| u.names.contains(&name));
        find(&name).or_else(|| find(name.strip_suffix('s').filter(|stem| stem.len() > 1)?))
    }

    /// The units that values of its kind are printed in, from the smallest.
    pub fn steps(self) -> impl Iterator<Item = Self> {
        PRINTED.into_iter().filter(move |it| it.dimension == self.dimension)
    }

    /// The unit that a user types. There `m` is minutes, as for `sleep`.
    pub fn typed(name: &str) -> Option<Self> {
        if name == "m" { Some(MINUTE) } else { Self::named(name) }
    }

    /// The largest unit in which `value` of this unit is at least 1.
    fn best_for(self, value: f64) -> Self {
        let base = value.abs() * self.factor as f64;
        let fits = |unit: &Self| unit.dimension == self.dimension && base >= unit.factor as f64;
        PRINTED.into_iter().rfind(fits).unwrap_or(self)
    }
}

/// Prints the values of one column.
#[derive(Clone, Debug)]
pub enum Scale {
    /// In whichever unit suits each value.
    Auto(Unit),
    /// From the first unit, always in the second.
    Fixed(Unit, Unit),
    /// As they are, with this suffix.
    Plain(String),
}

impl Scale {
    /// Gives each value the unit that suits it.
    pub fn auto(unit: &str) -> Self {
        match (Unit::named(unit), unit) {
            (Some(unit), _) => Self::Auto(unit),
            (None, "count" | "sample" | "samples" | "unit" | "none") => Self::Plain(String::new()),
            (None, other) => Self::Plain(other.to_owned()),
        }
    }

    /// One unit for a whole table, as Go chooses it: that of the smallest value, or of 100 times
    /// that when `total` is far larger.
    pub fn for_table(unit: &str, total: i64, values: impl Iterator<Item = i128>) -> Self {
        let Some(from) = Unit::named(unit) else { return Self::auto(unit) };
        let total = total as f64;
        let smallest = values.map(i128::abs).filter(|&v| v > 0).min().map_or(total, |v| v as f64);
        let far_apart = from.best_for(smallest) != from.best_for(total) && smallest * 100.0 < total;
        Self::Fixed(from, from.best_for(if far_apart { smallest * 100.0 } else { smallest }))
    }

    /// `1.50s`, `2s`, `0`. Counts are printed in full.
    pub fn format(&self, value: impl Into<i128>) -> String {
        let value: i128 = value.into();
        let (from, to) = match self {
            _ if value == 0 => return "0".to_owned(),
            Self::Plain(suffix) => return format!("{value}{suffix}"),
            Self::Auto(from) => (from, from.best_for(value as f64)),
            Self::Fixed(from, to) => (from, *to),
        };
        let number = format!("{:.2}", value as f64 * from.factor as f64 / to.factor as f64);
        match number.strip_suffix(".00").unwrap_or(&number) {
            "0" | "-0" => "0".to_owned(),
            number => format!("{number}{}", to.symbol),
        }
    }

    /// As [`format`](Self::format), with `+` before an increase.
    pub fn format_change(&self, value: i128) -> String {
        let text = self.format(value);
        if value > 0 && text != "0" { format!("+{text}") } else { text }
    }
}

/// The size of `part` in percent of `whole`, without sign; 0 when `whole` is 0.
pub fn share(part: impl Into<i128>, whole: i64) -> f64 {
    if whole == 0 { 0.0 } else { (part.into() as f64 / whole as f64).abs() * 100.0 }
}

/// The change from `base` to `new` in percent, with enough digits that no change shows as none.
pub fn percent_change(base: i128, new: i128) -> String {
    match (new - base) as f64 * 100.0 / base.unsigned_abs() as f64 {
        change if !change.is_finite() => "-".to_owned(),
        change if change == 0.0 || change.abs() >= 0.01 => format!("{change:+.2}%"),
        change => format!("{change:+.*}%", -change.abs().log10().floor() as usize),
    }
}

/// A [`share`] as Go prints it: `100%`, `12.50%`, `0.5%`.
pub fn percent(share: f64) -> String {
    if (99.95..=100.05).contains(&share) {
        return "100%".to_owned();
    }
    if share >= 1.0 {
        return format!("{share:.2}%");
    }
    let two_digits: f64 = format!("{share:.1e}").parse().unwrap_or(share);
    format!("{two_digits}%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_print_as_in_go() {
        let time = Scale::auto("nanoseconds");
        assert_eq!(time.format(1_500_000_000), "1.50s");
        assert_eq!(time.format(2_000_000_000), "2s");
        assert_eq!(time.format(-90_000_000_000_i64), "-90s");
        assert_eq!(time.format(5_400_000_000_000_i64), "1.50hrs");
        assert_eq!(Scale::auto("Bytes").format(1536), "1.50kB");
        assert_eq!(Scale::auto("count").format(12_345_678), "12345678");
        assert_eq!(Scale::auto("ms").format(0), "0");
    }

    #[test]
    fn a_table_takes_one_unit() {
        let table =
            |total, smallest| Scale::for_table("nanoseconds", total, [0, smallest].into_iter());
        assert_eq!(table(830_000_000, 10_000_000).format(200_000_000), "200ms");
        assert_eq!(table(240_290_000_000, 10_000_000).format(10_000_000), "0.01s");
    }

    #[test]
    fn percentages_print_as_in_go() {
        for (part, expected) in [(100_000, "100%"), (-12_500, "12.50%"), (500, "0.5%"), (0, "0%")] {
            assert_eq!(percent(share(part, 100_000)), expected);
        }
        assert_eq!(percent(0.012_34), "0.012%");
    }
}
