//! What both sides must agree on for x86-64.

/// The width of a user-space address.
pub const ADDRESS_BITS: u32 = 47;
/// The room for the stubs that hook the functions of one executable or library.
pub const STUB_AREA_BYTES: usize = 32 << 10;
/// The length of the jump that is written over an entry point.
pub const JUMP_BYTES: u64 = 5;
const JMP_REL32: u8 = 0xe9;

/// The code of a jump, if it reaches that far.
pub fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES as usize]> {
    let distance = i32::try_from(to.wrapping_sub(from + JUMP_BYTES).cast_signed()).ok()?;
    let [a, b, c, d] = distance.to_le_bytes();
    Some([JMP_REL32, a, b, c, d])
}

pub fn is_jump(code: [u8; 8]) -> bool {
    code[0] == JMP_REL32
}

const FP_BITS: u32 = 14;
const CFA_BITS: u32 = 24;
const RETURN_ADDRESS_OFFSET: u64 = 8;

/// Packs the offsets of a rule into 38 bits, if they fit. The return address is always under the CFA.
pub fn pack(cfa: u64, return_address: u64, saved_fp: u64) -> Option<u64> {
    let fits = cfa >> CFA_BITS == 0 && saved_fp >> FP_BITS == 0;
    (fits && return_address == RETURN_ADDRESS_OFFSET).then_some(cfa << FP_BITS | saved_fp)
}

/// Undoes [`pack`].
#[inline(always)]
pub fn unpack(bits: u64) -> (u64, u64, u64) {
    (bits >> FP_BITS, RETURN_ADDRESS_OFFSET, bits & ((1 << FP_BITS) - 1))
}
