//! Readable names for MoonBit, Rust and C++ symbols.
//!
//! ```
//! use profpipe_demangle::Demangler;
//!
//! let demangler = Demangler::default();
//! assert_eq!(demangler.name("_M0FP25bench3fib3fib").unwrap(), "@bench/fib.fib");
//! assert_eq!(demangler.name("main"), None);
//! ```

mod moonbit;
mod moonbit_old;
mod native;
mod text;

/// How much of a name is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Without what changes from build to build: hashes, serial numbers and clone suffixes.
    #[default]
    Stable,
    /// Everything.
    Full,
}

/// Whether C++ names keep their parameter and return types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signatures {
    /// `int max<int>(int, int)`: overloads stay apart.
    #[default]
    Keep,
    /// `max<int>`, as perf prints it.
    Drop,
}

/// A family of mangling schemes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// `_M0` names, and the forms of 2025 and before.
    MoonBit,
    /// Legacy and v0.
    Rust,
    /// The Itanium ABI.
    Cpp,
}

/// Turns symbols into names. The default knows every language and gives [`Detail::Stable`] names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demangler {
    /// How much is kept.
    pub detail: Detail,
    /// Whether C++ signatures are kept.
    pub signatures: Signatures,
    /// The one language to demangle, or none for all.
    pub only: Option<Language>,
}

impl Demangler {
    /// The readable form of `symbol`, or `None` when it does not parse or needs no change.
    pub fn name(self, symbol: &str) -> Option<String> {
        let wants = |language: Language| self.only.is_none_or(|only| only == language);
        let moonbit = || moonbit::demangle(symbol, self.detail);
        let old_moonbit = || moonbit_old::demangle(symbol, self.detail);
        (wants(Language::MoonBit).then(|| moonbit().or_else(old_moonbit)).flatten())
            .or_else(|| wants(Language::Rust).then(|| native::rust(symbol, self.detail))?)
            .or_else(|| wants(Language::Cpp).then(|| native::cpp(symbol, self))?)
            .filter(|name| name != symbol)
    }
}

/// Whether `name` is plainly a mangled symbol, for hinting that `demangle` would help.
pub fn looks_mangled(name: &str) -> bool {
    let bare = name.trim_start_matches(['_', '$']);
    let prefixed =
        bare.starts_with("M0") || (bare.len() < name.len() && bare.starts_with(['Z', 'R']));
    prefixed && Demangler::default().name(name).is_some()
}
