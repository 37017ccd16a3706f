//! Walks the interrupted thread's stack. It runs in a signal handler, so it allocates
//! nothing and checks every address before it reads.
//!
//! The runtime's frames have no frame pointers, and are unwound by their tables until the guest's
//! code is reached. Cranelift's frames all have them, and form a linked list:
//!
//! ```text
//! fp + 8   | return address  |
//! fp       | the caller's fp |
//! sp       | locals          |
//! ```
//!
//! The exception is a function that was interrupted in its prologue or epilogue, when `fp` is its
//! caller's. That is recognized from the instructions around the program counter.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use profpipe_symbols::Role;
use profpipe_symbols::unwind::{EhFrame, Machine, Register, Registers, Rule, Scratch, Step};

use super::machine::{SYSTEM_CALL, return_address_without_frame, unsigned};
use crate::compile::Code;
use crate::sampling::{CodeOffset, MAX_FRAMES};

const MAX_RUNTIME_FRAMES: usize = 256;
const WORD_BYTES: u64 = 8;
/// The smallest page that either processor has.
const PAGE_BYTES: u64 = 4096;

/// The unwind tables of one object of this process.
struct LoadedObject {
    addresses: Range<u64>,
    /// What the loader has added to the linker's addresses.
    base: u64,
    tables: EhFrame<'static>,
}

pub struct Walker {
    code: Code,
    objects: Vec<LoadedObject>,
    scratch: Scratch,
    stack: Range<u64>,
}

/// Adds the unwind tables of one loaded object, which are all in memory.
unsafe extern "C" fn add_object(
    info: *mut libc::dl_phdr_info,
    _: usize,
    objects: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a valid description with its headers, and `new` passes the list.
    let (base, headers, objects) = unsafe {
        let info = &*info;
        (
            info.dlpi_addr,
            std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            &mut *objects.cast::<Vec<LoadedObject>>(),
        )
    };
    let range = |header: &libc::Elf64_Phdr| header.p_vaddr..header.p_vaddr + header.p_memsz;
    let loaded = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(range);
    let bytes = |range: &Range<u64>| {
        // SAFETY: it is called with parts of loaded segments, and we never unload an object.
        unsafe {
            std::slice::from_raw_parts(
                base.wrapping_add(range.start) as *const u8,
                (range.end - range.start) as usize,
            )
        }
    };
    let mut add = || {
        let index = range(headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME)?);
        let index = (index.start, bytes(&index));
        let start = EhFrame::address_in_index(index)?;
        let frames = start..loaded().find(|segment| segment.contains(&start))?.end;
        let addresses =
            base.wrapping_add(loaded().next()?.start)..base.wrapping_add(loaded().next_back()?.end);
        let tables = EhFrame::new(Machine::HOST, (start, bytes(&frames)), index);
        objects.push(LoadedObject { addresses, base, tables });
        Some(())
    };
    // An object without usable tables is skipped. Returning 0 asks for the next object.
    add();
    0
}

/// Whether the thread was interrupted in a system call, or about to repeat one.
///
/// # Safety
/// `pc` must be in a readable page, as the instruction that this thread runs is.
pub unsafe fn is_in_system_call(pc: u64) -> bool {
    const LEN: u64 = SYSTEM_CALL.len() as u64;
    // A neighbouring page may not be mapped.
    if !(LEN..PAGE_BYTES - LEN).contains(&(pc % PAGE_BYTES)) {
        return false;
    }
    // SAFETY: the bytes are in the page of `pc`.
    let is_syscall =
        |address: u64| unsafe { (address as *const [u8; LEN as usize]).read() } == SYSTEM_CALL;
    is_syscall(pc) || is_syscall(pc - LEN)
}

impl Walker {
    pub fn new(code: Code) -> Self {
        let mut objects: Vec<LoadedObject> = Vec::new();
        // SAFETY: `add_object` takes its last argument for the list, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(add_object), (&raw mut objects).cast()) };
        Self { code, objects, scratch: Scratch::default(), stack: 0..0 }
    }

    /// Notes which addresses a walk may read. Call it on the guest's thread, before the first walk.
    pub fn find_stack_bounds(&mut self) {
        let (mut low, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the attributes are filled in before they are read, and destroyed once.
        unsafe {
            let mut attributes: libc::pthread_attr_t = std::mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &raw mut attributes) == 0 {
                libc::pthread_attr_getstack(&raw const attributes, &raw mut low, &raw mut size);
                libc::pthread_attr_destroy(&raw mut attributes);
            }
        }
        self.stack = low as u64..(low as usize + size) as u64;
    }

    /// Replaces `frames`, within its capacity, with the guest's frames, leaf first. A caller is
    /// given by the last byte of its call.
    ///
    /// # Safety
    /// It must run on the thread that called [`find_stack_bounds`](Self::find_stack_bounds), since it
    /// reads anywhere in that stack.
    pub unsafe fn walk(&mut self, mut registers: Registers, frames: &mut Vec<CodeOffset>) {
        let text = self.code.text();
        let offset_of = |pc: u64| {
            Some(pc.wrapping_sub(text.as_ptr() as u64) as usize).filter(|&at| at < text.len())
        };
        let stack = self.stack.start..self.stack.end.saturating_sub(WORD_BYTES - 1);
        let read = |address: u64| {
            // SAFETY: the eight bytes are inside this thread's stack.
            stack.contains(&address).then(|| unsafe { (address as *const u64).read_unaligned() })
        };

        let (mut pc, mut fp) = (registers[Register::IP], registers[Register::FP]);
        frames.clear();
        // First find the return address and frame pointer of the innermost guest caller.
        if let Some(at) = offset_of(pc) {
            frames.push(CodeOffset(at as u32));
            (pc, fp) = match return_address_without_frame(text, at, &registers, read) {
                Some(return_address) => (return_address, fp),
                None => (read(fp.wrapping_add(WORD_BYTES)).unwrap_or(0), read(fp).unwrap_or(0)),
            };
        } else {
            frames.push(CodeOffset::RUNTIME);
            // On aarch64, a step along the frame pointer does not tell the caller's stack pointer.
            let (mut role, mut knows_stack_pointer) = (Role::Sampled, true);
            for _ in 0..MAX_RUNTIME_FRAMES {
                let at = role.instruction(pc);
                let object = self.objects.iter().find(|object| object.addresses.contains(&at));
                let rule = object.and_then(|it| it.tables.rule(at - it.base, &mut self.scratch));
                if let Some(rule) = rule.as_ref().filter(|_| !knows_stack_pointer) {
                    rule.mend_stack_pointer(&mut registers);
                }
                knows_stack_pointer = rule.is_some() || Machine::HOST == Machine::X86_64;
                let rule = rule.unwrap_or_else(Rule::by_frame_pointer);
                let Step::Caller(next_role) = rule.step(&mut registers, read) else { return };
                (pc, fp, role) =
                    (unsigned(registers[Register::IP]), registers[Register::FP], next_role);
                if offset_of(pc).is_some() {
                    break;
                }
            }
        }
        // Then follow the frame pointers, which must rise, until they leave the guest's code.
        while let Some(at) = offset_of(unsigned(pc).wrapping_sub(1)) {
            if frames.len() + 1 == MAX_FRAMES {
                frames.push(CodeOffset::TRUNCATED);
                return;
            }
            frames.push(CodeOffset(at as u32));
            let caller_fp = read(fp).filter(|&caller_fp| caller_fp > fp);
            pc = read(fp.wrapping_add(WORD_BYTES)).unwrap_or(0);
            fp = caller_fp.unwrap_or(0);
        }
    }
}
