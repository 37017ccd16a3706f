//! The reply to `GetUnwindRule`.

use super::{UNKNOWN_FRAME, machine};

/// How to get from a frame to its caller's. It is one row of a DWARF unwind table, and the frame's
/// id, packed into a word that is never 0.
///
/// As in DWARF, the *CFA* (canonical frame address) is the value that `sp` had in the caller just
/// before the call.
///
/// ```text
/// bits   63..40     39..2                               1..0
///        frame id   offsets, as `machine::pack` has them   CfaBase
/// ```
#[derive(Clone, Copy)]
pub struct UnwindRule(pub u64);

/// The register that the CFA is an offset from, or the reason why there is none.
#[derive(Clone, Copy)]
pub enum CfaBase {
    /// There is a caller, but it cannot be found.
    Unknown = 0,
    /// There is no caller.
    Outermost = 1,
    Sp = 2,
    Fp = 3,
}

impl UnwindRule {
    const BASE_BITS: u32 = 2;
    const OFFSETS_BITS: u32 = 38;
    const FRAME_SHIFT: u32 = Self::BASE_BITS + Self::OFFSETS_BITS;

    /// The rule for an address that nothing is known about: the stack ends in [`UNKNOWN_FRAME`].
    pub const UNKNOWN: Self = Self::last(UNKNOWN_FRAME, CfaBase::Outermost);

    /// The rule for a frame at which the walk stops, for the reason `base`.
    pub const fn last(frame_id: u32, base: CfaBase) -> Self {
        Self(((frame_id as u64) << Self::FRAME_SHIFT) | base as u64)
    }

    /// The rule for a frame with a caller. The offsets are those of the three methods below, and there
    /// is no rule if they do not fit.
    pub fn new(
        frame_id: u32,
        base: CfaBase,
        cfa: u64,
        return_address: u64,
        saved_fp: u64,
    ) -> Option<Self> {
        let offsets = machine::pack(cfa, return_address, saved_fp)?;
        Some(Self(Self::last(frame_id, base).0 | offsets << Self::BASE_BITS))
    }

    #[inline(always)]
    fn offsets(self) -> (u64, u64, u64) {
        machine::unpack(self.field(Self::BASE_BITS, Self::OFFSETS_BITS))
    }

    fn field(self, shift: u32, bits: u32) -> u64 {
        (self.0 >> shift) & ((1 << bits) - 1)
    }

    pub fn has_base(self, base: CfaBase) -> bool {
        self.field(0, Self::BASE_BITS) == base as u64
    }

    /// Whether the walk stops at this frame.
    pub fn is_last(self) -> bool {
        self.has_base(CfaBase::Unknown) || self.has_base(CfaBase::Outermost)
    }

    /// How far the CFA is above the base register.
    pub fn cfa_offset(self) -> u64 {
        self.offsets().0
    }

    /// How far below the CFA the return address is.
    pub fn return_address_offset(self) -> u64 {
        self.offsets().1
    }

    /// How far below the CFA the caller's `fp` is saved, or 0 if it is still in the register.
    pub fn saved_fp_offset(self) -> u64 {
        self.offsets().2
    }

    pub fn frame_id(self) -> u32 {
        (self.0 >> Self::FRAME_SHIFT) as u32
    }
}
