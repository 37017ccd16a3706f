//! What the recorder must know of x86-64: the code of stubs, and where a thread has its state.

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction,
    InstructionBlock, MemoryOperand, Mnemonic, Register,
};
use profpipe_preload::shared::ORIGINAL_OFFSET;
use profpipe_preload::shared::machine::JUMP_BYTES;

use super::hooks::EntryPoint;

const BITNESS: u32 = 64;
/// `int3`, which pads stubs. It traps if it is ever run.
pub const PADDING: u8 = 0xcc;
/// Where a stub has its `Hook`. See [`stub_header`].
const HOOK_OFFSET: u64 = 32;
/// A 32-bit offset reaches twice as far, which leaves room for the size of the object.
pub const MAX_STUB_DISTANCE: u64 = 1 << 30;
/// A function may use this much below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
/// The place of the stack pointer among the general registers.
pub const STACK_POINTER: usize = libc::RSP as usize;
/// The set of registers that has the thread pointer, and its place there.
pub const THREAD_POINTER: (libc::c_int, usize) = (libc::NT_PRSTATUS, libc::FS_BASE as usize);
/// What a seccomp filter is told of the processor.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The words of xmm0 to xmm15 in their set.
pub const VECTOR_WORDS: std::ops::Range<usize> = 20..52;

/// Whether these words at `address` begin glibc's control block of a thread, which has its own address
/// in its first and its third word.
pub fn is_control_block(address: u64, words: &[u64; 3]) -> bool {
    words[0] == address && words[2] == address
}

/// Re-encodes the instructions that a jump at `from` would cover, so that they run at `to`, and
/// adds a jump back. Returns `None` if the entry point cannot be patched safely.
pub fn relocate(code: &[u8], entry: &EntryPoint, from: u64, to: u64) -> Option<Vec<u8>> {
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
    // A loop that goes back to the first instruction would enter the hook again at each turn.
    let branches_into_jump = |instruction: Instruction| {
        let first = from + u64::from(instruction.mnemonic() == Mnemonic::Call);
        (first..jump_end).contains(&instruction.near_branch_target())
    };
    // What follows a short function may be one that has no symbol.
    let is_another_function = |instruction: &Instruction| {
        entry.size != 0
            && instruction.ip() >= from + entry.size
            && !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    };
    if entry.bytes_to_next_function < JUMP_BYTES
        || moved.iter().any(is_another_function)
        || moved.iter().any(Instruction::is_invalid)
        || decode(entry.size).any(branches_into_jump)
    {
        return None;
    }
    match moved.pop_if(|last| last.code() == Code::Call_rel32_64) {
        Some(call) => moved.extend(call_from(resume_at, call.near_branch_target())?),
        None => moved.push(Instruction::with_branch(Code::Jmp_rel32_64, resume_at).ok()?),
    }
    let block = InstructionBlock::new(&moved, to);
    Some(BlockEncoder::encode(BITNESS, block, BlockEncoderOptions::NONE).ok()?.code_buffer)
}

/// A call of `target` that returns straight to `return_address`. A stub has no unwind tables, so an
/// exception could not pass a return address in it.
fn call_from(return_address: u64, target: u64) -> Option<[Instruction; 3]> {
    let high_half = MemoryOperand::with_base_displ(Register::RSP, 4);
    Some([
        Instruction::with1(Code::Pushq_imm32, return_address as i32).ok()?,
        Instruction::with2(Code::Mov_rm32_imm32, high_half, (return_address >> 32) as u32).ok()?,
        Instruction::with_branch(Code::Jmp_rel32_64, target).ok()?,
    ])
}

/// The part of the stub at `address` that comes before the moved instructions. It changes no
/// register, so its operands are data that follows the code.
pub fn stub_header(address: u64, trampoline: u64, entry: &EntryPoint) -> Vec<u8> {
    let mut stub = Vec::new();
    stub.extend([0xff, 0x35, 10, 0, 0, 0]); //  0: push [rip + 10], the word at 16
    stub.extend([0xff, 0x25, 12, 0, 0, 0]); //  6: jmp [rip + 12], the word at 24
    stub.extend([PADDING; 4]); // 12: padding
    stub.extend((address + HOOK_OFFSET).to_le_bytes()); // 16: the address of the Hook
    stub.extend(trampoline.to_le_bytes()); // 24: the address of the trampoline
    stub.extend((entry.signature as u64).to_le_bytes()); // 32: Hook::signature
    stub.extend((address + ORIGINAL_OFFSET).to_le_bytes()); // 40: Hook::original
    stub.extend(entry.param.to_le_bytes()); // 48: Hook::param
    stub.resize(ORIGINAL_OFFSET as usize, PADDING);
    stub
}
