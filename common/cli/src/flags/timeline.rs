//! `--timeline`.

use std::time::Duration;

use profpipe_stream::{Timeline, parse};

/// The flag of a recorder or an importer whose samples can have times.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct TimelineFlag {
    /// Label each sample with the end of its interval of TIME, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = parse::interval)]
    timeline: Option<Duration>,
}

impl TimelineFlag {
    /// The intervals, if the flag was given.
    pub fn get(self) -> Option<Timeline> {
        self.timeline.map(Timeline::new)
    }
}
