//! The three functions that are added to the guest, and the layout of the memories that they use.
//!
//! The memory of the counters has a *slot* for each distinct stack:
//!
//! ```text
//! 0            a hash table of slots, by the hash of the stack, with linear probing
//! FULL_FLAG    a word that the host sets when it takes no more stacks
//! SITE_SLOTS   a slot for each site, which new stacks share from then on
//!
//! a slot:      0: the hash    16: objects, bytes allocated    32: objects, bytes freed
//! ```
//!
//! To follow frees there is also a *shadow* memory, as large as the guest's could ever be. At the
//! address of each live block it has 8 bytes: the address of the block's `FREED` counters, and its
//! size. Only the pages that are touched cost anything. A block that is not aligned to 8 bytes
//! could overlap its neighbour there, so the host remembers it instead.

use profpipe_wasm::Additions;
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Function, InstructionSink, MemArg, ValType};

use crate::allocators::Param;

const TABLE_BITS: u32 = 18;
const TABLE_BYTES: u32 = SLOT_BYTES << TABLE_BITS;
/// The table is never more than half full.
pub const MAX_STACKS: usize = 1 << (TABLE_BITS - 1);
pub const FULL_FLAG: u32 = TABLE_BYTES;
pub const SITE_SLOTS: u32 = FULL_FLAG + SLOT_BYTES;
/// The number of sites is not known in advance, and untouched pages cost nothing.
const COUNTERS_MEMORY_BYTES: u64 = 1 << 30;

pub const SLOT_BYTES: u32 = 64;
/// The offsets in a slot.
const HASH: u32 = 0;
pub const ALLOCATED: u32 = 16;
pub const FREED: u32 = 32;
/// The offset of the bytes in a pair of counters. The objects come first.
pub const BYTES: u32 = 8;

const SHADOW_MEMORY_BYTES: u64 = 1 << 32;
const SHADOW_ENTRY_BYTES: i32 = 8;
/// The offsets in a shadow entry.
const SHADOW_COUNTERS: u32 = 0;
const SHADOW_SIZE: u32 = 4;

pub const COUNTERS_EXPORT: &str = "profpipe:counters";
pub const HOST_EXPORT: &str = "profpipe:host";

/// The indexes in the table of host functions.
#[derive(Clone, Copy)]
pub enum HostCall {
    /// `(hash, leaf site, slot) -> slot`
    NewStack,
    /// `(pointer, slot, size)`
    TrackUnaligned,
    /// `(pointer)`
    FreeUnaligned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frees {
    Ignored,
    Followed,
}

/// The indexes of the globals, functions, memories and table that are added to the module.
pub struct Runtime {
    /// A global: the hash of the stack of the call that is being made.
    pub context: u32,
    /// A global: the innermost site that is not in a wrapper.
    pub leaf_site: u32,
    /// A global: 1 inside an allocator, so that the calls it makes do not count again.
    pub in_allocator: u32,
    /// `record(hash, leaf site, size) -> slot` counts an allocation.
    pub record: u32,
    /// `track_block(pointer, slot, size)` remembers a live block.
    pub track_block: u32,
    /// `free_block(pointer)` counts a live block as freed, and forgets it.
    free_block: u32,
    counters: u32,
    shadow: Option<u32>,
    host_table: u32,
    /// By [`HostCall`].
    host_signatures: [u32; 3],
}

/// The operand of a load or a store.
pub fn at(memory_index: u32, offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, memory_index }
}

/// Opens an `if` that runs when the local `pointer` has no shadow entry of its own.
fn if_unaligned(code: &mut InstructionSink<'_>, pointer: u32) {
    code.local_get(pointer).i32_const(SHADOW_ENTRY_BYTES - 1).i32_and().if_(BlockType::Empty);
}

impl Runtime {
    pub fn add(additions: &mut Additions<'_>, frees: Frees) -> Self {
        let record_type = additions.signature(&[I64, I32, I64], &[I32]);
        let new_stack_type = additions.signature(&[I64, I32, I32], &[I32]);
        let track_type = additions.signature(&[I32, I32, I32], &[]);
        let free_type = additions.signature(&[I32], &[]);
        let host_signatures = [new_stack_type, track_type, free_type];
        Self {
            context: additions.global("profpipe:context", I64),
            leaf_site: additions.global("profpipe:site", I32),
            in_allocator: additions.global("profpipe:nested", I32),
            record: additions.function(record_type),
            track_block: additions.function(track_type),
            free_block: additions.function(free_type),
            counters: additions.memory(COUNTERS_EXPORT, COUNTERS_MEMORY_BYTES),
            shadow: match frees {
                Frees::Followed => Some(additions.memory("profpipe:shadow", SHADOW_MEMORY_BYTES)),
                Frees::Ignored => None,
            },
            host_table: additions.table(HOST_EXPORT, host_signatures.len() as u64),
            host_signatures,
        }
    }

    pub fn follows_frees(&self) -> bool {
        self.shadow.is_some()
    }

    /// The bodies of the added functions, in the order of their indexes.
    pub fn bodies(&self) -> [Vec<u8>; 3] {
        [self.record_body(), self.track_block_body(), self.free_block_body()]
            .map(Function::into_raw_body)
    }

    /// Calls `free_block` with the parameter `pointer` of type `ty`, if frees are followed.
    pub fn emit_free(&self, code: &mut InstructionSink<'_>, pointer: Param, ty: ValType) {
        if !self.follows_frees() {
            return;
        }
        code.local_get(pointer);
        if ty == I64 {
            code.i32_wrap_i64();
        }
        code.call(self.free_block);
    }

    fn emit_host_call(&self, code: &mut InstructionSink<'_>, call: HostCall) {
        let signature = self.host_signatures[call as usize];
        code.i32_const(call as i32).call_indirect(self.host_table, signature);
    }

    /// Adds one object, and the `i64` that `push_size` pushes, to the pair of counters at the local
    /// `address` plus `offset`. One vector store writes both, so the host never sees half a change.
    fn emit_count(
        &self,
        code: &mut InstructionSink<'_>,
        address: u32,
        offset: u32,
        push_size: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        let pair = at(self.counters, offset);
        code.local_get(address); // [address]
        code.local_get(address).v128_load(pair); // [address, (objects, bytes)]
        code.v128_const(1); // [address, (objects, bytes), (1, 0)]
        push_size(code);
        code.i64x2_replace_lane(1); // [address, (objects, bytes), (1, size)]
        code.i64x2_add().v128_store(pair);
    }

    fn record_body(&self) -> Function {
        // Three parameters, and then two locals.
        let [hash, site, size, slot, found] = [0, 1, 2, 3, 4];
        let mut function = Function::new([(1, I32), (1, I64)]);
        let code = &mut function.instructions();

        // hash |= 1, since 0 marks an empty slot. Its top bits choose the first slot to try.
        code.local_get(hash).i64_const(1).i64_or().local_tee(hash);
        code.i64_const((u64::BITS - TABLE_BITS).into()).i64_shr_u().i32_wrap_i64();
        code.i32_const(SLOT_BYTES as i32).i32_mul().local_set(slot);

        code.block(BlockType::Empty).loop_(BlockType::Empty);
        // found = slot.hash; if found == hash, leave the block and count
        code.local_get(slot).i64_load(at(self.counters, HASH)).local_tee(found);
        code.local_get(hash).i64_eq().br_if(1);
        // slot = if found != 0 { the next slot, wrapping around } else { slot }
        code.local_get(slot).i32_const(SLOT_BYTES as i32).i32_add();
        code.i32_const(TABLE_BYTES as i32 - 1).i32_and();
        code.local_get(slot).local_get(found).i64_const(0).i64_ne().select().local_set(slot);
        // if found != 0, repeat the loop
        code.local_get(found).i64_const(0).i64_ne().br_if(0).end();

        // The stack is new. If the table is full, use the slot of its leaf site.
        code.i32_const(0).i32_load(at(self.counters, FULL_FLAG)).if_(BlockType::Result(I32));
        code.local_get(site).i32_const(SLOT_BYTES as i32).i32_mul();
        code.i32_const(SITE_SLOTS as i32).i32_add();
        // Otherwise the host takes a backtrace, and claims the empty slot.
        code.else_().local_get(hash).local_get(site).local_get(slot);
        self.emit_host_call(code, HostCall::NewStack);
        code.end().local_set(slot).end();

        self.emit_count(code, slot, ALLOCATED, |code| {
            code.local_get(size);
        });
        code.local_get(slot).end();
        function
    }

    fn track_block_body(&self) -> Function {
        let [pointer, slot, size] = [0, 1, 2];
        let mut function = Function::new([]);
        let code = &mut function.instructions();
        if let Some(shadow) = self.shadow {
            if_unaligned(code, pointer);
            code.local_get(pointer).local_get(slot).local_get(size);
            self.emit_host_call(code, HostCall::TrackUnaligned);
            code.return_().end();

            // An arena reuses an address without a free. Count the block that was there as freed.
            code.local_get(pointer).i32_load(at(shadow, SHADOW_COUNTERS)).if_(BlockType::Empty);
            code.local_get(pointer).call(self.free_block).end();

            // shadow[pointer] = (slot + FREED, size)
            code.local_get(pointer).local_get(slot).i32_const(FREED as i32).i32_add();
            code.i32_store(at(shadow, SHADOW_COUNTERS));
            code.local_get(pointer).local_get(size).i32_store(at(shadow, SHADOW_SIZE));
        }
        code.end();
        function
    }

    fn free_block_body(&self) -> Function {
        // One parameter, and then one local.
        let [pointer, counters] = [0, 1];
        let mut function = Function::new([(1, I32)]);
        let code = &mut function.instructions();
        if let Some(shadow) = self.shadow {
            // Return if the allocator itself is freeing, as realloc does.
            code.global_get(self.in_allocator).br_if(0);

            if_unaligned(code, pointer);
            code.local_get(pointer);
            self.emit_host_call(code, HostCall::FreeUnaligned);
            code.return_().end();

            // Return if no block is known at this address.
            code.local_get(pointer).i32_load(at(shadow, SHADOW_COUNTERS)).local_tee(counters);
            code.i32_eqz().br_if(0);

            // Count the block as freed, and clear its entry.
            self.emit_count(code, counters, 0, |code| {
                code.local_get(pointer).i64_load32_u(at(shadow, SHADOW_SIZE));
            });
            code.local_get(pointer).i32_const(0).i32_store(at(shadow, SHADOW_COUNTERS));
        }
        code.end();
        function
    }
}
