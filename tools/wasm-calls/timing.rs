//! The rewrite that tells the host of every entry to a function and every exit.
//!
//! ```text
//!                      call enter(index of the function)
//!                      block
//! ...body...             ...body, with `call exit` before each return and tail call...
//! end                  end
//!                      call exit
//!                      end
//! ```
//!
//! The block takes the place of the function's own outermost label. So a branch that left the
//! function now reaches `call exit`, and no branch is renumbered. Where exceptions are possible,
//! the block is a `try_table` whose handler calls `exit` and throws the exception again.

use profpipe_stream::{Id, IdMap};
use profpipe_wasm::{Additions, Call, Edit, FuncIndex, Guest, Return};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{BlockType, Catch, InstructionSink, ValType};
use wasmparser::{CompositeInnerType, Operator, Parser, Payload};

use crate::counting::HOST_EXPORT;

/// The indexes in the table of host functions.
pub const ENTER: u32 = 0;
pub const EXIT: u32 = 1;

/// The result types of each type in the module, by index. Only function types have any.
pub fn results_by_type(guest: &Guest) -> wasmparser::Result<Vec<Vec<ValType>>> {
    let mut all = Vec::new();
    for payload in Parser::new(0).parse_all(&guest.bytes) {
        let Payload::TypeSection(section) = payload? else { continue };
        for group in section {
            all.extend(group?.into_types().map(|ty| {
                match ty.composite_type.inner {
                    CompositeInnerType::Func(ty) => ty
                        .results()
                        .iter()
                        .filter_map(|&ty| RoundtripReencoder.val_type(ty).ok())
                        .collect(),
                    _ => Vec::new(),
                }
            }));
        }
    }
    Ok(all)
}

/// The type of a block that gives `results`.
pub fn block_type(additions: &mut Additions<'_>, results: &[ValType]) -> BlockType {
    match results {
        [] => BlockType::Empty,
        &[result] => BlockType::Result(result),
        several => BlockType::FunctionType(additions.signature(&[], several)),
    }
}

/// Returns a module that times the `chosen` functions.
pub fn instrument(guest: &Guest, chosen: &IdMap<FuncIndex, ()>) -> wasmparser::Result<Vec<u8>> {
    guest.validate()?;
    let results = results_by_type(guest)?;
    let mut additions = Additions::new(guest);
    let enter_type = additions.signature(&[ValType::I32], &[]);
    let exit_type = additions.signature(&[], &[]);
    let host_table = additions.table(HOST_EXPORT, 2);
    let emit_exit = |code: &mut InstructionSink<'_>| {
        code.i32_const(EXIT as i32).call_indirect(host_table, exit_type);
    };
    let mut bodies = Vec::new();
    for (function, ty) in additions.signatures()? {
        let (mut edit, []) = Edit::new(guest, function, [])?;
        if chosen.get(function).is_none() {
            bodies.push(edit.finish());
            continue;
        }
        let block = block_type(&mut additions, &results[ty as usize]);
        edit.code()
            .i32_const(function.index() as i32)
            .i32_const(ENTER as i32)
            .call_indirect(host_table, enter_type);
        if guest.can_throw() {
            edit.code()
                .block(BlockType::Result(ValType::EXNREF))
                .try_table(block, [Catch::AllRef { label: 0 }]);
        } else {
            edit.code().block(block);
        }
        for operator in guest.body(function).get_operators_reader()?.into_iter_with_offsets() {
            let (operator, offset) = operator?;
            if operator == Operator::Return
                || Call::of(&operator).is_some_and(|call| call.returns == Return::Tail)
            {
                edit.copy_to(offset);
                emit_exit(&mut edit.code());
            }
        }
        // The body's own `end` closes our block.
        let mut body = edit.finish();
        let code = &mut InstructionSink::new(&mut body);
        emit_exit(code);
        if guest.can_throw() {
            // A normal exit returns here. An exception lands after the outer block.
            code.return_().end();
            emit_exit(code);
            code.throw_ref();
        }
        code.end();
        bodies.push(body);
    }
    let (module, _) = additions.finish(&bodies)?;
    Ok(module)
}
