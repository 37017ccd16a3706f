//! What kind of thing an object or a frame is: the user's code, a standard library, the kernel or
//! an allocator.

pub mod allocators;
mod kinds;
mod memory;
mod objects;
mod runtimes;
mod standard;

pub use kinds::{Kind, Kinds};
pub use memory::MemoryClassifier;
pub use objects::{
    FIRST_KERNEL_ADDRESS, ObjectKind, file_name, is_of_distribution, is_placeholder,
    kernel_module_name, library_name, nameless_object, placeholder_name, without_deleted,
};
pub use runtimes::Runtime;
pub use standard::{is_rakudos, is_wrapper};
