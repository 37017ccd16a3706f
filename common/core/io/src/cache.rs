//! Keeps what is slow to make again between runs, in the user's cache folder.
//!
//! A file ends in a checksum. It appears by a rename, so that runs at the same time see a whole file
//! or none.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::{Resource, getrlimit};
use xxhash_rust::xxh3::xxh3_128;

/// One kind of entry.
#[derive(Clone, Copy)]
pub struct Cache {
    /// The name of its folder.
    pub name: &'static str,
    /// Beyond this, the entries that were used longest ago are removed.
    pub max_bytes: u64,
}

/// The place of one entry.
pub struct Entry {
    cache: Cache,
    folder: PathBuf,
    path: PathBuf,
}

const OTHERS_MAY_WRITE: u32 = 0o022;

/// Makes our folder of this name, or checks that no one else can put files into it.
fn private_folder(name: &str) -> io::Result<PathBuf> {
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

/// Removes the files that were used longest ago, until the rest have at most `limit` bytes.
fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut kept = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        kept += bytes;
        if kept > limit {
            // Another run may have removed it already.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

impl Cache {
    /// The place for the entry whose name is `key`.
    ///
    /// # Errors
    /// When the folder cannot be made, or is not the user's alone.
    pub fn entry(self, key: &str) -> io::Result<Entry> {
        let folder = private_folder(self.name)?;
        Ok(Entry { cache: self, path: folder.join(key), folder })
    }
}

impl Entry {
    /// Its bytes, if they are there and undamaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.path).ok()?;
        let (kept, checksum) = bytes.split_last_chunk()?;
        let len = (xxh3_128(kept) == u128::from_le_bytes(*checksum)).then_some(kept.len())?;
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        bytes.truncate(len);
        Some(bytes)
    }

    /// Replaces its bytes.
    ///
    /// # Errors
    /// When they cannot be written.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let checksum = xxh3_128(bytes).to_le_bytes();
        // To write a larger file than that would end this process.
        if getrlimit(Resource::Fsize)
            .current
            .is_some_and(|it| it < (bytes.len() + checksum.len()) as u64)
        {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.write_all(&checksum)?;
        file.persist(&self.path)?;
        trim(&self.folder, self.cache.max_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    #[test]
    fn the_entries_that_were_used_last_stay() {
        let folder = tempfile::tempdir().unwrap();
        for (name, used) in [("a", 2), ("b", 1), ("c", 3)] {
            let file = std::fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(100).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(used)).unwrap();
        }
        super::trim(folder.path(), 250).unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|name| folder.path().join(name).exists()),
            [true, false, true]
        );
    }
}
