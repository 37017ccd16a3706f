//! What the counts of a text are, where the text does not say.

use profpipe_stream::ValueType;

/// The flags that name an importer's one column.
#[derive(Clone, Debug, clap::Args)]
pub struct CountFlags {
    /// What the counts are of
    #[arg(long = "type", value_name = "NAME", default_value = "samples")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kind: String,
    /// Their unit, such as nanoseconds or bytes [default: count]
    #[arg(long, value_name = "UNIT")]
    unit: Option<String>,
    /// The counts are time spent blocked, in microseconds unless --unit is given
    #[arg(long, conflicts_with = "kind")]
    off_cpu: bool,
}

impl CountFlags {
    /// The column that the flags describe.
    pub fn column(&self) -> ValueType {
        if self.off_cpu {
            ValueType::new("delay", self.unit.as_deref().unwrap_or("microseconds"))
        } else {
            ValueType::new(&self.kind, self.unit.as_deref().unwrap_or("count"))
        }
    }
}
