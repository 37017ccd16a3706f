//! Released names: items that were renamed, and a flag that the tools now declare themselves.

use crate::{ClassTotals, Classes, Dominators, Node};

#[doc(hidden)]
pub type Tally = ClassTotals;

impl Classes {
    #[doc(hidden)]
    pub fn tally(
        &self,
        dominators: &Dominators,
        group: impl Fn(Node) -> Option<crate::Class>,
    ) -> Vec<ClassTotals> {
        self.totals(dominators, group)
    }
}

/// The `--wasm` flag.
#[cfg(feature = "compat")]
#[doc(hidden)]
#[derive(Clone, Debug, Default, clap::Args)]
pub struct WasmNames {
    /// Name $typeN types from MODULE, a build of the same module that has its names
    #[arg(long = "wasm", value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    pub module: Option<std::path::PathBuf>,
}

#[cfg(feature = "compat")]
impl WasmNames {
    /// The module's type names by index, or none without the flag.
    ///
    /// # Errors
    /// When it is no module, or names no types.
    pub fn load(&self) -> profpipe_io::Result<std::collections::BTreeMap<u32, String>> {
        crate::wasm_type_names(self.module.as_deref())
    }
}
