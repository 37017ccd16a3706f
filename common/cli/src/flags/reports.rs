//! The flags of reports and exporters.

use profpipe_io::{Error, Format, Output, Result};
use profpipe_query::tracks::Unfit;
use profpipe_stream::{Profile, Sample, Thread, select_column};

use crate::{Inputs, OutputPath, Reading};

/// The flags of a tool that reads profiles and shows one column.
#[derive(Clone, Debug, clap::Args)]
pub struct Report {
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it")]
    pub inputs: Inputs,
    /// The column to use, such as cpu or alloc_space [default: the profile's own]
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
    #[command(flatten)]
    output: OutputPath,
}

impl Report {
    /// The flags of a report that chooses its columns itself.
    pub fn of_all_columns(inputs: Inputs, output: OutputPath) -> Self {
        Self { inputs, sample_type: None, output }
    }

    /// Whether the user has named the column.
    pub fn names_column(&self) -> bool {
        self.sample_type.is_some()
    }

    /// Opens the output and the inputs, and finds the column.
    ///
    /// # Errors
    /// When one cannot be opened, or there is no such column.
    pub fn open(&self) -> Result<Reading> {
        self.read_for(self.output.open()?)
    }

    /// As [`open`](Self::open), for a tool that writes `format`.
    ///
    /// # Errors
    /// When one cannot be opened, or there is no such column.
    pub fn open_as(&self, format: Format) -> Result<Reading> {
        self.read_for(self.output.open_as(format)?)
    }

    fn read_for(&self, out: Output) -> Result<Reading> {
        let profiles = self.inputs.clone().profiles()?;
        let column = select_column(&profiles.profile().header, self.sample_type.as_deref());
        let column = column.map_err(|error| match self.sample_type.as_deref() {
            Some(name) if name.starts_with("inuse_") => profiles
                .blame(error)
                .remedy("record with --retained, or for JavaScript take a heap snapshot"),
            _ => profiles.blame(error),
        })?;
        Ok(Reading { out, profiles, column })
    }
}

/// The flags of an exporter to a viewer.
#[derive(Clone, Debug, clap::Args)]
pub struct Export {
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it")]
    pub report: Report,
    /// Keep processes and threads apart, instead of adding them up
    #[arg(long)]
    pub by_thread: bool,
}

impl Export {
    /// The error for a profile that a file of `format` cannot hold.
    pub fn refusal(format: &str, unfit: Unfit) -> Error {
        let other_column = "choose another --sample-type, or use folded-export";
        let (what, remedy) = match unfit {
            Unfit::Diff => (
                "the negative values of a diff".to_owned(),
                "export each side by itself, or draw the diff with pprof-flame",
            ),
            Unfit::Total(total) => (format!("a total of {total}, past 2^53"), other_column),
            Unfit::Negative { leaf, sum } => (
                format!("negative values, and a stack that ends in '{leaf}' has {sum}"),
                other_column,
            ),
        };
        Error::new(format!("{format} cannot hold {what}")).remedy(remedy)
    }

    /// The thread that a sample is shown on.
    pub fn thread(&self, profile: &Profile, sample: &Sample) -> Thread {
        let mut thread = Thread::default();
        if self.by_thread {
            profile.join_labels(sample, "pid", &mut thread.pid);
            profile.join_labels(sample, "tid", &mut thread.tid);
            profile.join_labels(sample, "comm", &mut thread.name);
        }
        thread
    }
}
