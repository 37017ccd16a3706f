//! Tells which functions are memory management: allocators, reference counts and collectors.

use std::sync::LazyLock;

use profpipe_stream::Pattern;

use crate::allocators::management_patterns;

/// Decides which function names are memory management.
pub struct MemoryClassifier(Option<Pattern>);

impl MemoryClassifier {
    /// Knows MoonBit's runtimes, V8, and the common allocators of C, C++, Rust and Go.
    pub fn built_in() -> Self {
        Self(None)
    }

    /// Takes the names in which `pattern` finds a match, and no others.
    pub fn matching(pattern: Pattern) -> Self {
        Self(Some(pattern))
    }

    /// Whether it goes by the names that we know, and not by a pattern.
    pub fn is_built_in(&self) -> bool {
        self.0.is_none()
    }

    /// Whether time in the function `name` is memory management.
    pub fn matches(&self, name: &str) -> bool {
        if let Some(pattern) = &self.0 {
            return pattern.is_match(name);
        }
        let name = undecorated(name);
        // Mach-O puts an underscore before every name.
        let spellings = [Some(name), name.strip_prefix('_')];
        spellings.into_iter().flatten().any(|name| {
            [bucket(name), 0].iter().flat_map(|&at| &PATTERNS[at]).any(|parts| fits(parts, name))
        })
    }
}

/// The literal parts of a pattern.
type Parts = Vec<String>;

/// A hash of the first two bytes, or 0 for a pattern that begins with a wildcard.
fn bucket(text: &str) -> usize {
    match *text.as_bytes() {
        [first, second, ..] if first != b'*' => {
            1 + (usize::from(first) * 31 + usize::from(second)) % 255
        }
        _ => 0,
    }
}

/// The built-in patterns by [`bucket`]. In them, `(*` is Go's, not a wildcard.
static PATTERNS: LazyLock<Vec<Vec<Parts>>> = LazyLock::new(|| {
    let mut buckets = vec![Vec::new(); 256];
    for pattern in management_patterns() {
        let pattern = pattern.replace("(*", "\0");
        let parts = pattern.split('*').map(|part| part.replace('\0', "(*")).collect();
        buckets[bucket(&pattern)].push(parts);
    }
    buckets
});

#[inline]
fn fits(parts: &[String], name: &str) -> bool {
    match parts {
        [whole] => name == whole,
        // glibc's memcmp is slow on an empty string, whose pointer leads to no page.
        [first, middle @ .., last] => Some(name)
            .and_then(|it| if first.is_empty() { Some(it) } else { it.strip_prefix(&**first) })
            .and_then(|it| if last.is_empty() { Some(it) } else { it.strip_suffix(&**last) })
            .is_some_and(|inner| middle.iter().all(|part| inner.contains(part.as_str()))),
        [] => false,
    }
}

/// A name without the symbol version, compiler clone suffix and glibc alias prefix.
fn undecorated(name: &str) -> &str {
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let decorations =
        ["@GLIBC", "@@", "@plt", ".part.", ".constprop.", ".isra.", ".cold", ".llvm."];
    let decorated =
        |&(at, _): &(usize, &str)| decorations.iter().any(|d| name[at..].starts_with(d));
    name.match_indices(['@', '.']).find(decorated).map_or(name, |(at, _)| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::MemoryClassifier;

    #[test]
    fn allocators_counts_and_collectors_are_memory_management() {
        for name in [
            "moonbit.gc.malloc",
            "moonbit.i32_array_make_raw",
            "tlsf/searchBlock",
            "moonbit.decref",
            "_moonbit_drop_object",
            "cfree@GLIBC_2.2.5",
            "unlink_chunk.constprop.0",
            "_int_free_merge_chunk",
            "__GI___libc_malloc",
            "_mi_page_retire",
            "mi_free_block_mt.constprop.0",
            "je_arena_tcache_fill_small",
            "je_free",
            "tc_newarray",
            "operator new(unsigned long)",
            "_ZdlPvm",
            "__rustc::__rust_alloc",
            "<std::alloc::System as core::alloc::global::GlobalAlloc>::dealloc",
            "runtime.mallocgcSmallScanNoHeader",
            "runtime.(*mspan).heapBitsSmallForAddr",
            "(garbage collector)",
        ] {
            assert!(MemoryClassifier::built_in().matches(name), "{name}");
        }
    }

    #[test]
    fn lookalikes_are_not() {
        for name in [
            "moonbit.array_length",
            "moonbit.check_range",
            "moonbit.get_tag",
            "moonbit.bytes_make",
            "free_list_walk",
            "freeze",
            "main.alloc",
            "alloc::vec::Vec<T>::push",
            "runtime.memmove",
            "runtime.(x).y",
            "mix",
            "mi_parse_row",
            "mi_new_thread",
            "_mi_search",
            "je_parse",
            "tc_newton",
            "tc_free_list",
            "tc_delete_filter",
            "tcache_lookup",
            "",
        ] {
            assert!(!MemoryClassifier::built_in().matches(name), "{name}");
        }
    }
}
