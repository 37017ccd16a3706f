//! Files for MoonBit's imports, within the folders that `--dir` grants. As with WASI, a path is
//! resolved from its folder's descriptor, so neither `..` nor a link leads outside.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use cap_primitives::fs::{self as cap, DirOptions, FollowSymlinks, Metadata, OpenOptions};

/// Each granted folder, with the path that the guest knows it by.
pub(crate) struct Grants(Vec<(PathBuf, File)>);

fn without_dots(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| *part != Component::CurDir).collect()
}

impl Grants {
    pub fn open<'a>(folders: impl Iterator<Item = (&'a str, &'a str)>) -> io::Result<Self> {
        let open = |(host, guest): (&str, &str)| {
            Ok((
                without_dots(guest),
                cap::open_ambient_dir(host.as_ref(), cap_primitives::ambient_authority())?,
            ))
        };
        folders.map(open).collect::<io::Result<_>>().map(Self)
    }

    /// The innermost granted folder that `path` is in, and the rest of the path.
    fn resolve(&self, path: &str) -> io::Result<(&File, PathBuf)> {
        let path = without_dots(path);
        let (folder, rest) = (self.0.iter())
            .filter_map(|(known_as, folder)| Some((folder, path.strip_prefix(known_as).ok()?)))
            .filter(|(_, rest)| rest.is_relative())
            .min_by_key(|(_, rest)| rest.as_os_str().len())
            .ok_or_else(|| io::Error::other("no --dir grants this path"))?;
        Ok((folder, if rest == Path::new("") { ".".into() } else { rest.to_owned() }))
    }

    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let (folder, path) = self.resolve(path)?;
        let mut bytes = Vec::new();
        cap::open(folder, &path, OpenOptions::new().read(true))?
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    }

    pub fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let (folder, path) = self.resolve(path)?;
        cap::open(folder, &path, OpenOptions::new().write(true).create(true).truncate(true))?
            .write_all(bytes)
    }

    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let (folder, path) = self.resolve(path)?;
        cap::read_dir(folder, &path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    pub fn metadata(&self, path: &str) -> io::Result<Metadata> {
        let (folder, path) = self.resolve(path)?;
        cap::stat(folder, &path, FollowSymlinks::Yes)
    }

    /// Creates its parents too.
    pub fn create_dir(&self, path: &str) -> io::Result<()> {
        let (folder, path) = self.resolve(path)?;
        let mut made = PathBuf::new();
        for part in path.components() {
            made.push(part);
            if !cap::stat(folder, &made, FollowSymlinks::Yes).is_ok_and(|found| found.is_dir()) {
                cap::create_dir(folder, &made, &DirOptions::new())?;
            }
        }
        Ok(())
    }

    pub fn remove_file(&self, path: &str) -> io::Result<()> {
        self.resolve(path).and_then(|(folder, path)| cap::remove_file(folder, &path))
    }

    /// Removes what is in it too.
    pub fn remove_dir(&self, path: &str) -> io::Result<()> {
        self.resolve(path).and_then(|(folder, path)| cap::remove_dir_all(folder, &path))
    }
}
