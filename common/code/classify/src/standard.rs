//! Which functions are a standard library's, by their names and their source files.

use profpipe_demangle::{Demangler, Language, Signatures, shorten};

use crate::allocators;

/// Namespaces, and prefixes that the languages keep for themselves.
const CPP_OR_RUST_NAMES: [&str; 4] = ["std::", "__gnu_cxx::", "__rust_", "__rustc::"];
/// In C++, these are a program's own namespaces.
const RUST_CRATES: [&str; 3] = ["core::", "alloc::", "hashbrown::"];
const C_NAMES: [&str; 8] =
    ["__cxxabiv1::", "__cxa_", "_Unwind_", "__libc_", "__GI_", "_IO_", "_dl_", "__vfprintf"];
const MOONBIT_NAMES: [&str; 3] = ["@moonbitlang/core/", "moonbit.", "tlsf/"];

/// The ends of the standard functions that run a user's closure. It is mostly inlined into them, so
/// without debug information they are all that shows of it.
const INVOKERS: [&str; 4] =
    ["::_M_invoke", "::_M_run", "::__thread_proxy", "::__rust_begin_short_backtrace"];

/// Functions of C that a static program has in itself.
const C_FUNCTIONS: &str = "memcpy memmove memset memcmp memchr strlen strcmp strncmp strcpy strncpy \
    strchr strrchr strstr strdup strtol strtod qsort qsort_r printf fprintf sprintf snprintf vfprintf \
    puts fputs fwrite fread";
/// MoonBit's types that have no package.
const MOONBIT_TYPES: &str = "Int Int16 Int64 UInt UInt16 UInt64 Double Float Bool Char Byte Bytes String Unit FixedArray Option";
/// How the functions of MoonBit's native runtime go on after `moonbit_`, as a user's C stubs begin too.
const MOONBIT_RUNTIME: &str = "make_ malloc free drop_object incref decref add_string unsafe_ panic \
    println runtime_init val_array_ ref_array_ clz ctz";

/// An inlined function may have only a bare name, and is then known by its folder.
const CPP_OR_RUST_FOLDERS: [&str; 4] =
    ["library/core/src/", "library/alloc/src/", "library/std/src/", "include/c++/"];
const C_FOLDERS: [&str; 3] = ["sysdeps/", "libc-top-half/", "libc-bottom-half/"];
/// Where rustc says that the crates are which its library is built on.
const RUST_DEPENDENCIES: &str = "/rust/deps/";
/// Where Rakudo's and NQP's own code is.
const RAKUDO_FILES: [&str; 8] = [
    "SETTING::",
    "NQP::",
    "gen/moar/",
    "src/Perl6/",
    "src/Raku/",
    "src/vm/moar/",
    "src/main.nqp",
    "native library",
];

/// Whether the path `file` goes through one of `folders`, and not just one whose name ends so.
pub(crate) fn is_under(file: &str, folders: &[&str]) -> bool {
    let is_whole = |(at, _): (usize, &str)| at == 0 || file[..at].ends_with('/');
    folders.iter().any(|folder| file.contains(folder) && file.match_indices(folder).any(is_whole))
}

fn begins(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A function as the classifier reads it.
pub(crate) struct SourceFunction<'a> {
    /// Demangled, without its parameters and its return type.
    pub name: String,
    file: &'a str,
    may_be_rust: bool,
}

impl<'a> SourceFunction<'a> {
    /// `symbol` may be mangled, and `shown` is the name to go by if it is not.
    pub fn new(symbol: &str, shown: &str, file: &'a str) -> Self {
        let in_language = |only| {
            Demangler { only, signatures: Signatures::Drop, ..Demangler::default() }.name(symbol)
        };
        let is_cpp = symbol.starts_with("_Z") && in_language(Some(Language::Rust)).is_none();
        let may_be_rust = !is_cpp && (file.is_empty() || file.ends_with(".rs"));
        Self { name: in_language(None).unwrap_or_else(|| shorten(shown)), file, may_be_rust }
    }

    pub fn is_standard(&self) -> bool {
        self.is_cpp_or_rust()
            || self.is_c()
            || self.is_moonbit()
            || self.file.starts_with("node:")
            || is_rakudos(self.file)
    }

    /// The two share `std::`.
    fn is_cpp_or_rust(&self) -> bool {
        let is_standard = |name: &str| {
            begins(name, &CPP_OR_RUST_NAMES) || (self.may_be_rust && begins(name, &RUST_CRATES))
        };
        // `<T as core::X>::f` is the library's, and `<app::T as core::X>::f` is not.
        let in_impl =
            self.name.strip_prefix('<').is_some_and(|rest| match rest.split_once(" as ") {
                Some((kind, interface)) => {
                    let referent = kind.trim_start_matches(['&', '[']).trim_start_matches("mut ");
                    is_standard(interface) && (is_standard(referent) || !kind.contains("::"))
                }
                None => is_standard(rest) || rest.starts_with('['),
            });
        is_standard(&self.name)
            || in_impl
            || is_under(self.file, &CPP_OR_RUST_FOLDERS)
            || self.file.starts_with(RUST_DEPENDENCIES)
    }

    fn is_c(&self) -> bool {
        // The C library has a variant for each processor, such as `__memcpy_avx_unaligned`.
        let plain = match self.name.strip_prefix("__") {
            Some(variant) => variant.split('_').next(),
            None => self.name.split('@').next(),
        };
        begins(&self.name, &C_NAMES)
            || C_FUNCTIONS.split(' ').any(|it| plain == Some(it))
            || is_under(self.file, &C_FOLDERS)
    }

    fn is_moonbit(&self) -> bool {
        let (name, file) = (&*self.name, self.file);
        let is_core = |name: &str| begins(name, &MOONBIT_NAMES) || !name.starts_with('@');
        let implementation = name.strip_prefix("impl ").and_then(|rest| rest.split_once(" for "));
        let in_impl = implementation.is_some_and(|(interface, kind)| {
            is_core(interface) && (is_core(kind) || kind.starts_with("@$default_impl"))
        });
        let is_method = file.ends_with(".mbt")
            && name.contains("::")
            && MOONBIT_TYPES.split(' ').any(|it| name.split([':', '[', ' ']).next() == Some(it));
        let in_runtime =
            name.strip_prefix("moonbit_").is_some_and(|rest| match file.rsplit('/').next() {
                Some("") => MOONBIT_RUNTIME.split(' ').any(|it| rest.starts_with(it)),
                Some("runtime.c" | "rt.c" | "moonbit.h") => rest != "init",
                _ => false,
            });
        begins(name, &MOONBIT_NAMES) || in_impl || is_method || in_runtime
    }
}

/// Whether a source file is a part of Rakudo or NQP.
pub fn is_rakudos(file: &str) -> bool {
    begins(file, &RAKUDO_FILES)
}

/// Whether the function `symbol`, mangled or not, from the source `file`, allocates only on its
/// caller's behalf.
pub fn is_wrapper(symbol: &str, file: &str) -> bool {
    let function = SourceFunction::new(symbol, symbol, file);
    // Zig has parentheses inside its names, which are no parameters.
    let is_invoker = INVOKERS.iter().any(|it| function.name.ends_with(it));
    allocators::is_wrapper(symbol)
        || (function.name != symbol && allocators::is_wrapper(&function.name))
        || (function.is_cpp_or_rust() && !is_invoker)
        || is_under(file, &["mimalloc/src/"])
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
            "_ZNSt17_Function_handlerIFvvEZ4mainEUlvE_E9_M_invokeERKSt9_Any_data",
            "_ZN4core6Engine4loadEv",
            "<alloc::vec::Vec<u8> as app::Encode>::encode",
            "std::vector<int> app::load<int>(int)",
        ] {
            assert!(!is_wrapper(name, "src/a.rs"), "{name}");
        }
    }
}
