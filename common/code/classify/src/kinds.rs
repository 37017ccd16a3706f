//! Whose code a frame is: the user's, a library's, the kernel's, or memory management.

use profpipe_stream::{Function, FunctionId, IdMap, Location, LocationId, MappingId, Profile};

use crate::standard::{SourceFunction, is_under};
use crate::{FIRST_KERNEL_ADDRESS, MemoryClassifier, ObjectKind};

/// Where package managers put what they fetch.
const LIBRARY_FOLDERS: [&str; 6] = [
    "node_modules/",
    ".cargo/registry/",
    "usr/include/",
    ".mooncakes/",
    "go/pkg/mod/",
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
    by_mapping: IdMap<MappingId, Kind>,
}

impl Default for Kinds {
    fn default() -> Self {
        Self::new(MemoryClassifier::built_in())
    }
}

impl Kinds {
    /// `memory` says which functions are memory management.
    pub fn new(memory: MemoryClassifier) -> Self {
        Self { memory, by_function: IdMap::default(), by_mapping: IdMap::default() }
    }

    fn of_function(memory: &MemoryClassifier, profile: &Profile, function: Function) -> Kind {
        let (shown, file) = (&profile[function.shown_name()], &profile[function.file]);
        let symbol =
            Some(&profile[function.system_name]).filter(|it| !it.is_empty()).unwrap_or(shown);
        let function = SourceFunction::new(symbol, shown, file);
        if shown.ends_with("_[k]") {
            Kind::Kernel
        } else if memory.matches(shown) {
            Kind::Memory
        } else if function.is_standard() {
            Kind::Standard
        } else if function.name.starts_with("runtime.") || is_under(file, &LIBRARY_FOLDERS) {
            Kind::Library
        } else {
            Kind::Own
        }
    }

    fn of_object(&mut self, profile: &Profile, location: &Location) -> Kind {
        let of_path = || match ObjectKind::of(profile.object_of(location)) {
            kind if kind.is_kernel() => Kind::Kernel,
            ObjectKind::SystemLibrary | ObjectKind::Vdso => Kind::Standard,
            ObjectKind::Library => Kind::Library,
            _ => Kind::Own,
        };
        match location.mapping {
            _ if location.address >= FIRST_KERNEL_ADDRESS => Kind::Kernel,
            Some(mapping) => self.by_mapping.memo(mapping, of_path),
            None => Kind::Own,
        }
    }

    /// The kind of the frame at `depth` in a location, where 0 is its innermost function.
    pub fn of(&mut self, profile: &Profile, location: LocationId, depth: usize) -> Kind {
        let by_function = profile[location].lines.get(depth).map(|line| {
            self.by_function.memo(line.function, || {
                Self::of_function(&self.memory, profile, profile[line.function])
            })
        });
        match (self.of_object(profile, &profile[location]), by_function) {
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
            ("moonbit_parser_run", "", Kind::Own),
            ("moonbit_sort", "src/sort.c", Kind::Own),
            ("moonbit_println", "", Kind::Standard),
            ("read", "../sysdeps/unix/read.c", Kind::Standard),
            ("probe", "src/mysysdeps/probe.c", Kind::Own),
            ("resolve", "/home/me/rust/deps/src/lib.rs", Kind::Own),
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
            ("readFileSync", "node:fs", Kind::Standard),
            ("sort", "SETTING::src/core.c/List.pm6", Kind::Standard),
            ("_int_malloc", "", Kind::Memory),
            ("do_syscall_64_[k]", "", Kind::Kernel),
        ] {
            let mut profile = profpipe_stream::Profile::default();
            let location = profile.frame(name, file, 1);
            assert_eq!(Kinds::default().of(&profile, location, 0), kind, "{name}");
        }
    }
}
