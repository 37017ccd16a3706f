//! What the rewriter and the hooks need of the code that does the counting. There are two kinds:
//! `runtime` counts in a second memory, and `events` tells the host.

use profpipe_wasm::Additions;
use wasm_encoder::InstructionSink;
use wasm_encoder::ValType::{I32, I64};

pub const CONTEXT_EXPORT: &str = "profpipe:context";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frees {
    Ignored,
    /// The fields say which of those flags are given.
    Followed {
        peak: bool,
        temporary: bool,
    },
}

/// The indexes of the globals and functions that both kinds add to the module.
#[derive(Clone, Copy)]
pub struct Added {
    /// A global: the hash of the stack of the call that is being made.
    pub context: u32,
    /// A global: the innermost site that is not in a wrapper.
    pub leaf_site: u32,
    /// A global: 1 inside an allocator, so that the calls it makes do not count again.
    pub in_allocator: u32,
    /// `record(hash, leaf site, size) -> slot` counts an allocation.
    pub record: u32,
    /// `free_block(pointer)` counts a live block as freed, and forgets it.
    pub free_block: u32,
    pub frees: Frees,
}

impl Added {
    pub fn new(additions: &mut Additions<'_>, frees: Frees) -> Self {
        let (record_type, free_type) =
            (additions.signature(&[I64, I32, I64], &[I32]), additions.signature(&[I32], &[]));
        Self {
            context: additions.global(CONTEXT_EXPORT, I64),
            leaf_site: additions.global("profpipe:site", I32),
            in_allocator: additions.global("profpipe:nested", I32),
            record: additions.function(record_type),
            free_block: additions.function(free_type),
            frees,
        }
    }

    /// Calls `free_block` with the local `pointer` of type `ty` plus `bias`, if frees are followed.
    pub fn emit_free(
        self,
        code: &mut InstructionSink<'_>,
        pointer: u32,
        ty: wasm_encoder::ValType,
        bias: i32,
    ) {
        if self.frees == Frees::Ignored {
            return;
        }
        code.local_get(pointer);
        if ty == I64 {
            code.i32_wrap_i64();
        }
        code.i32_const(bias).i32_add().call(self.free_block);
    }
}

/// The indexes of the locals that describe an allocation.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub hash: u32,
    pub site: u32,
    pub size: u32,
    pub slot: u32,
}

pub trait Counting {
    fn added(&self) -> Added;

    /// Makes sure that the global `context` has the hash of the callers, on entry to a function.
    fn emit_find_context(&self, _code: &mut InstructionSink<'_>) {}

    /// Runs once `context` has been read, and after a call whose callee may not have read it.
    fn emit_clear_context(&self, _code: &mut InstructionSink<'_>) {}

    /// Makes the hash on the operand stack depend on the open spans too.
    fn emit_add_spans(&self, _code: &mut InstructionSink<'_>) {}

    /// Counts an allocation, and remembers its block if frees are followed. `pointer` is an `i32`
    /// local, and `scratch` an `i64` one. This is part of each hook, since a call would cost as much.
    fn emit_track_block(
        &self,
        code: &mut InstructionSink<'_>,
        locals: Allocation,
        pointer: u32,
        scratch: u32,
    );

    /// The bodies of `record` and `free_block`.
    fn bodies(&self) -> [Vec<u8>; 2];
}
