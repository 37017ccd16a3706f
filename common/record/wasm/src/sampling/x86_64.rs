//! What the sampler must know of x86-64.

use profpipe_symbols::unwind::{Register, Registers};

const WORD_BYTES: u64 = 8;
/// `syscall`.
pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

pub fn registers_of(context: &libc::ucontext_t) -> Registers {
    let mut registers = Registers::default();
    let places = [
        (Register::IP, libc::REG_RIP),
        (Register::SP, libc::REG_RSP),
        (Register::FP, libc::REG_RBP),
    ];
    for (register, index) in places {
        registers[register] = context.uc_mcontext.gregs[index as usize] as u64;
    }
    registers
}

/// Return addresses are not signed.
pub fn unsigned(return_address: u64) -> u64 {
    return_address
}

/// The return address of a function that is in its prologue or epilogue, and so has no frame. `at`
/// is the offset in `text` of the next instruction.
pub fn return_address_without_frame(
    text: &[u8],
    at: usize,
    registers: &Registers,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    Some(read(registers[Register::SP] + bytes_under_return_address(text, at)?).unwrap_or(0))
}

fn bytes_under_return_address(text: &[u8], at: usize) -> Option<u64> {
    const PUSH_RBP: u8 = 0x55;
    const POP_RBP: u8 = 0x5d;
    const RET: u8 = 0xc3;
    const RET_AND_POP: u8 = 0xc2;
    const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
    /// `mov rsp, rbp`, in its two encodings, and `pop rbp`.
    const LEAVE_FRAME: [[u8; 4]; 2] = [[0x48, 0x89, 0xec, POP_RBP], [0x48, 0x8b, 0xe5, POP_RBP]];
    /// `add rsp, n`, where `n` is the byte that follows.
    const ADD_RSP: [u8; 3] = [0x48, 0x83, 0xc4];
    /// The first byte of a direct jump, an indirect one, and an indirect one through r8 to r15.
    const JUMPS: [u8; 3] = [0xe9, 0xff, 0x41];

    let (before, next) = text.split_at(at);
    match next {
        // Nothing has been pushed yet, or everything has been popped.
        [PUSH_RBP, rest @ ..] if rest.starts_with(&MOV_RBP_RSP) => return Some(0),
        [RET | RET_AND_POP, ..] => return Some(0),
        _ => {}
    }
    // `rbp` has been pushed, but not set.
    if before.ends_with(&[PUSH_RBP]) && next.starts_with(&MOV_RBP_RSP) {
        return Some(WORD_BYTES);
    }
    // A tail call leaves the frame, may drop some arguments with `add rsp, n`, and jumps.
    if LEAVE_FRAME.iter().any(|code| before.ends_with(code)) {
        return match next.strip_prefix(&ADD_RSP) {
            Some([dropped, ..]) => Some((*dropped).into()),
            _ => Some(0),
        };
    }
    let (_dropped, before) = before.split_last()?;
    let has_dropped_arguments = before.strip_suffix(&ADD_RSP)?.ends_with(&[POP_RBP]);
    (has_dropped_arguments && JUMPS.contains(next.first()?)).then_some(0)
}
