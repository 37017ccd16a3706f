//! Functions that allocate only on their caller's behalf.

use profpipe_demangle::{Demangler, Language, Signatures};

use crate::allocators;

/// In C++, these are a program's own namespaces.
const RUST_CRATES: [&str; 3] = ["alloc::", "core::", "hashbrown::"];

/// Inlined functions may have only a bare name, and are known by their file.
const FOLDERS: [&str; 5] = [
    "/library/alloc/src/",
    "/library/core/src/",
    "/library/std/src/",
    "/include/c++/",
    "/mimalloc/src/",
];

/// Whether the function `symbol`, mangled or not, from the source `file`, is a runtime's wrapper.
pub fn is_wrapper(symbol: &str, file: &str) -> bool {
    let readable = Demangler { signatures: Signatures::Drop, ..Demangler::default() }.name(symbol);
    let name = readable.as_deref().unwrap_or(symbol);
    let is_cpp = symbol.starts_with("_Z")
        && Demangler { only: Some(Language::Rust), ..Demangler::default() }.name(symbol).is_none();
    let is_runtime = |name: &str| {
        allocators::has_wrapper_prefix(name)
            || (!is_cpp && RUST_CRATES.iter().any(|prefix| name.starts_with(prefix)))
    };
    // `<T as alloc::ToString>::f` is the library's, and `<app::T as core::Clone>::f` is not.
    let in_impl = name.strip_prefix('<').is_some_and(|rest| match rest.split_once(" as ") {
        Some((kind, interface)) => {
            is_runtime(kind) || (!kind.contains("::") && is_runtime(interface))
        }
        None => is_runtime(rest) || rest.starts_with('['),
    });
    is_runtime(name)
        || in_impl
        || allocators::is_wrapper(name)
        || FOLDERS.iter().any(|folder| file.contains(folder))
}

#[cfg(test)]
mod tests {
    use super::is_wrapper;

    #[test]
    fn runtimes_are_wrappers_and_programs_are_not() {
        for name in [
            "moonbit.bytes_make",
            "_Znwm",
            "_ZNSt6vectorIiSaIiEE7reserveEm",
            "<T as alloc::string::ToString>::to_string",
            "strdup",
        ] {
            assert!(is_wrapper(name, ""), "{name}");
        }
        for name in [
            "main",
            "moonbit_init",
            "_M0FP11a1f",
            "<app::T as core::clone::Clone>::clone",
            "_Z1fSt6vectorIiSaIiEE",
            "allocate",
            "_ZN4core6Engine4loadEv",
        ] {
            assert!(!is_wrapper(name, "src/a.rs"), "{name}");
        }
    }
}
