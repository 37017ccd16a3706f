//! Generates the function that takes an allocator's place. In outline:
//!
//! ```text
//! fn malloc(size) {
//!     if in_allocator { return real_malloc(size) }
//!     let (hash, site) = (context, leaf_site);
//!     in_allocator = true;  let pointer = real_malloc(size);  in_allocator = false;
//!     if pointer != 0 { count size for (hash, site), and remember the block }
//!     return pointer
//! }
//! ```

use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Catch, Function, InstructionSink, ValType};

use crate::allocators::{Param, Role};
use crate::counting::{Allocation, Counting};
use crate::runtime::at;

/// Whether an exception can leave an allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwinding {
    Possible,
    Impossible,
}

/// The function to hook.
pub struct Allocator {
    pub role: Role,
    /// What is added to the pointer that it returns.
    pub bias: i32,
    pub params: Vec<ValType>,
    pub result: ValType,
    /// The index of the memory that it writes to.
    pub memory: u32,
    /// The new index of its own code.
    pub moved_to: u32,
}

impl Allocator {
    /// Calls the real allocator with the hook's own arguments.
    fn emit_call(&self, code: &mut InstructionSink<'_>) {
        for param in 0..self.params.len() as u32 {
            code.local_get(param);
        }
        code.call(self.moved_to);
    }

    /// Pushes the requested size as an `i64`.
    fn push_size(&self, code: &mut InstructionSink<'_>) {
        let mut push = |param: Param| push_as_i64(code, param, self.params[param as usize]);
        match self.role {
            Role::Alloc { size } | Role::Realloc { size, .. } | Role::Resize { size, .. } => {
                push(size)
            }
            Role::PosixMemalign => push(2),
            Role::Calloc => {
                push(0);
                push(1);
                code.i64_mul();
            }
            Role::Free { .. } | Role::Sweep { .. } => {
                unreachable!("a function that frees gets no hook")
            }
        }
    }
}

fn push_as_i64(code: &mut InstructionSink<'_>, local: u32, ty: ValType) {
    code.local_get(local);
    if ty == I32 {
        code.i64_extend_i32_u();
    }
}

/// The body of the hook for `allocator`.
pub fn body(counting: &dyn Counting, allocator: &Allocator, unwinding: Unwinding) -> Vec<u8> {
    let added = counting.added();
    let first_local = allocator.params.len() as u32;
    let [result, hash, site, size, pointer, address, slot, scratch] =
        std::array::from_fn(|n| first_local + n as u32);
    let mut function =
        Function::new([allocator.result, I64, I32, I64, I64, I32, I32, I64].map(|ty| (1, ty)));
    let code = &mut function.instructions();

    // This comes first, since the host may find that `in_allocator` is left from a failed call.
    counting.emit_find_context(code);

    // A call that the allocator makes itself, as when calloc calls malloc, does not count.
    code.global_get(added.in_allocator).if_(BlockType::Empty);
    allocator.emit_call(code);
    code.return_().end();

    // Save the globals, which the allocator's own calls overwrite.
    counting.emit_add_spans(code.global_get(added.context));
    code.local_set(hash);
    code.global_get(added.leaf_site).local_set(site);

    code.i32_const(1).global_set(added.in_allocator);
    if unwinding == Unwinding::Possible {
        // try { result = call } catch (exception) { in_allocator = false; throw exception }
        code.block(BlockType::Empty).block(BlockType::Result(ValType::EXNREF));
        code.try_table(BlockType::Empty, [Catch::AllRef { label: 0 }]);
        allocator.emit_call(code);
        code.local_set(result).end().br(1).end();
        code.i32_const(0).global_set(added.in_allocator).throw_ref().end();
    } else {
        allocator.emit_call(code);
        code.local_set(result);
    }
    code.i32_const(0).global_set(added.in_allocator);

    // Each `br_if(0)` in this block leaves it, because there is nothing to count.
    code.block(BlockType::Empty);
    allocator.push_size(code);
    code.local_set(size);
    push_as_i64(code, result, allocator.result);
    if allocator.role == Role::PosixMemalign {
        // The result is an error number, and the first parameter points to the new pointer.
        code.i64_const(0).i64_ne().br_if(0);
        code.local_get(0).i64_load32_u(at(allocator.memory, 0));
    }
    if let Role::Resize { pointer: old, .. } = allocator.role {
        // Only the lowest bit of a boolean is defined.
        code.i64_const(1).i64_and().i64_eqz().br_if(0);
        push_as_i64(code, old, allocator.params[old as usize]);
    }
    code.local_set(pointer);
    if let Role::Realloc { pointer: old, .. } | Role::Resize { pointer: old, .. } = allocator.role {
        // The old block is freed, unless the call failed: pointer == 0 && size != 0.
        code.local_get(pointer).i64_eqz();
        code.local_get(size).i64_const(0).i64_ne().i32_and().br_if(0);
        added.emit_free(code, old, allocator.params[old as usize], 0);
    }
    code.local_get(pointer).i64_eqz().br_if(0);
    code.local_get(pointer).i32_wrap_i64().i32_const(allocator.bias).i32_add().local_set(address);
    counting.emit_track_block(code, Allocation { hash, site, size, slot }, address, scratch);
    code.end();

    code.local_get(result).end();
    function.into_raw_body()
}
