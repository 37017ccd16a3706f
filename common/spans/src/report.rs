//! The tab-separated report of the MoonBit library hotpath.mbt, with its rules for rounding.

use crate::Point;
use crate::distribution::rank_of;

/// Which of hotpath.mbt's two reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportUnit {
    /// The report of its `Profiler`.
    Milliseconds,
    /// The report of its `ProfilerNs`.
    Nanoseconds,
}

/// Each character that is escaped, and the letter that follows the backslash.
const ESCAPES: [(char, char); 4] = [('\\', '\\'), ('\t', 't'), ('\r', 'r'), ('\n', 'n')];

/// A duration has from 0 to 64 bits.
const BIT_LENGTHS: usize = u64::BITS as usize + 1;

/// A label as one field of a line.
pub fn escape(label: &str) -> String {
    let mut field = String::new();
    for c in label.chars() {
        match ESCAPES.iter().find(|&&(plain, _)| plain == c) {
            Some(&(_, letter)) => field.extend(['\\', letter]),
            None => field.push(c),
        }
    }
    field
}

/// Undoes [`escape`]. Any other backslash stays.
pub fn unescape(field: &str) -> String {
    let (mut label, mut chars) = (String::new(), field.chars().peekable());
    while let Some(c) = chars.next() {
        match ESCAPES.iter().find(|(_, letter)| c == '\\' && chars.peek() == Some(letter)) {
            Some(&(plain, _)) => {
                chars.next();
                label.push(plain);
            }
            None => label.push(c),
        }
    }
    label
}

/// One line of the report. It has a count for each power of two, as hotpath.mbt has.
#[derive(Clone, Debug)]
pub struct ReportLine {
    unit: ReportUnit,
    /// The calls, by the number of bits in their duration.
    by_bits: [u64; BIT_LENGTHS],
    total: u64,
    min: u64,
    max: u64,
}

impl ReportUnit {
    fn nanos(self) -> u64 {
        if self == Self::Milliseconds { 1_000_000 } else { 1 }
    }

    /// The title and the header.
    pub fn heading(self) -> String {
        let (title, suffix, last) = match self {
            Self::Milliseconds => ("hotpath.mbt", "ms", ""),
            Self::Nanoseconds => ("hotpath.mbt ns", "ns", "\ttotal_saturated"),
        };
        let columns = ["total", "avg", "min", "max", "p50", "p95", "p99"]
            .map(|name| format!("\t{name}_{suffix}"));
        format!("{title}\nlabel\tcalls{}{last}\n", columns.concat())
    }
}

impl ReportLine {
    /// A line with no calls.
    pub fn new(unit: ReportUnit) -> Self {
        Self { unit, by_bits: [0; BIT_LENGTHS], total: 0, min: u64::MAX, max: 0 }
    }

    /// Counts the calls of a point.
    pub fn add(&mut self, point: Point) {
        let value = point.nanos / self.unit.nanos();
        let calls = &mut self.by_bits[(u64::BITS - value.leading_zeros()) as usize];
        *calls = calls.saturating_add(point.calls);
        self.total = self.total.saturating_add(point.total);
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    /// Formats the line. As in hotpath.mbt, a percentile is rounded up to one less than a power of
    /// two, but never past the maximum.
    pub fn text(&self, label: &str) -> String {
        let calls = self.by_bits.iter().fold(0, |sum: u64, &calls| sum.saturating_add(calls));
        let percentile = |percent: u8| {
            let mut passed = 0_u64;
            let bits = self.by_bits.iter().position(|&here| {
                passed = passed.saturating_add(here);
                passed >= rank_of(percent, calls)
            });
            u64::MAX.unbounded_shr(u64::BITS - bits.unwrap_or(0) as u32).min(self.max)
        };
        let total = self.total.min(i64::MAX as u64) / self.unit.nanos();
        let figures = [
            calls,
            total,
            total / calls.max(1),
            self.min,
            self.max,
            percentile(50),
            percentile(95),
            percentile(99),
        ];
        let flag = (self.unit == ReportUnit::Nanoseconds)
            .then(|| format!("\t{}", self.total > i64::MAX as u64));
        format!(
            "{}{}{}\n",
            escape(label),
            figures.map(|figure| format!("\t{figure}")).concat(),
            flag.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped_and_restored() {
        for (label, field) in [("a b", "a b"), ("a\tb\r\n", r"a\tb\r\n"), (r"a\t", r"a\\t")] {
            assert_eq!((escape(label), unescape(field)), (field.to_owned(), label.to_owned()));
        }
        assert_eq!(unescape(r"\q\"), r"\q\");
    }

    #[test]
    fn percentiles_are_rounded_up_as_in_hotpath() {
        for (unit, scale, text) in [
            (ReportUnit::Nanoseconds, 1, "x\t3\t30\t10\t4\t21\t7\t21\t21\tfalse\n"),
            (ReportUnit::Milliseconds, 1_000_000, "x\t3\t30\t10\t4\t21\t7\t21\t21\n"),
        ] {
            let mut line = ReportLine::new(unit);
            for nanos in [4 * scale, 5 * scale, 21 * scale] {
                line.add(Point { nanos, calls: 1, total: nanos, own: nanos });
            }
            assert_eq!(line.text("x"), text);
        }
    }
}
