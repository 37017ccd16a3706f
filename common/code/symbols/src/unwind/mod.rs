//! The one unwinder: it finds a function's caller from the registers and the stack.
//!
//! Compilers describe each instruction's frame in `.eh_frame`. The description says how to compute
//! the *canonical frame address* (CFA), which is the stack pointer before the call, and where the
//! return address and the caller's registers are saved. On x86-64, after `push %rbx; sub $32, %rsp`:
//!
//! ```text
//!   CFA      ->  the caller's stack         CFA = rsp + 48
//!   CFA - 8      the return address
//!   CFA - 16     the caller's rbx
//!   rsp      ->  32 bytes of locals
//! ```
//!
//! [`UnwindTables`] turns an address into such a [`Rule`], which takes a microsecond or so and is
//! worth remembering. [`Rule::step`] applies it, and allocates nothing.
//!
//! It is written on gimli, and not on the crate framehop (as of 0.16), for three reasons:
//!
//! - framehop takes a step, and keeps the rule for it in a private cache. We need the rule itself:
//!   native-alloc sends it to another process, and perf-import asks it whether a function keeps a
//!   frame pointer.
//! - On x86-64 it evaluates DWARF with `rip`, `rsp` and `rbp` alone. The dynamic linker's resolver
//!   finds its frame through `rbx`, and a function that realigns the stack through `r10`.
//! - It takes every caller's address for a return address, also that of a frame which a signal has
//!   interrupted, and so looks that one up a byte too early.

mod aarch64;
mod eh_frame;
mod machine;
mod rule;
mod tables;
mod x86_64;

pub use eh_frame::{EhFrame, Scratch};
pub use machine::Machine;
pub use rule::{Cfa, FramePointer, Register, Registers, Rule, Saved, Step};
pub use tables::{Callee, UnwindTables};
