//! The flags of the allocation recorders, and the columns that they ask for.

use std::str::FromStr;
use std::time::Duration;

use profpipe_stream::{Header, ValueType};

/// The flags of an allocation recorder.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct HeapFlags {
    /// Also record what is still allocated at the end: inuse_objects and inuse_space
    #[arg(long)]
    pub retained: bool,
    /// Write samples for each interval of TIME, such as 100ms, with a time label
    #[arg(long, value_name = "TIME", value_parser = profpipe_analysis::parse::interval)]
    pub timeline: Option<Duration>,
}

impl HeapFlags {
    /// A header with the columns that these flags ask for.
    pub fn header(self) -> Header {
        header(&RecorderFlags::from(self).measures())
    }
}

/// All the flags that both allocation recorders have.
#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct RecorderFlags {
    #[command(flatten)]
    pub basic: HeapFlags,
    /// Also record what was allocated when the heap was largest: peak_objects and peak_space
    #[arg(long)]
    pub peak: bool,
    /// Also record the blocks that are freed right after their allocation: temp_objects and temp_space
    #[arg(long)]
    pub temporary: bool,
    /// Only native-alloc has this flag.
    #[arg(skip)]
    pub leaks: bool,
    /// This function allocates too; parameter N, from 0, is the size [default N: 0]
    #[arg(long, value_name = "NAME[:N]")]
    pub alloc_fn: Vec<FunctionArg>,
    /// This function frees too; parameter N is the pointer
    #[arg(long, value_name = "NAME[:N]")]
    pub free_fn: Vec<FunctionArg>,
    /// Keep the frames of runtimes and standard libraries at the leaf end of each stack
    #[arg(long)]
    pub keep_allocator_frames: bool,
}

impl From<HeapFlags> for RecorderFlags {
    fn from(basic: HeapFlags) -> Self {
        Self {
            basic,
            peak: false,
            temporary: false,
            leaks: false,
            alloc_fn: Vec::new(),
            free_fn: Vec::new(),
            keep_allocator_frames: false,
        }
    }
}

impl RecorderFlags {
    /// Whether some column needs to know which blocks are freed.
    pub fn follows_frees(&self) -> bool {
        self.measures() != [Measure::Allocated]
    }

    /// What these flags ask for, in the order of the columns.
    pub(crate) fn measures(&self) -> Vec<Measure> {
        let all = [
            (Measure::Allocated, true),
            (Measure::InUse, self.basic.retained),
            (Measure::Temporary, self.temporary),
            (Measure::AtPeak, self.peak),
            (Measure::Lost, self.leaks),
        ];
        all.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(measure, _)| measure).collect()
    }
}

/// What a pair of columns counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measure {
    Allocated,
    InUse,
    Temporary,
    AtPeak,
    Lost,
}

impl Measure {
    fn columns(self) -> [ValueType; 2] {
        let prefix = match self {
            Self::Allocated => "alloc",
            Self::InUse => "inuse",
            Self::Temporary => "temp",
            Self::AtPeak => "peak",
            Self::Lost => "lost",
        };
        [
            ValueType::new(format!("{prefix}_objects"), "count"),
            ValueType::new(format!("{prefix}_space"), "bytes"),
        ]
    }
}

/// A header with these columns, of which the last is the default.
pub(crate) fn header(measures: &[Measure]) -> Header {
    let columns: Vec<ValueType> = measures.iter().flat_map(|measure| measure.columns()).collect();
    Header {
        default_sample_type: columns.last().map(|column| column.name.clone()).unwrap_or_default(),
        period_type: Some(ValueType::new("space", "bytes")),
        period: 1,
        ..Header::new(columns)
    }
}

/// The `NAME[:N]` of `--alloc-fn` or `--free-fn`.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct FunctionArg {
    pub name: String,
    /// The index of a parameter, from 0.
    pub param: u32,
}

impl FromStr for FunctionArg {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let with_param =
            text.rsplit_once(':').and_then(|(name, param)| Some((name, param.parse().ok()?)));
        let (name, param) = with_param.unwrap_or((text, 0));
        Ok(Self { name: name.to_owned(), param })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retained_adds_the_columns_of_what_is_in_use() {
        let allocated = "alloc_objects/count, alloc_space/bytes";
        let both = format!("{allocated}, inuse_objects/count, inuse_space/bytes");
        for (retained, columns, default) in [(false, allocated, 1), (true, &both, 3)] {
            let header = HeapFlags { retained, timeline: None }.header();
            assert_eq!(ValueType::list(&header.sample_types), columns);
            assert_eq!(header.default_column(), default);
        }
    }
}
