//! The flags of every WebAssembly recorder.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use profpipe_process::{Caching, WasmProgram};

/// Which module to run, how, and what it may reach.
#[derive(Clone, Debug, clap::Args)]
pub struct WasmFlags {
    /// The module or the component, binary or text
    #[arg(value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    module: PathBuf,
    /// Its arguments; put -- before them if one begins with -
    #[arg(value_name = "ARGS")]
    args: Vec<String>,
    /// Let it read and write in DIR, which it sees as AS
    #[arg(long, value_name = "DIR[::AS]", value_hint = clap::ValueHint::DirPath)]
    dir: Vec<String>,
    /// Give it this environment variable; without a value, ours
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Call this export instead of _start, with ARGS as its parameters
    #[arg(long, value_name = "EXPORT")]
    invoke: Option<String>,
    /// Run it N times: _start in a fresh instance each time, --invoke in one
    #[arg(long, value_name = "N", default_value = "1")]
    iterations: NonZeroU32,
    /// Stop the program after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::duration)]
    duration: Option<Duration>,
    /// Name the functions of a stripped module from FILE, as emcc --emit-symbol-map writes it
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    symbol_map: Option<PathBuf>,
    /// Compile it afresh, and keep no compiled code for the next run
    #[arg(long)]
    no_cache: bool,
}

impl WasmFlags {
    /// The program that they describe.
    pub fn program(&self) -> WasmProgram {
        let Self { module, args, dir, env, invoke, iterations, duration, symbol_map, no_cache } =
            self.clone();
        let caching = if no_cache { Caching::Off } else { Caching::On };
        WasmProgram { module, args, dir, env, invoke, iterations, duration, symbol_map, caching }
    }
}

/// The flag of a recorder that can also work under Node.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct NodeFlag {
    /// MODULE is a script: run it under Node, and record each module that it instantiates
    #[arg(long, conflicts_with_all = ["dir", "env", "invoke", "iterations"])]
    pub node: bool,
}
