//! A whole profile, as it is written.

use profpipe_convert::redact_urls;
use profpipe_io::{Error, Result, warn};
use profpipe_json::Json;
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{Decimal, Thread, Timeline, ValueType};

use crate::tables::Tables;

const NEWEST_VERSION: i64 = 70;
/// The decimal places between the two units.
const MILLIS_TO_NANOS: u32 = 6;

/// What a row's weight is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum WeightType {
    #[default]
    Samples,
    Milliseconds,
    Bytes,
}

#[derive(Default)]
pub struct Samples {
    /// -1 is a sample with no stack.
    pub stacks: Vec<i64>,
    /// Empty when every row counts 1.
    pub weights: Vec<Decimal>,
    pub weight_type: WeightType,
    pub cpu_deltas: Vec<i64>,
    /// In nanoseconds. They are read only for a timeline.
    pub times: Vec<i64>,
}

#[derive(Default)]
pub struct ThreadData {
    pub thread: Thread,
    pub samples: Samples,
    pub tables: Tables,
}

#[derive(Default)]
pub struct Document {
    /// The column that firefox-export has written.
    pub exported: Option<ValueType>,
    pub file: String,
    version: Option<i64>,
    pub interval_nanos: i64,
    pub start_nanos: i64,
    /// The nanoseconds in one unit of `threadCPUDelta`, unless it counts cycles.
    pub cpu_unit: Option<i64>,
    pub shared: Tables,
    pub threads: Vec<ThreadData>,
}

impl Document {
    pub fn read(json: &mut Json, timeline: Option<Timeline>) -> Result<Self> {
        let mut document = Self { file: json.name().to_owned(), ..Self::default() };
        json.object()?;
        while let Some(key) = json.key()?.map(<[u8]>::to_vec) {
            match &key[..] {
                b"meta" => document.read_meta(json)?,
                b"threads" => document.threads = json.list(|json| read_thread(json, timeline))?,
                b"libs" => document.shared.read(json, &key)?,
                b"shared" => {
                    json.object()?;
                    while let Some(key) = json.key()?.map(<[u8]>::to_vec) {
                        document.shared.read(json, &key)?;
                    }
                }
                _ => json.skip()?,
            }
        }
        match document.version {
            None => {
                return Err(Error::new("it has no `meta.preprocessedProfileVersion`, so it is no processed Firefox profile")
                    .remedy("open a raw Gecko profile in the Firefox Profiler, and download it from there"));
            }
            Some(version) if version > NEWEST_VERSION => warn(format!(
                "{}: version {version} is newer than {NEWEST_VERSION}, and is read as that",
                document.file
            )),
            Some(_) => {}
        }
        Ok(document)
    }

    fn read_meta(&mut self, json: &mut Json) -> Result<()> {
        let nanos = |json: &mut Json| {
            Ok::<i64, Error>(json.optional(|json| json.scaled(6))?.unwrap_or(0).max(0))
        };
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"preprocessedProfileVersion" => self.version = Some(json.integer()?),
                b"interval" => self.interval_nanos = nanos(json)?,
                b"startTime" => self.start_nanos = nanos(json)?,
                b"profpipe" => {
                    let mut column = ValueType::default();
                    json.object()?;
                    while let Some(key) = json.key()? {
                        match key {
                            b"sample_type" => column.name = json.text()?,
                            b"unit" => column.unit = json.text()?,
                            _ => json.skip()?,
                        }
                    }
                    self.exported = Some(column);
                }
                b"sampleUnits" => {
                    if json.null()? {
                        continue;
                    }
                    json.object()?;
                    while let Some(key) = json.key()? {
                        if key == b"threadCPUDelta" {
                            let unit = Unit::named(&json.text()?);
                            self.cpu_unit = unit
                                .filter(|unit| unit.dimension == Dimension::Time)
                                .map(|unit| unit.factor);
                        } else {
                            json.skip()?;
                        }
                    }
                }
                _ => json.skip()?,
            }
        }
        Ok(())
    }
}

fn read_thread(json: &mut Json, timeline: Option<Timeline>) -> Result<ThreadData> {
    let mut data = ThreadData::default();
    json.object()?;
    while let Some(key) = json.key()?.map(<[u8]>::to_vec) {
        match &key[..] {
            b"name" => data.thread.name = redact_urls(&json.text()?).into_owned(),
            b"pid" => data.thread.pid = json.text()?,
            b"tid" => data.thread.tid = json.text()?,
            b"samples" => data.samples = read_samples(json, timeline)?,
            _ => data.tables.read(json, &key)?,
        }
    }
    Ok(data)
}

fn read_samples(json: &mut Json, timeline: Option<Timeline>) -> Result<Samples> {
    let mut samples = Samples::default();
    let weight = |json: &mut Json| Ok(json.optional(Json::decimal)?.unwrap_or(1.into()));
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"stack" => samples.stacks = json.list(|json| json.integer_or(-1))?,
            b"weight" => samples.weights = json.list(weight)?,
            // The weights of versions before 29.
            b"duration" => {
                samples.weights = json.list(weight)?;
                samples.weight_type = WeightType::Milliseconds;
            }
            b"threadCPUDelta" => samples.cpu_deltas = json.list(|json| json.integer_or(0))?,
            b"time" if timeline.is_some() => {
                samples.times = json.list(|json| json.scaled(MILLIS_TO_NANOS))?
            }
            b"timeDeltas" if timeline.is_some() => {
                let mut time = 0_i64;
                samples.times = json.list(|json| {
                    time = time.saturating_add(json.scaled(MILLIS_TO_NANOS)?);
                    Ok(time)
                })?;
            }
            b"weightType" => {
                samples.weight_type = match json.scalar()? {
                    b"samples" | b"" => WeightType::Samples,
                    b"tracing-ms" => WeightType::Milliseconds,
                    b"bytes" => WeightType::Bytes,
                    _ => return Err(json.error("`weightType` is not samples, tracing-ms or bytes")),
                }
            }
            _ => json.skip()?,
        }
    }
    for (name, len) in
        [("weight", samples.weights.len()), ("threadCPUDelta", samples.cpu_deltas.len())]
    {
        if len != 0 && len != samples.stacks.len() {
            let stacks = samples.stacks.len();
            return Err(json
                .error(format!("`samples.stack` has {stacks} rows, and `samples.{name}` {len}")));
        }
    }
    Ok(samples)
}
