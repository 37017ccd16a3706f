//! The rewrite that counts calls and instructions, and the layout of the memory that it adds.
//!
//! That memory holds a call tree. Each node, a *record*, has a count and a *slot* for each callee
//! of its function. A slot is an inline cache: it points to the record of the callee that last came
//! through it. Before a call, the caller puts the slot's address in the global `current_slot`:
//!
//! ```text
//! fn parse() {         fn parse() {
//!                          let record = current_slot.target;
//!                          if record.function != parse { record = host_find(current_slot, parse) }
//!                          record.count += 1;
//!                          current_slot = &record.slots[0];
//!     expression();        expression();
//!                          record.slots[1] += 1;
//!     peek();              uninstrumented_peek();
//! }                    }
//! ```
//!
//! The host is called only when the cache misses. Nothing is undone after a call, so traps and
//! exceptions need no care. A tail call, and a function that is not recorded, pass on the slot that
//! they were given.
//!
//! Most calls are of *leaf functions* such as `peek`, which call nothing that is recorded. They
//! need no record: the caller uses the slot itself as their counter, and calls an unchanged copy.
//! Where instructions are counted too (`fuel`), every function has records, which hold those counts.

use indexmap::IndexMap;
use profpipe_stream::{Id, IdMap};
use profpipe_wasm::{Additions, Call, Callee, Edit, FuncIndex, Guest, Return};
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, InstructionSink, MemArg};

use crate::fuel::{Charges, Scratch};

pub const MEMORY_EXPORT: &str = "profpipe:records";
pub const HOST_EXPORT: &str = "profpipe:host";
pub const SLOT_EXPORT: &str = "profpipe:slot";
pub const MEMORY_BYTES: u32 = 1 << 31;

/// The offsets in a record. This one is of its 64-bit count.
pub const COUNT: u32 = 0;
/// The [`function_tag`] of its function.
pub const FUNCTION: u32 = 8;
/// The host's id for the same node.
pub const NODE: u32 = 12;
/// The 64-bit count of its own instructions.
pub const INSTRUCTIONS: u32 = 16;
/// The spans that it counts under.
pub const SPANS: u32 = 24;
pub const SLOTS: u32 = 32;

/// The address of the spans that are open.
pub const OPEN_SPANS: u32 = 56;

pub const SLOT_BYTES: u32 = 8;
/// The offsets in a slot of the record that it points to, and of the record that it is part of.
pub const TARGET: u32 = 0;
pub const OWNER: u32 = 4;

/// The index of `find(slot, function) -> record` in the table of host functions.
pub const FIND: u32 = 0;

/// An unused slot points to address 0, which holds zeros. No function has the tag 0, so the first
/// call through a slot misses without a test of its own.
pub fn function_tag(function_index: u32) -> u32 {
    function_index + 1
}

/// What is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Calls,
    CallsAndInstructions,
}

impl Counted {
    pub fn charges(self, guest: &Guest, function: FuncIndex) -> wasmparser::Result<Charges> {
        if self == Self::Calls { Ok(Charges::none()) } else { Charges::of(guest, function) }
    }
}

/// What a slot holds.
#[derive(Clone, Copy)]
pub enum Slot {
    /// The addresses [`TARGET`] and [`OWNER`].
    Record,
    /// The 64-bit count of the calls of this leaf function.
    Leaf(FuncIndex),
}

/// All direct calls of one function share a slot, and each indirect call has its own.
#[derive(PartialEq, Eq, Hash)]
enum SlotKey {
    Direct(FuncIndex),
    Indirect { offset: usize },
}

/// The slots of each function, by index.
pub type Layout = Vec<Vec<Slot>>;

/// Whether a function calls nothing that can reach a recorded one.
fn is_leaf(
    guest: &Guest,
    function: FuncIndex,
    reaching: &IdMap<FuncIndex, ()>,
) -> wasmparser::Result<bool> {
    for operator in guest.body(function).get_operators_reader()? {
        match Call::of(&operator?).map(|call| call.callee) {
            Some(Callee::Direct(callee)) if reaching.get(callee).is_none() => {}
            Some(_) => return Ok(false),
            None => {}
        }
    }
    Ok(true)
}

struct Rewriter<'a> {
    guest: &'a Guest,
    counted: Counted,
    /// The functions to record.
    chosen: &'a IdMap<FuncIndex, ()>,
    /// The functions that can reach one of those.
    reaching: IdMap<FuncIndex, ()>,
    /// The functions after which other spans may be open, if the module marks any.
    marking: Option<IdMap<FuncIndex, ()>>,
    /// The index of the unchanged copy of each leaf function.
    leaf_copies: IdMap<FuncIndex, u32>,
    // The indexes of what is added to the module.
    current_slot: u32,
    memory: u32,
    host_table: u32,
    find_type: u32,
}

impl Rewriter<'_> {
    /// The operand of a load or a store in the added memory.
    fn at(&self, offset: u32) -> MemArg {
        const LOG2_ALIGNMENT: u32 = 2;
        MemArg { offset: offset.into(), align: LOG2_ALIGNMENT, memory_index: self.memory }
    }

    /// Adds 1 to the counter at the local `record` plus `offset`.
    fn emit_increment(&self, code: &mut InstructionSink<'_>, record: u32, offset: u32) {
        code.local_get(record);
        code.local_get(record).i64_load(self.at(offset)).i64_const(1).i64_add();
        code.i64_store(self.at(offset));
    }

    /// Finds the record of `function` through the local `caller_slot`, and leaves it in `record`.
    fn emit_find_record(
        &self,
        code: &mut InstructionSink<'_>,
        function: FuncIndex,
        caller_slot: u32,
        record: u32,
    ) {
        let index = function.index() as u32;
        // record = caller_slot.target
        code.local_get(caller_slot).i32_load(self.at(TARGET)).local_tee(record);
        // if record.function != function { record = find(caller_slot, function) }
        code.i32_load(self.at(FUNCTION)).i32_const(function_tag(index) as i32).i32_ne();
        if self.marking.is_some() {
            code.local_get(record).i32_load(self.at(SPANS));
            code.i32_const(0).i32_load(self.at(OPEN_SPANS)).i32_ne().i32_or();
        }
        code.if_(BlockType::Empty).local_get(caller_slot).i32_const(index as i32);
        code.i32_const(FIND as i32).call_indirect(self.host_table, self.find_type);
        code.local_set(record).end();
    }

    /// Returns a function's new body, and the slots that its records have.
    fn rewrite_function(&self, function: FuncIndex) -> wasmparser::Result<(Vec<u8>, Vec<Slot>)> {
        let (mut edit, [caller_slot, record, narrow, wide, executed]) =
            Edit::new(self.guest, function, [I32, I32, I32, I64, I64])?;
        let mut charges = self.counted.charges(self.guest, function)?;
        let is_chosen = self.chosen.get(function).is_some();
        edit.code().global_get(self.current_slot).local_set(caller_slot);
        if is_chosen {
            self.emit_find_record(&mut edit.code(), function, caller_slot, record);
            self.emit_increment(&mut edit.code(), record, COUNT);
        }

        // A local has the record's count, so that no addition waits for the store before it. A callee
        // may share the record, so it is read again after each call. A handler could not know to.
        let emit_reload = |edit: &mut Edit<'_>| {
            if self.counted == Counted::CallsAndInstructions {
                edit.code().local_get(record).i64_load(self.at(INSTRUCTIONS)).local_set(executed);
            }
        };
        emit_reload(&mut edit);

        let mut slots: IndexMap<SlotKey, Slot> = IndexMap::new();
        let mut operators = self.guest.body(function).get_operators_reader()?;
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            charges.emit_through(offset, &mut edit, Scratch(narrow, wide), |code, push_count| {
                code.local_get(record);
                if self.guest.can_throw() {
                    code.local_get(record).i64_load(self.at(INSTRUCTIONS));
                } else {
                    code.local_get(executed);
                }
                push_count(code);
                code.i64_add().local_tee(executed).i64_store(self.at(INSTRUCTIONS));
            });
            let Some(Call { callee, returns }) = Call::of(&operator) else { continue };
            let may_mark = self.marking.as_ref().is_some_and(|marking| match callee {
                Callee::Direct(callee) => marking.get(callee).is_some(),
                Callee::Indirect => true,
            });
            // The rest of the function then counts in its record for those spans.
            let emit_after_call = |edit: &mut Edit<'_>| {
                edit.copy_to(operators.original_position());
                if may_mark && is_chosen && returns == Return::ToCaller {
                    self.emit_find_record(&mut edit.code(), function, caller_slot, record);
                }
                emit_reload(edit);
            };
            let (key, leaf) = match callee {
                Callee::Direct(callee) if self.reaching.get(callee).is_none() => {
                    if may_mark {
                        emit_after_call(&mut edit);
                    }
                    continue;
                }
                Callee::Direct(callee) => {
                    let copy = self.leaf_copies.get(callee);
                    (SlotKey::Direct(callee), copy.map(|&copy| (callee, copy)))
                }
                Callee::Indirect => (SlotKey::Indirect { offset }, None),
            };
            edit.copy_to(offset);
            if !is_chosen || returns == Return::Tail {
                edit.code().local_get(caller_slot).global_set(self.current_slot);
                continue;
            }
            let kind = leaf.map_or(Slot::Record, |(callee, _)| Slot::Leaf(callee));
            let (index, _) = slots.insert_full(key, kind);
            let slot_offset = SLOTS + index as u32 * SLOT_BYTES;
            if let Some((_, copy)) = leaf {
                // Count here, and replace the call with one of the copy.
                self.emit_increment(&mut edit.code(), record, slot_offset);
                edit.code().call(copy);
                edit.skip_to(operators.original_position());
            } else {
                edit.code().local_get(record).i32_const(slot_offset as i32).i32_add();
                edit.code().global_set(self.current_slot);
                emit_after_call(&mut edit);
            }
        }
        Ok((edit.finish(), slots.into_values().collect()))
    }
}

/// A module that counts its calls.
pub struct Counting {
    pub bytes: Vec<u8>,
    pub layout: Layout,
    /// The recorded function that each of its functions is, or is a copy of.
    pub originals: IdMap<FuncIndex, FuncIndex>,
}

/// Rewrites a module to count the calls of the `chosen` functions.
pub fn instrument(
    guest: &Guest,
    chosen: &IdMap<FuncIndex, ()>,
    counted: Counted,
) -> wasmparser::Result<Counting> {
    guest.validate()?;
    let is_chosen = |&function: &FuncIndex| chosen.get(function).is_some();
    let mut additions = Additions::new(guest);
    let mut rewriter = Rewriter {
        guest,
        counted,
        chosen,
        reaching: guest.reaching(guest.defined().filter(is_chosen), |_| false)?,
        marking: guest
            .span_imports()
            .next()
            .map(|_| guest.reaching(guest.span_imports(), |_| false))
            .transpose()?,
        leaf_copies: IdMap::default(),
        current_slot: additions.global(SLOT_EXPORT, I32),
        memory: additions.memory(MEMORY_EXPORT, MEMORY_BYTES.into()),
        host_table: additions.table(HOST_EXPORT, 1),
        find_type: additions.signature(&[I32, I32], &[I32]),
    };

    let (mut copied_bodies, mut originals) = (Vec::new(), IdMap::default());
    for (function, ty) in
        additions.signatures()?.into_iter().filter(|(function, _)| is_chosen(function))
    {
        originals.insert(function, function);
        let marks = rewriter.marking.as_ref().is_some_and(|it| it.get(function).is_some());
        if counted == Counted::Calls && !marks && is_leaf(guest, function, &rewriter.reaching)? {
            let copy = additions.function(ty);
            rewriter.leaf_copies.insert(function, copy);
            originals.insert(FuncIndex::from_index(copy as usize), function);
            let (unchanged, []) = Edit::new(guest, function, [])?;
            copied_bodies.push(unchanged.finish());
        }
    }

    let mut bodies = Vec::new();
    let mut layout = Layout::new();
    for function in guest.defined() {
        let (body, slots) = rewriter.rewrite_function(function)?;
        bodies.push(body);
        // Imported functions come first in the index space, and have no slots.
        layout.resize(function.index(), Vec::new());
        layout.push(slots);
    }
    bodies.extend(copied_bodies);
    let (bytes, _) = additions.finish(&bodies)?;
    Ok(Counting { bytes, layout, originals })
}
