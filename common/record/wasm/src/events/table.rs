//! The host functions that a rewritten module calls to send events. They take no `i64`, which
//! JavaScript would get as a slow BigInt.

use wasm_encoder::ValType::{self, F64, I32};
use wasm_encoder::{
    EntityType, ExportKind, ExportSection, ImportSection, InstructionSink, Module, TypeSection,
};

use crate::Additions;

pub(super) const TABLE_EXPORT: &str = "profpipe:events";

/// A global: the instructions that an instance has run and not told of. A trap leaves some there.
pub const EXECUTED_EXPORT: &str = "profpipe:executed";
/// A level that ends no call.
pub const INNERMOST_LEVEL: u32 = i32::MAX as u32;

/// The indexes in the table. `agent.cjs` has the same order.
#[derive(Clone, Copy)]
pub enum HostCall {
    /// `() -> context`: a number other than 0, which is the same for the same stack.
    OuterContext,
    /// `(hash of the stack, site, pointer, size)`
    Allocated,
    /// `(pointer)`
    Freed,
    /// `() -> level`
    OuterLevel,
    /// `(function, level)`
    Called,
    /// `(level)`
    Returned,
    /// `(level, instructions)`
    Executed,
}

/// The parameters and the results of each.
const SIGNATURES: [(&[ValType], &[ValType]); 7] = [
    (&[], &[I32]),
    (&[F64, I32, I32, F64], &[]),
    (&[I32], &[]),
    (&[], &[I32]),
    (&[I32, I32], &[]),
    (&[I32], &[]),
    (&[I32, F64], &[]),
];

/// The table in one module.
pub struct EventTable {
    table: u32,
    signatures: [u32; SIGNATURES.len()],
}

impl EventTable {
    /// Adds the table and its signatures to a module.
    pub fn add(additions: &mut Additions<'_>) -> Self {
        let signatures = SIGNATURES.map(|(params, results)| additions.signature(params, results));
        Self { table: additions.table(TABLE_EXPORT, SIGNATURES.len() as u64), signatures }
    }

    /// Calls the host with the arguments on the operand stack.
    pub fn emit(&self, code: &mut InstructionSink<'_>, call: HostCall) {
        code.i32_const(call as i32).call_indirect(self.table, self.signatures[call as usize]);
    }
}

/// A module that exports its imports, since JavaScript can put only such functions into a table.
pub(super) fn bridge() -> Vec<u8> {
    let (mut types, mut imports, mut exports) =
        (TypeSection::new(), ImportSection::new(), ExportSection::new());
    for ((params, results), index) in SIGNATURES.into_iter().zip(0..) {
        types.ty().function(params.iter().copied(), results.iter().copied());
        imports.import("host", &index.to_string(), EntityType::Function(index));
        exports.export(&index.to_string(), ExportKind::Func, index);
    }
    let mut module = Module::new();
    module.section(&types).section(&imports).section(&exports);
    module.finish()
}
