//! Finds the functions that allocate and free linear memory, by name. `discovery` finds those
//! that have none.

use std::collections::BTreeMap;

use profpipe_classify::allocators::{AssemblyScript, Signature, Zig, wasm_entry_point};
use profpipe_demangle::Demangler;
use profpipe_heap::FunctionArg;
use profpipe_io::Error;
use profpipe_wasm::{FuncIndex, Guest, Language};
use wasmparser::{FuncType, ValType};

use crate::discovery::CallGraph;

/// The index of a parameter, from 0.
pub type Param = u32;

/// What a function does with its parameters. An allocator returns the pointer, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Alloc {
        size: Param,
    },
    /// `(count, size)`.
    Calloc,
    Realloc {
        pointer: Param,
        size: Param,
    },
    /// It returns whether the block has got the new size.
    Resize {
        pointer: Param,
        size: Param,
    },
    /// `(out, alignment, size)`, which returns 0 and stores the pointer.
    PosixMemalign,
    Free {
        pointer: Param,
    },
    /// It frees for a collector, which runs inside the allocator.
    Sweep {
        pointer: Param,
    },
}

impl Role {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Free { .. } | Self::Sweep { .. })
    }
}

/// The role of a well-known name, and how many parameters it has.
fn well_known_role(name: &str) -> Option<(Role, usize)> {
    let (signature, params) = wasm_entry_point(name)?;
    let role = match signature {
        Signature::Malloc => Role::Alloc { size: 0 },
        Signature::Aligned => Role::Alloc { size: 1 },
        Signature::Calloc => Role::Calloc,
        Signature::Realloc => Role::Realloc { pointer: 0, size: 1 },
        Signature::RustRealloc => Role::Realloc { pointer: 0, size: 3 },
        Signature::PosixMemalign => Role::PosixMemalign,
        Signature::Free => Role::Free { pointer: 0 },
        Signature::ReallocArray
        | Signature::Strdup
        | Signature::ResizeInPlace
        | Signature::HeapCalloc
        | Signature::HeapRealloc
        | Signature::BulkFree
        | Signature::HeapReallocArray
        | Signature::UsableSize => return None,
    };
    Some((role, params))
}

/// A debug build has one more parameter in front, so these count from the last. Where the optimizer
/// has dropped those that are unused, the pointer or the size is the first of the few that are left.
fn zig_role(method: Zig, params: Param) -> Option<Role> {
    Some(match (method, params) {
        (Zig::Alloc, 4 | 5) => Role::Alloc { size: params - 3 },
        (Zig::Alloc, 1 | 2) => Role::Alloc { size: 0 },
        (Zig::Free, 5 | 6) => Role::Free { pointer: params - 4 },
        (Zig::Free, 1..=3) => Role::Free { pointer: 0 },
        (Zig::Resize, 6 | 7) => Role::Resize { pointer: params - 5, size: params - 2 },
        (Zig::Remap, 6 | 7) => Role::Realloc { pointer: params - 5, size: params - 2 },
        _ => return None,
    })
}

/// A block is known by the address that `__alloc` would give for it.
fn assemblyscript_entry(function: AssemblyScript, params: Param) -> Option<EntryPoint> {
    const BLOCK_HEADER: i32 = 4;
    const OBJECT_HEADER: i32 = 16;
    let (role, bias) = match (function, params) {
        (AssemblyScript::New, 2) => (Role::Alloc { size: 0 }, -OBJECT_HEADER),
        (AssemblyScript::Alloc, 1) => (Role::Alloc { size: 0 }, 0),
        (AssemblyScript::Realloc, 2) => (Role::Realloc { pointer: 0, size: 1 }, 0),
        (AssemblyScript::AllocateBlock, 2) => (Role::Alloc { size: 1 }, BLOCK_HEADER),
        (AssemblyScript::InsertBlock, 2) => (Role::Sweep { pointer: 1 }, BLOCK_HEADER),
        _ => return None,
    };
    Some(EntryPoint { role, bias })
}

/// The entry point that a function with this readable name and this type is.
fn known_entry(name: &str, ty: &FuncType) -> Option<EntryPoint> {
    let params = ty.params().len();
    // A function with another signature only shares the name.
    let of_c = well_known_role(name).filter(|&(_, count)| count == params).map(|(role, _)| role);
    let entry = (of_c.or_else(|| zig_role(Zig::of(name)?, params as Param)).map(EntryPoint::from))
        .or_else(|| assemblyscript_entry(AssemblyScript::of(name)?, params as Param))?;
    ((entry.role.is_free() || returns_pointer(ty)) && ty.params().iter().all(is_integer))
        .then_some(entry)
}

fn is_integer(ty: &ValType) -> bool {
    matches!(ty, ValType::I32 | ValType::I64)
}

fn returns_pointer(ty: &FuncType) -> bool {
    matches!(ty.results(), [result] if is_integer(result))
}

#[derive(Clone, Copy)]
pub struct EntryPoint {
    pub role: Role,
    /// What is added to the pointer that it returns or frees, so that all agree on a block's address.
    pub bias: i32,
}

impl From<Role> for EntryPoint {
    fn from(role: Role) -> Self {
        Self { role, bias: 0 }
    }
}

/// The functions of a module that allocate or free.
pub struct Allocators {
    pub entries: BTreeMap<FuncIndex, EntryPoint>,
    /// The functions that the user has named, and that it does not have.
    pub missing: Vec<String>,
    /// Whether the module grows its memory, as far as that had to be looked into.
    pub has_heap: bool,
    /// Whether it has a way to change a block's size that is not followed.
    pub resizes_unseen: bool,
}

impl Allocators {
    /// Finds the well-known allocators, and those that the user has named.
    pub fn find(
        guest: &Guest,
        alloc: &[FunctionArg],
        free: &[FunctionArg],
    ) -> profpipe_io::Result<Self> {
        let names: Vec<(FuncIndex, String, Option<String>)> = (guest.defined())
            .map(|function| {
                let name = guest.label(function);
                let readable = Demangler::default().name(&name);
                (function, name, readable)
            })
            .collect();
        let has_memory = guest.types.as_ref().memory_count() > 0;
        let (mut entries, mut missing) = (BTreeMap::new(), Vec::new());
        for (function, name, readable) in &names {
            let entry = known_entry(readable.as_ref().unwrap_or(name), guest.signature(*function));
            entries.extend(
                entry
                    .filter(|it| has_memory || it.role != Role::PosixMemalign)
                    .map(|it| (*function, it)),
            );
        }

        let allocs = alloc.iter().map(|named| (named, Role::Alloc { size: named.param }));
        let frees = free.iter().map(|named| (named, Role::Free { pointer: named.param }));
        for (FunctionArg { name: wanted, param }, role) in allocs.chain(frees) {
            let mut found = names
                .iter()
                .filter(|(function, name, readable)| {
                    [Some(&**name), readable.as_deref(), guest.short_name(*function)]
                        .contains(&Some(wanted))
                })
                .peekable();
            missing.extend(found.peek().is_none().then(|| wanted.clone()));
            for &(function, ..) in found {
                let ty = guest.signature(function);
                if guest.language() == Language::Go {
                    return Err(Self::none_found(Some(guest)));
                }
                if !ty.params().get(*param as usize).is_some_and(is_integer) {
                    return Err(Error::new(format!("{wanted} has no integer parameter {param}"))
                        .remedy("write it as NAME:N"));
                }
                if !role.is_free() && !returns_pointer(ty) {
                    return Err(Error::new(format!("{wanted} does not return a pointer")));
                }
                entries.insert(function, role.into());
            }
        }
        let mut found = Self { entries, missing, has_heap: false, resizes_unseen: false };
        let is_nameless = guest.defined().any(|function| guest.name(function).is_none());
        if has_memory && (is_nameless || found.is_empty()) {
            let graph = CallGraph::new(guest).map_err(Guest::invalid)?;
            found.has_heap = graph.has_heap();
            found.resizes_unseen = is_nameless
                && guest.language() != Language::Go
                && graph.discover(&mut found.entries);
        }
        Ok(found)
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.entries.values().map(|entry| entry.role)
    }

    /// Whether no function allocates.
    pub fn is_empty(&self) -> bool {
        self.roles().all(Role::is_free)
    }

    /// The error for a function that the user has named, and no module has. `guest` is the largest.
    pub fn not_found(name: &str, guest: Option<&Guest>) -> Error {
        let stripped = guest.filter(|guest| guest.is_stripped());
        Error::new(format!("it has no function {name}")).remedy(
            stripped.map_or("wasm-sample shows how names are spelled", |it| {
                it.language().how_to_keep_names()
            }),
        )
    }

    /// The error for a program in which nothing allocates.
    pub fn none_found(guest: Option<&Guest>) -> Error {
        match guest.map(|guest| (guest.language(), guest.is_stripped())) {
            Some((Language::Go, _)) => Error::new("Go's allocations cannot be counted here, since Go passes arguments and keeps callers on a stack of its own")
                .remedy("write a heap profile with Go's runtime/pprof, and read that with pprof-top"),
            Some((language, true)) => Error::new("it is stripped, and its allocator is of no kind that can be recognized")
                .remedy(format!("{}; or give --alloc-fn and --free-fn the names under which it exports malloc and free", language.how_to_keep_names())),
            _ => Error::new("no allocator was found in it")
                .remedy("name it with --alloc-fn and --free-fn; if the optimizer has inlined it, record a debug build"),
        }
    }
}
