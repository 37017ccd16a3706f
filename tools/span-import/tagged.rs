//! The state that the MoonBit package prints. Tabs separate the fields:
//!
//! ```text
//! profpipe-spans  begin  VERSION  SERIAL  TIMES-PRINTED  OMITTED  RESOLUTION
//! profpipe-spans  span   PARENT  LABEL  MIN  MAX  NANOS:CALLS:TOTAL:OWN ... .
//! profpipe-spans  end    SPANS
//! ```
//!
//! The lines of `span` count from 1, and a parent of 0 is none.

use foldhash::HashMap;
use profpipe_io::{Error, Result};
use profpipe_spans::{Distribution, Point};
use profpipe_stream::limits;

const TAG: &str = "profpipe-spans\t";
const VERSION: u64 = 1;

/// A label under one chain of outer spans.
pub struct Path {
    pub label: String,
    /// The index of an earlier path.
    pub parent: Option<usize>,
    pub durations: Distribution,
}

/// All that one profiler has counted since it was last reset.
pub struct State {
    serial: u64,
    is_repeated: bool,
    pub omitted: u64,
    pub resolution: u64,
    pub paths: Vec<Path>,
}

#[derive(Default)]
pub struct States {
    /// One that was printed again is `None`.
    whole: Vec<Option<State>>,
    /// By serial, the index of its last state.
    last: HashMap<u64, usize>,
    open: Option<State>,
}

/// What follows the tag. A logger or an unfinished line may have put other text before it.
pub fn after_tag(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once(TAG)?;
    ["begin\t", "span\t", "end\t"].iter().any(|kind| rest.starts_with(kind)).then_some(rest)
}

fn number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Error::new(format!("'{text:.40}' is no whole number")))
}

fn durations(min: u64, max: u64, points: &str) -> Result<Distribution> {
    let damaged = || Error::new("the durations of the span are damaged or cut short");
    let mut durations = Distribution::default();
    for point in points.strip_suffix('.').ok_or_else(damaged)?.split_whitespace() {
        let numbers = point.split(':').map(number).collect::<Result<Vec<u64>>>()?;
        match numbers[..] {
            [nanos, calls, total, own]
                if calls > 0 && (min..=max).contains(&nanos) && own <= total =>
            {
                durations.add(Point { nanos, calls, total, own });
            }
            _ => return Err(damaged()),
        }
    }
    for nanos in [min, max].into_iter().filter(|_| min <= max) {
        durations.add(Point { nanos, ..Point::default() });
    }
    Ok(durations)
}

impl States {
    /// Takes what follows the tag.
    pub fn line(&mut self, text: &str) -> Result<()> {
        match (&text.split('\t').collect::<Vec<&str>>()[..], &mut self.open) {
            (["begin", version, ..], _) if number(version)? != VERSION => {
                let error =
                    format!("the spans have version {version}, and this release reads {VERSION}");
                return Err(Error::new(error));
            }
            (&["begin", _, serial, times_printed, omitted, resolution], open @ None) => {
                *open = Some(State {
                    serial: number(serial)?,
                    is_repeated: number(times_printed)? > 0,
                    omitted: number(omitted)?,
                    resolution: number(resolution)?,
                    paths: Vec::new(),
                });
            }
            (&["span", parent, label, min, max, points], Some(State { paths, .. }))
                if number(parent)? <= paths.len() as u64 && paths.len() < limits::SPAN_LABELS =>
            {
                paths.push(Path {
                    label: profpipe_spans::unescape(label),
                    parent: (number(parent)? as usize).checked_sub(1),
                    durations: durations(number(min)?, number(max)?, points)?,
                });
            }
            (&["end", count], Some(state)) if number(count)? == state.paths.len() as u64 => {
                let earlier = self.last.insert(state.serial, self.whole.len());
                if let Some(replaced) = earlier.filter(|_| state.is_repeated) {
                    self.whole[replaced] = None;
                }
                self.whole.push(self.open.take());
            }
            _ => {
                return Err(Error::new("the tagged line does not fit those before it")
                    .remedy("keep all lines of a state, and each process's output apart"));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<State>> {
        match self.open {
            Some(_) => Err(Error::new("the tagged lines are cut short: the last state has no end")),
            None => Ok(self.whole.into_iter().flatten().collect()),
        }
    }
}
