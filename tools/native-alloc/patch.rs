//! Plans the diversion of an allocator that is linked into the executable, where preloading does
//! not reach.
//!
//! Each entry point gets a jump to a stub, which pushes its hook and goes to the library. The
//! instructions that the jump covers are moved next to the stub, and are the way to the original.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code as Opcode, Decoder, Instruction, InstructionBlock,
};
use object::{Object, ObjectSymbol, SymbolKind};
use profpipe_symbols::Binary;

use super::shared::{Kind, MAX_PATCHES, Mailbox, PATCH_PAGE, Shared};
use super::unwind::{Code, Region, regions};

const JUMP_BYTES: u64 = 5;

/// The whole family, since in a fast allocator none of them goes through `malloc`.
fn kind_of(name: &str) -> Option<Kind> {
    if name.contains('.') {
        return None;
    }
    let global_operator = |verbs: [&str; 2], plain: &str| {
        let rest = verbs.iter().find_map(|verb| name.strip_prefix(verb)?.strip_prefix(plain));
        rest.is_some_and(|rest| !rest.contains('P'))
    };
    if global_operator(["_Znw", "_Zna"], "m") {
        return Some(Kind::Malloc);
    }
    if global_operator(["_Zdl", "_Zda"], "Pv") {
        return Some(Kind::Free);
    }
    let (own, verb) = match ["mi_", "je_", "_rjem_", "tc_", "__libc_"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
    {
        Some(verb) => (true, verb),
        None => (false, name),
    };
    Some(match verb {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => Kind::Malloc,
        "calloc" => Kind::Calloc,
        "realloc" | "rallocx" => Kind::Realloc,
        "reallocarray" => Kind::ReallocArray,
        "memalign" | "aligned_alloc" => Kind::Aligned,
        "posix_memalign" => Kind::PosixMemalign,
        "strdup" | "strndup" => Kind::Strdup,
        "free" | "cfree" | "free_sized" | "dallocx" | "sdallocx" => Kind::Free,
        _ if !own => return None,
        "zalloc" | "malloc_small" | "zalloc_small" | "malloc_aligned" | "zalloc_aligned"
        | "new" | "new_aligned" | "new_nothrow" => Kind::Malloc,
        "mallocn" | "calloc_aligned" | "new_n" => Kind::Calloc,
        "rezalloc" | "realloc_aligned" | "rezalloc_aligned" => Kind::Realloc,
        "reallocn" | "recalloc" => Kind::ReallocArray,
        "free_size" | "free_aligned" | "free_size_aligned" | "free_small" => Kind::Free,
        _ => return None,
    })
}

struct Entry {
    name: String,
    kind: Kind,
    size: u64,
    /// The distance to the next function.
    room: u64,
}

/// By the linker's address, so that aliases are one entry. Empty if it has no allocator.
fn entries(binary: &Binary) -> BTreeMap<u64, Entry> {
    let file = binary.parsed();
    let functions = || {
        file.symbols()
            .chain(file.dynamic_symbols())
            .filter(|s| s.kind() == SymbolKind::Text && s.is_definition())
    };
    let mut entries: BTreeMap<u64, Entry> = BTreeMap::new();
    let mut has_allocator = false;
    for symbol in functions() {
        let Some((name, kind)) = symbol.name().ok().and_then(|name| Some((name, kind_of(name)?)))
        else {
            continue;
        };
        // Its own `operator new` or `strdup` alone just calls the C library.
        has_allocator |= name.contains("malloc");
        entries.entry(symbol.address()).or_insert(Entry {
            name: name.to_owned(),
            kind,
            size: symbol.size(),
            room: u64::MAX,
        });
    }
    if !has_allocator {
        return BTreeMap::new();
    }
    for next in functions().map(|symbol| symbol.address()) {
        if let Some((address, entry)) = entries.range_mut(..next).next_back() {
            entry.room = entry.room.min(next - address);
        }
    }
    entries
}

/// The instructions that a jump at `at` covers, and a jump back after them, encoded for `to`.
fn relocate(code: &[u8], entry: &Entry, at: u64, to: u64) -> Option<Vec<u8>> {
    let decode =
        |len: u64| Decoder::with_ip(64, &code[..code.len().min(len as usize)], at, 0).into_iter();
    let mut moved: Vec<Instruction> =
        decode(32).take_while(|instruction| instruction.ip() < at + JUMP_BYTES).collect();
    let end = moved.last()?.next_ip();
    let lands_inside = |instruction: Instruction| {
        (at + 1..at + JUMP_BYTES).contains(&instruction.near_branch_target())
    };
    if entry.room < JUMP_BYTES
        || moved.iter().any(Instruction::is_invalid)
        || decode(entry.size).any(lands_inside)
    {
        return None;
    }
    moved.push(Instruction::with_branch(Opcode::Jmp_rel32_64, end).ok()?);
    Some(
        BlockEncoder::encode(64, InstructionBlock::new(&moved, to), BlockEncoderOptions::NONE)
            .ok()?
            .code_buffer,
    )
}

/// A free place for the stubs just below the executable, within reach of a 32-bit jump.
fn free_page(regions: &[Region], below: u64) -> Option<u64> {
    let is_free = |&page: &u64| {
        regions
            .iter()
            .all(|r| r.addresses.end <= page || r.addresses.start >= page + PATCH_PAGE as u64)
    };
    (1..4096).map_while(|step| below.checked_sub(step << 16)).find(is_free)
}

/// Fills the mailbox for the process of `thread`, and returns the address of its stubs, or 0.
pub fn plan(
    code: &mut Code,
    thread: u32,
    handler: u64,
    shared: &Shared,
    mailbox: &Mailbox,
) -> Result<u64, String> {
    let (regions, path) =
        (regions(thread), std::fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default());
    let Some(first) = regions.iter().find(|region| region.inode != 0 && region.path == path) else {
        return Ok(0);
    };
    let id = code.object(first);
    let (_, Some(binary)) = code.get(id) else { return Ok(0) };
    let mut entries = entries(binary);
    entries.retain(|_, entry| entry.kind != Kind::Free || shared.retained.load(Relaxed) != 0);
    if entries.is_empty() {
        return Ok(0);
    }
    let bias = first
        .addresses
        .start
        .wrapping_sub(binary.address_of(first.offset).ok_or("it is not loaded as linked")?);
    let page = free_page(&regions, first.addresses.start).ok_or("there is no room below it")?;

    let (mut bytes, mut patches) = (Vec::<u8>::new(), Vec::new());
    for (&address, entry) in &entries {
        let (at, stub) = (address.wrapping_add(bias), page + bytes.len() as u64);
        // push [rip + 10], the address of the hook; jmp [rip + 12], the library; padding.
        bytes.extend([0xff, 0x35, 10, 0, 0, 0, 0xff, 0x25, 12, 0, 0, 0, 0xcc, 0xcc, 0xcc, 0xcc]);
        bytes.extend(
            [stub + 32, handler, entry.kind as u64, stub + 48]
                .into_iter()
                .flat_map(u64::to_le_bytes),
        );
        let moved = binary.bytes_at(address).and_then(|code| relocate(code, entry, at, stub + 48));
        bytes.extend(moved.ok_or_else(|| format!("no jump fits at the start of {}", entry.name))?);
        bytes.resize(bytes.len().next_multiple_of(16), 0xcc);
        patches.push([at, stub]);
    }
    if bytes.len() > PATCH_PAGE || patches.len() >= MAX_PATCHES {
        return Err("it has too many entry points".to_owned());
    }
    patches.push([0, 0]);
    mailbox.page.iter().zip(bytes).for_each(|(shared, byte)| shared.store(byte, Relaxed));
    mailbox
        .patches
        .as_flattened()
        .iter()
        .zip(patches.concat())
        .for_each(|(shared, word)| shared.store(word, Relaxed));
    Ok(page)
}
