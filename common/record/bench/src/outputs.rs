//! The files and folders that a command must write anew in each run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use profpipe_io::{Error, Result};
use walkdir::WalkDir;

use crate::digest::{self, Digests};

/// Files get their times from a clock that moves at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(11);

/// When each file was last changed.
type Changes = BTreeMap<PathBuf, (i64, i64)>;

/// The file at `path`, or all in the folder there. Links inside a folder are not followed.
fn changes(path: &Path) -> Result<Changes> {
    let mut changes = Changes::new();
    for entry in WalkDir::new(path).into_iter().filter(|_| path.exists()) {
        let entry = entry.map_err(Error::new)?;
        let file = if entry.depth() == 0 {
            path.metadata()?
        } else {
            entry.metadata().map_err(Error::new)?
        };
        if !file.is_dir() {
            changes.insert(entry.into_path(), (file.ctime(), file.ctime_nsec()));
        }
    }
    Ok(changes)
}

/// The state before a run, so that a file left from an earlier run cannot pass for this one's.
pub struct Outputs<'a>(Vec<(&'a Path, Changes)>);

impl<'a> Outputs<'a> {
    pub fn before_run(paths: &'a [PathBuf]) -> Result<Self> {
        let before = paths.iter().map(|path| Ok((path.as_path(), changes(path)?)));
        let before: Vec<(&Path, Changes)> = before.collect::<Result<_>>()?;
        if before.iter().any(|(_, files)| !files.is_empty()) {
            std::thread::sleep(CLOCK_TICK);
        }
        Ok(Self(before))
    }

    /// The hash of each file, all of which `command` must have written.
    pub fn after_run(self, command: &str) -> Result<Digests> {
        let unwritten =
            |path: &Path| Error::new(format!("`{command}` did not write {}", path.display()));
        let mut digests = Digests::new();
        for (path, before) in self.0 {
            let after = changes(path)?;
            if after.is_empty() {
                return Err(unwritten(path));
            }
            for (file, changed) in after {
                if before.get(&file) == Some(&changed) {
                    let error = unwritten(&file);
                    let remedy = "it is left from before; empty the folder with --prepare";
                    return Err(if file == path { error } else { error.remedy(remedy) });
                }
                match file.read_link().ok().filter(|_| file != path) {
                    Some(target) => {
                        let digest = digest::of_reader(target.as_os_str().as_bytes())?;
                        digests.insert(file.display().to_string(), digest);
                    }
                    None if file == path || file.is_file() => {
                        digests.extend(digest::of_files(&[file])?)
                    }
                    None => {}
                }
            }
        }
        Ok(digests)
    }
}
