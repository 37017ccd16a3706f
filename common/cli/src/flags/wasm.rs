//! The flags of every WebAssembly recorder.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use profpipe_process::{Caching, WasmProgram};

use crate::split_program;

/// What a module may reach, under any host.
#[derive(Clone, Debug, clap::Args)]
pub struct GrantFlags {
    /// Let the module read and write in DIR, which it sees as AS
    #[arg(long, value_name = "DIR[::AS]", value_hint = clap::ValueHint::DirPath)]
    dir: Vec<String>,
    /// Give the module this environment variable; without a value, ours
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
}

impl GrantFlags {
    /// The same flags, to be passed on to a host.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let folders = self.dir.iter().map(|grant| format!("--dir={grant}"));
        folders.chain(self.env.iter().map(|grant| format!("--env={grant}")))
    }
}

/// Which module to run, how, and what it may reach.
#[derive(Clone, Debug, clap::Args)]
pub struct WasmFlags {
    /// The module or the component, binary or text, and its arguments; our own flags go before it
    #[arg(value_name = "MODULE", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
    #[command(flatten)]
    grants: GrantFlags,
    /// Call this export instead of _start, with the arguments as its parameters
    #[arg(long, value_name = "EXPORT")]
    invoke: Option<String>,
    /// Run it N times: _start in a fresh instance each time, with the same standard input; --invoke in one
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
        let Self { words, grants, invoke, iterations, duration, symbol_map, no_cache } =
            self.clone();
        let GrantFlags { dir, env } = grants;
        let (module, args) = split_program(&words).expect("clap requires a module");
        let module = module.to_owned();
        let args = args.iter().map(|word| word.to_string_lossy().into_owned()).collect();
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
