//! The added code that follows blocks from their allocation to their free.
//!
//! It uses a *shadow* memory, which grows to hold the highest address so far. At the address of each live
//! block it has an entry of 8 bytes: the block's size in the high half, and the address of its
//! slot's `FREED` counters, which is never 0, in the low one. Only the pages that are touched cost
//! anything. A block that is not aligned to 8 bytes could overlap its neighbour there, so the host
//! keeps its entry instead.
//!
//! For `--peak`, a slot saves what it holds just before its first change after each peak, and notes
//! the size of that peak. A slot that has saved nothing for the last peak has not changed since.

use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Function, InstructionSink};

use crate::counting::{Allocation, Frees};
use crate::runtime::{
    ALLOCATED, FREED, HIGHEST, HostCall, IN_USE, PEAK, Runtime, SAVED, SAVED_PEAK, TEMPORARY, at,
};

const SHADOW_ENTRY_BYTES: i32 = 8;
const LOG2_PAGE_BYTES: i32 = 16;
/// Where an entry has the size.
const SIZE_SHIFT: i64 = 32;

/// Pushes whether the local `pointer` has no shadow entry of its own.
fn push_is_unaligned(code: &mut InstructionSink<'_>, pointer: u32) {
    code.local_get(pointer).i32_const(SHADOW_ENTRY_BYTES - 1).i32_and();
}

fn push_page(code: &mut InstructionSink<'_>, pointer: u32) {
    code.local_get(pointer).i32_const(LOG2_PAGE_BYTES).i32_shr_u();
}

/// Pushes whether the local `pointer` is past the end of the shadow memory.
fn push_is_uncovered(code: &mut InstructionSink<'_>, shadow: u32, pointer: u32) {
    push_page(code, pointer);
    code.memory_size(shadow).i32_ge_u();
}

impl Runtime {
    /// Pushes one of the heap's totals.
    fn push_total(&self, code: &mut InstructionSink<'_>, total: u32) {
        code.i32_const(0).i64_load(at(self.counters, total));
    }

    fn emit_set_total(&self, code: &mut InstructionSink<'_>, total: u32, local: u32) {
        code.i32_const(0).local_get(local).i64_store(at(self.counters, total));
    }

    /// Saves what the local `slot` holds if it has not done so for the present peak. `adjust` may
    /// change the pair of counters on the operand stack first.
    fn emit_save_for_peak(
        &self,
        code: &mut InstructionSink<'_>,
        slot: u32,
        adjust: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        let field = |offset: u32| at(self.counters, offset);
        code.local_get(slot).i64_load(field(SAVED_PEAK));
        self.push_total(code, PEAK);
        code.i64_ne().if_(BlockType::Empty);
        // slot.saved = slot.allocated - slot.freed
        code.local_get(slot).local_get(slot).v128_load(field(ALLOCATED));
        code.local_get(slot).v128_load(field(FREED)).i64x2_sub();
        adjust(code);
        code.v128_store(field(SAVED));
        // slot.saved_peak = peak
        code.local_get(slot);
        self.push_total(code, PEAK);
        code.i64_store(field(SAVED_PEAK)).end();
    }

    /// Grows the shadow memory to hold the local `pointer`.
    fn emit_cover(&self, code: &mut InstructionSink<'_>, shadow: u32, pointer: u32) {
        push_is_uncovered(code, shadow, pointer);
        code.if_(BlockType::Empty);
        push_page(code, pointer);
        code.i32_const(1).i32_add().memory_size(shadow).i32_sub().memory_grow(shadow);
        code.i32_const(-1).i32_eq().if_(BlockType::Empty);
        self.emit_host_call(code, HostCall::OutOfMemory);
        code.end().end();
    }

    /// Counts an allocation, and remembers its block.
    pub fn emit_follow_block(
        &self,
        code: &mut InstructionSink<'_>,
        shadow: u32,
        locals: Allocation,
        pointer: u32,
        scratch: u32,
    ) {
        let Frees::Followed { peak, temporary } = self.added.frees else { return };
        self.emit_cover(code, shadow, pointer);
        let (Allocation { size, slot, .. }, total, entry) = (locals, scratch, scratch);
        // An arena reuses an address without a free. Count the block that was there as freed.
        push_is_unaligned(code, pointer);
        code.local_get(pointer).i32_const(-SHADOW_ENTRY_BYTES).i32_and().i32_load(at(shadow, 0));
        code.i32_or().if_(BlockType::Empty).local_get(pointer).call(self.added.free_block).end();

        self.emit_record(code, locals);
        if peak {
            // The slot has counted the new block already, which it did not hold at the peak.
            self.emit_save_for_peak(code, slot, |code| {
                code.v128_const(1).local_get(size).i64x2_replace_lane(1).i64x2_sub();
            });
            self.push_total(code, IN_USE);
            code.local_get(size).i64_add().local_set(total);
            self.emit_set_total(code, IN_USE, total);
            // The interval's highest total is never above the peak, so the second test is nested.
            for highest in [HIGHEST, PEAK] {
                code.local_get(total);
                self.push_total(code, highest);
                code.i64_gt_u().if_(BlockType::Empty);
                self.emit_set_total(code, highest, total);
            }
            code.end().end();
        }
        if temporary {
            code.local_get(pointer).global_set(self.newest_block);
        }

        // entry = size << 32 | slot + FREED
        code.local_get(size).i64_const(SIZE_SHIFT).i64_shl();
        code.local_get(slot).i32_const(FREED as i32).i32_add().i64_extend_i32_u();
        code.i64_or().local_set(entry);
        push_is_unaligned(code, pointer);
        code.if_(BlockType::Empty).local_get(pointer).local_get(entry);
        self.emit_host_call(code, HostCall::TrackUnaligned);
        code.else_().local_get(pointer).local_get(entry).i64_store(at(shadow, 0)).end();
    }

    pub fn free_block_body(&self) -> Function {
        // One parameter, and then three locals.
        let [pointer, slot, entry, size] = [0, 1, 2, 3];
        let mut function = Function::new([(1, I32), (2, I64)]);
        let code = &mut function.instructions();
        let (Some(shadow), Frees::Followed { peak, temporary }) = (self.shadow, self.added.frees)
        else {
            code.end();
            return function;
        };
        // Return if the allocator itself is freeing, as realloc does.
        code.global_get(self.added.in_allocator).br_if(0);

        // Take the block's entry, and return if no block is known at this address.
        push_is_uncovered(code, shadow, pointer);
        code.br_if(0);
        push_is_unaligned(code, pointer);
        code.if_(BlockType::Empty).local_get(pointer);
        self.emit_host_call(code, HostCall::FreeUnaligned);
        code.local_set(entry).else_();
        code.local_get(pointer).i64_load(at(shadow, 0)).local_set(entry);
        code.local_get(pointer).i64_const(0).i64_store(at(shadow, 0)).end();
        code.local_get(entry).i64_eqz().br_if(0);
        code.local_get(entry).i32_wrap_i64().i32_const(FREED as i32).i32_sub().local_set(slot);
        code.local_get(entry).i64_const(SIZE_SHIFT).i64_shr_u().local_set(size);

        let push_size = |code: &mut InstructionSink<'_>| {
            code.local_get(size);
        };
        if peak {
            self.emit_save_for_peak(code, slot, |_| {});
            code.i32_const(0);
            self.push_total(code, IN_USE);
            code.local_get(size).i64_sub().i64_store(at(self.counters, IN_USE));
        }
        self.emit_count(code, slot, FREED, push_size);
        if temporary {
            code.local_get(pointer).global_get(self.newest_block).i32_eq().if_(BlockType::Empty);
            self.emit_count(code, slot, TEMPORARY, push_size);
            code.end().i32_const(0).global_set(self.newest_block);
        }
        code.end();
        function
    }
}
