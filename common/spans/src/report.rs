//! The tab-separated report of hotpath.mbt, by its rules.

use crate::Point;
use crate::distribution::rank_of;

/// Which of hotpath.mbt's two reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportUnit {
    /// That of its `Profiler`.
    Milliseconds,
    /// That of its `ProfilerNs`.
    Nanoseconds,
}

const ESCAPES: [(char, char); 4] = [('\\', '\\'), ('\t', 't'), ('\r', 'r'), ('\n', 'n')];

/// A label as one field of a line.
pub fn escape(label: &str) -> String {
    let written = |c: char| match ESCAPES.iter().find(|escape| escape.0 == c) {
        Some(&(_, letter)) => [Some('\\'), Some(letter)],
        None => [Some(c), None],
    };
    label.chars().flat_map(written).flatten().collect()
}

/// Undoes [`escape`]. Any other backslash stays.
pub fn unescape(field: &str) -> String {
    let (mut label, mut chars) = (String::new(), field.chars().peekable());
    while let Some(c) = chars.next() {
        let escape = ESCAPES.iter().find(|escape| c == '\\' && chars.peek() == Some(&escape.1));
        label.push(escape.inspect(|_| _ = chars.next()).map_or(c, |escape| escape.0));
    }
    label
}

/// One line of the report. It has a count for each power of two, as hotpath.mbt has.
#[derive(Clone, Debug)]
pub struct ReportLine {
    unit: ReportUnit,
    by_bits: [u64; 65],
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
    /// One with no calls.
    pub fn new(unit: ReportUnit) -> Self {
        Self { unit, by_bits: [0; 65], total: 0, min: u64::MAX, max: 0 }
    }

    /// Counts the calls of a point.
    pub fn add(&mut self, point: Point) {
        let value = point.nanos / self.unit.nanos();
        let calls = &mut self.by_bits[(u64::BITS - value.leading_zeros()) as usize];
        (*calls, self.total) =
            (calls.saturating_add(point.calls), self.total.saturating_add(point.total));
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
    }

    /// A percentile here is the top of its power of two, or the maximum if that is less.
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
