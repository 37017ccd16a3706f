//! What kind of thing an object or a frame is: the user's code, a standard library, the kernel or
//! an allocator.

pub mod allocators;
mod kinds;
mod memory;
mod wrappers;

pub use kinds::{Kind, Kinds};
pub use memory::MemoryClassifier;
pub use wrappers::is_wrapper;
