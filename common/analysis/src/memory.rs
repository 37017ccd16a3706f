//! Tells which functions are memory management: allocators, reference counts and collectors.

use std::sync::LazyLock;

use regex::Regex;

/// Whole names, mangled or not. `*` stands for any text.
///
/// MoonBit's makers without `_raw` also fill what they allocate, and are left out. So are copying,
/// clearing and the kernel's page faults, which a name alone cannot pin on an allocator.
const NAMES: &str = "
    moonbit.malloc moonbit.free moonbit.gc.malloc moonbit.gc.free moonbit.make_array_header
    moonbit.*_make_raw moonbit.unsafe_make_string_raw tlsf/* moonbit.incref moonbit.incref_n
    moonbit.decref moonbit.alloc_externref moonbit.drop_externref
    moonbit_malloc moonbit_malloc_inlined moonbit_malloc_array moonbit_make_*_raw libc_malloc
    libc_free moonbit_drop_object moonbit_incref moonbit_incref_inlined moonbit_decref
    moonbit_decref_inlined

    malloc calloc realloc reallocarray free cfree memalign posix_memalign aligned_alloc valloc
    pvalloc free_sized malloc_usable_size malloc_trim malloc_consolidate unlink_chunk sysmalloc*
    systrim heap_trim grow_heap new_heap munmap_chunk mremap_chunk alloc_perturb free_perturb
    checked_request2size _int_malloc _int_free* _int_realloc _int_memalign _mid_memalign tcache_*
    arena_get2 arena_for_chunk __libc_malloc* __libc_calloc* __libc_realloc __libc_free
    __libc_memalign dlmalloc dlcalloc dlrealloc dlfree dlposix_memalign dispose_chunk
    mi_* _mi_* je_* _rjem_* mallocx rallocx sdallocx dallocx tc_malloc* tc_calloc tc_realloc
    tc_free* tc_cfree tc_new* tc_delete* tcmalloc::* _ZN8tcmalloc* snmalloc::* scudo::*
    nanov2_* szone_* tiny_malloc_* small_malloc_* free_tiny free_small malloc_zone_*

    operator~new* operator~delete* _Znw* _Zna* _Zdl* _Zda*

    *__rust_alloc *__rust_alloc_zeroed *__rust_realloc *__rust_dealloc *__rdl_alloc
    *__rdl_alloc_zeroed *__rdl_realloc *__rdl_dealloc __rg_* alloc::alloc::* _ZN5alloc5alloc*
    <alloc::alloc::Global~as~* *GlobalAlloc>::* *GlobalAlloc~for~* dlmalloc::* <dlmalloc::*
    _ZN8dlmalloc*

    runtime.malloc* runtime.newobject runtime.newarray runtime.makeslice runtime.nextFreeFast
    runtime.gc* runtime.scanobject runtime.scanObject* runtime.scanblock runtime.scanstack
    runtime.scanSpan runtime.scanframeworker runtime.greyobject runtime.findObject
    runtime.markroot* runtime.bgsweep runtime.sweepone runtime.bgscavenge runtime.spanOf*
    runtime.tryDeferToSpanScan runtime.heapSetType* runtime.heapBits* runtime.wbBuf*
    runtime.bulkBarrier* runtime.deductAssistCredit runtime.typePointers.* runtime.markBits.*
    runtime.(*mspan).* runtime.(*mcache).* runtime.(*mcentral).* runtime.(*mheap).*
    runtime.(*gcWork).* runtime.(*gcBits).* runtime.(*gcControllerState).*
    runtime.(*sweepLocked).* runtime.(*pageAlloc).* runtime.(*spanSet).* gcWriteBarrier

    (garbage~collector) v8::internal::Scavenger* v8::internal::MarkCompactCollector::*
    v8::internal::ConcurrentMarking* v8::internal::Sweeper::*
";

/// Decides which function names are memory management.
pub struct MemoryClassifier(Option<Regex>);

impl MemoryClassifier {
    /// Knows MoonBit's runtimes, V8, and the common allocators of C, C++, Rust and Go.
    pub fn built_in() -> Self {
        Self(None)
    }

    /// Takes the names in which `pattern` finds a match, and no others.
    pub fn matching(pattern: Regex) -> Self {
        Self(Some(pattern))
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
            let first = name.bytes().next().unwrap_or(b'*');
            [first, b'*'].iter().flat_map(|&b| &PATTERNS[usize::from(b)]).any(|p| fits(p, name))
        })
    }
}

/// The literal parts of a pattern.
type Parts = Vec<String>;

/// `NAMES` by first byte. In them, `~` is a space and `(*` is Go's, not a wildcard.
static PATTERNS: LazyLock<Vec<Vec<Parts>>> = LazyLock::new(|| {
    let mut by_first_byte = vec![Vec::new(); 256];
    for pattern in NAMES.split_whitespace() {
        let pattern = pattern.replace('~', " ").replace("(*", "\0");
        let parts = pattern.split('*').map(|part| part.replace('\0', "(*")).collect();
        by_first_byte[usize::from(pattern.as_bytes()[0])].push(parts);
    }
    by_first_byte
});

#[inline]
fn fits(parts: &[String], name: &str) -> bool {
    match parts {
        [whole] => name == whole,
        [first, middle @ .., last] => (name.strip_prefix(first.as_str()))
            .and_then(|rest| rest.strip_suffix(last.as_str()))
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
            "",
        ] {
            assert!(!MemoryClassifier::built_in().matches(name), "{name}");
        }
    }
}
