//! SHA-256 of files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use profpipe_io::{Error, Result};
use sha2::{Digest, Sha256};

/// Hashes by path.
pub type Digests = BTreeMap<String, String>;

pub fn of_reader(mut reader: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            read => hasher.update(&buffer[..read]),
        }
    }
}

pub fn of_files(paths: &[PathBuf]) -> Result<Digests> {
    let entry = |path: &PathBuf| match File::open(path).and_then(of_reader) {
        Ok(digest) => Ok((path.display().to_string(), digest)),
        Err(error) => Err(Error::from(error).in_file(path.display())),
    };
    paths.iter().map(entry).collect()
}

/// A path whose hash differs between the two, or that only one has.
pub fn first_difference<'a>(one: &'a Digests, other: &'a Digests) -> Option<&'a String> {
    one.keys().chain(other.keys()).find(|&path| one.get(path) != other.get(path))
}
