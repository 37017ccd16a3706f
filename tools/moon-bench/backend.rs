//! The four backends, and how each one's output is run.

use std::path::{Path, PathBuf};

use profpipe_bench::Invocation;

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
    #[arg(long, alias = "wasm-gc-via-v8")]
    wasm_gc_via_node: bool,
    /// The Node to use
    #[arg(long, value_name = "FILE", default_value = "node", value_hint = clap::ValueHint::CommandName)]
    node: PathBuf,
}

/// The one that was installed with us, or else the one on the path.
fn wasm_sample() -> PathBuf {
    let beside = std::env::current_exe().ok().map(|ours| ours.with_file_name("wasm-sample"));
    beside.filter(|path| path.is_file()).unwrap_or_else(|| "wasm-sample".into())
}

impl Runners {
    pub fn command(&self, backend: Backend, artifact: &Path, folder: &Path) -> Invocation {
        let by_path =
            std::path::absolute(&self.node).ok().filter(|_| self.node.components().count() > 1);
        let node = by_path.unwrap_or_else(|| self.node.clone());
        let runner: Vec<PathBuf> = match backend {
            Backend::WasmGc if self.wasm_gc_via_node => vec![
                self.node.clone(),
                "--no-warnings".into(),
                artifact.with_file_name(HOST_SCRIPT),
            ],
            Backend::Wasm | Backend::WasmGc => vec![wasm_sample(), "--no-profile".into()],
            Backend::Js => vec![node],
            Backend::Native => Vec::new(),
        };
        let words = runner.iter().map(PathBuf::as_path).chain([artifact]);
        Invocation::of_words(
            words.map(|word| word.display().to_string()).collect(),
            folder.to_owned(),
        )
    }
}
