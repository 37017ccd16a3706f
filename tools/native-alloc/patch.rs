//! Answers `Register`: prepares inline hooks for an allocator that is linked into the executable,
//! which preloading cannot shadow. The library applies them (`preload/patch.rs`).
//!
//! The first five bytes of each entry point become a jump to a stub. The instructions that the jump
//! covers move into the stub, where they serve as the start of the original function:
//!
//! ```text
//! malloc:    jmp stub              stub:      push &hook
//!            ...the rest...                   jmp trampoline     ; in the library
//!                                  hook:      { Malloc, original }
//!                                  original:  ...the moved instructions...
//!                                             jmp ...the rest...
//! ```

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction, InstructionBlock,
};
use object::{Object, ObjectSymbol, SymbolKind};
use profpipe_analysis::allocators;
use profpipe_symbols::Binary;

use super::maps::{self, Region};
use super::shared::{JUMP_BYTES, MAX_PATCHES, RpcSlot, STUB_AREA_BYTES, Shared, Signature};
use super::unwind::Objects;

const BITNESS: u32 = 64;
/// The instruction that pads stubs. It traps if it is ever run.
const INT3: u8 = 0xcc;
const STUB_ALIGNMENT: usize = 16;
/// Where a stub has its `Hook`, and the moved instructions. See [`stub_header`].
const HOOK_OFFSET: u64 = 32;
const ORIGINAL_OFFSET: u64 = 48;

/// The signature of the allocator function with this symbol, or `None` if it is not one. The
/// preloaded library depends on no crate, so it has an enum of its own.
fn signature_of(name: &str) -> Option<Signature> {
    Some(match allocators::native_entry_point(name)? {
        allocators::Signature::Malloc => Signature::Malloc,
        allocators::Signature::Aligned => Signature::Aligned,
        allocators::Signature::Calloc => Signature::Calloc,
        allocators::Signature::Realloc => Signature::Realloc,
        allocators::Signature::ReallocArray => Signature::ReallocArray,
        allocators::Signature::PosixMemalign => Signature::PosixMemalign,
        allocators::Signature::Strdup => Signature::Strdup,
        allocators::Signature::Free => Signature::Free,
        allocators::Signature::RustRealloc => return None,
    })
}

struct EntryPoint {
    name: String,
    signature: Signature,
    size: u64,
    bytes_to_next_function: u64,
}

/// The allocator's entry points by the linker's address, so that aliases are patched once. There
/// are none if the executable has no allocator of its own.
fn entry_points(binary: &Binary) -> BTreeMap<u64, EntryPoint> {
    let file = binary.parsed();
    let functions = || {
        file.symbols()
            .chain(file.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
    };
    let mut entries: BTreeMap<u64, EntryPoint> = BTreeMap::new();
    let mut has_allocator = false;
    for symbol in functions() {
        let Ok(name) = symbol.name() else { continue };
        let Some(signature) = signature_of(name) else { continue };
        // An `operator new` or `strdup` without a `malloc` beside it just calls the C library.
        has_allocator |= name.contains("malloc");
        entries.entry(symbol.address()).or_insert(EntryPoint {
            name: name.to_owned(),
            signature,
            size: symbol.size(),
            bytes_to_next_function: u64::MAX,
        });
    }
    if !has_allocator {
        return BTreeMap::new();
    }
    for next in functions().map(|symbol| symbol.address()) {
        if let Some((address, entry)) = entries.range_mut(..next).next_back() {
            entry.bytes_to_next_function = entry.bytes_to_next_function.min(next - address);
        }
    }
    entries
}

/// Re-encodes the instructions that a jump at `from` would cover, so that they run at `to`, and
/// adds a jump back. Returns `None` if the entry point cannot be patched safely.
fn relocate(code: &[u8], entry: &EntryPoint, from: u64, to: u64) -> Option<Vec<u8>> {
    /// This is enough for any instruction that begins under the jump.
    const PROLOGUE_BYTES: u64 = 32;
    let decode = |len: u64| {
        let code = &code[..code.len().min(len as usize)];
        Decoder::with_ip(BITNESS, code, from, DecoderOptions::NONE).into_iter()
    };
    let jump_end = from + JUMP_BYTES;
    let mut moved: Vec<Instruction> =
        decode(PROLOGUE_BYTES).take_while(|instruction| instruction.ip() < jump_end).collect();
    let resume_at = moved.last()?.next_ip();
    let branches_into_jump =
        |instruction: Instruction| (from + 1..jump_end).contains(&instruction.near_branch_target());
    if entry.bytes_to_next_function < JUMP_BYTES
        || moved.iter().any(Instruction::is_invalid)
        || decode(entry.size).any(branches_into_jump)
    {
        return None;
    }
    moved.push(Instruction::with_branch(Code::Jmp_rel32_64, resume_at).ok()?);
    let block = InstructionBlock::new(&moved, to);
    Some(BlockEncoder::encode(BITNESS, block, BlockEncoderOptions::NONE).ok()?.code_buffer)
}

/// The part of the stub at `address` that comes before the moved instructions. It changes no
/// register, so its operands are data that follows the code.
fn stub_header(address: u64, trampoline: u64, signature: Signature) -> Vec<u8> {
    let mut stub = Vec::new();
    stub.extend([0xff, 0x35, 10, 0, 0, 0]); //  0: push [rip + 10], the word at 16
    stub.extend([0xff, 0x25, 12, 0, 0, 0]); //  6: jmp [rip + 12], the word at 24
    stub.extend([INT3; 4]); // 12: padding
    stub.extend((address + HOOK_OFFSET).to_le_bytes()); // 16: the address of the Hook
    stub.extend(trampoline.to_le_bytes()); // 24: the address of the trampoline
    stub.extend((signature as u64).to_le_bytes()); // 32: Hook::signature
    stub.extend((address + ORIGINAL_OFFSET).to_le_bytes()); // 40: Hook::original
    stub
}

/// Finds unmapped addresses for the stubs just below the executable, where a 32-bit jump reaches.
fn find_stub_area(regions: &[Region], executable_start: u64) -> Option<u64> {
    const STEP_BYTES: u64 = 64 << 10;
    const MAX_STEPS: u64 = 4096;
    let is_unmapped = |&start: &u64| {
        let end = start + STUB_AREA_BYTES as u64;
        regions.iter().all(|region| region.addresses.end <= start || region.addresses.start >= end)
    };
    (1..MAX_STEPS)
        .map_while(|step| executable_start.checked_sub(step * STEP_BYTES))
        .find(is_unmapped)
}

/// Writes the stubs and patches for the process of `thread_id` into `reply`. Returns the address at
/// which to map the stubs, or 0 if there is nothing to patch. An error is a reason for the user.
pub fn prepare(
    objects: &mut Objects,
    thread_id: u32,
    trampoline: u64,
    shared: &Shared,
    reply: &RpcSlot,
) -> Result<u64, String> {
    const NOTHING_TO_PATCH: u64 = 0;
    let regions = maps::regions(thread_id);
    let path = maps::executable(thread_id);
    let Some(executable) = regions.iter().find(|region| region.inode != 0 && region.path == path)
    else {
        return Ok(NOTHING_TO_PATCH);
    };
    let id = objects.intern(executable);
    let (_, Some(binary)) = objects.get(id) else { return Ok(NOTHING_TO_PATCH) };
    let mut entries = entry_points(binary);
    if shared.retained.load(Relaxed) == 0 {
        entries.retain(|_, entry| entry.signature != Signature::Free);
    }
    if entries.is_empty() {
        return Ok(NOTHING_TO_PATCH);
    }
    let linked_at = (binary.address_of(executable.offset))
        .ok_or("its mapping does not match its program headers")?;
    let load_bias = executable.addresses.start.wrapping_sub(linked_at);
    let stub_area = find_stub_area(&regions, executable.addresses.start)
        .ok_or("there is no free memory near the executable")?;

    let mut stubs = Vec::<u8>::new();
    let mut patches = Vec::new();
    for (&address, entry) in &entries {
        let entry_point = address.wrapping_add(load_bias);
        let stub = stub_area + stubs.len() as u64;
        let moved = (binary.bytes_at(address))
            .and_then(|code| relocate(code, entry, entry_point, stub + ORIGINAL_OFFSET))
            .ok_or_else(|| format!("no jump fits at the start of {}", entry.name))?;
        stubs.extend(stub_header(stub, trampoline, entry.signature));
        stubs.extend(moved);
        stubs.resize(stubs.len().next_multiple_of(STUB_ALIGNMENT), INT3);
        patches.push((entry_point, stub));
    }
    // Zeros end the list.
    patches.push((0, 0));
    if stubs.len() > STUB_AREA_BYTES || patches.len() > MAX_PATCHES {
        return Err("it has too many entry points".to_owned());
    }
    for (place, byte) in reply.stubs.iter().zip(stubs) {
        place.store(byte, Relaxed);
    }
    for (place, (entry_point, stub)) in reply.patches.iter().zip(patches) {
        place.entry_point.store(entry_point, Relaxed);
        place.stub.store(stub, Relaxed);
    }
    Ok(stub_area)
}
