//! What the counts of a text are, where the text does not say.

use profpipe_stream::ValueType;

/// The flags that name an importer's one column.
#[derive(Clone, Debug, clap::Args)]
pub struct CountFlags {
    /// What the counts are of
    #[arg(long = "type", alias = "sample-type", value_name = "NAME", default_value = "samples")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kind: String,
    /// Their unit, such as nanoseconds or bytes
    #[arg(long, value_name = "UNIT", default_value = "count")]
    unit: String,
    /// The counts are time spent blocked: --type delay --unit microseconds
    #[arg(long, conflicts_with_all = ["kind", "unit"])]
    off_cpu: bool,
}

impl CountFlags {
    /// The column that the flags describe.
    pub fn column(&self) -> ValueType {
        if self.off_cpu {
            ValueType::new("delay", "microseconds")
        } else {
            ValueType::new(&self.kind, &self.unit)
        }
    }
}
