//! Keeps compiled code between runs, in the user's cache folder.
//!
//! An entry is machine code that we will run. wasmtime's own cache does not serve: it has no
//! checksum, and it trims itself on a thread that a short run does not wait for.
//!
//! A file is named by the SHA-256 of the module and the engine's settings, and ends in a checksum.
//! It appears by a rename, so that runs at the same time see a whole file or none.

use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// Beyond this, the entries that were used longest ago are removed.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Entry {
    folder: PathBuf,
    path: PathBuf,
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

impl Entry {
    /// The place for `wasm`, as `engine` compiles it.
    pub fn of(engine: &Engine, wasm: &[u8]) -> io::Result<Self> {
        let mut settings = Xxh3::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        let digest = Sha256::new()
            .chain_update(settings.finish().to_le_bytes())
            .chain_update(wasm)
            .finalize();
        let folder = profpipe_io::cache::private_folder("wasm")?;
        Ok(Self { path: folder.join(profpipe_symbols::hex(&digest)), folder })
    }

    /// The code, if it is there and undamaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.path).ok()?;
        let (code, checksum) = bytes.split_last_chunk()?;
        let len = (xxh3_128(code) == u128::from_le_bytes(*checksum)).then_some(code.len())?;
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        bytes.truncate(len);
        Some(bytes)
    }

    pub fn write(&self, code: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(code)?;
        file.write_all(&xxh3_128(code).to_le_bytes())?;
        file.persist(&self.path)?;
        trim(&self.folder, MAX_BYTES)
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
