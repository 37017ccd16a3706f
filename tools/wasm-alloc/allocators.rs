//! Finds the functions that allocate and free linear memory, by name.

use std::collections::BTreeMap;

use profpipe_analysis::allocators::{Signature, wasm_entry_point};
use profpipe_demangle::Demangler;
use profpipe_heap::FunctionArg;
use profpipe_io::{Error, warn};
use profpipe_stream::Id;
use profpipe_wasm::{FuncIndex, Guest, Symbols};
use wasmparser::{FuncType, ValType};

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
    /// `(pointer, ..)`.
    Realloc {
        size: Param,
    },
    /// `(out, alignment, size)`, which returns 0 and stores the pointer.
    PosixMemalign,
    Free {
        pointer: Param,
    },
}

impl Role {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Free { .. })
    }
}

/// The role of a well-known name, and how many parameters it has.
fn well_known_role(name: &str) -> Option<(Role, usize)> {
    let (signature, params) = wasm_entry_point(name)?;
    let role = match signature {
        Signature::Malloc => Role::Alloc { size: 0 },
        Signature::Aligned => Role::Alloc { size: 1 },
        Signature::Calloc => Role::Calloc,
        Signature::Realloc => Role::Realloc { size: 1 },
        Signature::RustRealloc => Role::Realloc { size: 3 },
        Signature::PosixMemalign => Role::PosixMemalign,
        Signature::Free => Role::Free { pointer: 0 },
        Signature::ReallocArray
        | Signature::Strdup
        | Signature::ResizeInPlace
        | Signature::HeapCalloc
        | Signature::HeapRealloc
        | Signature::BulkFree
        | Signature::UsableSize => return None,
    };
    Some((role, params))
}

pub fn signature(guest: &Guest, function: FuncIndex) -> &FuncType {
    guest.types[guest.types.as_ref().core_function_at(function.index() as u32)].unwrap_func()
}

fn is_integer(ty: &ValType) -> bool {
    matches!(ty, ValType::I32 | ValType::I64)
}

fn returns_pointer(ty: &FuncType) -> bool {
    matches!(ty.results(), [result] if is_integer(result))
}

/// The functions that allocate or free, with the role of each.
pub struct Allocators(pub BTreeMap<FuncIndex, Role>);

impl Allocators {
    /// Finds the well-known allocators, and those that the user has named.
    pub fn find(
        guest: &Guest,
        alloc: &[FunctionArg],
        free: &[FunctionArg],
    ) -> profpipe_io::Result<Self> {
        let names: Vec<(FuncIndex, &str, Option<String>)> = (guest.defined())
            .filter_map(|function| {
                guest.name(function).map(|name| (function, name, Demangler::default().name(name)))
            })
            .collect();
        let has_memory = guest.types.as_ref().memory_count() > 0;
        let mut roles = BTreeMap::new();
        for (function, name, readable) in &names {
            let Some((role, params)) = well_known_role(readable.as_deref().unwrap_or(name)) else {
                continue;
            };
            let ty = signature(guest, *function);
            // A function with another signature only shares the name.
            if (role.is_free() || returns_pointer(ty))
                && ty.params().len() == params
                && ty.params().iter().all(is_integer)
                && (has_memory || role != Role::PosixMemalign)
            {
                roles.insert(*function, role);
            }
        }

        let allocs = alloc.iter().map(|named| (named, Role::Alloc { size: named.param }));
        let frees = free.iter().map(|named| (named, Role::Free { pointer: named.param }));
        for (FunctionArg { name: wanted, param }, role) in allocs.chain(frees) {
            let mut found = names
                .iter()
                .filter(|(_, name, readable)| name == wanted || readable.as_ref() == Some(wanted))
                .peekable();
            if found.peek().is_none() {
                let hint = if guest.is_stripped() {
                    Symbols::KEEP_NAMES
                } else {
                    "wasm-sample shows how names are spelled"
                };
                return Err(Error::new(format!("it has no function {wanted}")).remedy(hint));
            }
            for &(function, ..) in found {
                let ty = signature(guest, function);
                if !ty.params().get(*param as usize).is_some_and(is_integer) {
                    return Err(Error::new(format!("{wanted} has no integer parameter {param}"))
                        .remedy("write it as NAME:N"));
                }
                if !role.is_free() && !returns_pointer(ty) {
                    return Err(Error::new(format!("{wanted} does not return a pointer")));
                }
                roles.insert(function, role);
            }
        }
        Ok(Self(roles))
    }

    /// Whether no function allocates.
    pub fn is_empty(&self) -> bool {
        self.0.values().all(|role| role.is_free())
    }

    /// Whether there are any blocks of linear memory to follow.
    pub fn can_follow_frees(&self, guest: &Guest) -> profpipe_io::Result<bool> {
        let types = guest.types.as_ref();
        if types.memory_count() > 0 && types.memory_at(0).memory64 {
            return Err(Error::new(
                "--retained does not support 64-bit memories, nor do --peak and --temporary",
            ));
        }
        if !self.is_empty() && !self.0.values().any(|role| role.is_free()) {
            warn(
                "no function that frees was found, so everything counts as retained; see --free-fn",
            );
        }
        Ok(!self.is_empty())
    }

    /// The error for a module in which nothing allocates.
    pub fn none_found(guest: &Guest) -> Error {
        if guest.is_stripped() {
            Error::new("it is stripped, so its allocator cannot be found by name")
                .remedy(Symbols::KEEP_NAMES)
        } else {
            Error::new("no allocator was found in it")
                .remedy("name it with --alloc-fn and --free-fn")
        }
    }
}
