//! The user's module and its workspace, which are only ever read.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use profpipe_io::{Error, Result};
use serde_json::Value;
use walkdir::WalkDir;

use crate::backend::Backend;
use crate::manifests::{Module, PackageKind, Workspace, package_kind};

const MANIFEST: &str = "moon.mod.json";
pub const DEPENDENCIES: &str = ".mooncakes";
/// Older versions of moon build in the second.
pub const BUILD_FOLDERS: [&str; 2] = ["_build", "target"];

pub struct Project {
    pub module: PathBuf,
    name: String,
    pub workspace: Option<Workspace>,
    /// The folder of the workloads, from the module.
    pub packages: PathBuf,
    pub workloads: Vec<String>,
}

/// Copies what links point to, so that nothing can be written through one.
pub fn copy_tree(from: &Path, to: &Path, skipped: &[PathBuf]) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| !skipped.iter().any(|path| entry.path() == path);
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

/// The packages in `folder`. Libraries and folders of data are left out, if there are programs.
fn programs_in(folder: &Path) -> Vec<String> {
    let entries =
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| it.path().is_dir());
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    let is_main = |name: &String| package_kind(&folder.join(name)) == Some(PackageKind::Main);
    if names.iter().any(is_main) {
        names.retain(is_main);
    }
    names
}

impl Project {
    pub fn open(folder: &Path, wanted: &[String]) -> Result<Self> {
        let module =
            folder.canonicalize().map_err(|error| Error::from(error).in_file(folder.display()))?;
        let Some(Module { name, source }) = Module::read(&module) else {
            let error =
                Error::new("it has no moon.mod or moon.mod.json, so it is no MoonBit module");
            return Err(error
                .in_file(folder.display())
                .remedy("in a workspace, name the member that has cmd/"));
        };
        let packages = (source.map(|source| source.join("cmd")).into_iter())
            .chain(["cmd".into(), "src/cmd".into()])
            .find(|path| module.join(path).is_dir())
            .unwrap_or_else(|| "cmd".into());
        let mut all = programs_in(&module.join(&packages));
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
        let workloads = if wanted.is_empty() { all } else { wanted.to_vec() };
        Ok(Self { workspace: Workspace::of(&module), module, name, packages, workloads })
    }

    /// The folder in which moon keeps the dependencies and what it builds.
    pub fn root(&self) -> &Path {
        self.workspace.as_ref().map_or(&self.module, |workspace| &workspace.root)
    }

    /// The root and all modules. A member of a workspace may be outside its root.
    fn folders(&self) -> impl Iterator<Item = &Path> {
        let members = self.workspace.iter().flat_map(|workspace| &workspace.members);
        [self.root()].into_iter().chain(members.map(PathBuf::as_path))
    }

    /// Where one of the folders is in `copy`, which stands for the nearest folder above them all.
    pub fn in_copy(&self, copy: &Path, folder: &Path) -> PathBuf {
        let mut above_all =
            self.root().ancestors().filter(|it| self.folders().all(|other| other.starts_with(it)));
        let relative = above_all.next().and_then(|top| folder.strip_prefix(top).ok());
        copy.components().chain(relative.into_iter().flat_map(Path::components)).collect()
    }

    /// Where in the build folder a program may be, the likelier place first. In a workspace of several
    /// modules, moon puts each package under the name of its module.
    pub fn artifact_paths(&self, workload: &str, backend: Backend) -> Vec<PathBuf> {
        let path = |module: &str| {
            let folder = Path::new(backend.name()).join("release/build").join(module);
            folder.join(format!("cmd/{workload}/{workload}.{}", backend.extension()))
        };
        match &self.workspace {
            Some(workspace) if workspace.members.len() > 1 => vec![path(&self.name), path("")],
            _ => vec![path(""), path(&self.name)],
        }
    }

    /// Copies it without what was built.
    pub fn copy_to(&self, copy: &Path, also_skipped: Option<&str>) -> Result<()> {
        let names = || BUILD_FOLDERS.into_iter().chain([".git"]).chain(also_skipped);
        let skipped: Vec<PathBuf> =
            self.folders().flat_map(|it| names().map(|name| it.join(name))).collect();
        let is_inner =
            |folder: &Path| self.folders().any(|it| it != folder && folder.starts_with(it));
        let outermost: BTreeSet<&Path> =
            self.folders().filter(|folder| !is_inner(folder)).collect();
        for folder in outermost {
            copy_tree(folder, &self.in_copy(copy, folder), &skipped)?;
        }
        self.folders().try_for_each(|folder| self.point_back(folder, &self.in_copy(copy, folder)))
    }

    /// Makes dependencies by a relative path, which have not been copied, point to their places.
    fn point_back(&self, original: &Path, copy: &Path) -> Result<()> {
        let is_copied = |path: &str| {
            let place = original.join(path).canonicalize();
            place.is_ok_and(|place| self.folders().any(|folder| place.starts_with(folder)))
        };
        let Some(mut manifest) = manifest(copy) else { return Ok(()) };
        let dependencies = manifest
            .get_mut("deps")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|deps| deps.values_mut());
        let mut moved = 0;
        for path in dependencies.filter_map(|dependency| dependency.get_mut("path")) {
            if let Some(outside) = path.as_str().filter(|path| !is_copied(path)) {
                *path = original.join(outside).display().to_string().into();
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
