//! The two functions that are added to the guest, and the layout of the memories that they use.
//!
//! The memory of the counters has a *slot* for each distinct stack:
//!
//! ```text
//! 0            a hash table of slots, by the hash of the stack, with linear probing
//! FULL_FLAG    a word that the host sets when it takes no more stacks, and then the heap's totals
//! SITE_SLOTS   a slot for each site, which new stacks share from then on
//!
//! a slot:      0: the hash           16: objects, bytes allocated    48: objects, bytes held
//!              8: the size of a peak 32: objects, bytes freed            at that peak
//!                                                                    64: temporary ones
//! ```
//!
//! The code that follows frees is in `blocks`.

use profpipe_wasm::{Additions, Guest};
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Function, InstructionSink, MemArg};

use crate::counting::{Added, Allocation, Counting, Frees};

const TABLE_BITS: u32 = 18;
const TABLE_BYTES: u32 = SLOT_BYTES << TABLE_BITS;
/// The table is never more than half full.
pub const MAX_STACKS: usize = 1 << (TABLE_BITS - 1);
pub const FULL_FLAG: u32 = TABLE_BYTES;
/// The bytes in use now, their peak, and their highest total since the host last cleared it.
pub const IN_USE: u32 = FULL_FLAG + 8;
pub const PEAK: u32 = FULL_FLAG + 16;
pub const HIGHEST: u32 = FULL_FLAG + 24;
/// What is added to the hash of a stack for the spans that are open.
pub const SPANS_HASH: u32 = FULL_FLAG + 32;
pub const SITE_SLOTS: u32 = FULL_FLAG + SLOT_BYTES;
const MAX_MEMORY_BYTES: u64 = 1 << 31;

pub const SLOT_BYTES: u32 = 128;
/// The offsets in a slot.
const HASH: u32 = 0;
pub const ALLOCATED: u32 = 16;
pub const FREED: u32 = 32;
pub const SAVED_PEAK: u32 = 8;
pub const SAVED: u32 = 48;
pub const TEMPORARY: u32 = 64;
/// The offset of the bytes in a pair of counters. The objects come first.
pub const BYTES: u32 = 8;

pub const COUNTERS_EXPORT: &str = "profpipe:counters";
pub const HOST_EXPORT: &str = "profpipe:host";

/// The indexes in the table of host functions.
#[derive(Clone, Copy)]
pub enum HostCall {
    /// `(hash, leaf site, slot) -> slot`
    NewStack,
    /// `(pointer, shadow entry)`
    TrackUnaligned,
    /// `(pointer) -> shadow entry`
    FreeUnaligned,
    /// `()`, which fails.
    OutOfMemory,
}

/// The indexes of the globals, functions, memories and table that are added to the module.
pub struct Runtime {
    pub added: Added,
    /// A global: the block from the last call, if that was an allocation, or else 0.
    pub newest_block: u32,
    pub counters: u32,
    pub shadow: Option<u32>,
    marks_spans: bool,
    host_table: u32,
    /// By [`HostCall`].
    host_signatures: [u32; 4],
}

/// The operand of a load or a store.
pub fn at(memory_index: u32, offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, memory_index }
}

/// Sets the local `slot` to the first one to try, which the top bits of the local `hash` choose.
fn emit_first_slot(code: &mut InstructionSink<'_>, hash: u32, slot: u32) {
    // hash |= 1, since 0 marks an empty slot.
    code.local_get(hash).i64_const(1).i64_or().local_tee(hash);
    code.i64_const((u64::BITS - TABLE_BITS).into()).i64_shr_u().i32_wrap_i64();
    code.i32_const(SLOT_BYTES as i32).i32_mul().local_set(slot);
}

impl Counting for Runtime {
    fn added(&self) -> Added {
        self.added
    }

    fn emit_add_spans(&self, code: &mut InstructionSink<'_>) {
        if self.marks_spans {
            code.i32_const(0).i64_load(at(self.counters, SPANS_HASH)).i64_add();
        }
    }

    fn emit_track_block(
        &self,
        code: &mut InstructionSink<'_>,
        locals: Allocation,
        pointer: u32,
        scratch: u32,
    ) {
        match self.shadow {
            Some(shadow) => self.emit_follow_block(code, shadow, locals, pointer, scratch),
            None => self.emit_record(code, locals),
        }
    }

    fn bodies(&self) -> [Vec<u8>; 2] {
        [self.record_body(), self.free_block_body()].map(Function::into_raw_body)
    }
}

impl Runtime {
    pub fn add(additions: &mut Additions<'_>, guest: &Guest, frees: Frees) -> Self {
        let host_signatures = [
            additions.signature(&[I64, I32, I32], &[I32]),
            additions.signature(&[I32, I64], &[]),
            additions.signature(&[I32], &[I64]),
            additions.signature(&[], &[]),
        ];
        // The sites are not counted yet, but each is an instruction of at least two bytes.
        let site_bytes = guest.bytes.len().div_ceil(2) as u64 * u64::from(SLOT_BYTES);
        Self {
            added: Added::new(additions, frees),
            newest_block: additions.global("profpipe:newest", I32),
            counters: additions
                .memory(COUNTERS_EXPORT, MAX_MEMORY_BYTES.min(u64::from(SITE_SLOTS) + site_bytes)),
            shadow: (frees != Frees::Ignored).then(|| additions.growing_memory()),
            host_table: additions.table(HOST_EXPORT, host_signatures.len() as u64),
            host_signatures,
            marks_spans: guest.span_imports().next().is_some(),
        }
    }

    pub fn emit_host_call(&self, code: &mut InstructionSink<'_>, call: HostCall) {
        let signature = self.host_signatures[call as usize];
        code.i32_const(call as i32).call_indirect(self.host_table, signature);
    }

    /// Adds one object, and the `i64` that `push_size` pushes, to the pair of counters at the local
    /// `address` plus `offset`. One vector store writes both, so a pause never comes between the two.
    pub fn emit_count(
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

    /// Counts an allocation, and sets its `slot`. Nearly every stack is in the first slot that is
    /// tried, and then this makes no call.
    pub fn emit_record(&self, code: &mut InstructionSink<'_>, locals: Allocation) {
        let Allocation { hash, site, size, slot } = locals;
        emit_first_slot(code, hash, slot);
        code.local_get(slot).i64_load(at(self.counters, HASH)).local_get(hash).i64_eq();
        code.if_(BlockType::Empty);
        self.emit_count(code, slot, ALLOCATED, |code| {
            code.local_get(size);
        });
        code.else_().local_get(hash).local_get(site).local_get(size).call(self.added.record);
        code.local_set(slot).end();
    }

    fn record_body(&self) -> Function {
        // Three parameters, and then two locals.
        let [hash, site, size, slot, found] = [0, 1, 2, 3, 4];
        let mut function = Function::new([(1, I32), (1, I64)]);
        let code = &mut function.instructions();

        emit_first_slot(code, hash, slot);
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
}
