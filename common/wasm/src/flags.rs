//! The flags of every WebAssembly recorder.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

/// Which module to run, how, and what it may reach.
#[derive(Clone, Debug, clap::Args)]
pub struct HostFlags {
    /// The module, binary or text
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
    /// Stop it after this long, such as 30s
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
