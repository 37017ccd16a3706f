//! What the allocation recorders can be asked for, and the columns that it gives.

use std::str::FromStr;
use std::time::Duration;

use profpipe_stream::{Header, ValueType};

/// What an allocation recorder is asked to record.
#[derive(Clone, Debug, Default)]
pub struct HeapSettings {
    /// Whether it records what is still allocated at the end.
    pub retained: bool,
    /// Whether it records what was allocated when the heap was largest.
    pub peak: bool,
    /// Whether it records the blocks that are freed right after their allocation.
    pub temporary: bool,
    /// Whether it records the blocks that no pointer leads to at the end.
    pub leaks: bool,
    /// The length of the intervals, if there is a timeline.
    pub timeline: Option<Duration>,
    /// The program's own functions that allocate.
    pub alloc_fn: Vec<FunctionArg>,
    /// The program's own functions that free.
    pub free_fn: Vec<FunctionArg>,
    /// Whether the frames of runtimes stay at the leaf end of each stack.
    pub keep_allocator_frames: bool,
}

impl HeapSettings {
    /// Whether some column needs to know which blocks are freed.
    pub fn follows_frees(&self) -> bool {
        self.measures() != [Measure::Allocated]
    }

    /// What these settings ask for, in the order of the columns.
    pub(crate) fn measures(&self) -> Vec<Measure> {
        let all = [
            (Measure::Allocated, true),
            (Measure::InUse, self.retained),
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
#[derive(Clone, Debug)]
pub struct FunctionArg {
    /// The function.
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
            let header = header(&HeapSettings { retained, ..HeapSettings::default() }.measures());
            assert_eq!(ValueType::list(&header.sample_types), columns);
            assert_eq!(header.default_column(), default);
        }
    }
}
