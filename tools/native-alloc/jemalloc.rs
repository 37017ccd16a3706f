//! Recognizes jemalloc, whose own records hold the addresses of blocks and so can hide leaks.
//!
//! Its constructor maps the memory for those records outside any entry point. The scan can leave
//! that memory out only if it is known which code is jemalloc's.

use std::path::Path;

use profpipe_symbols::Binary;

use super::hooks::{Hooks, has_text};

/// The end of the name of the function through which jemalloc maps all its memory.
pub const MAP_FUNCTION: &str = "je_pages_map";
/// How its messages begin.
pub const MESSAGE_PREFIX: &[u8] = b"<jemalloc>: ";

/// The form in which an executable or a library contains jemalloc.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Jemalloc {
    /// The library is nothing else, so all that its code maps is jemalloc's.
    Library,
    /// It is linked with other code, and [`MAP_FUNCTION`] is hooked.
    WithSymbols,
    /// It is linked with other code, and cannot be told from that.
    Stripped,
}

impl Jemalloc {
    pub fn find(path: &Path, binary: &Binary, hooks: &Hooks) -> Option<Self> {
        let is_hooked = |end: &str| hooks.entry_points.values().any(|it| it.name.ends_with(end));
        // A stripped executable exports only the functions that the C library has too.
        let has_its_messages = || has_text(binary, MESSAGE_PREFIX);
        if is_hooked(MAP_FUNCTION) {
            Some(Self::WithSymbols)
        } else if is_hooked("mallocx") || (is_hooked("malloc") && has_its_messages()) {
            let is_library =
                profpipe_classify::library_name(&path.to_string_lossy()) == Some("libjemalloc");
            Some(if is_library { Self::Library } else { Self::Stripped })
        } else {
            None
        }
    }
}
