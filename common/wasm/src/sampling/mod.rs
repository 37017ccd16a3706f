//! Samples a guest's stacks, which takes no change to its code.
//!
//! A timer's signal interrupts the guest's thread (`sampler`, which explains the whole with an
//! example). The handler walks the stack (`unwind`) into a ring buffer (`ring`), and the recorder's
//! thread finds the function of each address (`code_map`).

mod code_map;
mod ring;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sampler;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod unwind;

pub use code_map::{CodeMap, Place};
pub use ring::{CodeOffset, Record, Ring};
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use sampler::prepare;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub fn prepare(
    _: &crate::Compiled,
    _: &'static Ring,
    _: std::time::Duration,
) -> profpipe_io::Result<()> {
    Err(profpipe_io::Error::new("sampling needs Linux on x86-64"))
}
