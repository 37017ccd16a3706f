//! Threads the hash of the calling context through the module's functions.
//!
//! A function reads the hash on entry, mixes it into a local, and before each call sets the global
//! to that plus a constant of the call site. Nothing is undone after a call, so traps and
//! exceptions need no care. A tail call passes on the hash that it was given, as its frame is gone.

use profpipe_heap::{Tally, is_wrapper};
use profpipe_stream::{Id, IdMap, typed_id};
use profpipe_wasm::{Additions, Call, Callee, Edit, FuncIndex, Guest, Return};
use wasm_encoder::{InstructionSink, ValType};
use wasmparser::Result;

use crate::allocators::{Allocators, Role, signature};
use crate::objects::{self, Size};
use crate::runtime::{Frees, Runtime, Unwinding};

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
    /// The host, which calls an allocator itself or has a stack too deep to keep.
    Outside,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    pub sites: Vec<Site>,
    /// The offset in `bytes` of each site's call, rising.
    pub calls: Vec<(usize, SiteId)>,
    pub at_instantiation: Vec<(SiteId, Tally)>,
    pub allocates_objects: bool,
}

/// A well-spread constant for a site.
fn salt(site: SiteId) -> i64 {
    xxhash_rust::xxh3::xxh3_64(&site.index().to_le_bytes()).cast_signed()
}

struct Rewriter<'a> {
    guest: &'a Guest,
    allocators: &'a Allocators,
    runtime: Runtime,
    reaching: IdMap<FuncIndex, ()>,
    wrappers: IdMap<FuncIndex, ()>,
    sites: Vec<Site>,
}

/// A function's new code, and the offsets in it of its sites' calls.
type Body = (Vec<u8>, Vec<(usize, SiteId)>);

impl Rewriter<'_> {
    fn site(&mut self, site: Site) -> SiteId {
        self.sites.push(site);
        SiteId::from_index(self.sites.len() - 1)
    }

    fn body(&mut self, function: FuncIndex) -> Result<Body> {
        let (guest, mut calls) = (self.guest, Vec::new());
        let params = signature(guest, function).params();
        let locals = [ValType::I64, ValType::I64, ValType::I32, ValType::I32];
        let (mut edit, [given, mixed, given_site, length]) = Edit::new(guest, function, locals)?;
        let mut operators = guest.body(function).get_operators_reader()?;
        if let Some(&Role::Free { pointer }) = self.allocators.0.get(&function) {
            self.runtime.on_free(&mut edit.code(), pointer, integer(params[pointer as usize]));
        }
        let Runtime { context, site: site_global, record, .. } = self.runtime;
        let (reaches, wraps) =
            (self.reaching.get(function).is_some(), self.wrappers.get(function).is_some());
        if reaches {
            let mut code = edit.code();
            code.global_get(context)
                .local_tee(given)
                .i64_const(0x9e37_79b9_7f4a_7c15_u64.cast_signed())
                .i64_mul();
            code.i64_const(29)
                .i64_rotl()
                .local_set(mixed)
                .global_get(site_global)
                .local_set(given_site);
        }

        while reaches && !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            let (called, object) = (Call::of(&operator), objects::made_by(guest, &operator));
            let reaches = |Call { callee, .. }: &Call| !matches!(callee, Callee::Direct(f) if self.reaching.get(*f).is_none());
            if object.is_none() && !called.as_ref().is_some_and(reaches) {
                continue;
            }
            let size = object.as_ref().map(|object| object.size);
            let site = self.site(Site::Code {
                function,
                offset,
                type_name: object.map(|object| object.type_name),
            });
            let leaf = |code: &mut InstructionSink<'_>| {
                _ = if wraps {
                    code.local_get(given_site)
                } else {
                    code.i32_const(site.index() as i32)
                }
            };
            edit.copy_to(offset);
            if let Some(Size::PerElement(_)) = size {
                // An array is counted after it is made, since too large a length traps.
                edit.code().local_tee(length);
                edit.copy_to(operators.original_position());
            }

            let code = &mut edit.code();
            match &called {
                Some(Call { returns: Return::Tail, .. }) => code.local_get(given),
                _ => code.local_get(mixed).i64_const(salt(site)).i64_add(),
            };
            if let Some(Call { callee, .. }) = called {
                code.global_set(context);
                if !matches!(callee, Callee::Direct(f) if self.wrappers.get(f).is_none()) {
                    leaf(code);
                    code.global_set(site_global);
                }
                calls.push((edit.position(), site));
            } else if let Some(size) = size {
                leaf(code);
                match size {
                    Size::Fixed(bytes) => code.i64_const(bytes),
                    Size::PerElement(bytes) => {
                        code.local_get(length).i64_extend_i32_u().i64_const(bytes).i64_mul()
                    }
                };
                calls.push((edit.position(), site));
                edit.code().call(record).drop();
            }
        }
        Ok((edit.finish(), calls))
    }
}

/// Only integers are ever looked at; any other type is just passed on.
fn integer(ty: wasmparser::ValType) -> ValType {
    if ty == wasmparser::ValType::I64 { ValType::I64 } else { ValType::I32 }
}

pub fn instrument(guest: &Guest, allocators: &Allocators, frees: Frees) -> Result<Rewritten> {
    guest.validate()?;
    let mut additions = Additions::new(guest);
    let runtime = Runtime::add(&mut additions, frees);
    let mut wrappers = IdMap::default();
    for function in guest.defined() {
        if allocators.0.contains_key(&function)
            || guest.name(function).is_some_and(|name| is_wrapper(name, ""))
        {
            wrappers.insert(function, ());
        }
    }
    let allocating = allocators.0.iter().filter(|(_, role)| !matches!(role, Role::Free { .. }));
    let makes_object =
        |operator: &wasmparser::Operator<'_>| objects::made_by(guest, operator).is_some();
    let reaching = guest.reaching(allocating.map(|(&function, _)| function), makes_object)?;
    let mut rewriter =
        Rewriter { guest, allocators, runtime, reaching, wrappers, sites: vec![Site::Outside] };
    let unwinding = if guest.can_throw() { Unwinding::Possible } else { Unwinding::Impossible };

    let (mut bodies, mut moved): (Vec<Body>, Vec<Body>) = Default::default();
    for (function, ty) in additions.signatures()? {
        let body = rewriter.body(function)?;
        match allocators.0.get(&function) {
            None | Some(Role::Free { .. }) => bodies.push(body),
            Some(&role) => {
                let signature = signature(guest, function);
                let params: Vec<ValType> =
                    signature.params().iter().copied().map(integer).collect();
                let (result, original) = (integer(signature.results()[0]), additions.function(ty));
                bodies.push((
                    rewriter.runtime.hook(role, &params, result, original, unwinding),
                    Vec::new(),
                ));
                moved.push(body);
            }
        }
    }
    bodies.extend(rewriter.runtime.bodies().map(|body| (body, Vec::new())));
    let (bodies, calls): (Vec<Vec<u8>>, Vec<_>) = bodies.into_iter().chain(moved).unzip();
    let (bytes, starts) = additions.finish(&bodies)?;
    let calls = starts.into_iter().zip(calls);
    let calls = calls
        .flat_map(|(start, calls)| calls.into_iter().map(move |(at, site)| (start + at, site)))
        .collect();

    let made = objects::made_at_instantiation(guest)?.into_iter();
    let at_instantiation: Vec<(SiteId, Tally)> = made
        .map(|(type_name, tally)| (rewriter.site(Site::Instantiation { type_name }), tally))
        .collect();
    let allocates_objects = rewriter.sites.iter().any(|site| site.type_name().is_some());
    Ok(Rewritten { bytes, sites: rewriter.sites, calls, at_instantiation, allocates_objects })
}

impl Site {
    pub fn type_name(&self) -> Option<&str> {
        match self {
            Self::Code { type_name, .. } => type_name.as_deref(),
            Self::Instantiation { type_name } => Some(type_name),
            Self::Outside => None,
        }
    }
}
