//! The rewrite for `--count-only`, and the layout of its memory.
//!
//! Each stack is a record: its count, its function, and a slot for each function that this one
//! calls. A slot has the record that was found through it last, and the record that owns it.
//! Before a call, the caller puts the address of the slot in a global. Nothing is undone after a
//! call, so traps and exceptions need no care. A tail call, and a function that is not recorded,
//! pass on the slot that they were given.
//!
//! Most calls are of small functions that call nothing. Their caller counts them in the slot itself,
//! and calls a copy with no instrumentation.

use indexmap::IndexMap;
use profpipe_stream::{Id, IdMap};
use profpipe_wasm::{Additions, Call, Callee, Edit, FuncIndex, Guest, Return};
use wasm_encoder::ValType::I32;
use wasm_encoder::{BlockType, InstructionSink, MemArg};

pub const MEMORY_EXPORT: &str = "profpipe:records";
pub const HOST_EXPORT: &str = "profpipe:host";
pub const SLOT_EXPORT: &str = "profpipe:slot";
pub const MEMORY_BYTES: u32 = 1 << 31;

/// The offsets in a record. Its function is stored plus 1, so the zeros at address 0 are no one's.
pub const COUNT: u32 = 0;
pub const FUNCTION: u32 = 8;
pub const NODE: u32 = 12;
pub const SLOTS: u32 = 16;
pub const SLOT_BYTES: u32 = 8;
/// The offset in a slot.
pub const OWNER: u32 = 4;

#[derive(Clone, Copy)]
pub enum Slot {
    Record,
    /// The count of the calls of this function.
    Leaf(FuncIndex),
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

fn count<'s, 'c>(
    code: &'s mut InstructionSink<'c>,
    record: u32,
    counter: MemArg,
) -> &'s mut InstructionSink<'c> {
    code.local_get(record)
        .local_get(record)
        .i64_load(counter)
        .i64_const(1)
        .i64_add()
        .i64_store(counter)
}

pub fn instrument(
    guest: &Guest,
    chosen: &IdMap<FuncIndex, ()>,
) -> wasmparser::Result<(Vec<u8>, Layout)> {
    guest.validate()?;
    let mut additions = Additions::new(guest);
    let (slot, find) =
        (additions.global(SLOT_EXPORT, I32), additions.signature(&[I32, I32], &[I32]));
    let (memory_index, host) =
        (additions.memory(MEMORY_EXPORT, MEMORY_BYTES.into()), additions.table(HOST_EXPORT, 1));
    let at = |offset: u32| MemArg { offset: offset.into(), align: 2, memory_index };
    let reaching = guest
        .reaching(guest.defined().filter(|&function| chosen.get(function).is_some()), |_| false)?;

    let (mut copies, mut copied) = (IdMap::<FuncIndex, u32>::default(), Vec::new());
    for (function, ty) in additions.signatures()? {
        if chosen.get(function).is_some() && is_leaf(guest, function, &reaching)? {
            copies.insert(function, additions.function(ty));
            copied.push(Edit::new(guest, function, [])?.0.finish());
        }
    }

    let (mut bodies, mut layout) = (Vec::new(), Layout::new());
    for function in guest.defined() {
        let (mut edit, [given, record]) = Edit::new(guest, function, [I32, I32])?;
        let is_chosen = chosen.get(function).is_some();
        edit.code().global_get(slot).local_set(given);
        if is_chosen {
            let (code, tag) = (&mut edit.code(), function.index() as i32 + 1);
            code.local_get(given)
                .i32_load(at(0))
                .local_tee(record)
                .i32_load(at(FUNCTION))
                .i32_const(tag)
                .i32_ne();
            code.if_(BlockType::Empty)
                .local_get(given)
                .i32_const(tag - 1)
                .i32_const(0)
                .call_indirect(host, find)
                .local_set(record)
                .end();
            count(code, record, at(COUNT));
        }
        // Direct calls of one function share a slot, and each indirect call has its own.
        let mut slots: IndexMap<Result<FuncIndex, usize>, Slot> = IndexMap::new();
        let mut operators = guest.body(function).get_operators_reader()?;
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            let Some(Call { callee, returns }) = Call::of(&operator) else { continue };
            let target = match callee {
                Callee::Direct(callee) if reaching.get(callee).is_none() => continue,
                Callee::Direct(callee) => Ok(callee),
                Callee::Indirect => Err(offset),
            };
            edit.copy_to(offset);
            if !is_chosen || returns == Return::Tail {
                edit.code().local_get(given).global_set(slot);
                continue;
            }
            let leaf = target.ok().and_then(|callee| Some((callee, *copies.get(callee)?)));
            let kind = leaf.map_or(Slot::Record, |(callee, _)| Slot::Leaf(callee));
            let place = SLOTS + slots.insert_full(target, kind).0 as u32 * SLOT_BYTES;
            if let Some((_, copy)) = leaf {
                count(&mut edit.code(), record, at(place)).call(copy);
                edit.skip_to(operators.original_position());
            } else {
                edit.code().local_get(record).i32_const(place as i32).i32_add().global_set(slot);
            }
        }
        layout.resize(function.index(), Vec::new());
        layout.push(slots.into_values().collect());
        bodies.push(edit.finish());
    }
    bodies.extend(copied);
    Ok((additions.finish(&bodies)?.0, layout))
}
