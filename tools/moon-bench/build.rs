//! One side's clean copy of the project, and the programs in it.

use std::path::{Path, PathBuf};

use profpipe_io::{Error, Result, interrupt};
use tempfile::TempDir;

use crate::backend::{Backend, HOST_SCRIPT};
use crate::project::{BUILD_FOLDERS, DEPENDENCIES, Project, copy_tree};
use crate::toolchain::Toolchain;

/// Where a side's programs come from.
pub enum Origin {
    Toolchain(Toolchain),
    /// A folder like `_build`, which has them already.
    Built(PathBuf),
}

impl Origin {
    /// Whether both are made of the same folders, by whatever names.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let folders = |origin: &Self| {
            let folders = match origin {
                Self::Toolchain(it) => [Some(&it.root), it.snapshot.as_ref()],
                Self::Built(folder) => [Some(folder), None],
            };
            folders.map(|folder| folder.map(|it| it.canonicalize().unwrap_or_else(|_| it.clone())))
        };
        folders(self) == folders(other)
    }
}

pub struct Build<'a> {
    project: &'a Project,
    origin: &'a Origin,
    copy: TempDir,
}

impl<'a> Build<'a> {
    pub fn new(project: &'a Project, origin: &'a Origin) -> Result<Self> {
        // The two sides' paths are equally long, since a path's length can move a program's stack.
        let copy = profpipe_process::private_folder()?;
        let build = Self { project, origin, copy };
        let snapshot = match origin {
            Origin::Toolchain(toolchain) => toolchain.snapshot.as_deref(),
            Origin::Built(_) => None,
        };
        project.copy_to(build.copy.path(), snapshot.map(|_| DEPENDENCIES))?;
        if let Some(snapshot) = snapshot {
            copy_tree(snapshot, &build.root().join(DEPENDENCIES), &[])?;
        }
        Ok(build)
    }

    /// The copy of the module.
    pub fn folder(&self) -> PathBuf {
        self.project.in_copy(self.copy.path(), &self.project.module)
    }

    /// The copy of the folder that has the dependencies and what is built.
    fn root(&self) -> PathBuf {
        self.project.in_copy(self.copy.path(), self.project.root())
    }

    fn find(&self, folders: &[PathBuf], workload: &str, backend: Backend) -> Option<PathBuf> {
        let files = self.project.artifact_paths(workload, backend);
        let paths = folders.iter().flat_map(|folder| files.iter().map(|file| folder.join(file)));
        paths.into_iter().find(|path| path.is_file())
    }

    fn take_built(&self, folder: &Path, workload: &str, backend: Backend) -> Result<PathBuf> {
        let expected = &self.project.artifact_paths(workload, backend)[0];
        let built = self.find(&[folder.to_owned()], workload, backend).ok_or_else(|| {
            Error::new("it has not been built").in_file(folder.join(expected).display()).remedy(
                format!(
                    "run moon build --release --target {}, or choose --backends",
                    backend.name()
                ),
            )
        })?;
        let copy = self.root().join(BUILD_FOLDERS[0]).join(expected);
        copy.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::copy(&built, &copy)
            .map_err(|error| Error::from(error).in_file(built.display()))?;
        Ok(copy)
    }

    /// Builds a workload if it must, and returns the file to run.
    pub fn artifact(&self, workload: &str, backend: Backend) -> Result<PathBuf> {
        if interrupt::happened() {
            return Err(Error::new("it was interrupted"));
        }
        let artifact = match self.origin {
            Origin::Built(folder) => self.take_built(folder, workload, backend)?,
            Origin::Toolchain(toolchain) => {
                let what =
                    format!("the {} build of {workload} for {}", toolchain.side, backend.name());
                let workspace = self.project.workspace.as_ref().map(|_| self.root());
                let package = self.project.packages.join(workload);
                toolchain.build(&self.folder(), workspace.as_deref(), &package, backend, &what)?;
                let folders = BUILD_FOLDERS.map(|name| self.root().join(name));
                self.find(&folders, workload, backend).ok_or_else(|| {
                    let expected = &self.project.artifact_paths(workload, backend)[0];
                    Error::new(format!("{what} made no _build/{}", expected.display()))
                        .remedy("a workload must be a main package")
                })?
            }
        };
        if backend == Backend::WasmGc {
            std::fs::write(artifact.with_file_name(HOST_SCRIPT), profpipe_v8::WASM_HOST)?;
        }
        Ok(artifact)
    }
}
