//! What is particular to x86-64. Its machine code must be read when a frame pointer is unknown.

use super::Register;
use super::machine::Call;

/// A function makes room for its variables within this many bytes of its start.
const PROLOGUE_BYTES: usize = 96;
/// The longest call instruction, without prefixes.
pub const LONGEST_CALL: usize = 7;

/// [`Register`] has DWARF's numbers.
pub fn register(number: u16) -> Option<Register> {
    (usize::from(number) < Register::COUNT).then_some(Register(number as u8))
}

/// A stub begins with `jmp *offset(%rip)`, after `endbr64` and the prefix `bnd` if it has them.
pub fn is_stub(code: &[u8]) -> bool {
    let code = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code);
    code.strip_prefix(b"\xf2").unwrap_or(code).starts_with(b"\xff\x25")
}

/// The `N` of the first `sub $N, %rsp` in the code of a function.
pub fn reserved_bytes(code: &[u8]) -> u64 {
    let prologue = &code[..code.len().min(PROLOGUE_BYTES)];
    let size_at = |at: usize| match prologue[at..] {
        [0x48, 0x83, 0xec, size @ ..0x80, ..] => Some(size.into()),
        // `add $-128, %rsp` is shorter than the `sub`.
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        [0x48, 0x81, 0xec, a, b, c, 0, ..] => Some(u32::from_le_bytes([a, b, c, 0]).into()),
        _ => None,
    };
    (0..prologue.len()).find_map(size_at).unwrap_or(0)
}

/// The call that `code` ends in: `e8` with a distance, or `ff /2` through a register or memory.
pub fn call_at_end(code: &[u8; LONGEST_CALL]) -> Option<Call> {
    let is_indirect = |len: usize| {
        let (opcode, operand) = (code[LONGEST_CALL - len], code[LONGEST_CALL - len + 1]);
        // The operand byte says whether an index byte and an offset follow.
        let its_len = match (operand >> 6, operand & 7) {
            (3, _) => 2,
            (0, 5) => 6,
            (mode, base) => 2 + usize::from(base == 4) + [0, 1, 4][usize::from(mode)],
        };
        opcode == 0xff && operand >> 3 & 7 == 2 && its_len == len
    };
    match *code {
        [_, _, 0xe8, a, b, c, d] => Some(Call::Direct(i32::from_le_bytes([a, b, c, d]).into())),
        _ => (2..=LONGEST_CALL).any(is_indirect).then_some(Call::Indirect),
    }
}

#[cfg(test)]
mod tests {
    use super::{call_at_end, reserved_bytes};

    #[test]
    fn calls_and_prologues_are_recognised_as_objdump_shows_them() {
        for (code, is_call) in [
            (b"\x90\x90\xe8\x10\0\0\0", true),        // call +0x10
            (b"\x90\x90\x90\x90\x90\xff\xd0", true),  // call *%rax
            (b"\x90\x90\x90\x90\xff\x50\x18", true),  // call *0x18(%rax)
            (b"\x90\xff\x15\x10\0\0\0", true),        // call *0x10(%rip)
            (b"\x90\x90\x90\x90\x90\xff\xe0", false), // jmp *%rax
        ] {
            assert_eq!(call_at_end(code).is_some(), is_call, "{code:x?}");
        }
        assert_eq!(reserved_bytes(b"\x55\x48\x89\xe5\x53\x48\x83\xec\x28"), 0x28);
        assert_eq!(reserved_bytes(b"\x55\x48\x89\xe5\x48\x81\xec\x10\x02\0\0"), 0x210);
    }
}
