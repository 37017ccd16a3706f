//! C++ symbols of the Itanium ABI, spelled as `c++filt --no-verbose` and perf spell them.
//!
//! This is written by hand because the crate cpp_demangle (0.6) misreads names that are common in
//! real programs, and has no options that change this:
//!
//! | symbol | what the crate does |
//! |---|---|
//! | `_ZN6bakery3TinC2IcEET_i` | It drops a constructor template's first parameter, so overloads merge. |
//! | `_ZN6bakery4stirIJRcdEEEviDpOT_` | It does not expand the parameter pack. |
//! | `_ZN6bakery5sliceITkSt8integraliEET_S1_` | It refuses C++20 constraints. |
//!
//! There are two passes. The parser (`parser`, `names`, `types` and `expressions`) builds a `tree`,
//! and the `printer` (with `declarators`) writes it out. A symbol refers back to its own parts in
//! two ways, and each pass handles one of them:
//!
//! ```text
//! _Z 3max I i E T_ S0_ S0_        int max<int>(int, int)
//!    |    |     |  '---'-- substitutions: "the second thing that was remembered", which is T_
//!    |    |     '--------- a template parameter: "the function's first template argument"
//!    |    '--------------- the template arguments
//!    '-------------------- the name, which is the first thing that is remembered
//! ```
//!
//! The parser resolves a substitution by sharing the earlier node. The printer resolves a template
//! parameter, because one shared `T_` may mean different types in a function and in the function
//! that encloses it. Both passes bound their depth, and the printer bounds its work and its output.
//!
//! Functions here are named after the productions of the ABI's grammar.

mod declarators;
mod expressions;
mod names;
mod operators;
mod parser;
mod printer;
mod tree;
mod types;

#[cfg(test)]
mod tests;

use parser::{Dialect, Extent};

use crate::Signatures;

/// Why a symbol has no readable form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Error {
    /// It does not follow the grammar, or refers to a part that it does not have.
    Malformed,
    /// It is nested too deeply, or its name would be too long.
    TooLarge,
}

type Result<T> = std::result::Result<T, Error>;

/// The readable name of the encoding that follows a symbol's `_Z`, and the suffix after it.
///
/// If a function's signature cannot be read, this gives its qualified name alone.
pub(crate) fn demangle(mangled: &str, signatures: Signatures) -> Option<(String, &str)> {
    let extents: &[Extent] = match signatures {
        Signatures::Keep => &[Extent::Whole, Extent::NameOnly],
        Signatures::Drop => &[Extent::NameOnly],
    };
    for &extent in extents {
        for dialect in [Dialect::Standard, Dialect::Gcc] {
            let attempt = parser::parse(mangled, dialect, extent)
                .and_then(|symbol| Ok((printer::print(&symbol.tree, symbol.root)?, symbol.suffix)));
            match attempt {
                Ok(demangled) => return Some(demangled),
                Err(Error::TooLarge) => return None,
                Err(Error::Malformed) => {}
            }
        }
    }
    None
}
