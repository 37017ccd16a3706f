//! Readable names for MoonBit, Rust and C++ symbols.
//!
//! ```
//! use profpipe_demangle::Demangler;
//!
//! let demangler = Demangler::default();
//! assert_eq!(demangler.name("_M0FP25bench3fib3fib").unwrap(), "@bench/fib.fib");
//! assert_eq!(demangler.name("main"), None);
//! ```

mod itanium;
mod moonbit;
mod moonbit_old;
mod native;
mod short;
mod text;

pub use short::{name_parts, shorten};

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
    /// A module in front of the symbol, as in ``app`_Z1fv``, is kept.
    pub fn name(self, symbol: &str) -> Option<String> {
        let name = self.bare_name(symbol).or_else(|| {
            let (module, symbol) = split_module(symbol)?;
            Some(module.to_owned() + &self.bare_name(symbol)?)
        });
        name.filter(|name| name != symbol)
    }

    /// The readable form of a symbol that has no module in front of it.
    fn bare_name(self, symbol: &str) -> Option<String> {
        let in_language = |language: Language| match language {
            Language::MoonBit => moonbit::demangle(symbol, self.detail)
                .or_else(|| moonbit_old::demangle(symbol, self.detail)),
            Language::Rust => native::rust(symbol, self.detail),
            Language::Cpp => native::cpp(symbol, self),
        };
        match self.only {
            Some(language) => in_language(language),
            // Rust comes before C++, since a legacy Rust symbol is a valid C++ one too.
            None => {
                [Language::MoonBit, Language::Rust, Language::Cpp].into_iter().find_map(in_language)
            }
        }
    }
}

/// Splits a name after the module that a profiler has put in front of a mangled symbol.
/// The forms are `module::symbol`, ``module`symbol`` and `module!symbol`.
fn split_module(name: &str) -> Option<(&str, &str)> {
    let mut splits = name.match_indices([':', '`', '!']).map(|(at, _)| name.split_at(at + 1));
    let (module, symbol) = splits.find(|(module, symbol)| {
        (module.ends_with("::") || !module.ends_with(':')) && has_mangling_prefix(symbol)
    })?;
    // A readable name may have a symbol in it too, as GCC's `f(f()::_Z1fv.Frame*)` for a coroutine.
    (!module.contains(['(', '<'])).then_some((module, symbol))
}

fn has_mangling_prefix(name: &str) -> bool {
    let bare = name.trim_start_matches(['_', '$']);
    bare.starts_with("M0") || (bare.len() < name.len() && bare.starts_with(['Z', 'R']))
}

/// Whether `name` is plainly a mangled symbol, for hinting that `demangle` would help.
pub fn looks_mangled(name: &str) -> bool {
    (has_mangling_prefix(name) || split_module(name).is_some())
        && Demangler::default().name(name).is_some()
}
