//! A WebAssembly program, as every host is told of it.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

/// Whether compiled code is kept for later runs, and taken from earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Caching {
    On,
    Off,
}

/// Which module to run, how, and what it may reach.
#[derive(Clone, Debug)]
pub struct WasmProgram {
    /// The module or the component, binary or text.
    pub module: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// The folders that it may use, each as `DIR[::AS]`.
    pub dir: Vec<String>,
    /// Its environment variables, each as `NAME[=VALUE]`.
    pub env: Vec<String>,
    /// The export that is called in place of `_start`.
    pub invoke: Option<String>,
    /// How often it is run.
    pub iterations: NonZeroU32,
    /// When it is stopped.
    pub duration: Option<Duration>,
    /// The file with the names of its functions, if it is stripped.
    pub symbol_map: Option<PathBuf>,
    /// Whether its compiled code is kept.
    pub caching: Caching,
}

impl WasmProgram {
    /// Each granted folder, with the path that the guest knows it by.
    pub fn folders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.dir.iter().map(|grant| grant.split_once("::").unwrap_or((grant, grant)))
    }

    /// Each granted variable that has a value.
    pub fn variables(&self) -> Vec<(String, String)> {
        let variable = |grant: &String| match grant.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => Some((grant.clone(), std::env::var(grant).ok()?)),
        };
        self.env.iter().filter_map(variable).collect()
    }

    /// The module's path, and then the arguments.
    pub fn argv(&self) -> Vec<String> {
        [self.module.display().to_string()].into_iter().chain(self.args.iter().cloned()).collect()
    }
}
