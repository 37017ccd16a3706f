//! The user's module, which is only ever read.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use profpipe_io::{Error, Result};
use serde_json::Value;
use walkdir::WalkDir;

const MANIFEST: &str = "moon.mod.json";

pub struct Project {
    pub root: PathBuf,
    /// The folder of the workloads, from the root.
    pub packages: PathBuf,
    pub workloads: Vec<String>,
}

/// Copies what links point to, so that nothing can be written through one.
pub fn copy_tree(from: &Path, to: &Path, skipped: &[&str]) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !skipped.iter().any(|name| entry.file_name() == *name)
    };
    for entry in WalkDir::new(from)
        .follow_links(true)
        .into_iter()
        .filter_entry(|entry| is_wanted(entry) && entry.path() != to)
    {
        let entry = match entry {
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|error| error.kind() == io::ErrorKind::NotFound) =>
            {
                continue;
            }
            entry => entry.map_err(Error::new)?,
        };
        let copy = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        let copied = match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(copy),
            kind if kind.is_file() => fs::copy(entry.path(), copy).map(drop),
            _ => Ok(()),
        };
        copied.map_err(|error| Error::from(error).in_file(entry.path().display()))?;
    }
    Ok(())
}

impl Project {
    pub fn open(folder: &Path, wanted: &[String]) -> Result<Self> {
        let root =
            folder.canonicalize().map_err(|error| Error::from(error).in_file(folder.display()))?;
        if !root.join(MANIFEST).is_file() && !root.join("moon.mod").is_file() {
            return Err(Error::new(
                "it has no moon.mod or moon.mod.json, so it is no MoonBit module",
            )
            .in_file(folder.display()));
        }
        let source = manifest(&root)
            .and_then(|manifest| Some(Path::new(manifest["source"].as_str()?).join("cmd")));
        let packages = source
            .into_iter()
            .chain(["cmd".into(), "src/cmd".into()])
            .find(|path| root.join(path).is_dir())
            .unwrap_or_else(|| "cmd".into());
        let entries = fs::read_dir(root.join(&packages))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().is_dir());
        let mut all: Vec<String> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .collect();
        all.sort();
        let place = folder.join(&packages);
        if let Some(missing) = wanted.iter().find(|name| !all.contains(name)) {
            return Err(Error::new(format!("there is no workload '{missing}'"))
                .in_file(place.display())
                .remedy(format!("there are: {}", all.join(", "))));
        }
        if all.is_empty() {
            return Err(Error::new("there is no workload")
                .in_file(place.display())
                .remedy("give each a main package in a folder there"));
        }
        if all.len() > 1 {
            all.retain(|name| name != "main");
        }
        Ok(Self {
            root,
            packages,
            workloads: if wanted.is_empty() { all } else { wanted.to_vec() },
        })
    }

    /// Copies it without what was built. Dependencies by relative path are pointed back to their places.
    pub fn copy_to(&self, copy: &Path, also_skipped: Option<&str>) -> Result<()> {
        let skipped: Vec<&str> =
            ["_build", "target", ".git"].into_iter().chain(also_skipped).collect();
        copy_tree(&self.root, copy, &skipped)?;
        let Some(mut manifest) = manifest(copy) else { return Ok(()) };
        let dependencies = manifest
            .get_mut("deps")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|deps| deps.values_mut());
        let mut moved = 0;
        for path in dependencies.filter_map(|dependency| dependency.get_mut("path")) {
            if let Some(outside) = path.as_str().filter(|path| path.contains("..")) {
                *path = self.root.join(outside).display().to_string().into();
                moved += 1;
            }
        }
        if moved > 0 {
            fs::remove_file(copy.join(MANIFEST))?;
            fs::write(copy.join(MANIFEST), manifest.to_string())?;
        }
        Ok(())
    }
}

fn manifest(root: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(root.join(MANIFEST)).ok()?).ok()
}
