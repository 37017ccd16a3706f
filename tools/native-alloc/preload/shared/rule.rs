//! The reply to `GetUnwindRule`.

use super::UNKNOWN_FRAME;

/// How to get from a frame to its caller's. It is one row of a DWARF unwind table, and the frame's
/// id, packed into a word that is never 0.
///
/// As in DWARF, the *CFA* (canonical frame address) is the value that `rsp` had in the caller just
/// before the call. The return address is the word below it.
///
/// ```text
/// bits   63..40     39..16       15..2              1..0
///        frame id   CFA offset   saved rbp offset   CfaBase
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
    Rsp = 2,
    Rbp = 3,
}

impl UnwindRule {
    const BASE_BITS: u32 = 2;
    const RBP_BITS: u32 = 14;
    const CFA_BITS: u32 = 24;
    const RBP_SHIFT: u32 = Self::BASE_BITS;
    const CFA_SHIFT: u32 = Self::RBP_SHIFT + Self::RBP_BITS;
    const FRAME_SHIFT: u32 = Self::CFA_SHIFT + Self::CFA_BITS;

    /// The rule for an address that nothing is known about: the stack ends in [`UNKNOWN_FRAME`].
    pub const UNKNOWN: Self = Self::last(UNKNOWN_FRAME, CfaBase::Outermost);

    /// The rule for a frame at which the walk stops, for the reason `base`.
    pub const fn last(frame_id: u32, base: CfaBase) -> Self {
        Self(((frame_id as u64) << Self::FRAME_SHIFT) | base as u64)
    }

    /// The rule for a frame with a caller. If an offset does not fit, that caller is unknown.
    pub fn new(frame_id: u32, base: CfaBase, cfa_offset: i64, saved_rbp_offset: i64) -> Self {
        let fits = |value: i64, bits: u32| (0..1 << bits).contains(&value);
        if !fits(cfa_offset, Self::CFA_BITS) || !fits(saved_rbp_offset, Self::RBP_BITS) {
            return Self::last(frame_id, CfaBase::Unknown);
        }
        let offsets = (cfa_offset << Self::CFA_SHIFT) | (saved_rbp_offset << Self::RBP_SHIFT);
        Self(Self::last(frame_id, base).0 | offsets as u64)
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
        self.field(Self::CFA_SHIFT, Self::CFA_BITS)
    }

    /// How far below the CFA the caller's `rbp` is saved, or 0 if it is still in the register.
    pub fn saved_rbp_offset(self) -> u64 {
        self.field(Self::RBP_SHIFT, Self::RBP_BITS)
    }

    pub fn frame_id(self) -> u32 {
        (self.0 >> Self::FRAME_SHIFT) as u32
    }
}
