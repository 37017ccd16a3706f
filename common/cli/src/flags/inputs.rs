//! The file arguments.

use std::path::PathBuf;

use profpipe_io::{Input, Result, open_all};
use profpipe_query::Profiles;

/// The file arguments of a tool.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Inputs {
    /// Files to read, gzipped or not; none, or -, is standard input
    #[arg(value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub files: Vec<PathBuf>,
}

impl Inputs {
    /// Opens each input when its turn comes.
    pub fn open(self) -> impl Iterator<Item = Result<Input>> + Send {
        open_all(self.files)
    }

    /// Reads the inputs as the sum of the profiles in them, as far as the sample types.
    ///
    /// # Errors
    /// When the first input is not a profile.
    pub fn profiles(self) -> Result<Profiles> {
        Profiles::open(self.into_iter())
    }
}

impl IntoIterator for Inputs {
    type Item = Result<Input>;
    type IntoIter = Box<dyn Iterator<Item = Result<Input>> + Send>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.open())
    }
}
