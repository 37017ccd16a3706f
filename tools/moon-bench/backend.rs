//! The four backends, and how each one's output is run.

use std::path::{Path, PathBuf};

use profpipe_bench::Invocation;
use profpipe_cli::GrantFlags;

/// The name under which a build keeps the host for modules under Node, beside each module.
pub const HOST_SCRIPT: &str = "wasm-host.cjs";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    Wasm,
    WasmGc,
    Js,
    Native,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Wasm => "wasm",
            Self::WasmGc => "wasm-gc",
            Self::Js => "js",
            Self::Native => "native",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Wasm | Self::WasmGc => "wasm",
            Self::Js => "js",
            Self::Native => "exe",
        }
    }
}

#[derive(clap::Args)]
pub struct Runners {
    /// Run wasm-gc under Node, instead of wasm-sample --no-profile
    #[arg(long)]
    wasm_gc_via_node: bool,
    /// The Node to use
    #[arg(long, value_name = "FILE", default_value = "node", value_hint = clap::ValueHint::CommandName)]
    node: PathBuf,
    #[command(flatten)]
    grants: GrantFlags,
}

/// The folders of `PATH`, made absolute, since programs run in another folder than ours.
pub fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter_map(|it| std::path::absolute(Path::new(".").join(it)).ok())
        .collect()
}

/// A path for `program` that holds in any folder.
pub fn absolute_program(program: &Path) -> PathBuf {
    let found = match program.components().count() {
        1 => search_path().into_iter().map(|folder| folder.join(program)).find(|it| it.is_file()),
        _ => std::path::absolute(program).ok(),
    };
    found.unwrap_or_else(|| program.to_owned())
}

/// The tool that was installed with us, or else the one on the path.
pub fn installed_tool(name: &str) -> PathBuf {
    let beside = std::env::current_exe().ok().map(|ours| ours.with_file_name(name));
    beside.filter(|path| path.is_file()).unwrap_or_else(|| absolute_program(name.as_ref()))
}

impl Runners {
    /// The flags that let a module reach its files and variables.
    pub fn grants(&self, backend: Backend) -> Vec<PathBuf> {
        // The folder is our own copy of the module, which has the data of its workloads.
        let words = ["--dir=.".into()].into_iter().chain(self.grants.words().map(PathBuf::from));
        words.filter(|_| matches!(backend, Backend::Wasm | Backend::WasmGc)).collect()
    }

    pub fn command(&self, backend: Backend, artifact: &Path, folder: &Path) -> Invocation {
        let node = absolute_program(&self.node);
        let mut runner: Vec<PathBuf> = match backend {
            Backend::WasmGc if self.wasm_gc_via_node => {
                vec![node, "--no-warnings".into(), artifact.with_file_name(HOST_SCRIPT)]
            }
            Backend::Wasm | Backend::WasmGc => {
                vec![installed_tool("wasm-sample"), "--no-profile".into()]
            }
            Backend::Js => vec![node],
            Backend::Native => Vec::new(),
        };
        runner.extend(self.grants(backend));
        let words = runner.iter().map(PathBuf::as_path).chain([artifact]);
        Invocation::of_words(
            words.map(|word| word.display().to_string()).collect(),
            folder.to_owned(),
        )
    }
}
