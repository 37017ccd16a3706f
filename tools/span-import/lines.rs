//! Tab-separated lines and JSON lines.

use std::borrow::Cow;

use profpipe_io::{Block, Error, Format, Place, Result, Text, note, plural, warn};
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{Decimal, lossy};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::hotpath::Report;
use crate::spans::Spans;
use crate::tagged::{States, after_tag};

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

struct Reader<'a> {
    spans: &'a mut Spans,
    unit: Option<TimeUnit>,
    accepted: u64,
    /// Durations that were taken for nanoseconds, because no unit was given.
    assumed: u64,
}

/// A spreadsheet may put every field in quotes.
fn unquoted(field: &str) -> Option<&str> {
    field.strip_prefix('"')?.strip_suffix('"')
}

impl Reader<'_> {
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
        let nanos = (number * factor).rounded().ok_or_else(|| {
            Error::new(format!("{text:.40} is more nanoseconds than 63 bits hold"))
        })?;
        self.assumed += u64::from(suffix.is_empty() && unit.is_none());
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

    fn line(&mut self, line: &str) -> Result<()> {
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

pub fn read(mut text: Text, unit: Option<TimeUnit>, spans: &mut Spans) -> Result<()> {
    let mut reader = Reader { spans, unit, accepted: 0, assumed: 0 };
    let (mut block, mut report) = (Block::default(), None::<Report>);
    // A program may print some prose before its report, so that is an error only if none follows.
    let mut prose: Option<Error> = None;
    let (name, other) =
        (text.name.clone(), Format::certain(text.head()).filter(|&format| format != Format::Spans));
    let fail = |error: Error| other.map_or(error, Format::misplaced).in_file(&name);
    let (mut states, mut has_tags) = (States::default(), false);
    let mixed = |error: Error| fail(error.remedy("--mixed skips all but the tagged lines"));
    while let Some(block) = text.read_block(&mut block)? {
        for (number, line) in block.lines().filter(|(_, line)| !line.is_empty()) {
            let line = lossy(line);
            if let Some(tagged) = after_tag(&line) {
                has_tags = true;
                prose.take().map_or(Ok(()), |error| Err(mixed(error)))?;
                states.line(tagged).map_err(|error| fail(error.at(Place::Line(number))))?;
                continue;
            }
            let result = match (Report::titled(&line), &mut report) {
                (Some(titled), _) => {
                    (report, prose) = (Some(titled), None);
                    continue;
                }
                (None, Some(report)) => report.line(&line, reader.spans),
                (None, None)
                    if line.starts_with("# ")
                        || (line.starts_with('#') && !line.contains('\t')) =>
                {
                    continue;
                }
                (None, None) => reader.line(&line),
            };
            match result.map_err(|error| error.at(Place::Line(number))) {
                Err(error) if has_tags => return Err(mixed(error)),
                Err(error)
                    if reader.accepted == 0
                        && report.is_none()
                        && number <= Report::PROSE_LINES =>
                {
                    prose.get_or_insert(error);
                }
                Err(error) => return Err(fail(prose.unwrap_or(error))),
                Ok(()) if report.is_none() && prose.is_some() => {
                    return prose.map_or(Ok(()), |error| Err(fail(error)));
                }
                Ok(()) => {}
            }
        }
    }
    reader.spans.add_states(states.finish().map_err(fail)?);
    if reader.assumed > 0 && prose.is_none() {
        note(format!(
            "{name}: durations with no unit are taken for nanoseconds; --unit says otherwise"
        ));
    }
    if reader.accepted == 0 && !has_tags && report.is_none() && prose.is_none() {
        warn(format!("{name}: it has no spans; its program may have ended before it wrote any"));
    }
    prose.map_or(Ok(()), |error| Err(fail(error)))
}

/// Reads only the tagged lines.
pub fn read_mixed(mut text: Text, spans: &mut Spans) -> Result<()> {
    let (name, mut states, mut block) = (text.name.clone(), States::default(), Block::default());
    let mut skipped = 0;
    while let Some(block) = text.read_block(&mut block)? {
        for (number, line) in block.lines() {
            match after_tag(&lossy(line)) {
                Some(tagged) => {
                    states.line(tagged).map_err(|it| it.in_file(&name).at(Place::Line(number)))?
                }
                None => skipped += u64::from(!line.is_empty()),
            }
        }
    }
    let states = states.finish().map_err(|error| error.in_file(&name))?;
    if states.is_empty() {
        let error = Error::new("no line has the tag profpipe-spans").in_file(&name);
        return Err(error.remedy("call print_state of the MoonBit package before the program ends"));
    }
    if skipped > 0 {
        note(format!("{name}: skipped {} of other output", plural(skipped, "line")));
    }
    spans.add_states(states);
    Ok(())
}
