//! The one table of allocators: their families, and the entry points that the families export.
//!
//! It answers four questions about the name of a function:
//!
//! - Is time in it memory management? `pprof-top` asks, through [`management_patterns`].
//! - Does it allocate only on its caller's behalf? The allocation recorders cut such wrappers
//!   from their stacks, and ask [`crate::is_wrapper`].
//! - Should `wasm-alloc` instrument it? See [`wasm_entry_point`].
//! - Should `native-alloc` hook it? See [`native_entry_point`].

mod entry_points;
mod families;
mod runtimes;

use std::sync::LazyLock;

pub use entry_points::Signature;
use entry_points::{
    Bare, C_ENTRY_POINTS, CPP_OPERATORS, EntryPoint, PREFIXED_ENTRY_POINTS, RUST_SHIM_MODULE,
};
use families::{FAMILIES, Family};
pub use runtimes::{AssemblyScript, Zig};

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
    use super::Signature::*;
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
