//! Finds the allocator of a module that has lost its names.
//!
//! Its exports are often only *wrappers*, which the module's own code never calls. So there are three
//! steps, each of which adds to what is known:
//!
//! 1. A small function that hands its parameters to a function with no name passes its role on.
//! 2. If that has found no `malloc`, it is the largest function of its type that grows the memory.
//! 3. The rest of the allocator is known by the addresses of the state that it shares with `malloc`.
//!
//! These are guesses, which the growth of the memory is held against at the end.

use std::collections::{BTreeMap, BTreeSet};

use profpipe_wasm::{Call, Callee, FuncIndex, Guest, Language};
use wasmparser::{Operator, Result, ValType};

use crate::allocators::{EntryPoint, Param, Role};

/// The bytes of code that a wrapper has at most, and a real `malloc` at least.
const LARGEST_WRAPPER: usize = 320;
const SMALLEST_MALLOC: usize = 1000;
/// `malloc` grows the memory itself, or through so many calls, as of `sbrk`.
const MOST_CALLS_TO_GROW: usize = 3;
/// A smaller constant is no address of static data.
const LOWEST_ADDRESS: u64 = 1024;
/// The state of an allocator lies within this many bytes.
const STATE_BYTES: u64 = 1024;
/// A function that shares this many addresses with `malloc` is a part of the allocator.
const SHARED_ADDRESSES: usize = 3;

type Entries = BTreeMap<FuncIndex, EntryPoint>;

/// What a function's code shows.
#[derive(Default)]
struct Outline {
    bytes: usize,
    /// Each direct call, with the parameter that each argument is, where it is one.
    calls: Vec<(FuncIndex, Vec<Option<Param>>)>,
    grows: bool,
    /// The addresses that it may store to directly.
    addresses: BTreeSet<u64>,
}

pub struct CallGraph<'a> {
    guest: &'a Guest,
    outlines: BTreeMap<FuncIndex, Outline>,
}

fn outline(guest: &Guest, function: FuncIndex) -> Result<Outline> {
    let body = guest.body(function);
    let mut outline = Outline { bytes: body.range().len(), ..Outline::default() };
    let mut unchanged: BTreeSet<u32> =
        (0..guest.signature(function).params().len() as u32).collect();
    // What the latest instructions have pushed, for as long as each has only pushed.
    let mut pushed: Vec<Option<Param>> = Vec::new();
    for operator in body.get_operators_reader()? {
        match operator? {
            Operator::LocalGet { local_index } => {
                pushed.push(unchanged.get(&local_index).copied());
                continue;
            }
            Operator::I32Const { value } => {
                outline.addresses.insert(value.cast_unsigned().into());
                pushed.push(None);
                continue;
            }
            Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                unchanged.remove(&local_index);
            }
            Operator::I32Store { memarg } | Operator::I32Load { memarg } => {
                outline.addresses.insert(memarg.offset);
            }
            Operator::MemoryGrow { .. } | Operator::MemorySize { .. } => outline.grows = true,
            other => {
                if let Some(Call { callee: Callee::Direct(callee), .. }) = Call::of(&other) {
                    let count = guest.signature(callee).params().len();
                    let known = pushed.iter().rev().copied().chain(std::iter::repeat(None));
                    let mut arguments: Vec<_> = known.take(count).collect();
                    arguments.reverse();
                    outline.calls.push((callee, arguments));
                }
            }
        }
        pushed.clear();
    }
    outline.addresses.retain(|&address| (LOWEST_ADDRESS..1 << 31).contains(&address));
    Ok(outline)
}

/// `role` for a callee that gets the caller's parameters as `arguments`.
fn passed_on(role: Role, arguments: &[Option<Param>]) -> Option<Role> {
    let place = |param: Param| Some(arguments.iter().position(|it| *it == Some(param))? as Param);
    Some(match role {
        Role::Alloc { size } => Role::Alloc { size: place(size)? },
        Role::Realloc { pointer, size } => {
            Role::Realloc { pointer: place(pointer)?, size: place(size)? }
        }
        Role::Free { pointer } => Role::Free { pointer: place(pointer)? },
        _ => return None,
    })
}

impl<'a> CallGraph<'a> {
    pub fn new(guest: &'a Guest) -> Result<Self> {
        let outlines =
            guest.defined().map(|it| Ok((it, outline(guest, it)?))).collect::<Result<_>>()?;
        Ok(Self { guest, outlines })
    }

    /// Whether it grows its memory, and so has a heap.
    pub fn has_heap(&self) -> bool {
        self.outlines.values().any(|outline| outline.grows)
    }

    /// How many parameters and results a function has, if all are `i32`.
    fn shape(&self, function: FuncIndex) -> Option<(usize, usize)> {
        let ty = self.guest.signature(function);
        let is_narrow = ty.params().iter().chain(ty.results()).all(|it| *it == ValType::I32);
        is_narrow.then(|| (ty.params().len(), ty.results().len()))
    }

    fn callees(&self, function: FuncIndex) -> impl Iterator<Item = FuncIndex> {
        self.outlines.get(&function).into_iter().flat_map(|it| &it.calls).map(|call| call.0)
    }

    fn grows_within(&self, function: FuncIndex, calls: usize) -> bool {
        let is_small =
            |it: &FuncIndex| self.outlines.get(it).is_some_and(|it| it.bytes < SMALLEST_MALLOC);
        self.outlines.get(&function).is_some_and(|it| it.grows)
            || (calls > 0
                && self
                    .callees(function)
                    .filter(is_small)
                    .any(|it| self.grows_within(it, calls - 1)))
    }

    /// Whether a function may allocate: it gets to the growing of memory soon.
    fn leads_to_growth(&self, function: FuncIndex, calls: usize) -> bool {
        self.grows_within(function, MOST_CALLS_TO_GROW)
            || (calls > 0 && self.callees(function).any(|it| self.leads_to_growth(it, calls - 1)))
    }

    /// The first step.
    fn follow_wrappers(&self, entries: &mut Entries) {
        let mut waiting: Vec<FuncIndex> = entries.keys().copied().collect();
        while let Some(wrapper) = waiting.pop() {
            let (Outline { bytes, calls, .. }, entry) =
                (&self.outlines[&wrapper], entries[&wrapper]);
            for (callee, arguments) in calls.iter().filter(|_| *bytes <= LARGEST_WRAPPER) {
                let Some(role) = passed_on(entry.role, arguments) else { continue };
                let is_fit = match self.shape(*callee) {
                    Some((_, 0)) => role.is_free(),
                    Some((_, 1)) => {
                        !role.is_free() && (calls.len() == 1 || self.leads_to_growth(*callee, 2))
                    }
                    _ => false,
                };
                let is_nameless =
                    self.outlines.contains_key(callee) && self.guest.name(*callee).is_none();
                if is_fit && is_nameless && !entries.contains_key(callee) {
                    entries.insert(*callee, EntryPoint { role, ..entry });
                    waiting.push(*callee);
                }
            }
        }
    }

    /// The second step.
    fn find_malloc(&self) -> Option<FuncIndex> {
        let is_candidate = |&(&function, outline): &(&FuncIndex, &Outline)| {
            outline.bytes >= SMALLEST_MALLOC
                && self.shape(function) == Some((1, 1))
                && self.grows_within(function, MOST_CALLS_TO_GROW)
        };
        self.outlines.iter().filter(is_candidate).max_by_key(|(_, it)| it.bytes).map(|(&it, _)| it)
    }

    /// The functions other than `malloc` that use its state.
    fn relatives(&self, malloc: FuncIndex) -> BTreeSet<FuncIndex> {
        let all = &self.outlines[&malloc].addresses;
        let near = |&first: &u64| all.range(first..first + STATE_BYTES);
        let state: BTreeSet<u64> = all
            .iter()
            .map(near)
            .max_by_key(|it| it.clone().count())
            .into_iter()
            .flatten()
            .copied()
            .collect();
        let shares =
            |outline: &Outline| outline.addresses.intersection(&state).count() >= SHARED_ADDRESSES;
        self.outlines
            .iter()
            .filter(|(it, outline)| **it != malloc && shares(outline))
            .map(|(&it, _)| it)
            .collect()
    }

    /// The third step. Returns whether a function was seen that reallocates in a way that is not understood.
    fn add_relatives(&self, malloc: FuncIndex, entries: &mut Entries) -> bool {
        let relatives = self.relatives(malloc);
        let callers = |it: &FuncIndex| {
            self.outlines.keys().filter(|&&from| self.callees(from).any(|to| to == *it)).count()
        };
        // The helpers that dispose of a chunk take its size too, and have few callers.
        let may_free = |it: &&FuncIndex| {
            matches!(self.shape(**it), Some((1 | 3, 0)))
                && !self.callees(**it).any(|it| it == malloc)
        };
        let known =
            relatives.iter().find(|it| entries.get(it).is_some_and(|entry| entry.role.is_free()));
        let Some(&free) =
            known.or_else(|| relatives.iter().filter(may_free).max_by_key(|it| callers(it)))
        else {
            return false;
        };
        entries.entry(free).or_insert(Role::Free { pointer: 0 }.into());

        let is_helper =
            |it: FuncIndex| it != free && relatives.contains(&it) && self.shape(it) == Some((2, 0));
        let mut has_unknown_realloc = false;
        for (&function, Outline { calls, .. }) in &self.outlines {
            let passes = |callee: FuncIndex, param: Param| {
                calls.iter().any(|it| it.0 == callee && it.1.first() == Some(&Some(param)))
            };
            let calls = |callee: FuncIndex| self.callees(function).any(|it| it == callee);
            let is_inside = relatives.contains(&function) || self.callees(function).any(is_helper);
            if !is_inside || !calls(malloc) || entries.contains_key(&function) {
                continue;
            }
            let role = match (self.shape(function), relatives.contains(&function)) {
                // Rust's is `(pointer, old size, alignment, size)`.
                (Some((4, 1)), true) => Role::Realloc { pointer: 0, size: 3 },
                (Some((count @ (2 | 3), 1)), _)
                    if passes(free, 0) && passes(malloc, count as Param - 1) =>
                {
                    Role::Realloc { pointer: 0, size: count as Param - 1 }
                }
                // It is `memalign(alignment, size)`.
                (Some((2, 1)), false) if !calls(free) => Role::Alloc { size: 1 },
                (_, is_relative) => {
                    has_unknown_realloc |= is_relative;
                    continue;
                }
            };
            entries.insert(function, role.into());
        }
        let is_realloc = |it: &FuncIndex| {
            entries.get(it).is_some_and(|it| matches!(it.role, Role::Realloc { .. }))
        };
        has_unknown_realloc && !entries.keys().any(is_realloc)
    }

    /// wasm-bindgen's wrappers, which newer versions only number.
    fn add_bindgen_exports(&self, entries: &mut Entries) {
        for function in self.guest.defined() {
            let Some(name) =
                self.guest.name(function).and_then(|it| it.strip_prefix("__wbindgen_"))
            else {
                continue;
            };
            let is_named = |wanted: &str| {
                name == wanted || (name.starts_with("export") && self.leads_to_growth(function, 2))
            };
            let role = match self.shape(function) {
                Some((1 | 2, 1)) if is_named("malloc") => Role::Alloc { size: 0 },
                Some((3 | 4, 1)) if is_named("realloc") => Role::Realloc { pointer: 0, size: 2 },
                Some((2 | 3, 0)) if name == "free" => Role::Free { pointer: 0 },
                _ => continue,
            };
            if self.outlines[&function].bytes <= LARGEST_WRAPPER {
                entries.entry(function).or_insert(role.into());
            }
        }
    }

    /// Adds what can be found to `entries`. Returns whether blocks may change their size unseen.
    pub fn discover(&self, entries: &mut Entries) -> bool {
        self.add_bindgen_exports(entries);
        self.follow_wrappers(entries);
        let Some(malloc) = self.find_malloc() else { return false };
        let mut found = entries.clone();
        found.entry(malloc).or_insert(Role::Alloc { size: 0 }.into());
        let has_unknown_realloc = self.add_relatives(malloc, &mut found);
        // A function that only looks like `malloc` has no `free` beside it.
        let is_confirmed = self
            .relatives(malloc)
            .iter()
            .any(|it| found.get(it).is_some_and(|it| it.role.is_free()));
        if is_confirmed {
            *entries = found;
        }
        is_confirmed && has_unknown_realloc
    }
}

/// The functions that were taken for the allocator, if any of that was a guess.
pub fn describe(guest: &Guest, entries: &Entries) -> Option<String> {
    let is_from_glue = guest.is_stripped() && guest.language() == Language::Emscripten;
    let verb = |role: Role| match role {
        Role::Realloc { .. } | Role::Resize { .. } => "reallocating",
        Role::Free { .. } | Role::Sweep { .. } => "freeing",
        Role::Alloc { .. } | Role::Calloc | Role::PosixMemalign => "allocating",
    };
    let mut by_verb: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (&function, entry) in
        entries.iter().filter(|(it, _)| is_from_glue || guest.name(**it).is_none())
    {
        by_verb.entry(verb(entry.role)).or_default().push(guest.label(function));
    }
    let parts: Vec<String> =
        by_verb.iter().map(|(verb, names)| format!("{} as {verb}", names.join(" and "))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
