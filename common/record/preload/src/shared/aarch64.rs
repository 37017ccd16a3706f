//! What both sides must agree on for aarch64.

/// The width of a user-space address.
pub const ADDRESS_BITS: u32 = 48;
/// The room for the stubs that hook the functions of one executable or library. It is the largest page.
pub const STUB_AREA_BYTES: usize = 64 << 10;
/// The length of the jump that is written over an entry point.
pub const JUMP_BYTES: u64 = 4;
/// `b`, whose other 26 bits count instructions.
const BRANCH: u32 = 0x1400_0000;
const DISTANCE_MASK: u32 = (1 << 26) - 1;

/// The code of a jump, if it reaches that far.
pub fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES as usize]> {
    let instructions = to.wrapping_sub(from).cast_signed() / JUMP_BYTES as i64;
    let reaches = (-(1 << 25)..1 << 25).contains(&instructions);
    reaches.then_some((BRANCH | instructions as u32 & DISTANCE_MASK).to_le_bytes())
}

pub fn is_jump(code: [u8; 8]) -> bool {
    u64::from_le_bytes(code) as u32 & !DISTANCE_MASK == BRANCH
}

const WORD_BYTES: u64 = 8;
const STACK_ALIGNMENT: u64 = 16;
const RETURN_ADDRESS_BITS: u32 = 19;
const CFA_BITS: u32 = 18;

/// Packs the offsets of a rule into 38 bits, if they fit. The return address may be anywhere in the
/// frame, and the frame pointer is under it if it is saved at all.
pub fn pack(cfa: u64, return_address: u64, saved_fp: u64) -> Option<u64> {
    let (units, words) = (cfa / STACK_ALIGNMENT, return_address / WORD_BYTES);
    let bits = (units << RETURN_ADDRESS_BITS | words) << 1 | u64::from(saved_fp != 0);
    (units >> CFA_BITS == 0 && unpack(bits) == (cfa, return_address, saved_fp)).then_some(bits)
}

/// Undoes [`pack`].
#[inline(always)]
pub fn unpack(bits: u64) -> (u64, u64, u64) {
    let return_address = (bits >> 1 & ((1 << RETURN_ADDRESS_BITS) - 1)) * WORD_BYTES;
    let saved_fp = (bits & 1) * (return_address + WORD_BYTES);
    ((bits >> (RETURN_ADDRESS_BITS + 1)) * STACK_ALIGNMENT, return_address, saved_fp)
}
