//! What an address means. The same instruction has three numbers, and a stack has two kinds of them.
//!
//! ```text
//! run-time address   0x55a9bd447154   where a process saw it; it differs from run to run
//! file offset                0x1154   where it is in the file: address - mapping's start + offset
//! link-time address          0x2154   what symbols and DWARF call it; program headers give it
//! ```
//!
//! Only a mapping can turn a run-time address into a file offset, so those never reach this crate.

/// The place of a byte in an object's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// The address that the linker gave a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkAddress(pub u64);

/// Why an address is on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The thread was at this instruction when a sample, a fault or a signal stopped it.
    Sampled,
    /// A call returns here. The instruction there may be of the next line, or the next function.
    Return,
}

impl Role {
    /// An address inside the instruction that the frame's cost belongs to. Every call instruction
    /// is at least two bytes long, so this is right even if a profiler has stepped back already.
    #[inline]
    pub fn instruction(self, address: u64) -> u64 {
        match self {
            Self::Sampled => address,
            Self::Return => address.saturating_sub(1),
        }
    }
}
