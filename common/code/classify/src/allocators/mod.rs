//! The one table of allocators: their families, and the entry points that the families export.
//!
//! It answers four questions about the name of a function:
//!
//! - Is time in it memory management? `pprof-top` asks, through [`management_patterns`].
//! - Does it allocate only on its caller's behalf? The allocation recorders cut such wrappers
//!   from their stacks, and ask [`crate::is_wrapper`].
//! - Should `wasm-alloc` instrument it? See [`wasm_entry_point`].
//! - Should `native-alloc` hook it? See [`native_entry_point`].

mod runtimes;

use std::sync::LazyLock;

use Signature::*;
pub use runtimes::{AssemblyScript, Zig};

/// What the parameters of an entry point mean. It returns the new block, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// `(size, ..)`
    Malloc,
    /// `(alignment, size)`, or `(heap, size, ..)`
    Aligned,
    /// `(count, size, ..)`
    Calloc,
    /// `(pointer, size, ..)`
    Realloc,
    /// `(pointer, old_size, alignment, size)`
    RustRealloc,
    /// `(pointer, count, size, ..)`
    ReallocArray,
    /// `(pointer, size, ..)`, which returns the size that the block has afterwards.
    ResizeInPlace,
    /// `(heap, count, size, ..)`
    HeapCalloc,
    /// `(heap, pointer, size, ..)`
    HeapRealloc,
    /// `(heap, pointer, count, size, ..)`
    HeapReallocArray,
    /// `(out, alignment, size)`, which stores the new block in `out` and returns 0.
    PosixMemalign,
    /// `(..)`, which returns a new string.
    Strdup,
    /// `(pointer, ..)`, which returns nothing.
    Free,
    /// It frees blocks that it does not name.
    BulkFree,
    /// It tells how large a block really is.
    UsableSize,
}

/// What an entry point's name means when it has no family's prefix before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bare {
    /// It could be any program's function.
    Unknown,
    /// It is memory management.
    Management,
    /// It is a wrapper.
    Wrapper,
    /// It is memory management, and a wrapper too.
    Both,
}

/// The name, the signature, the meaning of the bare name, and the number of parameters for those
/// that WebAssembly's allocators have.
type EntryPoint = (&'static str, Signature, Bare, Option<usize>);

/// All are listed, since in a fast allocator none of them goes through `malloc`.
const C_ENTRY_POINTS: &[EntryPoint] = &[
    ("malloc", Malloc, Bare::Both, Some(1)),
    ("valloc", Malloc, Bare::Management, Some(1)),
    ("pvalloc", Malloc, Bare::Management, None),
    ("mallocx", Malloc, Bare::Management, None),
    ("zalloc", Malloc, Bare::Unknown, None),
    ("malloc_small", Malloc, Bare::Unknown, None),
    ("zalloc_small", Malloc, Bare::Unknown, None),
    ("malloc_aligned", Malloc, Bare::Unknown, None),
    ("zalloc_aligned", Malloc, Bare::Unknown, None),
    ("new", Malloc, Bare::Unknown, None),
    ("new_aligned", Malloc, Bare::Unknown, None),
    ("new_nothrow", Malloc, Bare::Unknown, None),
    ("memalign", Aligned, Bare::Both, Some(2)),
    ("aligned_alloc", Aligned, Bare::Both, Some(2)),
    ("posix_memalign", PosixMemalign, Bare::Both, Some(3)),
    ("calloc", Calloc, Bare::Both, Some(2)),
    ("mallocn", Calloc, Bare::Unknown, None),
    ("calloc_aligned", Calloc, Bare::Unknown, None),
    ("new_n", Calloc, Bare::Unknown, None),
    ("realloc", Realloc, Bare::Both, Some(2)),
    ("rallocx", Realloc, Bare::Management, None),
    ("xallocx", ResizeInPlace, Bare::Management, None),
    ("rezalloc", Realloc, Bare::Unknown, None),
    ("realloc_aligned", Realloc, Bare::Unknown, None),
    ("rezalloc_aligned", Realloc, Bare::Unknown, None),
    ("reallocarray", ReallocArray, Bare::Both, None),
    ("reallocn", ReallocArray, Bare::Unknown, None),
    ("recalloc", ReallocArray, Bare::Unknown, None),
    ("strdup", Strdup, Bare::Wrapper, None),
    ("strndup", Strdup, Bare::Wrapper, None),
    ("free", Free, Bare::Management, Some(1)),
    ("cfree", Free, Bare::Management, None),
    ("free_sized", Free, Bare::Management, None),
    ("dallocx", Free, Bare::Management, None),
    ("sdallocx", Free, Bare::Management, None),
    ("free_size", Free, Bare::Unknown, None),
    ("free_aligned", Free, Bare::Unknown, None),
    ("free_size_aligned", Free, Bare::Unknown, None),
    ("free_small", Free, Bare::Unknown, None),
    ("free_aligned_sized", Free, Bare::Management, None),
    ("malloc_usable_size", UsableSize, Bare::Management, None),
    ("sallocx", UsableSize, Bare::Management, None),
    ("nallocx", UsableSize, Bare::Management, None),
];

/// The further entry points of mimalloc and tcmalloc, which are known only after a prefix.
const PREFIXED_ENTRY_POINTS: &[(Signature, &str)] = &[
    (
        Malloc,
        "malloc_aligned_at zalloc_aligned_at new_aligned_nothrow newarray newarray_nothrow
        newarray_aligned newarray_aligned_nothrow malloc_skip_new_handler umalloc umalloc_small
        umalloc_aligned uzalloc uzalloc_small uzalloc_aligned",
    ),
    (Calloc, "calloc_aligned_at ucalloc"),
    (Realloc, "expand reallocf realloc_aligned_at rezalloc_aligned_at new_realloc urealloc"),
    (ReallocArray, "new_reallocn recalloc_aligned recalloc_aligned_at"),
    (
        Aligned,
        "heap_malloc heap_malloc_small heap_malloc_aligned heap_malloc_aligned_at heap_zalloc
        heap_zalloc_aligned heap_zalloc_aligned_at heap_zalloc_small heap_alloc_new",
    ),
    (
        HeapCalloc,
        "heap_calloc heap_calloc_aligned heap_calloc_aligned_at heap_mallocn heap_alloc_new_n",
    ),
    (
        HeapRealloc,
        "heap_realloc heap_reallocf heap_realloc_aligned heap_realloc_aligned_at heap_rezalloc
        heap_rezalloc_aligned heap_rezalloc_aligned_at",
    ),
    (
        HeapReallocArray,
        "heap_reallocn heap_recalloc heap_recalloc_aligned heap_recalloc_aligned_at",
    ),
    (Strdup, "heap_strdup heap_strndup"),
    (
        Free,
        "delete delete_sized delete_nothrow delete_aligned delete_sized_aligned
        delete_aligned_nothrow deletearray deletearray_sized deletearray_nothrow
        deletearray_aligned deletearray_sized_aligned deletearray_aligned_nothrow ufree
        free_nonnull free_small_nonnull",
    ),
    (BulkFree, "heap_destroy"),
    (UsableSize, "usable_size malloc_size"),
];

const RUST_ENTRY_POINTS: &[EntryPoint] = &[
    ("alloc", Malloc, Bare::Unknown, Some(2)),
    ("alloc_zeroed", Malloc, Bare::Unknown, Some(2)),
    ("realloc", RustRealloc, Bare::Unknown, Some(4)),
    ("dealloc", Free, Bare::Unknown, Some(3)),
];

/// How the mangled names of C++'s `operator new`, `new[]`, `delete` and `delete[]` begin, and
/// their first parameter.
const CPP_OPERATORS: [(&str, &str, Signature); 4] =
    [("_Znw", "m", Malloc), ("_Zna", "m", Malloc), ("_Zdl", "Pv", Free), ("_Zda", "Pv", Free)];

/// Newer versions of Rust put their allocator's entry points in this module.
const RUST_SHIM_MODULE: &str = "__rustc::";

/// An allocator, or a runtime that has one.
///
/// Its patterns are whole names, separated by white space. In them `%` stands for each of the
/// family's prefixes, `*` for any text, and `~` for a space.
struct Family {
    prefixes: &'static [&'static str],
    /// The entry points that are looked for after a prefix in a WebAssembly module.
    in_wasm: &'static [EntryPoint],
    /// The same for a native executable.
    in_native: &'static [EntryPoint],
    /// The patterns of its memory management, mangled or not.
    management: &'static str,
    /// The patterns of its wrappers, which are readable names. A `*` may only end one.
    wrappers: &'static str,
}

const EMPTY: Family =
    Family { prefixes: &[""], in_wasm: &[], in_native: &[], management: "", wrappers: "" };

/// Copying, clearing and the kernel's page faults are not counted as memory management, since a
/// name alone cannot pin them on an allocator.
const FAMILIES: &[Family] = &[
    // MoonBit for WebAssembly. The makers without `_raw` also fill what they allocate.
    Family {
        prefixes: &["moonbit."],
        in_wasm: C_ENTRY_POINTS,
        management: "%malloc %free %gc.malloc %gc.free %make_array_header %*_make_raw
            %unsafe_make_string_raw %incref %incref_n %decref %alloc_externref %drop_externref
            tlsf/*",
        wrappers: "%*",
        ..EMPTY
    },
    // MoonBit's native runtime.
    Family {
        prefixes: &["moonbit_"],
        management: "%malloc %malloc_inlined %malloc_array %make_*_raw %drop_object %incref
            %incref_inlined %decref %decref_inlined libc_malloc libc_free",
        wrappers: "%make_* %malloc* %add_string* %unsafe_* libc_malloc",
        ..EMPTY
    },
    // glibc.
    Family {
        prefixes: &["__libc_"],
        in_wasm: C_ENTRY_POINTS,
        in_native: C_ENTRY_POINTS,
        management:
            "%malloc* %calloc* %realloc %free %memalign malloc_trim
            malloc_consolidate unlink_chunk sysmalloc* systrim heap_trim grow_heap new_heap
            munmap_chunk mremap_chunk alloc_perturb free_perturb checked_request2size _int_malloc
            _int_free* _int_realloc _int_memalign _mid_memalign arena_get2 arena_for_chunk
            tcache_get tcache_get_n tcache_get_align tcache_get_large tcache_put tcache_put_n
            tcache_put_large tcache_init tcache_free tcache_available tcache_try_malloc
            tcache_double_free_verify tcache_thread_shutdown",
        wrappers: "%reallocarray __GI_%reallocarray __strdup __strndup __GI___strdup __GI___strndup",
    },
    // dlmalloc, and its port to Rust.
    Family {
        prefixes: &["dl"],
        in_wasm: C_ENTRY_POINTS,
        management: "%malloc %calloc %realloc %free %memalign %posix_memalign dispose_chunk
            internal_memalign try_realloc_chunk prepend_alloc tmalloc_small tmalloc_large sys_alloc
            dlmalloc::* <dlmalloc::* _ZN8dlmalloc*",
        ..EMPTY
    },
    // Emscripten.
    Family {
        prefixes: &["emmalloc_", "emscripten_builtin_"],
        in_wasm: C_ENTRY_POINTS,
        management:
            "%malloc* %calloc %realloc* %memalign %posix_memalign %free sbrk attempt_allocate
            claim_more_memory",
        wrappers: "%malloc %calloc %realloc %memalign %posix_memalign",
        ..EMPTY
    },
    // AssemblyScript's runtime and its standard library.
    Family {
        prefixes: &["~lib/"],
        management: "%rt/*",
        wrappers: "%rt/* %array/* %arraybuffer/* %staticarray/* %typedarray/* %string/* %number/*
            %object/* %map/* %set/* %util/* %memory/*",
        ..EMPTY
    },
    // Zig's allocators, the way to them, and its containers.
    Family { prefixes: runtimes::ZIG_ALLOCATORS, management: "%*", wrappers: "%*", ..EMPTY },
    Family {
        prefixes: &["mem.Allocator.", "heap.ArenaAllocator.", "heap.arena_allocator."],
        management: "%*",
        wrappers:
            "%* array_list.Aligned* array_list.ArrayList* hash_map.HashMap* multi_array_list.*
            array_hash_map.*",
        ..EMPTY
    },
    // mimalloc. Other programs use the prefixes of these three too: gdb and MySQL have hundreds of
    // functions that begin with `mi_`. So a pattern also names an operation or a part of the allocator.
    Family {
        prefixes: &["mi_"],
        in_wasm: C_ENTRY_POINTS,
        in_native: C_ENTRY_POINTS,
        management: "%new %new_n %new_nothrow %new_aligned* %new_realloc* %try_new* %expand %strdup
            %strndup %mallocn %reallocn %reallocf %umalloc* %uzalloc* %ucalloc %urealloc %ufree
            %usable_size %good_size %collect %collect_reduce %check_owned %is_in_heap_region
            %find_page %find_free_page %thread_init %thread_done %process_init %process_done",
        wrappers: "%realpath %heap_realpath %wcsdup %mbsdup %dupenv_s %heap_reallocn
            %heap_recalloc %heap_try_new %try_new",
    },
    Family {
        prefixes: &["mi_", "_mi_"],
        management: "%malloc_* %zalloc* %calloc_aligned* %realloc_aligned* %rezalloc* %recalloc*
            %free_small %free_*nonnull %free_size* %free_aligned %free_block* %free_generic* %free_delayed* %free_try_*
            %free_ex %deferred_free %heap_* %theap_* %page_* %segment_* %segments_* %arena_* %arenas_*
            %span_queue* %slice_* %block_next* %block_set_next* %bin %bitmap_* %bbitmap_* %bchunk_*
            %bfield_* %commit_mask_* %os_* %prim_* %ptr_page %ptr_segment %*_ptr_page %*_ptr_segment
            %atomic_* %tf_* %stat_*crease %stat_update* %random_next %wsize_from_size %thread_id
            %memzero* %memcpy_aligned %count_size_overflow %padding_* %check_padding %bin_size
            %abandoned_* %clock_now %option_get* %random_init* %recurse_*_prim %subproc_*",
        ..EMPTY
    },
    // jemalloc.
    Family { prefixes: &["je_", "_rjem_"], in_native: C_ENTRY_POINTS, ..EMPTY },
    Family {
        management: "_rjem_* tcache_alloc_* tcache_dalloc_* tcache_bin_flush* tcache_gc_* tcache_event*",
        ..EMPTY
    },
    Family {
        prefixes: &["je_"],
        management: "%malloc_* %free_default %sdallocx_* %je_*alloc* %a0*alloc %arena_* %iarena_*
            %tcache_* %tcaches_* %extent_* %extents_* %chunk_*alloc* %large_*alloc* %huge_*alloc*
            %base_*alloc* %base_extent_* %bin_*init %cache_bin_* %pages_* %edata_* %ecache_* %ehooks_*
            %emap_* %eset_* %rtree_* %pa_* %pac_* %pai_* %hpa_* %hpdata_* %psset_* %sec_*alloc* %san_*
            %sz_* %te_* %tsd_* %decay_* %nstime_* %prof_* %ckh_* %ctl_* %bitmap_* %peak_*event*
            %background_thread* %hook_invoke_* %witness_* %jemalloc_* %batch_alloc %bootstrap_*alloc
            %sec_flush %stats_interval_* %large_prof_*",
        ..EMPTY
    },
    // tcmalloc.
    Family {
        prefixes: &["tc_"],
        in_native: C_ENTRY_POINTS,
        management: "%malloc_size %malloc_skip_new_handler %new %new_nothrow %new_aligned* %newarray*
            %delete %delete_nothrow %delete_sized* %delete_aligned* %deletearray* tcmalloc::* _ZN8tcmalloc*",
        ..EMPTY
    },
    // snmalloc and Scudo.
    Family { prefixes: &["snmalloc::", "scudo::"], management: "%*", ..EMPTY },
    // macOS.
    Family {
        management: "nanov2_* szone_* tiny_malloc_* small_malloc_* free_tiny free_small malloc_zone_*",
        ..EMPTY
    },
    // C++.
    Family {
        management: "operator~new* operator~delete*",
        wrappers: "operator~new* __cxa_allocate_exception __cxa_allocate_dependent_exception",
        ..EMPTY
    },
    // Rust's entry points, and the default allocator behind them.
    Family {
        prefixes: &["__rust_", "__rdl_"],
        in_wasm: RUST_ENTRY_POINTS,
        management: "*%alloc *%alloc_zeroed *%realloc *%dealloc",
        wrappers: "%*",
        ..EMPTY
    },
    // A `#[global_allocator]`, and the library's way to it.
    Family {
        prefixes: &["__rg_"],
        in_wasm: RUST_ENTRY_POINTS,
        management: "%* alloc::alloc::* _ZN5alloc5alloc* <alloc::alloc::Global~as~*
            *GlobalAlloc>::* *GlobalAlloc~for~*",
        wrappers: "%*",
        ..EMPTY
    },
    // Go. Here `(*` is a part of the name, and not a wildcard.
    Family {
        prefixes: &["runtime."],
        management: "%malloc* %newobject %newarray %makeslice %nextFreeFast %gc* %scanobject
            %scanObject* %scanblock %scanstack %scanSpan %scanframeworker %greyobject %findObject
            %markroot* %bgsweep %sweepone %bgscavenge %spanOf* %tryDeferToSpanScan %heapSetType*
            %heapBits* %wbBuf* %bulkBarrier* %deductAssistCredit %typePointers.* %markBits.*
            %(*mspan).* %(*mcache).* %(*mcentral).* %(*mheap).* %(*gcWork).* %(*gcBits).*
            %(*gcControllerState).* %(*sweepLocked).* %(*pageAlloc).* %(*spanSet).* gcWriteBarrier",
        ..EMPTY
    },
    // V8.
    Family {
        prefixes: &["v8::internal::"],
        management: "%Scavenger* %MarkCompactCollector::* %ConcurrentMarking* %Sweeper::*
            (garbage~collector)",
        ..EMPTY
    },
];

/// One kind of pattern of every family, spelled out, and the bare entry points of that kind.
fn patterns(of: fn(&Family) -> &'static str, bare: Bare) -> Vec<String> {
    let mut all = Vec::new();
    for family in FAMILIES {
        for pattern in of(family).split_whitespace() {
            let spell = |prefix: &&str| pattern.replace('~', " ").replace('%', prefix);
            all.extend(family.prefixes.iter().map(spell));
        }
    }
    let entry_points = C_ENTRY_POINTS.iter().filter(|entry| [bare, Bare::Both].contains(&entry.2));
    all.extend(entry_points.map(|entry| entry.0.to_owned()));
    all
}

/// The names that are memory management. A `*` stands for any text, unless it follows `(`.
pub(crate) fn management_patterns() -> Vec<String> {
    let mut all = patterns(|family| family.management, Bare::Management);
    for family in FAMILIES.iter().filter(|family| !family.in_native.is_empty()) {
        for (name, ..) in
            family.in_native.iter().filter(|entry| matches!(entry.2, Bare::Management | Bare::Both))
        {
            all.extend(family.prefixes.iter().map(|prefix| format!("{prefix}{name}")));
        }
    }
    all.extend(CPP_OPERATORS.map(|(operator, ..)| format!("{operator}*")));
    all
}

static WRAPPERS: LazyLock<Vec<String>> =
    LazyLock::new(|| patterns(|family| family.wrappers, Bare::Wrapper));

/// Whether the function with this readable name allocates only on its caller's behalf.
pub(crate) fn is_wrapper(name: &str) -> bool {
    let fits = |pattern: &String| {
        pattern.strip_suffix('*').map_or(name == pattern, |it| name.starts_with(it))
    };
    WRAPPERS.iter().any(fits)
        || (native_family(name).is_some() && native_entry_point(name).is_some())
}

/// jemalloc's `malloc`, `realloc` and `new` jump to their slow paths and so leave no frame of their
/// own. These are the slow paths, and the profiler that they call.
const JEMALLOC_SLOW_PATHS: &str = "(_rjem_)?(je_)?\
    (malloc_default|do_rallocx|prof_alloc_prep|prof_tctx_create|prof_backtrace(_impl)?)\
    |_Z[0-9]+(fallback_impl|newImpl|alignedNewImpl)ILb[01]EEPvm.*";

/// A regular expression for the names, mangled or not, through which a program enters a native
/// allocator.
pub fn native_entry_pattern() -> String {
    let families = FAMILIES.iter().filter(|family| !family.in_native.is_empty());
    let prefixes: Vec<&str> = families.flat_map(|family| family.prefixes).copied().collect();
    let names = |keep: fn(&&EntryPoint) -> bool| {
        C_ENTRY_POINTS.iter().filter(keep).map(|entry| entry.0).collect::<Vec<&str>>().join("|")
    };
    let (all, bare) = (names(|_| true), names(|entry| entry.2 != Bare::Unknown));
    let prefixes = prefixes.join("|");
    format!("({prefixes})({all}|new.*)|{bare}|operator new.*|_Zn[wa][mj].*|{JEMALLOC_SLOW_PATHS}")
}

/// The entry point that `name` is, either bare or after the prefix of a family that `exports` it.
fn entry_point(name: &str, exports: fn(&Family) -> &'static [EntryPoint]) -> Option<EntryPoint> {
    let prefixed = FAMILIES.iter().find_map(|family| {
        let rest = family.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        exports(family).iter().find(|entry| entry.0 == rest)
    });
    let bare = || C_ENTRY_POINTS.iter().find(|entry| entry.0 == name && entry.2 != Bare::Unknown);
    prefixed.or_else(bare).copied()
}

/// The signature and the number of parameters of the WebAssembly function with this readable name,
/// if it is an allocator's entry point.
pub fn wasm_entry_point(name: &str) -> Option<(Signature, usize)> {
    let name = name.trim_start_matches(RUST_SHIM_MODULE);
    let (_, signature, _, parameters) = entry_point(name, |family| family.in_wasm)?;
    Some((signature, parameters?))
}

/// The signature of the native function with this symbol, if it is an allocator's entry point.
pub fn native_entry_point(symbol: &str) -> Option<Signature> {
    // A part or a copy that the compiler made, such as `malloc.cold`, is not an entry point.
    if symbol.contains('.') {
        return None;
    }
    // The placement forms of the operators take another pointer, and allocate nothing.
    let operator = CPP_OPERATORS.iter().find_map(|&(operator, first_parameter, signature)| {
        let others = symbol.strip_prefix(operator)?.strip_prefix(first_parameter)?;
        (!others.contains('P')).then_some(signature)
    });
    let prefixed = || {
        let rest = symbol.strip_prefix(native_family(symbol)?)?;
        // mimalloc 3 has each function of a heap for a thread's part of that heap too.
        let rest = rest.strip_prefix('t').filter(|it| it.starts_with("heap_")).unwrap_or(rest);
        let has_rest = |names: &str| names.split_whitespace().any(|name| name == rest);
        Some(PREFIXED_ENTRY_POINTS.iter().find(|(_, names)| has_rest(names))?.0)
    };
    operator.or_else(|| Some(entry_point(symbol, |family| family.in_native)?.1)).or_else(prefixed)
}

/// The prefix of the native allocator that `symbol` begins with, such as `mi_`.
pub fn native_family(symbol: &str) -> Option<&'static str> {
    let families = FAMILIES.iter().filter(|family| !family.in_native.is_empty());
    families.flat_map(|family| family.prefixes).copied().find(|prefix| symbol.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryClassifier;

    #[test]
    fn each_user_gets_its_own_answer() {
        for (name, management, wrapper, wasm, native) in [
            ("malloc", true, true, Some((Malloc, 1)), Some(Malloc)),
            ("free", true, false, Some((Free, 1)), Some(Free)),
            ("strdup", false, true, None, Some(Strdup)),
            ("malloc.cold", true, false, None, None),
            ("zalloc", false, false, None, None),
            ("mi_zalloc", true, true, None, Some(Malloc)),
            ("mi_parse_row", false, false, None, None),
            ("mi_heap_calloc", true, true, None, Some(HeapCalloc)),
            ("mi_theap_recalloc", true, true, None, Some(HeapReallocArray)),
            ("_rjem_sdallocx", true, true, None, Some(Free)),
            ("tc_memalign", true, true, None, Some(Aligned)),
            ("dlcalloc", true, false, Some((Calloc, 2)), None),
            ("~lib/rt/itcms/step", true, true, None, None),
            ("heap.WasmAllocator.alloc", true, true, None, None),
            ("emmalloc_memalign", true, true, Some((Aligned, 2)), None),
            ("moonbit.malloc", true, true, Some((Malloc, 1)), None),
            ("__rustc::__rust_realloc", true, true, Some((RustRealloc, 4)), None),
            ("_ZdlPvm", true, false, None, Some(Free)),
            ("_ZnwmPv", true, true, None, None),
            ("dealloc", false, false, None, None),
        ] {
            assert_eq!(MemoryClassifier::built_in().matches(name), management, "{name}");
            assert_eq!(crate::is_wrapper(name, ""), wrapper, "{name}");
            assert_eq!(wasm_entry_point(name), wasm, "{name}");
            assert_eq!(native_entry_point(name), native, "{name}");
        }
    }
}
