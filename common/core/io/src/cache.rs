//! The folder in which tools keep what is slow to make again.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

const OTHERS_MAY_WRITE: u32 = 0o022;

/// Makes our folder of this name in the user's cache.
///
/// # Errors
/// When it cannot be made, or someone else could put files into it.
pub fn private_folder(name: &str) -> io::Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let base = named.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let base = base.ok_or_else(|| io::Error::other("there is no home folder"))?;
    let (folder, user) = (base.join("profpipe").join(name), rustix::process::geteuid());
    let trouble =
        |why: &dyn std::fmt::Display| io::Error::other(format!("{}: {why}", folder.display()));
    // Under sudo the home folder may be another user's, who could not use what root makes there.
    let existing = folder.ancestors().find_map(|it| it.metadata().ok());
    if !user.is_root() || existing.is_some_and(|it| it.uid() == user.as_raw()) {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.map_err(|error| trouble(&error))?;
    }
    match folder.metadata() {
        Ok(it) if it.uid() == user.as_raw() && it.mode() & OTHERS_MAY_WRITE == 0 => Ok(folder),
        _ => Err(trouble(&"another user can write there")),
    }
}
