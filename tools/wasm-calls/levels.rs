//! The rewrite for a component or for Node, where calls are sent as events.
//!
//! Other code can end calls without our seeing it, as when JavaScript catches a trap. So each event
//! has its call's level, and ends all calls at that level or deeper:
//!
//! ```text
//! fn parse() {     fn parse() {
//!                      let outer = if caller_level != 0 { caller_level } else { outer_level() };
//!                      caller_level = 0;  let level = outer + 1;  called(parse, level);
//!                      caller_level = level;
//!     lex();           lex();
//!                      returned(level);
//! }                }
//! ```
//!
//! A function that is not recorded passes its caller's level on, and so does a tail call.
//!
//! Instructions are counted in a global, which is sent and cleared whenever a function may be left.

use profpipe_stream::{Id, IdMap};
use profpipe_wasm::events::{EXECUTED_EXPORT, EventTable, HostCall, INNERMOST_LEVEL};
use profpipe_wasm::{Additions, Call, Callee, Edit, FuncIndex, Guest, Return};
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, InstructionSink};
use wasmparser::Operator;

use crate::counting::Counted;
use crate::fuel::Scratch;
use crate::timing::{block_type, results_by_type};

/// Returns a module that tells of each call of the `chosen` functions.
pub fn instrument(
    guest: &Guest,
    chosen: &IdMap<FuncIndex, ()>,
    counted: Counted,
) -> wasmparser::Result<Vec<u8>> {
    guest.validate()?;
    let is_chosen = |&function: &FuncIndex| chosen.get(function).is_some();
    let reaching = guest.reaching(guest.defined().filter(is_chosen), |_| false)?;
    let results = results_by_type(guest)?;
    let mut additions = Additions::new(guest);
    let (host, caller_level) =
        (EventTable::add(&mut additions), additions.global("profpipe:level", I32));
    let executed =
        (counted == Counted::CallsAndInstructions).then(|| additions.global(EXECUTED_EXPORT, I64));
    // The level is on the operand stack.
    let emit_executed = |code: &mut InstructionSink<'_>, executed: u32| {
        code.global_get(executed).f64_convert_i64_u().i64_const(0).global_set(executed);
        host.emit(code, HostCall::Executed);
    };
    let mut bodies = Vec::new();
    for (function, ty) in additions.signatures()? {
        let (mut edit, [outer, level, narrow, wide]) =
            Edit::new(guest, function, [I32, I32, I32, I64])?;
        if reaching.get(function).is_none() {
            // An indirect call sets it whatever it calls, and other code must not inherit that.
            edit.code().i32_const(0).global_set(caller_level);
            bodies.push(edit.finish());
            continue;
        }
        let is_chosen = is_chosen(&function);
        let emit_returned = |code: &mut InstructionSink<'_>| {
            if let Some(executed) = executed {
                emit_executed(code.local_get(level), executed);
            } else if is_chosen {
                host.emit(code.local_get(level), HostCall::Returned);
            }
        };
        let code = &mut edit.code();
        code.global_get(caller_level).local_tee(outer).i32_eqz().if_(BlockType::Empty);
        // What a trap has left belongs to the call in which it happened.
        executed
            .into_iter()
            .for_each(|it| emit_executed(code.i32_const(INNERMOST_LEVEL as i32), it));
        host.emit(code, HostCall::OuterLevel);
        code.local_set(outer).end().i32_const(0).global_set(caller_level);
        code.local_get(outer).i32_const(is_chosen.into()).i32_add().local_set(level);
        if is_chosen {
            host.emit(code.i32_const(function.index() as i32).local_get(level), HostCall::Called);
        }
        // As in `timing`, a block takes the place of the function's outermost label.
        code.block(block_type(&mut additions, &results[ty as usize]));

        let mut charges = counted.charges(guest, function)?;
        let mut operators = guest.body(function).get_operators_reader()?;
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            let call = Call::of(&operator);
            if let Some(executed) = executed {
                charges.emit_through(
                    offset,
                    &mut edit,
                    Scratch(narrow, wide),
                    |code, push_count| {
                        push_count(code.global_get(executed));
                        code.i64_add().global_set(executed);
                    },
                );
                let throws = matches!(
                    operator,
                    Operator::Throw { .. }
                        | Operator::ThrowRef
                        | Operator::Rethrow { .. }
                        | Operator::Unreachable
                );
                if throws || call.is_some_and(|call| call.returns == Return::ToCaller) {
                    edit.copy_to(offset);
                    emit_executed(edit.code().local_get(level), executed);
                }
            }
            if operator == Operator::Return || call.is_some_and(|call| call.returns == Return::Tail)
            {
                edit.copy_to(offset);
                emit_returned(&mut edit.code());
            }
            let Some(Call { callee, returns }) = call else { continue };
            if matches!(callee, Callee::Direct(callee) if reaching.get(callee).is_none()) {
                continue;
            }
            edit.copy_to(offset);
            edit.code()
                .local_get(if returns == Return::Tail { outer } else { level })
                .global_set(caller_level);
            if callee == Callee::Indirect {
                // The callee may be one that does not clear it.
                edit.copy_to(operators.original_position());
                edit.code().i32_const(0).global_set(caller_level);
            }
        }
        let mut body = edit.finish();
        let code = &mut InstructionSink::new(&mut body);
        emit_returned(code);
        code.end();
        bodies.push(body);
    }
    Ok(additions.finish(&bodies)?.0)
}
