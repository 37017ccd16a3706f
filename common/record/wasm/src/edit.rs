//! Inserts instructions into a function, and copies the rest as bytes.

use profpipe_stream::{Id, IdMap};
use wasm_encoder::{Encode, InstructionSink, ValType};
use wasmparser::{Operator, Result};

use crate::{FuncIndex, Guest};

/// What a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// This function.
    Direct(FuncIndex),
    /// Any function, through a table or a reference.
    Indirect,
}

/// Where a call comes back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// The next instruction.
    ToCaller,
    /// The caller's caller.
    Tail,
}

/// An instruction that calls.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Call {
    pub callee: Callee,
    pub returns: Return,
}

impl Call {
    /// `None` for any other instruction.
    pub fn of(operator: &Operator<'_>) -> Option<Self> {
        let direct = |index: u32| Callee::Direct(FuncIndex::from_index(index as usize));
        let (callee, returns) = match *operator {
            Operator::Call { function_index } => (direct(function_index), Return::ToCaller),
            Operator::ReturnCall { function_index } => (direct(function_index), Return::Tail),
            Operator::CallIndirect { .. } | Operator::CallRef { .. } => {
                (Callee::Indirect, Return::ToCaller)
            }
            Operator::ReturnCallIndirect { .. } | Operator::ReturnCallRef { .. } => {
                (Callee::Indirect, Return::Tail)
            }
            _ => return None,
        };
        Some(Self { callee, returns })
    }
}

impl Guest {
    /// Checks its code, so that a fault is reported at its place in this module, not in a rewrite.
    ///
    /// # Errors
    /// When it is not valid.
    pub fn validate(&self) -> Result<()> {
        wasmparser::Validator::new_with_features(wasmparser::WasmFeatures::all())
            .validate_all(&self.bytes)
            .map(drop)
    }

    /// Whether an exception can pass through its functions.
    pub fn can_throw(&self) -> bool {
        self.types.as_ref().tag_count() > 0
    }

    /// The functions that can reach one of `targets`, or an instruction that `is_target`. Any
    /// indirect call might.
    ///
    /// # Errors
    /// When its code is damaged.
    pub fn reaching(
        &self,
        targets: impl Iterator<Item = FuncIndex>,
        is_target: impl Fn(&Operator<'_>) -> bool,
    ) -> Result<IdMap<FuncIndex, ()>> {
        let mut callers: std::collections::HashMap<FuncIndex, Vec<FuncIndex>> = Default::default();
        let mut pending: Vec<FuncIndex> = targets.collect();
        for function in self.defined() {
            for operator in self.body(function).get_operators_reader()? {
                let operator = operator?;
                match Call::of(&operator).map(|call| call.callee) {
                    Some(Callee::Direct(callee)) => {
                        callers.entry(callee).or_default().push(function)
                    }
                    Some(Callee::Indirect) => pending.push(function),
                    None => pending.extend(is_target(&operator).then_some(function)),
                }
            }
        }
        let mut reaching = IdMap::default();
        while let Some(function) = pending.pop() {
            reaching.insert(function, ());
            pending.extend(callers.remove(&function).into_iter().flatten());
        }
        Ok(reaching)
    }
}

/// A function's new body, as far as it has been written.
pub struct Edit<'a> {
    /// The module, up to the function's end.
    original: &'a [u8],
    copied: usize,
    out: Vec<u8>,
}

impl<'a> Edit<'a> {
    /// Begins a function with locals of the types `added` after its own, and returns their indexes.
    ///
    /// # Errors
    /// When its code is damaged.
    pub fn new<const N: usize>(
        guest: &'a Guest,
        function: FuncIndex,
        added: [ValType; N],
    ) -> Result<(Self, [u32; N])> {
        let (body, types) = (guest.body(function), guest.types.as_ref());
        let mut first =
            types[types.core_function_at(function.index() as u32)].unwrap_func().params().len()
                as u32;
        let mut locals = body.get_locals_reader()?;
        let (groups, start) = (locals.get_count(), locals.original_position());
        for _ in 0..groups {
            first = first.saturating_add(locals.read()?.0);
        }
        let (copied, mut out) = (locals.original_position(), Vec::new());
        (groups + N as u32).encode(&mut out);
        out.extend_from_slice(&guest.bytes[start..copied]);
        for ty in added {
            1_u32.encode(&mut out);
            ty.encode(&mut out);
        }
        let edit = Self { original: &guest.bytes[..body.range().end], copied, out };
        Ok((edit, std::array::from_fn(|local| first.saturating_add(local as u32))))
    }

    /// Copies the original instructions up to this offset in the module.
    pub fn copy_to(&mut self, offset: usize) {
        self.out.extend_from_slice(&self.original[self.copied..offset]);
        self.copied = offset;
    }

    /// Leaves out the original instructions up to this offset.
    pub fn skip_to(&mut self, offset: usize) {
        self.copied = offset;
    }

    /// Where new instructions go.
    pub fn code(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.out)
    }

    /// The offset of the next instruction in the new body.
    pub fn position(&self) -> usize {
        self.out.len()
    }

    /// Copies the rest, and returns the new body.
    pub fn finish(mut self) -> Vec<u8> {
        self.copy_to(self.original.len());
        self.out
    }
}
