//! One side's toolchain, and its clean copy of the module.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use profpipe_io::{Error, Result, interrupt, note};
use tempfile::TempDir;

use crate::backend::{Backend, HOST_SCRIPT};
use crate::project::{Project, copy_tree};

const DEPENDENCIES: &str = ".mooncakes";

pub struct Toolchain {
    side: &'static str,
    root: PathBuf,
    snapshot: Option<PathBuf>,
}

impl Toolchain {
    /// Where MoonBit's installer puts one.
    pub fn installed() -> PathBuf {
        std::env::var_os("MOON_HOME")
            .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".moon"), PathBuf::from)
    }

    pub fn new(side: &'static str, root: &Path, snapshot: Option<&Path>) -> Result<Self> {
        if !root.join("bin/moon").is_file() {
            return Err(Error::new(format!(
                "the {side} toolchain is missing: there is no bin/moon"
            ))
            .in_file(root.display())
            .remedy(format!("give --{side}-moon the folder that holds bin/ and lib/")));
        }
        if let Some(missing) = snapshot.filter(|snapshot| !snapshot.is_dir()) {
            return Err(Error::new(format!(
                "the {side} dependencies are missing: it is no folder"
            ))
            .in_file(missing.display()));
        }
        Ok(Self { side, root: std::path::absolute(root)?, snapshot: snapshot.map(Path::to_owned) })
    }
}

pub struct Build<'a> {
    project: &'a Project,
    toolchain: &'a Toolchain,
    copy: TempDir,
}

impl<'a> Build<'a> {
    pub fn new(project: &'a Project, toolchain: &'a Toolchain) -> Result<Self> {
        // The two sides' paths are equally long, since a path's length can move a program's stack.
        let copy = tempfile::Builder::new()
            .prefix("moon-bench-")
            .tempdir()
            .map_err(Error::of_temporary_file)?;
        project.copy_to(copy.path(), toolchain.snapshot.as_ref().map(|_| DEPENDENCIES))?;
        if let Some(snapshot) = &toolchain.snapshot {
            copy_tree(snapshot, &copy.path().join(DEPENDENCIES), &[])?;
        }
        Ok(Self { project, toolchain, copy })
    }

    pub fn folder(&self) -> &Path {
        self.copy.path()
    }

    /// Builds a workload, and returns the file to run.
    pub fn artifact(&self, workload: &str, backend: Backend) -> Result<PathBuf> {
        if interrupt::happened() {
            return Err(Error::new("it was interrupted"));
        }
        let Toolchain { side, root, snapshot } = self.toolchain;
        let (bin, inherited) = (root.join("bin"), std::env::var_os("PATH").unwrap_or_default());
        let path = std::env::join_paths(
            [bin.clone()].into_iter().chain(std::env::split_paths(&inherited)),
        )
        .map_err(Error::new)?;
        let mut moon = Command::new(bin.join("moon"));
        moon.args(["build", "--release"])
            .args((backend.extension() == "wasm").then_some("--no-strip"));
        // Otherwise moon may fetch a dependency again, over the snapshot.
        moon.args(snapshot.as_ref().map(|_| "--frozen"));
        moon.args(["--target", backend.name()]).arg(self.project.packages.join(workload));
        moon.current_dir(self.copy.path())
            .env("MOON_TOOLCHAIN_ROOT", root)
            .env("PATH", path)
            .stdin(Stdio::null());
        let built = moon
            .output()
            .map_err(|error| Error::from(error).in_file(bin.join("moon").display()))?;
        let what = format!("the {side} build of {workload} for {}", backend.name());
        if !built.status.success() {
            String::from_utf8_lossy(&[built.stdout, built.stderr].concat())
                .lines()
                .for_each(|line| note(format!("moon: {line}")));
            return Err(Error::new(format!("{what} failed")));
        }
        let file = format!(
            "{}/release/build/cmd/{workload}/{workload}.{}",
            backend.name(),
            backend.extension()
        );
        // Older versions build in target/.
        let found = ["_build", "target"]
            .iter()
            .map(|folder| self.copy.path().join(folder).join(&file))
            .find(|path| path.is_file());
        let artifact = found.ok_or_else(|| {
            Error::new(format!("{what} made no _build/{file}"))
                .remedy("a workload must be a main package")
        })?;
        if backend == Backend::WasmGc {
            std::fs::write(artifact.with_file_name(HOST_SCRIPT), profpipe_v8::WASM_HOST)?;
        }
        Ok(artifact)
    }
}
