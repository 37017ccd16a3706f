//! Streamed pprof: the data model with its values and units, a builder, a writer and a reader.
//!
//! A [`Profile`] holds a [`Header`] and interned tables, but no samples. Samples pass by one at a
//! time and refer to the tables by typed ids. Table entries never change: to rename a function,
//! intern a new one. A [`Writer`] writes each entry just before its first use, so entries that no
//! sample uses cost nothing on the wire. `pprof-stream(5)` specifies the bytes.
//!
//! ```
//! use profpipe_stream::{Header, Profile, Sample, ValueType, Writer, read_all};
//!
//! let mut profile = Profile::new(Header::new([ValueType::samples()]));
//! let stack = vec![profile.frame("parse", "parse.c", 12), profile.frame("main", "main.c", 3)];
//! let mut writer = Writer::start(Vec::new())?;
//! writer.sample(&profile, &Sample { stack, values: vec![7], labels: vec![] })?;
//! let bytes = writer.finish(&profile)?;
//!
//! let (profile, samples) = read_all(std::io::Cursor::new(bytes))?;
//! let leaf = profile[samples[0].stack[0]].lines[0].function;
//! assert_eq!(&profile[profile[leaf].name], "parse");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod columns;
mod decimal;
mod decoder;
mod definitions;
mod error;
mod foreign;
mod gzip;
mod header;
mod ids;
pub mod limits;
mod model;
pub mod parse;
mod pattern;
pub mod pending;
mod profile;
mod protobuf;
mod prune;
mod reader;
mod slices;
mod source;
mod table;
mod thread;
mod timeline;
pub mod units;
mod wire;
mod writer;

pub use columns::{UnknownColumn, is_exact, measures_time, select_column};
pub use decimal::{Carry, Decimal};
pub use decoder::{Decoder, Event};
pub use error::{Error, Overflow};
pub use gzip::{GZIP_MAGIC, Inflater};
pub use header::{FrameRules, Header, Measured, Outcome, Runs, StackFlaw, ValueType};
pub use ids::{FunctionId, Id, IdMap, LocationId, MappingId, StringId, keys};
pub use model::{
    Folding, Function, Label, LabelValue, Line, Lines, Location, Mapping, Sample, Side, Symbolized,
};
pub use pattern::Pattern;
pub use profile::{Profile, lossy};
pub use prune::without_arguments;
pub use reader::{Reader, Step, read_all};
pub use slices::SliceSet;
pub use thread::{Program, Thread};
pub use timeline::{NoTimes, Timeline};
pub use wire::{START_TAG, VERSION};
pub use writer::Writer;
