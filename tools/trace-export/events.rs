//! The JSON of a trace.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;
use std::ops::Range;

use profpipe_io::{Output, Result, warn};
use profpipe_stream::{Thread, ValueType};
use serde_json::json;

/// A span is shortened only by so little that it still rounds to the same nanoseconds.
const MAX_SHORTENING_MICROS: f64 = 0.0002;

const HUGE_BYTES: usize = 50 << 20;

/// A process and thread. Viewers want numbers.
#[derive(Clone, Copy)]
pub struct Lane {
    pid: u32,
    tid: u32,
}

impl Lane {
    pub const FIRST: Self = Self { pid: 1, tid: 1 };

    /// One for each thread. Where ids repeat, as after an exec, or are no numbers, a free tid stands in.
    pub fn of_all<'a>(threads: impl Iterator<Item = &'a Thread>) -> Vec<Self> {
        let (mut taken, mut spare) = (HashSet::new(), 1..);
        let mut claim = |pid: u32, tid: u32| taken.insert((pid, tid)).then_some(Self { pid, tid });
        let ids: Vec<(u32, Option<u32>)> = threads
            .map(|thread| (thread.pid.parse().unwrap_or(1), thread.tid.parse().ok()))
            .collect();
        let own: Vec<Option<Self>> = ids.iter().map(|&(pid, tid)| claim(pid, tid?)).collect();
        own.into_iter()
            .zip(ids)
            .filter_map(|(own, (pid, _))| own.or_else(|| spare.find_map(|tid| claim(pid, tid))))
            .collect()
    }
}

/// Nanoseconds, written as microseconds.
struct Micros(i64);

impl Micros {
    /// The float that a viewer gets when it parses it.
    fn float(&self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / 1000, self.0 % 1000) {
            (whole, 0) => write!(f, "{whole}"),
            (whole, nanos) => write!(f, "{whole}.{nanos:03}"),
        }
    }
}

/// The output, and how many bytes it has got.
struct Counted<'a>(&'a mut Output, usize);

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1 += written)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

pub struct Events<'a> {
    out: Counted<'a>,
    separator: &'static str,
}

impl<'a> Events<'a> {
    /// If the column is not a time, `counted` is that column, and one microsecond stands for 1.
    pub fn open(out: &'a mut Output, counted: Option<&ValueType>, frameless: &str) -> Result<Self> {
        let ours = match counted {
            Some(ValueType { name, unit }) => {
                json!({"sample_type": name, "unit": unit, "frameless": frameless})
            }
            None => json!({"frameless": frameless}),
        };
        write!(out, r#"{{"displayTimeUnit":"ns","profpipe":{ours},"traceEvents":["#)?;
        Ok(Self { out: Counted(out, 0), separator: "\n" })
    }

    /// Opens an event. `name` is JSON.
    fn begin(&mut self, lane: Lane, phase: char, name: &str, time: i64) -> Result<()> {
        let separator = self.separator;
        self.separator = ",\n";
        let Lane { pid, tid } = lane;
        let category = if phase == 'M' { "__metadata" } else { "profpipe" };
        let time = Micros(time);
        Ok(write!(
            self.out,
            r#"{separator}{{"ph":"{phase}","cat":"{category}","pid":{pid},"tid":{tid},"name":{name},"ts":{time}"#
        )?)
    }

    pub fn name(&mut self, lane: Lane, name: &str) -> Result<()> {
        self.begin(lane, 'M', r#""thread_name""#, 0)?;
        Ok(write!(self.out, r#","args":{}}}"#, json!({"name": name}))?)
    }

    pub fn counter(&mut self, name: &str, time: i64, series: &impl serde::Serialize) -> Result<()> {
        self.begin(Lane::FIRST, 'C', &json!(name).to_string(), time)?;
        Ok(write!(self.out, r#","args":{}}}"#, json!(series))?)
    }

    /// Writes a span whose `name` and `arguments` are JSON, and returns its end as a viewer sees
    /// it.
    ///
    /// DevTools adds `ts` and `dur` as floats, and drops a span that then passes its parent's end,
    /// which is `limit`. Such a span is shortened by far less than a nanosecond.
    pub fn span(
        &mut self,
        lane: Lane,
        name: &str,
        time: Range<i64>,
        limit: f64,
        arguments: fmt::Arguments<'_>,
    ) -> Result<f64> {
        self.begin(lane, 'X', name, time.start)?;
        let (start, exact) = (Micros(time.start).float(), Micros(time.end - time.start));
        let limit = limit.min(Micros(time.end).float());
        let mut length = exact.float();
        if start + length > limit {
            length = limit - start;
            while start + length > limit {
                length = length.next_down();
            }
        }
        if length == exact.float() || (exact.float() - length).abs() > MAX_SHORTENING_MICROS {
            write!(self.out, r#","dur":{exact},"args":{{{arguments}}}}}"#)?;
        } else {
            write!(self.out, r#","dur":{length},"args":{{{arguments}}}}}"#)?;
        }
        Ok(start + length)
    }

    pub fn finish(mut self) -> Result<()> {
        self.out.write_all(b"\n]}\n")?;
        let Counted(_, bytes) = self.out;
        if bytes > HUGE_BYTES {
            warn(format!(
                "the trace has {} MB, which a viewer will be slow to open; try --min-percent 0.01, or a longer --timeline",
                bytes >> 20
            ));
        }
        Ok(())
    }
}
