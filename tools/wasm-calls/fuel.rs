//! What each instruction counts for. The rules are those of wasmtime's fuel.
//!
//! A function's code falls into *stretches*: once the first instruction of one has run, all of them
//! do, unless an access to memory or to an object traps. So a rewrite adds a stretch's cost in one
//! step, at its beginning:
//!
//! ```text
//! loop             loop
//!                      count 4
//!     local.get 0      local.get 0
//!     i32.const 1      i32.const 1
//!     i32.sub          i32.sub
//!     br_if 0          br_if 0
//! end              end
//! ```

use std::iter::Peekable;

use profpipe_wasm::{Edit, FuncIndex, Guest};
use wasm_encoder::{InstructionSink, ValType};
use wasmparser::{Operator, Result};

/// What to count before the instruction at some offset.
#[derive(Clone, Copy)]
pub enum Charge {
    Fixed(i64),
    /// The length that is on top of the operand stack, and has this type.
    Length(ValType),
}

/// The locals that [`Charges::emit_through`] needs, of the types `i32` and `i64`.
#[derive(Clone, Copy)]
pub struct Scratch(pub u32, pub u32);

/// The charges of one function that have not been emitted yet.
pub struct Charges(Peekable<std::vec::IntoIter<(usize, Charge)>>);

fn cost(operator: &Operator<'_>) -> i64 {
    use Operator::*;
    match operator {
        Nop | Drop | Block { .. } | Loop { .. } | Unreachable | Return | Else | End => 0,
        _ => 1,
    }
}

/// Whether the next instruction may run more or less often than this one.
fn ends_stretch(operator: &Operator<'_>) -> bool {
    use Operator::*;
    let branches = matches!(
        operator,
        Loop { .. }
            | If { .. }
            | Else
            | End
            | Br { .. }
            | BrIf { .. }
            | BrTable { .. }
            | Return
            | BrOnNull { .. }
            | BrOnNonNull { .. }
            | BrOnCast { .. }
            | BrOnCastFail { .. }
    );
    let throws = matches!(
        operator,
        Unreachable
            | Throw { .. }
            | ThrowRef
            | Rethrow { .. }
            | Catch { .. }
            | CatchAll
            | Delegate { .. }
    );
    let checks_operands = matches!(
        operator,
        I32DivS
            | I32DivU
            | I32RemS
            | I32RemU
            | I64DivS
            | I64DivU
            | I64RemS
            | I64RemU
            | I32TruncF32S
            | I32TruncF32U
            | I32TruncF64S
            | I32TruncF64U
            | I64TruncF32S
            | I64TruncF32U
            | I64TruncF64S
            | I64TruncF64U
    );
    branches || throws || checks_operands || profpipe_wasm::Call::of(operator).is_some()
}

/// The type of the length, for an instruction that counts once more for each byte or element.
fn length_type(guest: &Guest, operator: &Operator<'_>) -> Option<ValType> {
    use Operator::*;
    let types = guest.types.as_ref();
    let is_wide = match *operator {
        MemoryCopy { dst_mem, src_mem } => {
            [dst_mem, src_mem].iter().all(|&it| types.memory_at(it).memory64)
        }
        MemoryFill { mem } => types.memory_at(mem).memory64,
        TableCopy { dst_table, src_table } => {
            [dst_table, src_table].iter().all(|&it| types.table_at(it).table64)
        }
        TableFill { table } | TableGrow { table } => types.table_at(table).table64,
        MemoryInit { .. }
        | TableInit { .. }
        | ArrayNew { .. }
        | ArrayNewDefault { .. }
        | ArrayNewData { .. }
        | ArrayNewElem { .. }
        | ArrayCopy { .. }
        | ArrayFill { .. }
        | ArrayInitData { .. }
        | ArrayInitElem { .. } => false,
        _ => return None,
    };
    Some(if is_wide { ValType::I64 } else { ValType::I32 })
}

impl Charges {
    pub fn none() -> Self {
        Self(Vec::new().into_iter().peekable())
    }

    pub fn of(guest: &Guest, function: FuncIndex) -> Result<Self> {
        let mut operators = guest.body(function).get_operators_reader()?;
        // Entering a function counts for 1.
        let (mut start, mut sum, mut charges) = (operators.original_position(), 1, Vec::new());
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            sum += cost(&operator);
            charges.extend(length_type(guest, &operator).map(|ty| (offset, Charge::Length(ty))));
            if ends_stretch(&operator) {
                charges.extend((sum > 0).then_some((start, Charge::Fixed(sum))));
                (start, sum) = (operators.original_position(), 0);
            }
        }
        charges.sort_by_key(|&(offset, _)| offset);
        Ok(Self(charges.into_iter().peekable()))
    }

    /// Emits the charges up to and with the instruction at `offset`. `add` emits code that counts an
    /// `i64`, which its second argument pushes.
    pub fn emit_through(
        &mut self,
        offset: usize,
        edit: &mut Edit<'_>,
        Scratch(narrow, wide): Scratch,
        add: impl Fn(&mut InstructionSink<'_>, &dyn Fn(&mut InstructionSink<'_>)),
    ) {
        while let Some((at, charge)) = self.0.next_if(|&(at, _)| at <= offset) {
            edit.copy_to(at);
            let code = &mut edit.code();
            match charge {
                Charge::Fixed(count) => add(code, &|code| _ = code.i64_const(count)),
                Charge::Length(ValType::I64) => {
                    add(code.local_tee(wide), &|code| _ = code.local_get(wide))
                }
                Charge::Length(_) => {
                    add(code.local_tee(narrow), &|code| {
                        _ = code.local_get(narrow).i64_extend_i32_u()
                    });
                }
            }
        }
    }
}
