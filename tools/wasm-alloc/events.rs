//! The added code for a component or for Node, which tells the host of each allocation and free.

use profpipe_wasm::Additions;
use profpipe_wasm::events::{EventTable, HostCall};
use wasm_encoder::{BlockType, Function, InstructionSink};

use crate::counting::{Added, Allocation, Counting, Frees};

/// As many bits of a hash as a float holds.
const HASH_MASK: i64 = (1 << f64::MANTISSA_DIGITS) - 1;

pub struct Events {
    added: Added,
    host: EventTable,
}

impl Events {
    pub fn add(additions: &mut Additions<'_>, frees: Frees) -> Self {
        Self { added: Added::new(additions, frees), host: EventTable::add(additions) }
    }

    /// `pointer` is a local, or `None` for a garbage-collected object.
    fn emit_allocated(
        &self,
        code: &mut InstructionSink<'_>,
        locals: Allocation,
        pointer: Option<u32>,
    ) {
        code.local_get(locals.hash).i64_const(HASH_MASK).i64_and().f64_convert_i64_s();
        code.local_get(locals.site);
        match pointer {
            Some(pointer) => code.local_get(pointer),
            None => code.i32_const(0),
        };
        self.host.emit(code.local_get(locals.size).f64_convert_i64_u(), HostCall::Allocated);
    }
}

impl Counting for Events {
    fn added(&self) -> Added {
        self.added
    }

    fn emit_find_context(&self, code: &mut InstructionSink<'_>) {
        code.global_get(self.added.context).i64_eqz().if_(BlockType::Empty);
        self.host.emit(code, HostCall::OuterContext);
        code.i64_extend_i32_u().global_set(self.added.context).end();
    }

    fn emit_clear_context(&self, code: &mut InstructionSink<'_>) {
        code.i64_const(0).global_set(self.added.context);
    }

    fn emit_track_block(
        &self,
        code: &mut InstructionSink<'_>,
        locals: Allocation,
        pointer: u32,
        _: u32,
    ) {
        self.emit_allocated(code, locals, Some(pointer));
    }

    fn bodies(&self) -> [Vec<u8>; 2] {
        let (mut record, mut free_block) = (Function::new([]), Function::new([]));
        let code = &mut record.instructions();
        self.emit_allocated(code, Allocation { hash: 0, site: 1, size: 2, slot: 0 }, None);
        code.i32_const(0).end();

        // Return if the allocator itself is freeing, as realloc does, or if the pointer is null.
        let code = &mut free_block.instructions();
        code.global_get(self.added.in_allocator).br_if(0).local_get(0).i32_eqz().br_if(0);
        self.host.emit(code.local_get(0), HostCall::Freed);
        code.end();
        [record, free_block].map(Function::into_raw_body)
    }
}
