//! Whose code a frame is: the user's, a library's, the kernel's, or memory management.

use profpipe_demangle::{Demangler, Language, Signatures, shorten};
use profpipe_stream::{Function, FunctionId, IdMap, Location, LocationId, Profile};

use crate::MemoryClassifier;

/// The kernel has the upper half of the addresses.
const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

/// How the file names of the C and C++ libraries begin.
const STANDARD_OBJECTS: &str = "libc.so libc-2. libm.so libm-2. libpthread libdl librt. ld-linux ld-musl ld-2. libgcc_s \
    libstdc++ libc++ libstd- libsystem_ [vdso]";
/// How the names of standard functions begin, for where the object and the file do not tell.
const STANDARD_NAMES: &str = "std:: __gnu_cxx:: __cxxabiv1:: __cxa_ _Unwind_ __libc_ __GI_ _IO_ _dl_ \
    __vfprintf __rust_ __rustc:: @moonbitlang/core/ moonbit. tlsf/";
/// In C++, these are a program's own namespaces.
const RUST_CRATES: [&str; 3] = ["core::", "alloc::", "hashbrown::"];
/// Functions of C that a static program has in itself, and MoonBit's types that have no package.
const C_FUNCTIONS: &str = "memcpy memmove memset memcmp memchr strlen strcmp strncmp strcpy strncpy strchr strrchr \
    strstr strdup strtol strtod qsort qsort_r printf fprintf sprintf snprintf vfprintf puts fputs fwrite fread";
const MOONBIT_TYPES: &str = "Int Int16 Int64 UInt UInt16 UInt64 Double Float Bool Char Byte Bytes String Unit FixedArray Option";
const STANDARD_FOLDERS: [&str; 8] = [
    "/library/core/src/",
    "/library/alloc/src/",
    "/library/std/src/",
    "/rust/deps/",
    "/include/c++/",
    "sysdeps/",
    "libc-top-half/",
    "libc-bottom-half/",
];
const LIBRARY_FOLDERS: [&str; 7] = [
    "node_modules/",
    "node:",
    "/.cargo/registry/",
    "/usr/include/",
    "/.mooncakes/",
    "/go/pkg/mod/",
    "site-packages/",
];

/// Whose code it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The program's own.
    Own,
    /// A package or a shared library.
    Library,
    /// The standard library of C, C++, Rust or MoonBit.
    Standard,
    /// The kernel's.
    Kernel,
    /// An allocator or a collector.
    Memory,
}

/// Tells the kind of each frame.
pub struct Kinds {
    memory: MemoryClassifier,
    by_function: IdMap<FunctionId, Kind>,
}

impl Default for Kinds {
    fn default() -> Self {
        Self::new(MemoryClassifier::built_in())
    }
}

fn is_standard(name: &str, file: &str, is_rust: bool) -> bool {
    let begins = |name: &str| {
        STANDARD_NAMES.split_whitespace().any(|prefix| name.starts_with(prefix))
            || (is_rust && RUST_CRATES.iter().any(|prefix| name.starts_with(prefix)))
    };
    let is_builtin = |name: &str| {
        MOONBIT_TYPES.split(' ').any(|it| name.split([':', '[', ' ']).next() == Some(it))
    };
    // `<T as core::X>::f` is the library's, and `<app::T as core::X>::f` is not.
    let in_rust_impl = name.strip_prefix('<').is_some_and(|rest| match rest.split_once(" as ") {
        Some((kind, interface)) => {
            begins(interface)
                && (begins(kind.trim_start_matches(['&', '[']).trim_start_matches("mut "))
                    || !kind.contains("::"))
        }
        None => begins(rest) || rest.starts_with('['),
    });
    let in_moonbit_impl = name
        .strip_prefix("impl ")
        .and_then(|rest| rest.split_once(" for "))
        .is_some_and(|(interface, kind)| {
            let is_core = |name: &str| begins(name) || !name.starts_with('@');
            is_core(interface) && (is_core(kind) || kind.starts_with("@$default_impl"))
        });
    let is_moonbit_method = file.ends_with(".mbt") && name.contains("::") && is_builtin(name);
    let in_moonbit_runtime = name.starts_with("moonbit_")
        && name != "moonbit_init"
        && (file.is_empty()
            || ["runtime.c", "rt.c", "moonbit.h"].iter().any(|it| file.ends_with(it)));
    // The C library has a variant for each processor, such as `__memcpy_avx_unaligned`.
    let c_name =
        name.strip_prefix("__").map_or(name.split('@').next(), |rest| rest.split('_').next());
    begins(name)
        || in_moonbit_runtime
        || in_rust_impl
        || in_moonbit_impl
        || is_moonbit_method
        || C_FUNCTIONS.split_whitespace().any(|it| c_name == Some(it))
        || STANDARD_FOLDERS.iter().any(|folder| file.contains(folder))
}

impl Kinds {
    /// `memory` says which functions are memory management.
    pub fn new(memory: MemoryClassifier) -> Self {
        Self { memory, by_function: IdMap::default() }
    }

    fn of_function(memory: &MemoryClassifier, profile: &Profile, function: Function) -> Kind {
        let (shown, file) = (&profile[function.shown_name()], &profile[function.file]);
        let symbol =
            Some(&profile[function.system_name]).filter(|it| !it.is_empty()).unwrap_or(shown);
        let in_language = |only| {
            Demangler { only, signatures: Signatures::Drop, ..Demangler::default() }.name(symbol)
        };
        let is_cpp = symbol.starts_with("_Z") && in_language(Some(Language::Rust)).is_none();
        let is_rust = !is_cpp && (file.is_empty() || file.ends_with(".rs"));
        let name = &in_language(None).unwrap_or_else(|| shorten(shown));
        if shown.ends_with("_[k]") {
            Kind::Kernel
        } else if memory.matches(shown) {
            Kind::Memory
        } else if is_standard(name, file, is_rust) {
            Kind::Standard
        } else if name.starts_with("runtime.") || LIBRARY_FOLDERS.iter().any(|it| file.contains(it))
        {
            Kind::Library
        } else {
            Kind::Own
        }
    }

    fn of_object(profile: &Profile, location: &Location) -> Kind {
        let object = profile.object_of(location).rsplit('/').next().unwrap_or("");
        if location.address >= FIRST_KERNEL_ADDRESS
            || object.starts_with("[kernel")
            || object.contains(".ko")
        {
            Kind::Kernel
        } else if STANDARD_OBJECTS.split_whitespace().any(|prefix| object.starts_with(prefix)) {
            Kind::Standard
        } else if [".so", ".dylib", ".dll"].iter().any(|suffix| object.contains(suffix)) {
            Kind::Library
        } else {
            Kind::Own
        }
    }

    /// The kind of the frame at `depth` in a location, where 0 is its innermost function.
    pub fn of(&mut self, profile: &Profile, location: LocationId, depth: usize) -> Kind {
        let by_function = profile[location].lines.get(depth).map(|line| {
            self.by_function.memo(line.function, || {
                Self::of_function(&self.memory, profile, profile[line.function])
            })
        });
        match (Self::of_object(profile, &profile[location]), by_function) {
            (Kind::Kernel, _) => Kind::Kernel,
            (Kind::Standard, Some(Kind::Own | Kind::Library)) => Kind::Standard,
            (of_object, Some(Kind::Own) | None) => of_object,
            (_, Some(kind)) => kind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind, Kinds};

    #[test]
    fn a_frame_is_known_by_its_name_and_its_file() {
        for (name, file, kind) in [
            ("_ZNSt6vectorIiSaIiEE7reserveEm", "", Kind::Standard),
            ("_ZN4core6Engine4loadEv", "", Kind::Own),
            ("core::Engine::load", "engine.cc", Kind::Own),
            ("<T as alloc::string::ToString>::to_string", "", Kind::Standard),
            ("<app::T as core::clone::Clone>::clone", "", Kind::Own),
            ("push_back", "/usr/include/c++/12/bits/stl_vector.h", Kind::Standard),
            ("@moonbitlang/core/builtin.Array::push", "", Kind::Standard),
            ("impl Show for @app.Point with output", "", Kind::Own),
            ("memcpy@plt", "", Kind::Standard),
            ("__memcpy_avx_unaligned", "", Kind::Standard),
            ("__stream_read", "src/io.c", Kind::Own),
            ("moonbit_parser_run", "src/p.c", Kind::Own),
            ("app::run", "/home/me/library/core/run.rs", Kind::Own),
            ("<alloc::vec::Vec<u8> as app::Encode>::encode", "", Kind::Own),
            ("impl @app.Enc for @moonbitlang/core/builtin.Array with enc", "", Kind::Own),
            (
                "impl @moonbitlang/core/builtin.Hash for @$default_impl[String] with hash",
                "",
                Kind::Standard,
            ),
            ("std::vector<int> app::load<int>(int)", "", Kind::Own),
            ("void std::sort<int*>(int*, int*)", "", Kind::Standard),
            ("strength", "", Kind::Own),
            ("parse", "/a/node_modules/b/c.js", Kind::Library),
            ("_int_malloc", "", Kind::Memory),
            ("do_syscall_64_[k]", "", Kind::Kernel),
        ] {
            let mut profile = profpipe_stream::Profile::default();
            let location = profile.frame(name, file, 1);
            assert_eq!(Kinds::default().of(&profile, location, 0), kind, "{name}");
        }
    }
}
