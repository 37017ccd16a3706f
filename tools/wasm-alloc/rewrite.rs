//! Rewrites a module so that it knows a hash of its call stack at every allocation.
//!
//! A *site* is a call that can lead to an allocation, or an instruction that makes a GC object.
//! Each has a random constant. A function with sites reads its caller's hash from the global
//! `context` on entry, and scrambles it. Before each such call, it sets the global to that plus the
//! constant:
//!
//! ```text
//! fn parse() {             fn parse() {
//!                              let hash = scramble(context);
//!                              context = hash + CONSTANT_1;
//!     lex();                   lex();
//!                              context = hash + CONSTANT_2;  leaf_site = 2;
//!     malloc(16);              malloc(16);
//! }                        }
//! ```
//!
//! So `context` depends on every call site on the stack, in order. Nothing is undone after a call,
//! so traps and exceptions need no care. A tail call passes on the caller's hash, as its own frame
//! is gone. Functions that cannot reach an allocation are left as they are.
//!
//! `malloc` itself moves to a new index, and a hook takes its place (`hook`). The hook calls the
//! real one, and then adds 16 bytes to the counters for the hash in `context` (`runtime`). After a
//! GC instruction, a call of the added function `record` does that. The first time that a hash is
//! seen, the host takes a backtrace, and [`Rewritten::calls`] maps its offsets back to sites.
//!
//! The global `leaf_site` is the fallback for when the table of stacks is full: it holds the
//! innermost site that is outside the allocator's wrappers, so that the leaf function is still
//! exact.
//!
//! In a component and under Node the hash is kept in the same way, but the host does the counting
//! (`events`).

use profpipe_classify::is_wrapper;
use profpipe_heap::Allocations;
use profpipe_io::cut_stacks::UNKNOWN_CALLERS;
use profpipe_stream::{Id, IdMap, LocationId, Profile, typed_id};
use profpipe_wasm::{Additions, Call, Callee, Edit, FuncIndex, Guest, Return, Symbols};
use wasm_encoder::{InstructionSink, ValType};
use wasmparser::Result;

use crate::allocators::{Allocators, EntryPoint, Role};
use crate::collector;
use crate::counting::{Added, Counting, Frees};
use crate::events::Events;
use crate::hook::{self, Unwinding};
use crate::objects::{self, Size};
use crate::runtime::Runtime;
use crate::table_calls::TableCalls;

typed_id!(
    /// A call that can reach an allocation, or an instruction that makes an object.
    pub SiteId
);

/// What a site stands for.
pub enum Site {
    /// An instruction, at this offset in the original module.
    Code { function: FuncIndex, offset: usize, type_name: Option<String> },
    /// The constant expressions that make objects of a type.
    Instantiation { type_name: String },
    /// Stands for frames that are missing: the host called the allocator, or the stack was cut.
    UnknownCallers,
}

/// How a module is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Alone,
    InComponent,
    UnderNode,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    pub sites: Vec<Site>,
    /// The offset in `bytes` of each site's call, in ascending order.
    pub calls: Vec<(usize, SiteId)>,
    /// The objects that constant expressions make at each instantiation.
    pub at_instantiation: Vec<(SiteId, Allocations)>,
    pub allocates_objects: bool,
    /// Whether it runs its own garbage collector at the end.
    pub collects_at_end: bool,
    /// Whether its memory is one that threads can share.
    pub shares_memory: bool,
}

/// The constants that scramble a hash: 2^64 over the golden ratio, and a rotation that brings the
/// well-mixed high bits of the product down.
const HASH_MULTIPLIER: i64 = 0x9e37_79b9_7f4a_7c15_u64.cast_signed();
const HASH_ROTATION: i64 = 29;

/// The random constant of a site.
fn site_constant(site: SiteId) -> i64 {
    xxhash_rust::xxh3::xxh3_64(&site.index().to_le_bytes()).cast_signed()
}

struct Rewriter<'a> {
    guest: &'a Guest,
    allocators: &'a Allocators,
    setting: Setting,
    counting: Box<dyn Counting>,
    added: Added,
    /// Only under Node.
    table_calls: Option<TableCalls<'a>>,
    /// The functions that can reach an allocation.
    may_allocate: IdMap<FuncIndex, ()>,
    /// The allocators, and the functions that only allocate on their caller's behalf.
    wrappers: IdMap<FuncIndex, ()>,
    sites: Vec<Site>,
}

/// A function's new code.
struct Body {
    code: Vec<u8>,
    /// The offset in `code` of each site's call.
    calls: Vec<(usize, SiteId)>,
}

impl Body {
    fn without_sites(code: Vec<u8>) -> Self {
        Self { code, calls: Vec::new() }
    }
}

/// The indexes of the locals that are added to each function.
#[derive(Clone, Copy)]
struct Locals {
    /// The global `context` on entry.
    caller_hash: u32,
    /// That hash, scrambled.
    hash: u32,
    /// The global `leaf_site` on entry.
    caller_leaf_site: u32,
    /// The length of a new array, or the slot of an indirect call.
    scratch: u32,
}

/// Whether `callee` may be one of `functions`. An indirect call may call anything.
fn may_be_in(callee: Callee, functions: &IdMap<FuncIndex, ()>) -> bool {
    match callee {
        Callee::Direct(function) => functions.get(function).is_some(),
        Callee::Indirect => true,
    }
}

/// Pushes the hash of the stack that ends in `site`.
fn push_hash(code: &mut InstructionSink<'_>, locals: Locals, site: SiteId) {
    code.local_get(locals.hash).i64_const(site_constant(site)).i64_add();
}

impl Rewriter<'_> {
    fn add_site(&mut self, site: Site) -> SiteId {
        self.sites.push(site);
        SiteId::from_index(self.sites.len() - 1)
    }

    fn rewrite_function(&mut self, function: FuncIndex) -> Result<Body> {
        let guest = self.guest;
        let types = [ValType::I64, ValType::I64, ValType::I32, ValType::I32];
        let (mut edit, [caller_hash, hash, caller_leaf_site, scratch]) =
            Edit::new(guest, function, types)?;
        let locals = Locals { caller_hash, hash, caller_leaf_site, scratch };
        let may_allocate = self.may_allocate.get(function).is_some();
        if may_allocate {
            self.emit_prologue(&mut edit.code(), locals);
        }
        // An indirect call sets the context whatever it calls, and other code must not inherit that.
        self.counting.emit_clear_context(&mut edit.code());
        self.emit_free(&mut edit.code(), function);
        if !may_allocate && self.setting == Setting::Alone {
            return Ok(Body::without_sites(edit.finish()));
        }

        let mut calls = Vec::new();
        let mut operators = guest.body(function).get_operators_reader()?;
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            if let Some(call) = Call::of(&operator)
                && may_be_in(call.callee, &self.may_allocate)
            {
                let site = self.add_site(Site::Code { function, offset, type_name: None });
                edit.copy_to(offset);
                self.emit_before_call(&mut edit.code(), function, locals, site, call);
                if let Some(table_calls) = &self.table_calls {
                    table_calls.emit(&mut edit.code(), &operator, scratch);
                }
                calls.push((edit.position(), site));
                if call.callee == Callee::Indirect {
                    edit.copy_to(operators.original_position());
                    self.counting.emit_clear_context(&mut edit.code());
                }
            } else if self.setting != Setting::Alone && Call::of(&operator).is_some() {
                // It can lead to an allocation through other code, and then needs its line.
                edit.copy_to(offset);
                calls.push((
                    edit.position(),
                    self.add_site(Site::Code { function, offset, type_name: None }),
                ));
            } else if let Some(object) = objects::made_by(guest, &operator) {
                let type_name = Some(object.type_name);
                let site = self.add_site(Site::Code { function, offset, type_name });
                edit.copy_to(offset);
                if let Size::PerElement(_) = object.size {
                    // An array is counted after it is made, since too large a length traps.
                    edit.code().local_tee(scratch);
                    edit.copy_to(operators.original_position());
                }
                // record(hash, leaf site, size)
                push_hash(&mut edit.code(), locals, site);
                self.counting.emit_add_spans(&mut edit.code());
                self.push_leaf_site(&mut edit.code(), function, locals, site);
                push_size(&mut edit.code(), locals, object.size);
                calls.push((edit.position(), site));
                edit.code().call(self.added.record).drop();
            }
        }
        Ok(Body { code: edit.finish(), calls })
    }

    /// Counts the block as freed, if `function` is one that frees.
    fn emit_free(&self, code: &mut InstructionSink<'_>, function: FuncIndex) {
        let Some(&EntryPoint { role, bias }) = self.allocators.entries.get(&function) else {
            return;
        };
        let ty =
            |pointer: u32| integer_type(self.guest.signature(function).params()[pointer as usize]);
        match role {
            Role::Free { pointer } => self.added.emit_free(code, pointer, ty(pointer), bias),
            Role::Sweep { pointer } => {
                // `in_allocator` waits on the operand stack meanwhile.
                code.global_get(self.added.in_allocator)
                    .i32_const(0)
                    .global_set(self.added.in_allocator);
                self.added.emit_free(code, pointer, ty(pointer), bias);
                code.global_set(self.added.in_allocator);
            }
            _ => {}
        }
    }

    fn emit_prologue(&self, code: &mut InstructionSink<'_>, locals: Locals) {
        self.counting.emit_find_context(code);
        // caller_hash = context; hash = rotate_left(caller_hash * MULTIPLIER, ROTATION)
        code.global_get(self.added.context).local_tee(locals.caller_hash);
        code.i64_const(HASH_MULTIPLIER).i64_mul();
        code.i64_const(HASH_ROTATION).i64_rotl().local_set(locals.hash);
        // caller_leaf_site = leaf_site
        code.global_get(self.added.leaf_site).local_set(locals.caller_leaf_site);
    }

    /// Sets the globals that the callee reads.
    fn emit_before_call(
        &self,
        code: &mut InstructionSink<'_>,
        function: FuncIndex,
        locals: Locals,
        site: SiteId,
        call: Call,
    ) {
        if call.returns == Return::Tail {
            code.local_get(locals.caller_hash);
        } else {
            push_hash(code, locals, site);
        }
        code.global_set(self.added.context);
        // Any other callee has leaf sites of its own.
        if may_be_in(call.callee, &self.wrappers) {
            self.push_leaf_site(code, function, locals, site);
            code.global_set(self.added.leaf_site);
        }
    }

    /// Pushes `site`, or in a wrapper the site that called the wrapper.
    fn push_leaf_site(
        &self,
        code: &mut InstructionSink<'_>,
        function: FuncIndex,
        locals: Locals,
        site: SiteId,
    ) {
        if self.wrappers.get(function).is_some() {
            code.local_get(locals.caller_leaf_site);
        } else {
            code.i32_const(site.index() as i32);
        }
    }
}

/// Pushes the size of a GC object in bytes.
fn push_size(code: &mut InstructionSink<'_>, locals: Locals, size: Size) {
    match size {
        Size::Fixed(bytes) => code.i64_const(bytes),
        Size::PerElement(bytes) => {
            code.local_get(locals.scratch).i64_extend_i32_u().i64_const(bytes).i64_mul()
        }
    };
}

/// Converts an integer type. The added code passes a value of any other type on without using it,
/// so the result for such a type does not matter.
fn integer_type(ty: wasmparser::ValType) -> ValType {
    if ty == wasmparser::ValType::I64 { ValType::I64 } else { ValType::I32 }
}

/// The memory in which a function stores a pointer first. A module may have several.
fn memory_written_by(guest: &Guest, function: FuncIndex) -> Result<u32> {
    for operator in guest.body(function).get_operators_reader()? {
        if let wasmparser::Operator::I32Store { memarg } = operator? {
            return Ok(memarg.memory);
        }
    }
    Ok(0)
}

fn find_wrappers(guest: &Guest, allocators: &Allocators) -> IdMap<FuncIndex, ()> {
    let mut wrappers = IdMap::default();
    for function in guest.defined() {
        if allocators.entries.contains_key(&function)
            || guest.name(function).is_some_and(|name| is_wrapper(name, ""))
        {
            wrappers.insert(function, ());
        }
    }
    wrappers
}

pub fn instrument(
    guest: &Guest,
    allocators: &Allocators,
    frees: Frees,
    setting: Setting,
) -> Result<Rewritten> {
    guest.validate()?;
    let mut additions = Additions::new(guest);
    additions.export_memories();
    // Under Node a free asks for its context too, since that is when the host resets `in_allocator`.
    let frees_ask = setting == Setting::UnderNode && frees != Frees::Ignored;
    let allocating = allocators.entries.iter().filter(|(_, it)| frees_ask || !it.role.is_free());
    let counting: Box<dyn Counting> = match setting {
        Setting::Alone => Box::new(Runtime::add(&mut additions, guest, frees)),
        Setting::InComponent | Setting::UnderNode => Box::new(Events::add(&mut additions, frees)),
    };
    let makes_object =
        |operator: &wasmparser::Operator<'_>| objects::made_by(guest, operator).is_some();
    let mut rewriter = Rewriter {
        guest,
        allocators,
        setting,
        added: counting.added(),
        table_calls: (setting == Setting::UnderNode)
            .then(|| TableCalls::new(guest, counting.added().context)),
        counting,
        may_allocate: guest.reaching(allocating.map(|(&function, _)| function), makes_object)?,
        wrappers: find_wrappers(guest, allocators),
        sites: vec![Site::UnknownCallers],
    };
    // Many versions of Node have only the older instructions for exceptions, which ours cannot mix with.
    // There the host notices that an allocator has been left.
    let unwinding = if guest.can_throw() && setting != Setting::UnderNode {
        Unwinding::Possible
    } else {
        Unwinding::Impossible
    };

    // Bodies go in the order of their indexes: the module's own functions, then the runtime's, then
    // the allocators that have made way for their hooks.
    let mut bodies = Vec::new();
    let mut moved_allocators = Vec::new();
    for (function, ty) in additions.signatures()? {
        let body = rewriter.rewrite_function(function)?;
        match allocators.entries.get(&function).filter(|entry| !entry.role.is_free()) {
            None => bodies.push(body),
            Some(&EntryPoint { role, bias }) => {
                let signature = guest.signature(function);
                let allocator = hook::Allocator {
                    role,
                    bias,
                    params: signature.params().iter().copied().map(integer_type).collect(),
                    result: integer_type(signature.results()[0]),
                    memory: memory_written_by(guest, function)?,
                    moved_to: additions.function(ty),
                };
                let hook = hook::body(&*rewriter.counting, &allocator, unwinding);
                bodies.push(Body::without_sites(hook));
                moved_allocators.push(body);
            }
        }
    }
    bodies.extend(rewriter.counting.bodies().map(Body::without_sites));
    bodies.extend(moved_allocators);
    let collect =
        (frees != Frees::Ignored).then(|| collector::add(guest, &mut additions)).flatten();
    let collects_at_end = collect.is_some();
    bodies.extend(collect.map(Body::without_sites));

    let (code, calls_by_body): (Vec<_>, Vec<_>) =
        bodies.into_iter().map(|body| (body.code, body.calls)).unzip();
    let (bytes, body_starts) = additions.finish(&code)?;
    let mut calls = Vec::new();
    for (start, body_calls) in body_starts.into_iter().zip(calls_by_body) {
        calls.extend(body_calls.into_iter().map(|(offset, site)| (start + offset, site)));
    }

    let mut at_instantiation = Vec::new();
    for (type_name, allocated) in objects::made_at_instantiation(guest)? {
        at_instantiation.push((rewriter.add_site(Site::Instantiation { type_name }), allocated));
    }
    let allocates_objects = rewriter.sites.iter().any(|site| site.type_name().is_some());
    let types = guest.types.as_ref();
    Ok(Rewritten {
        bytes,
        sites: rewriter.sites,
        calls,
        at_instantiation,
        allocates_objects,
        collects_at_end,
        shares_memory: types.memory_count() > 0 && types.memory_at(0).shared,
    })
}

impl Rewritten {
    /// The site of the call at `offset` in `bytes`. Calls in added code have none.
    pub fn site_at(&self, offset: usize) -> Option<SiteId> {
        let index = self.calls.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?;
        Some(self.calls[index].1)
    }
}

impl Site {
    pub fn location(&self, profile: &mut Profile, symbols: &Symbols<'_>) -> LocationId {
        match *self {
            Self::Code { function, offset, .. } => {
                symbols.location(profile, function, Some(offset))
            }
            Self::Instantiation { .. } => profile.frame("(global initializers)", "", 0),
            Self::UnknownCallers => profile.frame(UNKNOWN_CALLERS, "", 0),
        }
    }

    pub fn type_name(&self) -> Option<&str> {
        match self {
            Self::Code { type_name, .. } => type_name.as_deref(),
            Self::Instantiation { type_name } => Some(type_name),
            Self::UnknownCallers => None,
        }
    }
}
