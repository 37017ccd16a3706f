//! Under Node, an indirect call may go to JavaScript, which may call the module again. The context
//! that the call has set would then stand for all such callbacks, whatever their JavaScript frames.

use profpipe_wasm::Guest;
use wasm_encoder::InstructionSink;
use wasmparser::Operator;
use wasmparser::types::EntityType;

/// An odd number that spreads a slot over the bits of a hash.
const SLOT_MULTIPLIER: i64 = 0x2545_f491_4f6c_dd1d;

pub struct TableCalls<'a> {
    guest: &'a Guest,
    /// The index of the global.
    context: u32,
    /// An imported table may be larger than the module says, and have the module's code anywhere.
    imported_tables: usize,
}

impl<'a> TableCalls<'a> {
    pub fn new(guest: &'a Guest, context: u32) -> Self {
        let imports = guest.types.as_ref().core_imports().into_iter().flatten();
        let imported_tables = imports.filter(|(.., ty)| matches!(ty, EntityType::Table(_))).count();
        Self { guest, context, imported_tables }
    }

    /// Adjusts the global `context` for an indirect call, whose slot is on top of the operand stack.
    ///
    /// A slot that was added to the module's own table, as by Emscripten's `addFunction`, holds other
    /// code. The context is cleared for it, so that the host is asked for the stack. Any other slot is
    /// mixed into the hash, which keeps apart the imports that a table holds.
    /// `slot` is a spare local.
    pub fn emit(&self, code: &mut InstructionSink<'_>, operator: &Operator<'_>, slot: u32) {
        let (Operator::CallIndirect { table_index, .. }
        | Operator::ReturnCallIndirect { table_index, .. }) = *operator
        else {
            return;
        };
        let table = self.guest.types.as_ref().table_at(table_index);
        if table.table64 {
            return;
        }
        code.local_tee(slot);
        // context + slot * SLOT_MULTIPLIER
        code.global_get(self.context).local_get(slot).i64_extend_i32_u();
        code.i64_const(SLOT_MULTIPLIER).i64_mul().i64_add();
        if table_index as usize >= self.imported_tables {
            // That if slot < initial, and else 0.
            code.i64_const(0).local_get(slot).i64_extend_i32_u();
            code.i64_const(table.initial.cast_signed()).i64_lt_u().select();
        }
        code.global_set(self.context);
    }
}
