//! A released flag, which the tools now declare themselves.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// The `--wasm` flag.
#[doc(hidden)]
#[derive(Clone, Debug, Default, clap::Args)]
pub struct WasmNames {
    /// Name $typeN types from MODULE, a build of the same module that has its names
    #[arg(long = "wasm", value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    pub module: Option<PathBuf>,
}

impl WasmNames {
    /// The module's type names by index, or none without the flag.
    ///
    /// # Errors
    /// When it is no module, or names no types.
    pub fn load(&self) -> profpipe_io::Result<BTreeMap<u32, String>> {
        crate::wasm_type_names(self.module.as_deref())
    }
}
