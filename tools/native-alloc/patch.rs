//! Answers `GetPatches`: prepares inline hooks for the functions that preloading does not reach.
//! `hooks` chooses them, and the library applies them (its own module `patch`).
//!
//! The first bytes of each entry point become a jump to a stub. The instructions that the jump
//! covers move into the stub, where they serve as the start of the original function. On x86-64:
//!
//! ```text
//! malloc:    jmp stub              stub:      push &hook
//!            ...the rest...                   jmp trampoline     ; in the library
//!                                  hook:      { Malloc, original }
//!                                  original:  ...the moved instructions...
//!                                             jmp ...the rest...
//! ```

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use profpipe_preload::shared::machine::{JUMP_BYTES, STUB_AREA_BYTES, is_jump, jump};
use profpipe_preload::shared::{MAX_PATCHES, ORIGINAL_OFFSET, RpcSlot};
use profpipe_process::TaskId;
use profpipe_process::proc::{Memory, Region, WORD_BYTES};
use profpipe_symbols::Binary;

use super::hooks::{Hooks, ObjectKind, Wanted};
use super::jemalloc::Jemalloc;
use super::machine::{MAX_STUB_DISTANCE, PADDING, relocate, stub_header};
use super::process::is_library;
use super::unwind::{ObjectId, Objects};

const STUB_ALIGNMENT: usize = 16;

/// An executable or a library of one process that has functions to hook.
pub struct ObjectToPatch {
    id: ObjectId,
    pub path: PathBuf,
    pub kind: ObjectKind,
    /// What the loader has added to the linker's addresses.
    load_bias: u64,
    /// `None` if there is no free memory near it.
    stub_area: Option<u64>,
    trampoline: u64,
    /// The addresses of its code, if all of that is jemalloc's.
    jemalloc_code: Option<Range<u64>>,
}

/// Prepares the patches for each process.
pub struct Patcher {
    pub wanted: Wanted,
    /// What has been found in each object so far.
    pub hooks: HashMap<ObjectId, Hooks>,
}

/// The patches of a target are in the reply.
pub struct Prepared {
    /// 0 if there is no patch.
    pub stub_area: u64,
    /// The functions that have none, because no jump can be put at their start.
    pub left_out: Vec<String>,
}

/// Finds unmapped addresses for the stubs of the object at `near`, apart from those `taken`. They
/// are at the top of a gap, where they are not in the way of the heap, and not below the stack.
fn find_stub_area(regions: &[Region], near: u64, taken: &[u64]) -> Option<u64> {
    let len = STUB_AREA_BYTES as u64;
    let gap_starts = [0].into_iter().chain(regions.iter().map(|region| region.addresses.end));
    let in_gap = |(gap_start, above): (u64, &Region)| {
        let mut areas = (1..).map_while(|count| above.addresses.start.checked_sub(count * len));
        let area = areas.find(|area| !taken.contains(area))?;
        (area >= gap_start && above.path.as_os_str() != "[stack]").then_some(area)
    };
    let nearest = gap_starts.zip(regions).filter_map(in_gap).min_by_key(|area| area.abs_diff(near));
    nearest.filter(|area| area.abs_diff(near) < MAX_STUB_DISTANCE)
}

/// The load bias of the object whose file begins in the region `first`. Returns `None` if its code
/// is not where that would put it, as when the program has mapped the file only to read it.
fn load_bias(binary: &Binary, first: &Region, regions: &[Region]) -> Option<u64> {
    let load_bias = first.addresses.start.wrapping_sub(binary.address_of(0)?);
    let linked_at = binary.code_ranges().next()?.start;
    let loaded_at = linked_at.wrapping_add(load_bias);
    let region = regions.iter().find(|region| region.addresses.contains(&loaded_at))?;
    let offset = loaded_at - region.addresses.start + region.offset;
    let is_there = region.inode == first.inode && binary.address_of(offset) == Some(linked_at);
    (is_there && region.is_executable).then_some(load_bias)
}

/// Whether the process has written a jump over one of the entry points in `hooks`.
fn is_patched(memory: &Memory, binary: &Binary, hooks: &Hooks, load_bias: u64) -> bool {
    hooks.entry_points.keys().any(|&address| {
        let loaded_at = address.wrapping_add(load_bias);
        let in_memory = memory.words(loaded_at..loaded_at + WORD_BYTES)[0].to_le_bytes();
        let in_file = binary.bytes_at(address).unwrap_or_default();
        is_jump(in_memory) && !in_file.starts_with(&in_memory[..JUMP_BYTES as usize])
    })
}

impl Patcher {
    /// The objects to patch in the process of `thread_id`, which has these `regions`.
    pub fn targets(
        &mut self,
        objects: &mut Objects,
        thread_id: TaskId,
        regions: &[Region],
        trampoline: u64,
    ) -> Vec<ObjectToPatch> {
        let executable = thread_id.executable().unwrap_or_default();
        let memory = Memory::open(thread_id).ok();
        let (mut targets, mut taken) = (Vec::new(), Vec::new());
        for first in regions.iter().filter(|region| region.inode != 0 && region.offset == 0) {
            let has_code = |region: &Region| region.is_executable && region.inode == first.inode;
            let Some(code) = regions.iter().find(|region| has_code(region)) else { continue };
            if is_library(&first.path) {
                continue;
            }
            let id = objects.intern(first);
            let (_, Some(binary)) = objects.get(id) else { continue };
            let find = || Hooks::find(&first.path, binary, first.path == executable, &self.wanted);
            let hooks = self.hooks.entry(id).or_insert_with(find);
            if hooks.entry_points.is_empty() {
                continue;
            }
            let Some(load_bias) = load_bias(binary, first, regions) else { continue };
            if memory.as_ref().is_some_and(|memory| is_patched(memory, binary, hooks, load_bias)) {
                continue;
            }
            let stub_area = find_stub_area(regions, first.addresses.start, &taken);
            taken.extend(stub_area);
            let (path, kind) = (first.path.clone(), hooks.kind);
            let jemalloc_code =
                (hooks.jemalloc == Some(Jemalloc::Library)).then(|| code.addresses.clone());
            targets.push(ObjectToPatch {
                id,
                path,
                kind,
                load_bias,
                stub_area,
                trampoline,
                jemalloc_code,
            });
        }
        targets
    }

    /// Writes the stubs and patches for `target` into `reply`. An error is a reason for the user.
    pub fn prepare(
        &self,
        objects: &Objects,
        target: &ObjectToPatch,
        reply: &RpcSlot,
    ) -> Result<Prepared, &'static str> {
        let binary: &Binary = objects.get(target.id).1.ok_or("it cannot be read")?;
        let stub_area = target.stub_area.ok_or("there is no free memory near it")?;

        let (mut stubs, mut patches, mut left_out) = (Vec::<u8>::new(), Vec::new(), Vec::new());
        for (&address, entry) in &self.hooks[&target.id].entry_points {
            let entry_point = address.wrapping_add(target.load_bias);
            let stub = stub_area + stubs.len() as u64;
            let code = binary.bytes_at(address).unwrap_or_default();
            let moved = relocate(code, entry, entry_point, stub + ORIGINAL_OFFSET)
                .filter(|_| jump(entry_point, stub).is_some());
            let (Some(moved), Some(&expected)) = (moved, code.first_chunk()) else {
                left_out.push(entry.name.clone());
                continue;
            };
            stubs.extend(stub_header(stub, target.trampoline, entry));
            stubs.extend(moved);
            stubs.resize(stubs.len().next_multiple_of(STUB_ALIGNMENT), PADDING);
            patches.push((entry_point, stub, u64::from_le_bytes(expected)));
        }
        if patches.is_empty() {
            return Ok(Prepared { stub_area: 0, left_out });
        }
        // Zeros end the list.
        patches.push((0, 0, 0));
        if stubs.len() > STUB_AREA_BYTES || patches.len() > MAX_PATCHES {
            return Err("it has too many entry points");
        }
        for (place, byte) in reply.stubs.iter().zip(stubs) {
            place.store(byte, Relaxed);
        }
        for (place, (entry_point, stub, expected)) in reply.patches.iter().zip(patches) {
            place.entry_point.store(entry_point, Relaxed);
            place.stub.store(stub, Relaxed);
            place.expected.store(expected, Relaxed);
        }
        reply.range.set(target.jemalloc_code.clone().unwrap_or_default());
        Ok(Prepared { stub_area, left_out })
    }
}
