//! Temporary folders that are the user's alone.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use profpipe_io::{Error, Result};
use tempfile::{Builder, TempDir};

/// Makes folders that nobody else can enter, from their first moment and whatever the umask.
pub(crate) fn private_builder(prefix: &str) -> Builder<'_, 'static> {
    let mut builder = Builder::new();
    builder.prefix(prefix).permissions(Permissions::from_mode(0o700));
    builder
}

/// A new temporary folder that is named after the tool, and closed to other users.
pub fn private_folder() -> Result<TempDir> {
    let prefix = format!("{}-", profpipe_io::tool_name());
    private_builder(&prefix).tempdir().map_err(Error::of_temporary_file)
}
