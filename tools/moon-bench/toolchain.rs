//! One side's toolchain.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use profpipe_bench::run_command;
use profpipe_io::{Error, Result, note};
use profpipe_process::Leftovers;
use profpipe_stream::Outcome;

use crate::backend::{Backend, absolute_program, search_path};

pub struct Toolchain {
    pub side: &'static str,
    pub root: PathBuf,
    /// What takes the place of the project's dependencies.
    pub snapshot: Option<PathBuf>,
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

    /// Builds `package` of the module in `folder`. `what` names that build in an error.
    pub fn build(
        &self,
        folder: &Path,
        workspace: Option<&Path>,
        package: &Path,
        backend: Backend,
        what: &str,
    ) -> Result<()> {
        let bin = self.root.join("bin");
        let path = std::env::join_paths([bin.clone()].into_iter().chain(search_path()))
            .map_err(Error::new)?;
        let mut moon = Command::new(bin.join("moon"));
        moon.args(["build", "--release"])
            .args((backend.extension() == "wasm").then_some("--no-strip"));
        // Otherwise moon may fetch a dependency again, over the snapshot.
        moon.args(self.snapshot.as_ref().map(|_| "--frozen"));
        moon.args(["--target", backend.name()]).arg(package);
        moon.current_dir(folder).env("MOON_TOOLCHAIN_ROOT", &self.root).env("PATH", path);
        // These paths are relative to the user's folder, and moon runs in the copy.
        for name in ["MOON_CC", "MOON_AR", "MOONC_OVERRIDE"] {
            let program =
                std::env::var_os(name).map(PathBuf::from).filter(|it| it.components().count() > 1);
            moon.envs(program.map(|program| (name, absolute_program(&program))));
        }
        moon.envs(
            std::env::var_os("MOON_HOME")
                .and_then(|it| Some(("MOON_HOME", std::path::absolute(it).ok()?))),
        );
        moon.env("MOON_WORK", workspace.map_or("off".into(), |root| root.join("moon.work")));
        let built = run_command(&mut moon, None, Leftovers::Spared)?;
        if built.outcome != Outcome::Exited(0) {
            let mut printed: Vec<u8> = Vec::new();
            built.stdout.chain(built.stderr).read_to_end(&mut printed)?;
            String::from_utf8_lossy(&printed)
                .lines()
                .for_each(|line| note(format!("moon: {line}")));
            return Err(Error::new(format!("{what} failed")));
        }
        Ok(())
    }
}
