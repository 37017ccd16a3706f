//! Tells a live return address from a dead one, by whom the call before it calls.

use profpipe_symbols::LinkAddress;
use profpipe_symbols::unwind::UnwindTables;

/// A direct call is this byte and a distance of four more.
const CALL: u8 = 0xe8;
const CALL_BYTES: u64 = 5;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BND_PREFIX: &[u8] = b"\xf2";
/// `jmp *offset(%rip)`, with which a PLT stub begins.
const JUMP_THROUGH_SLOT: &[u8] = b"\xff\x25";

/// Whom a call calls, as seen from the function whose caller is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callee {
    ThisFunction,
    /// The call goes through a pointer or a PLT stub.
    Unknown,
    /// It can still be the live call, if that function has ended in a jump to this one.
    AnotherFunction,
}

impl Callee {
    /// That of the call which ends at `after_call`. `in_function` is an address in our function, if
    /// that is in the same file.
    pub fn before(
        tables: &UnwindTables,
        after_call: LinkAddress,
        in_function: Option<LinkAddress>,
    ) -> Self {
        let bytes_at = |address: u64| tables.binary().bytes_at(address).unwrap_or_default();
        let Some(&[CALL, distance @ ..]) =
            bytes_at(after_call.0.wrapping_sub(CALL_BYTES)).first_chunk::<5>()
        else {
            return Self::Unknown;
        };
        let target = after_call.0.wrapping_add_signed(i32::from_le_bytes(distance).into());
        let function = in_function.and_then(|address| tables.function_range(address));
        if function.is_some_and(|function| function.start == target) {
            return Self::ThisFunction;
        }
        let code = bytes_at(target);
        let code = code.strip_prefix(ENDBR64).unwrap_or(code);
        let code = code.strip_prefix(BND_PREFIX).unwrap_or(code);
        if code.starts_with(JUMP_THROUGH_SLOT) { Self::Unknown } else { Self::AnotherFunction }
    }
}
