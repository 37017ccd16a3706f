//! The flags of every WebAssembly recorder.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use profpipe_io::Result;
use profpipe_symbols::SymbolMap;

use crate::Caching;

/// Which module to run, how, and what it may reach.
#[derive(Clone, Debug, clap::Args)]
pub struct HostFlags {
    /// The module or the component, binary or text
    #[arg(value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    pub module: PathBuf,
    /// Its arguments; put -- before them if one begins with -
    #[arg(value_name = "ARGS")]
    pub args: Vec<String>,
    /// Let it read and write in DIR, which it sees as AS
    #[arg(long, value_name = "DIR[::AS]", value_hint = clap::ValueHint::DirPath)]
    pub dir: Vec<String>,
    /// Give it this environment variable; without a value, ours
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// Call this export instead of _start, with ARGS as its parameters
    #[arg(long, value_name = "EXPORT")]
    pub invoke: Option<String>,
    /// Run it N times: _start in a fresh instance each time, --invoke in one
    #[arg(long, value_name = "N", default_value = "1")]
    pub iterations: NonZeroU32,
    /// Stop the program after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = profpipe_analysis::parse::duration)]
    pub duration: Option<Duration>,
}

impl HostFlags {
    /// Each granted folder, with the path that the guest knows it by.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.dir.iter().map(|grant| grant.split_once("::").unwrap_or((grant, grant)))
    }

    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        let variable = |grant: &String| match grant.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => Some((grant.clone(), std::env::var(grant).ok()?)),
        };
        self.env.iter().filter_map(variable).collect()
    }

    /// The module's path, and then the arguments.
    pub(crate) fn argv(&self) -> Vec<String> {
        [self.module.display().to_string()].into_iter().chain(self.args.iter().cloned()).collect()
    }
}

/// How a module is read and compiled.
#[derive(Clone, Debug, clap::Args)]
pub struct LoadFlags {
    /// Name the functions of a stripped module from FILE, as emcc --emit-symbol-map writes it
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub(crate) symbol_map: Option<PathBuf>,
    /// Compile it afresh, and keep no compiled code for the next run
    #[arg(long)]
    no_cache: bool,
}

impl LoadFlags {
    /// Whether compiled code is kept.
    pub fn caching(&self) -> Caching {
        if self.no_cache { Caching::Off } else { Caching::On }
    }

    pub(crate) fn read_symbol_map(&self) -> Result<Option<SymbolMap>> {
        self.symbol_map.as_deref().map(SymbolMap::open).transpose()
    }
}

/// The flag of a recorder that can also work under Node.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct NodeFlag {
    /// MODULE is a script: run it under Node, and record each module that it instantiates
    #[arg(long, conflicts_with_all = ["dir", "env", "invoke", "iterations"])]
    pub node: bool,
}
