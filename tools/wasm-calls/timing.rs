//! The rewrite that tells the host of every entry and exit.
//!
//! A function's body goes inside one block, which takes the place of its outermost label, so no
//! branch is renumbered. Where exceptions are possible, that block catches them and throws again.

use profpipe_stream::{Id, IdMap};
use profpipe_wasm::{Additions, Call, Edit, FuncIndex, Guest, Return};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{BlockType, Catch, InstructionSink, ValType};
use wasmparser::{CompositeInnerType, Operator, Parser, Payload};

use crate::counting::HOST_EXPORT;

/// The places in the table of host functions.
pub const ENTER: u32 = 0;
pub const EXIT: u32 = 1;

/// The results of each type of the module.
fn results_by_type(guest: &Guest) -> wasmparser::Result<Vec<Vec<ValType>>> {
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

pub fn instrument(guest: &Guest, chosen: &IdMap<FuncIndex, ()>) -> wasmparser::Result<Vec<u8>> {
    guest.validate()?;
    let (mut additions, results) = (Additions::new(guest), results_by_type(guest)?);
    let (enter, exit, host) = (
        additions.signature(&[ValType::I32], &[]),
        additions.signature(&[], &[]),
        additions.table(HOST_EXPORT, 2),
    );
    let leave =
        |mut code: InstructionSink<'_>| _ = code.i32_const(EXIT as i32).call_indirect(host, exit);
    let mut bodies = Vec::new();
    for (function, ty) in additions.signatures()? {
        let (mut edit, []) = Edit::new(guest, function, [])?;
        if chosen.get(function).is_none() {
            bodies.push(edit.finish());
            continue;
        }
        let block = match &results[ty as usize][..] {
            [] => BlockType::Empty,
            &[result] => BlockType::Result(result),
            several => BlockType::FunctionType(additions.signature(&[], several)),
        };
        edit.code()
            .i32_const(function.index() as i32)
            .i32_const(ENTER as i32)
            .call_indirect(host, enter);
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
                leave(edit.code());
            }
        }
        let mut body = edit.finish();
        leave(InstructionSink::new(&mut body));
        if guest.can_throw() {
            InstructionSink::new(&mut body).return_().end();
            leave(InstructionSink::new(&mut body));
            InstructionSink::new(&mut body).throw_ref();
        }
        InstructionSink::new(&mut body).end();
        bodies.push(body);
    }
    Ok(additions.finish(&bodies)?.0)
}
