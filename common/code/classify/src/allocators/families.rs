//! The table of allocators, each with the patterns of its functions.

use super::entry_points::{C_ENTRY_POINTS, EntryPoint, RUST_ENTRY_POINTS};
use super::runtimes;

/// An allocator, or a runtime that has one.
///
/// Its patterns are whole names, separated by white space. In them `%` stands for each of the
/// family's prefixes, `*` for any text, and `~` for a space.
pub(super) struct Family {
    pub prefixes: &'static [&'static str],
    /// The entry points that are looked for after a prefix in a WebAssembly module.
    pub in_wasm: &'static [EntryPoint],
    /// The same for a native executable.
    pub in_native: &'static [EntryPoint],
    /// The patterns of its memory management, mangled or not.
    pub management: &'static str,
    /// The patterns of its wrappers, which are readable names. A `*` may only end one.
    pub wrappers: &'static str,
}

const EMPTY: Family =
    Family { prefixes: &[""], in_wasm: &[], in_native: &[], management: "", wrappers: "" };

/// Copying, clearing and the kernel's page faults are not counted as memory management, since a
/// name alone cannot pin them on an allocator.
pub(super) const FAMILIES: &[Family] = &[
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
