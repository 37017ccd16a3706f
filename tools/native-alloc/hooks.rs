//! Chooses the functions of an executable or a library that are hooked by patching.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use profpipe_classify::allocators::{self, native_entry_point, native_family};
use profpipe_demangle::{Demangler, Signatures};
use profpipe_heap::FunctionArg;
use profpipe_preload::shared::{PATH_VARIABLE, Signature, option};
use profpipe_symbols::Binary;

use super::jemalloc::{self, Jemalloc};

/// An empty function that the loader calls for debuggers, whenever it has mapped new libraries and
/// none of their code has run yet.
const LOADER_BREAKPOINT: &str = "_dl_debug_state";

/// Allocators, each with a text that its code has even without symbols.
const ALLOCATOR_TEXTS: [(&str, &[u8]); 3] = [
    ("jemalloc", jemalloc::MESSAGE_PREFIX),
    ("mimalloc", b"mimalloc: "),
    ("tcmalloc", b"TCMALLOC_RELEASE_RATE"),
];

/// What the user has asked for.
#[derive(Clone, Default)]
pub struct Wanted {
    /// The bits of [`option`].
    pub options: u32,
    /// The functions of `--alloc-fn` and `--free-fn`.
    pub named: Vec<(FunctionArg, Signature)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Executable,
    /// Its `libc.so`, or its loader.
    Glibc,
    Musl,
    OtherLibrary,
}

pub struct EntryPoint {
    pub name: String,
    pub signature: Signature,
    /// The parameter that the signature speaks of, if it does.
    pub param: u64,
    pub size: u64,
    pub bytes_to_next_function: u64,
}

/// The functions to hook in one object.
pub struct Hooks {
    pub kind: ObjectKind,
    /// By the linker's address, so that aliases are patched once.
    pub entry_points: BTreeMap<u64, EntryPoint>,
    /// The indexes in [`Wanted::named`] of the functions that were found.
    pub found: BTreeSet<usize>,
    /// The compiler's copies of those functions, whose parameters may differ.
    pub copies: Vec<String>,
    /// It is only looked for with `--leaks`.
    pub jemalloc: Option<Jemalloc>,
    /// The name of an allocator that is in the object, and of which no entry point was found.
    pub hidden_allocator: Option<&'static str>,
    /// Whether it is or holds the runtime of a sanitizer that has an allocator.
    pub has_sanitizer: bool,
}

/// Whether `text` is among the constants of an object.
pub fn has_text(binary: &Binary, text: &[u8]) -> bool {
    let file = binary.parsed();
    let data = file.section_by_name(".rodata").and_then(|section| section.data().ok());
    data.is_some_and(|data| memchr::memmem::find(data, text).is_some())
}

/// Splits `mi_malloc` into `mi_` and `malloc`.
fn family_and_verb(name: &str) -> (&'static str, &str) {
    let family = native_family(name).unwrap_or("");
    (family, &name[family.len()..])
}

/// The signature of the allocator function with this symbol, or `None` if it is not one.
fn allocator_signature(name: &str) -> Option<Signature> {
    use allocators::Signature as Listed;
    Some(match native_entry_point(name)? {
        Listed::Malloc => Signature::Malloc,
        Listed::Aligned => Signature::Aligned,
        Listed::Calloc => Signature::Calloc,
        Listed::Realloc => Signature::Realloc,
        Listed::ReallocArray => Signature::ReallocArray,
        Listed::ResizeInPlace => Signature::ResizeInPlace,
        Listed::HeapCalloc => Signature::HeapCalloc,
        Listed::HeapRealloc => Signature::HeapRealloc,
        Listed::HeapReallocArray => Signature::HeapReallocArray,
        Listed::PosixMemalign => Signature::PosixMemalign,
        Listed::Strdup => Signature::Strdup,
        Listed::Free => Signature::Free,
        Listed::BulkFree => Signature::BulkFree,
        Listed::UsableSize => Signature::UsableSize,
        Listed::RustRealloc => return None,
    })
}

impl ObjectKind {
    /// The signature and the parameter of a hooked function that does not allocate.
    fn event(self, name: &str) -> Option<(Signature, u64)> {
        Some(match (self, name) {
            _ if name.ends_with(jemalloc::MAP_FUNCTION) => (Signature::AllocatorMap, 0),
            (Self::Executable | Self::OtherLibrary, _) => return None,
            // `fexecve` has no path, and is named by none.
            (_, "execve" | "fexecve") => (Signature::Exec, 2),
            (_, "execveat") => (Signature::Exec, 3),
            (_, "exit") => (Signature::Exit, 0),
            (_, "_exit" | "_Exit") => (Signature::Terminate, 0),
            (_, "mmap") => (Signature::Map, 0),
            (Self::Glibc, "munmap") => (Signature::Unmap, 0),
            (Self::Glibc, "madvise" | "posix_madvise") => (Signature::Advise, 0),
            (Self::Glibc, "brk") => (Signature::Break, 0),
            (Self::Glibc, "pthread_attr_setstack") => (Signature::GiveStack, 0),
            (Self::Glibc, LOADER_BREAKPOINT) => (Signature::LibrariesChanged, 0),
            _ => return None,
        })
    }

    /// Whether some calls of such an object's allocator function would be missed without a patch.
    fn needs_patch(self, signature: Signature) -> bool {
        match self {
            // It has no `RTLD_DEEPBIND`, so preloading reaches all of its allocator.
            Self::Musl => false,
            // It builds these on `malloc` and `realloc`.
            Self::Glibc => !matches!(signature, Signature::Strdup | Signature::ReallocArray),
            Self::Executable | Self::OtherLibrary => true,
        }
    }
}

impl Wanted {
    fn needs(&self, signature: Signature) -> bool {
        use Signature::*;
        match signature {
            Free | UserFree | BulkFree => self.options & option::FOLLOW_FREES != 0,
            Terminate => self.options & option::PEAK != 0,
            Exit | Map | Unmap | Advise | Break | GiveStack | AllocatorMap | UsableSize => {
                self.options & option::LEAKS != 0
            }
            _ => true,
        }
    }

    /// The index of the user's function that has this symbol. The user may write it mangled, or
    /// readable with or without its parameters.
    fn position(&self, symbol: &str) -> Option<usize> {
        let is_readable_name = |wanted: &str| {
            // Demangling every symbol would be slow, and most lack the words of the name.
            let path = wanted.split('(').next().unwrap_or(wanted);
            let first_word = path.split(|c: char| !c.is_alphanumeric()).find(|word| word.len() > 3);
            let without_parameters =
                Demangler { signatures: Signatures::Drop, ..Demangler::default() };
            first_word.is_none_or(|word| symbol.contains(word) || word == "operator")
                && [Demangler::default(), without_parameters]
                    .iter()
                    .any(|demangler| demangler.name(symbol).as_deref() == Some(wanted))
        };
        (self.named.iter()).position(|(arg, _)| arg.name == symbol || is_readable_name(&arg.name))
    }
}

impl Hooks {
    pub fn find(path: &Path, binary: &Binary, is_executable: bool, wanted: &Wanted) -> Self {
        let file = binary.parsed();
        let functions: Vec<(&str, u64, u64)> = (file.symbols().chain(file.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
            .filter_map(|symbol| Some((symbol.name().ok()?, symbol.address(), symbol.size())))
            .collect();
        // An `operator new`, a `strdup` or an `mi_free` is an allocator's only beside its `malloc`.
        let families: BTreeSet<&str> = (functions.iter().map(|(name, ..)| family_and_verb(name)))
            .filter(|(_, verb)| matches!(*verb, "malloc" | "mallocx"))
            .map(|(family, _)| family)
            .collect();
        let is_allocators = |name: &str| match family_and_verb(name) {
            ("", _) => !families.is_empty(),
            (family, _) => families.contains(family),
        };
        let defines = |symbol: &str| functions.iter().any(|&(name, ..)| name == symbol);
        // The loader is the executable if the user has started the program through it.
        let kind = if defines("__dls3") {
            ObjectKind::Musl
        } else if defines("gnu_get_libc_version") || defines(LOADER_BREAKPOINT) {
            ObjectKind::Glibc
        } else if is_executable {
            ObjectKind::Executable
        } else {
            ObjectKind::OtherLibrary
        };

        let mut hooks = Self {
            kind,
            entry_points: Default::default(),
            found: Default::default(),
            copies: Default::default(),
            jemalloc: None,
            hidden_allocator: None,
            has_sanitizer: defines("__sanitizer_get_allocated_size"),
        };
        for &(name, address, size) in &functions {
            let role = hooks.named_role(name, wanted).or_else(|| kind.event(name)).or_else(|| {
                let signature = is_allocators(name).then(|| allocator_signature(name))??;
                kind.needs_patch(signature).then_some((signature, 0))
            });
            if let Some((signature, param)) = role.filter(|role| wanted.needs(role.0)) {
                let (name, bytes_to_next_function) = (name.to_owned(), u64::MAX);
                let entry = EntryPoint { name, signature, param, size, bytes_to_next_function };
                hooks.entry_points.entry(address).or_insert(entry);
            }
        }
        for &(_, next, _) in &functions {
            if let Some((address, entry)) = hooks.entry_points.range_mut(..next).next_back() {
                entry.bytes_to_next_function = entry.bytes_to_next_function.min(next - address);
            }
        }
        // CPython has a copy of mimalloc that it does not use by default.
        let may_hide = families.is_empty() && hooks.found.is_empty() && !defines("PyMem_Malloc");
        if may_hide && (is_executable || wanted.options & option::PEAK != 0) {
            let found = ALLOCATOR_TEXTS.iter().find(|(_, text)| has_text(binary, text));
            // A recorder that runs inside another has these very texts.
            let is_recorder = || has_text(binary, PATH_VARIABLE.as_bytes());
            hooks.hidden_allocator = found.filter(|_| !is_recorder()).map(|&(name, _)| name);
        }
        if wanted.needs(Signature::AllocatorMap) {
            hooks.jemalloc = Jemalloc::find(path, binary, &hooks);
        }
        hooks
    }

    /// The signature and the parameter of `symbol`, if the user has named it.
    fn named_role(&mut self, symbol: &str, wanted: &Wanted) -> Option<(Signature, u64)> {
        let (name, suffix) = symbol.split_once('.').unwrap_or((symbol, ""));
        let index = wanted.position(name)?;
        // Link-time optimization only renames a function. Other suffixes mark parts and copies.
        if suffix.is_empty() || suffix.starts_with("llvm.") || suffix.starts_with("lto_priv.") {
            self.found.insert(index);
            let (arg, signature) = &wanted.named[index];
            return Some((*signature, arg.param.into()));
        }
        if !suffix.contains("cold") {
            self.copies.push(symbol.to_owned());
        }
        None
    }
}
