//! The flag that says where source files are.

use std::ffi::OsString;
use std::path::PathBuf;

/// `--source-path`.
#[derive(Clone, Debug, clap::Args)]
pub struct SourcePathFlag {
    /// Look for source files here first; repeat it, or list folders as in PATH
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    source_path: Vec<OsString>,
}

impl SourcePathFlag {
    /// The folders, in the order in which they were given.
    pub fn folders(&self) -> Vec<PathBuf> {
        self.source_path.iter().flat_map(std::env::split_paths).collect()
    }
}
