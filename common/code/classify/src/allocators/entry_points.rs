//! The functions that allocators export, and what their parameters mean.

use Signature::*;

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
pub(super) enum Bare {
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
pub(super) type EntryPoint = (&'static str, Signature, Bare, Option<usize>);

/// All are listed, since in a fast allocator none of them goes through `malloc`.
pub(super) const C_ENTRY_POINTS: &[EntryPoint] = &[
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
pub(super) const PREFIXED_ENTRY_POINTS: &[(Signature, &str)] = &[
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

pub(super) const RUST_ENTRY_POINTS: &[EntryPoint] = &[
    ("alloc", Malloc, Bare::Unknown, Some(2)),
    ("alloc_zeroed", Malloc, Bare::Unknown, Some(2)),
    ("realloc", RustRealloc, Bare::Unknown, Some(4)),
    ("dealloc", Free, Bare::Unknown, Some(3)),
];

/// How the mangled names of C++'s `operator new`, `new[]`, `delete` and `delete[]` begin, and
/// their first parameter.
pub(super) const CPP_OPERATORS: [(&str, &str, Signature); 4] =
    [("_Znw", "m", Malloc), ("_Zna", "m", Malloc), ("_Zdl", "Pv", Free), ("_Zda", "Pv", Free)];

/// Newer versions of Rust put their allocator's entry points in this module.
pub(super) const RUST_SHIM_MODULE: &str = "__rustc::";
