//! The entry points of allocators in WebAssembly that are not shaped like C's.

/// How the names of the methods of Zig's allocators begin, in its versions so far. An arena is left
/// out, so that it counts as the blocks that it takes.
pub(super) const ZIG_ALLOCATORS: &[&str] = &[
    "heap.WasmAllocator.",
    "heap.WasmPageAllocator.",
    "heap.BrkAllocator.",
    "heap.SafeAllocator.",
    "heap.debug_allocator.DebugAllocator(",
    "heap.general_purpose_allocator.GeneralPurposeAllocator(",
];

/// A method of one of Zig's allocators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zig {
    /// `(context, size, alignment, return address)`
    Alloc,
    /// `(context, pointer, size, alignment, new size, return address)`, which says whether the
    /// block now has the new size.
    Resize,
    /// The same, but it returns the block, which may have moved.
    Remap,
    /// `(context, pointer, size, alignment, return address)`
    Free,
}

impl Zig {
    /// The method that has this name.
    pub fn of(name: &str) -> Option<Self> {
        let rest = ZIG_ALLOCATORS.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        // A generic allocator has its settings between the parentheses.
        match rest.rsplit_once(").").map_or(rest, |(_, method)| method) {
            "alloc" => Some(Self::Alloc),
            "resize" => Some(Self::Resize),
            "remap" => Some(Self::Remap),
            "free" => Some(Self::Free),
            _ => None,
        }
    }
}

/// A function of AssemblyScript's runtime. An optimized build keeps only some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AssemblyScript {
    /// `(size, class)`, which makes an object, 20 bytes into its block.
    New,
    /// `(size)`, which gives memory 4 bytes into its block.
    Alloc,
    /// `(pointer, size)`, for such memory.
    Realloc,
    /// `(heap, size)`, which returns the block.
    AllocateBlock,
    /// `(heap, block)`, through which every block passes when it is freed.
    InsertBlock,
    /// `()`, which does a little of a collection.
    Step,
    /// `()`, which does a whole one.
    Collect,
}

impl AssemblyScript {
    /// The global that is 0 between two collections.
    pub const COLLECTOR_STATE: &str = "~lib/rt/itcms/state";

    /// The function that has this name.
    pub fn of(name: &str) -> Option<Self> {
        match name.strip_prefix("~lib/rt/")?.split_once('/')? {
            (_, "__new") => Some(Self::New),
            (_, "__alloc") => Some(Self::Alloc),
            (_, "__realloc") => Some(Self::Realloc),
            ("tlsf", "allocateBlock") => Some(Self::AllocateBlock),
            ("tlsf", "insertBlock") => Some(Self::InsertBlock),
            ("itcms", "step") => Some(Self::Step),
            (_, "__collect") => Some(Self::Collect),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Zig;

    #[test]
    fn only_an_allocators_own_methods_are_zigs() {
        for (name, method) in [
            ("heap.WasmAllocator.alloc", Some(Zig::Alloc)),
            ("heap.debug_allocator.DebugAllocator(.{ .safety = true }).free", Some(Zig::Free)),
            ("heap.debug_allocator.DebugAllocator(.{ .safety = true }).Bucket.free", None),
            ("heap.BrkAllocator.allocBigPages", None),
            ("heap.ArenaAllocator.alloc", None),
        ] {
            assert_eq!(Zig::of(name), method, "{name}");
        }
    }
}
