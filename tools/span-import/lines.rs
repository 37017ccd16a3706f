//! Tab-separated lines and JSON lines.

use std::borrow::Cow;

use profpipe_io::{Error, Result};
use profpipe_stream::Decimal;
use profpipe_stream::units::{Dimension, Unit};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::spans::Spans;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeUnit {
    S = 1_000_000_000,
    Ms = 1_000_000,
    Us = 1_000,
    Ns = 1,
}

/// Numbers stay text, since a float cannot hold every count of nanoseconds.
#[derive(Deserialize)]
struct JsonSpan<'a> {
    #[serde(alias = "name")]
    label: String,
    #[serde(borrow)]
    duration: Option<&'a RawValue>,
    #[serde(borrow)]
    duration_ms: Option<&'a RawValue>,
    #[serde(borrow)]
    duration_us: Option<&'a RawValue>,
    #[serde(borrow)]
    duration_ns: Option<&'a RawValue>,
}

pub struct Durations<'a> {
    pub spans: &'a mut Spans,
    unit: Option<TimeUnit>,
    pub accepted: u64,
}

/// A spreadsheet may put every field in quotes.
fn unquoted(field: &str) -> Option<&str> {
    field.strip_prefix('"')?.strip_suffix('"')
}

impl<'a> Durations<'a> {
    pub fn new(spans: &'a mut Spans, unit: Option<TimeUnit>) -> Self {
        Self { spans, unit, accepted: 0 }
    }

    fn duration(&mut self, label: &str, text: &str, unit: Option<TimeUnit>) -> Result<()> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let factor = match suffix {
            "" => Some(unit.unwrap_or(TimeUnit::Ns) as i64),
            suffix => Unit::named(suffix)
                .filter(|unit| unit.dimension == Dimension::Time)
                .map(|unit| unit.factor),
        };
        let not_one = || {
            Error::new(format!("'{text:.40}' is no duration"))
                .remedy("write a number such as 12.5, with no separators of thousands")
        };
        let (number, factor) =
            Decimal::parse(number.trim_end().as_bytes()).zip(factor).ok_or_else(not_one)?;
        if suffix.is_empty() && unit.is_none() && (number.is_fractional() || text.contains('.')) {
            return Err(Error::new(format!("the duration {text:.40} has a fraction and no unit"))
                .remedy("name its unit with --unit s, --unit ms, --unit us or --unit ns"));
        }
        let nanos = (number * factor).rounded().ok_or_else(|| {
            Error::new(format!("{text:.40} is more nanoseconds than 63 bits hold"))
        })?;
        self.accepted += 1;
        self.spans.add(label, nanos, factor)
    }

    /// Whether this is the heading of a column of durations. It may name their unit.
    fn header(&mut self, heading: &str) -> bool {
        let heading = heading.to_lowercase();
        let named = heading
            .rsplit(|c: char| !c.is_alphabetic())
            .find_map(|word| clap::ValueEnum::from_str(word, true).ok());
        let is_known = named.is_some()
            || ["duration", "time", "elapsed", "latency"].iter().any(|word| heading.contains(word));
        let is_header = is_known && !heading.contains(|c: char| c.is_ascii_digit());
        self.unit = self.unit.or(named.filter(|_| is_header));
        is_header
    }

    pub fn line(&mut self, line: &str) -> Result<()> {
        let as_json =
            line.trim_start().starts_with('{') && (line.ends_with('}') || !line.contains('\t'));
        if !as_json {
            let no_tab = || {
                Error::new("the line has no tab").remedy(
                    "write a label, a tab and a duration, and keep other output out of the pipe; --mixed skips it around tagged lines",
                )
            };
            let (label, duration) = line.rsplit_once('\t').ok_or_else(no_tab)?;
            if label.contains('\t') {
                return Err(Error::new("the line has more than one tab")
                    .remedy("write a tab in a label as \\t"));
            }
            let (label, duration) = match (unquoted(label), unquoted(duration)) {
                (Some(label), Some(duration)) => (label.replace("\"\"", "\"").into(), duration),
                _ => (Cow::Borrowed(label), duration),
            };
            if self.accepted == 0 && self.header(duration) {
                return Ok(());
            }
            return match label.contains('\\') {
                true => self.duration(&profpipe_spans::unescape(&label), duration, self.unit),
                false => self.duration(&label, duration, self.unit),
            };
        }
        let bad = |why: &str| {
            Error::new(format!("it is no span: {why}"))
                .remedy(r#"write {"label": "parse", "duration_ns": 1200}"#)
        };
        let span: JsonSpan<'_> = serde_json::from_str(line)
            .map_err(|error| bad(&error.to_string().replace("line 1 ", "")))?;
        let given = [
            (span.duration_ns, Some(TimeUnit::Ns)),
            (span.duration_us, Some(TimeUnit::Us)),
            (span.duration_ms, Some(TimeUnit::Ms)),
            (span.duration, self.unit),
        ];
        let (duration, unit) = given
            .into_iter()
            .find_map(|(value, unit)| Some((value?, unit)))
            .ok_or_else(|| bad("it has no duration"))?;
        self.duration(&span.label, duration.get().trim_matches('"'), unit)
    }
}
