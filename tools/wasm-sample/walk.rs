//! Walks the interrupted thread's stack on x86-64. It runs in a signal handler, so it allocates
//! nothing and checks every address before it reads.
//!
//! The runtime's frames have no frame pointers, and are unwound by their tables until the guest's
//! code is reached. Cranelift's frames all have them.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, MustNotAllocateDuringUnwind, Unwinder};

use crate::ring::CodeOffset;

pub const MAX_FRAMES: usize = 16_384;
const MAX_RUNTIME_FRAMES: usize = 256;

type Tables = UnwinderX86_64<&'static [u8], MustNotAllocateDuringUnwind>;

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

pub struct Walker {
    module: wasmtime::Module,
    tables: Tables,
    cache: CacheX86_64<MustNotAllocateDuringUnwind>,
    stack: Range<u64>,
}

/// Adds the unwind tables of one loaded object, which are all in memory.
unsafe extern "C" fn add_object(
    info: *mut libc::dl_phdr_info,
    _: usize,
    tables: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a valid description with its headers, and `new` passes the tables.
    let (base, headers, tables) = unsafe {
        let info = &*info;
        (
            info.dlpi_addr,
            std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            &mut *tables.cast::<Tables>(),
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
        // Linkers give the place of the tables as four bytes, relative to those bytes.
        let [1, 0x1b, _, _, a, b, c, d, ..] = *bytes(&index) else { return None };
        let start = (index.start + 4).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        let frames = start..loaded().find(|segment| segment.contains(&start))?.end;
        let addresses =
            base.wrapping_add(loaded().next()?.start)..base.wrapping_add(loaded().next_back()?.end);
        let sections = ExplicitModuleSectionInfo {
            eh_frame: Some(bytes(&frames)),
            eh_frame_svma: Some(frames),
            eh_frame_hdr: Some(bytes(&index)),
            eh_frame_hdr_svma: Some(index),
            ..ExplicitModuleSectionInfo::default()
        };
        tables.add_module(framehop::Module::new(String::new(), addresses, base, sections));
        Some(())
    };
    add();
    0
}

/// Where the return address is while a function has no frame of its own, as a distance from the
/// stack pointer. `at` is the next instruction.
fn frameless(text: &[u8], at: usize) -> Option<u64> {
    const PUSH_RBP: u8 = 0x55;
    const POP_RBP: u8 = 0x5d;
    match text.split_at(at) {
        (_, [PUSH_RBP, 0x48, 0x89, 0xe5, ..] | [0xc3 | 0xc2, ..]) => Some(0),
        ([.., PUSH_RBP], [0x48, 0x89, 0xe5, ..]) => Some(8),
        // A tail call leaves the frame, may drop some arguments (`add rsp, n`), and jumps.
        ([.., 0x48, 0x89, 0xec, POP_RBP] | [.., 0x48, 0x8b, 0xe5, POP_RBP], next) => match next {
            [0x48, 0x83, 0xc4, dropped, ..] => Some((*dropped).into()),
            _ => Some(0),
        },
        ([.., POP_RBP, 0x48, 0x83, 0xc4, _], [0xe9 | 0xff | 0x41, ..]) => Some(0),
        _ => None,
    }
}

impl Walker {
    pub fn new(module: &wasmtime::Module) -> Self {
        let mut tables = Tables::new();
        // SAFETY: `add_object` takes its last argument for the tables, which outlive the call.
        unsafe { libc::dl_iterate_phdr(Some(add_object), (&raw mut tables).cast()) };
        Self { module: module.clone(), tables, cache: CacheX86_64::new_in(), stack: 0..0 }
    }

    /// Call it on the guest's thread, before the first walk.
    pub fn learn_stack(&mut self) {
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

    /// Whether the thread was interrupted in a system call, or about to repeat one.
    pub fn is_in_system_call(&self, pc: u64) -> bool {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        // SAFETY: the bytes are in the page that is being executed.
        let at = |address: u64| unsafe { (address as *const [u8; 2]).read() } == SYSCALL;
        (2..4094).contains(&(pc % 4096)) && (at(pc) || at(pc - 2))
    }

    /// Replaces `frames`, within its capacity, with the guest's frames, leaf first. A caller is
    /// given by the last byte of its call.
    pub fn walk(
        &mut self,
        Registers { mut pc, sp, mut fp }: Registers,
        frames: &mut Vec<CodeOffset>,
    ) {
        let text = self.module.text();
        let offset_of = |pc: u64| {
            Some(pc.wrapping_sub(text.as_ptr() as u64) as usize).filter(|&at| at < text.len())
        };
        let stack = self.stack.start..self.stack.end.saturating_sub(7);
        let read = |address: u64| {
            // SAFETY: the eight bytes are inside this thread's stack.
            stack.contains(&address).then(|| unsafe { (address as *const u64).read_unaligned() })
        };

        frames.clear();
        if let Some(at) = offset_of(pc) {
            frames.push(CodeOffset(at as u32));
            (pc, fp) = match frameless(text, at) {
                Some(distance) => (read(sp + distance).unwrap_or(0), fp),
                None => (read(fp.wrapping_add(8)).unwrap_or(0), read(fp).unwrap_or(0)),
            };
        } else {
            frames.push(CodeOffset::RUNTIME);
            let mut registers = UnwindRegsX86_64::new(pc, sp, fp);
            let mut address = FrameAddress::from_instruction_pointer(pc);
            for _ in 0..MAX_RUNTIME_FRAMES {
                let caller =
                    self.tables.unwind_frame(address, &mut registers, &mut self.cache, &mut |at| {
                        read(at).ok_or(())
                    });
                let Some(caller) =
                    caller.ok().flatten().and_then(FrameAddress::from_return_address)
                else {
                    return;
                };
                (address, pc, fp) = (caller, caller.address(), registers.bp());
                if offset_of(pc).is_some() {
                    break;
                }
            }
        }
        while let Some(at) = offset_of(pc.wrapping_sub(1)) {
            if frames.len() + 1 == MAX_FRAMES {
                return frames.push(CodeOffset::DEEPER);
            }
            frames.push(CodeOffset(at as u32));
            let caller_fp = read(fp).filter(|&caller_fp| caller_fp > fp);
            (pc, fp) = (read(fp.wrapping_add(8)).unwrap_or(0), caller_fp.unwrap_or(0));
        }
    }
}
