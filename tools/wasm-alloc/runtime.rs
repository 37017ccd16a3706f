//! The code that is added to the guest, and the layout of its counters.
//!
//! The counters' memory has a hash table of slots, one for each calling context, and after it one
//! slot for each site, which is used once the table is full. A slot is 64 bytes:
//!
//! ```text
//!  0 the context's hash    16 objects and bytes allocated    32 objects and bytes freed
//! ```
//!
//! To follow frees, a second memory as large as the guest's could ever be has, at the address of
//! each live block, its slot and its size. Only the pages that are touched cost anything. A block
//! that is not aligned to 8 bytes has no room there, and the host remembers it.

use profpipe_wasm::Additions;
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Catch, Function, InstructionSink, MemArg, ValType};

use crate::allocators::{Param, Role};

const TABLE_BITS: u32 = 18;
pub const SLOT_BYTES: u32 = 64;
pub const ALLOCATED: u32 = 16;
pub const FREED: u32 = 32;
/// The table is never more than half full.
pub const MAX_CONTEXTS: usize = 1 << (TABLE_BITS - 1);
/// The host sets this word when it takes no more contexts.
pub const FULL_FLAG: u32 = SLOT_BYTES << TABLE_BITS;
pub const SITE_SLOTS: u32 = FULL_FLAG + SLOT_BYTES;

pub const COUNTERS_EXPORT: &str = "profpipe:counters";
pub const HOST_EXPORT: &str = "profpipe:host";

/// The places in the table of host functions.
#[derive(Clone, Copy)]
pub enum HostCall {
    /// `(hash, leaf site, slot) -> slot`
    NewContext,
    /// `(pointer, slot, size)`
    KeepUnaligned,
    /// `(pointer)`
    ForgetUnaligned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frees {
    Ignored,
    Followed,
}

/// The indexes of what was added.
pub struct Runtime {
    /// The hash of the context of the call being made.
    pub context: u32,
    /// The innermost call that is not in a wrapper.
    pub site: u32,
    /// 1 inside an allocator, so that the calls it makes do not count again.
    nested: u32,
    /// `(hash, leaf site, size) -> slot`
    pub record: u32,
    /// `(pointer, slot, size)`
    keep: u32,
    /// `(pointer)`
    forget: u32,
    counters: u32,
    shadow: Option<u32>,
    host: u32,
    host_signatures: [u32; 3],
}

fn at(memory_index: u32, offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, memory_index }
}

impl Runtime {
    pub fn add(additions: &mut Additions<'_>, frees: Frees) -> Self {
        let record = additions.signature(&[I64, I32, I64], &[I32]);
        let host_signatures = [
            additions.signature(&[I64, I32, I32], &[I32]),
            additions.signature(&[I32, I32, I32], &[]),
            additions.signature(&[I32], &[]),
        ];
        Self {
            context: additions.global("profpipe:context", I64),
            site: additions.global("profpipe:site", I32),
            nested: additions.global("profpipe:nested", I32),
            record: additions.function(record),
            keep: additions.function(host_signatures[1]),
            forget: additions.function(host_signatures[2]),
            // The number of sites is not known yet, and untouched pages are free.
            counters: additions.memory(COUNTERS_EXPORT, 1 << 30),
            shadow: (frees == Frees::Followed)
                .then(|| additions.memory("profpipe:shadow", 1 << 32)),
            host: additions.table(HOST_EXPORT, 3),
            host_signatures,
        }
    }

    /// The bodies of `record`, `keep` and `forget`.
    pub fn bodies(&self) -> [Vec<u8>; 3] {
        [self.record_body(), self.keep_body(), self.forget_body()].map(Function::into_raw_body)
    }

    fn call_host(&self, code: &mut InstructionSink<'_>, call: HostCall) {
        code.i32_const(call as i32).call_indirect(self.host, self.host_signatures[call as usize]);
    }

    /// Adds one object and the `i64` that `size` pushes. The pair is stored at once, so that the
    /// host never sees one half of it.
    fn count(
        &self,
        code: &mut InstructionSink<'_>,
        slot: u32,
        pair: u32,
        size: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        code.local_get(slot).local_get(slot).v128_load(at(self.counters, pair)).v128_const(1);
        size(code);
        code.i64x2_replace_lane(1).i64x2_add().v128_store(at(self.counters, pair));
    }

    fn record_body(&self) -> Function {
        let [hash, site, size, slot, found] = [0, 1, 2, 3, 4];
        let mut function = Function::new([(1, I32), (1, I64)]);
        let code = &mut function.instructions();
        // 0 marks an empty slot.
        code.local_get(hash)
            .i64_const(1)
            .i64_or()
            .local_tee(hash)
            .i64_const((64 - TABLE_BITS).into())
            .i64_shr_u();
        code.i32_wrap_i64().i32_const(SLOT_BYTES as i32).i32_mul().local_set(slot);
        code.block(BlockType::Empty).loop_(BlockType::Empty);
        code.local_get(slot)
            .i64_load(at(self.counters, 0))
            .local_tee(found)
            .local_get(hash)
            .i64_eq()
            .br_if(1);
        code.local_get(slot)
            .i32_const(SLOT_BYTES as i32)
            .i32_add()
            .i32_const(FULL_FLAG as i32 - 1)
            .i32_and();
        code.local_get(slot).local_get(found).i64_const(0).i64_ne().select().local_set(slot);
        code.local_get(found).i64_const(0).i64_ne().br_if(0).end();
        code.i32_const(0).i32_load(at(self.counters, FULL_FLAG)).if_(BlockType::Result(I32));
        code.local_get(site)
            .i32_const(SLOT_BYTES as i32)
            .i32_mul()
            .i32_const(SITE_SLOTS as i32)
            .i32_add();
        code.else_().local_get(hash).local_get(site).local_get(slot);
        self.call_host(code, HostCall::NewContext);
        code.end().local_set(slot).end();
        self.count(code, slot, ALLOCATED, |code| _ = code.local_get(size));
        code.local_get(slot).end();
        function
    }

    fn keep_body(&self) -> Function {
        let [pointer, slot, size] = [0, 1, 2];
        let mut function = Function::new([]);
        let code = &mut function.instructions();
        if let Some(shadow) = self.shadow {
            code.local_get(pointer).i32_const(7).i32_and().if_(BlockType::Empty);
            code.local_get(pointer).local_get(slot).local_get(size);
            self.call_host(code, HostCall::KeepUnaligned);
            code.return_().end();
            // An arena hands an address out again without a free for the block that was there.
            code.local_get(pointer)
                .i32_load(at(shadow, 0))
                .if_(BlockType::Empty)
                .local_get(pointer)
                .call(self.forget)
                .end();
            code.local_get(pointer)
                .local_get(slot)
                .i32_const(FREED as i32)
                .i32_add()
                .i32_store(at(shadow, 0));
            code.local_get(pointer).local_get(size).i32_store(at(shadow, 4));
        }
        code.end();
        function
    }

    fn forget_body(&self) -> Function {
        let [pointer, freed] = [0, 1];
        let mut function = Function::new([(1, I32)]);
        let code = &mut function.instructions();
        if let Some(shadow) = self.shadow {
            code.global_get(self.nested).br_if(0);
            code.local_get(pointer).i32_const(7).i32_and().if_(BlockType::Empty).local_get(pointer);
            self.call_host(code, HostCall::ForgetUnaligned);
            code.return_().end();
            code.local_get(pointer).i32_load(at(shadow, 0)).local_tee(freed).i32_eqz().br_if(0);
            self.count(code, freed, 0, |code| {
                _ = code.local_get(pointer).i64_load32_u(at(shadow, 4))
            });
            code.local_get(pointer).i32_const(0).i32_store(at(shadow, 0));
        }
        code.end();
        function
    }

    /// What a function that frees does first.
    pub fn on_free(&self, code: &mut InstructionSink<'_>, pointer: Param, ty: ValType) {
        if self.shadow.is_some() {
            narrow(code.local_get(pointer), ty).call(self.forget);
        }
    }

    /// The function that takes an allocator's place, and calls `original`.
    pub fn hook(
        &self,
        role: Role,
        params: &[ValType],
        result: ValType,
        original: u32,
        unwinding: Unwinding,
    ) -> Vec<u8> {
        let [returned, hash, site, size, pointer] =
            [0, 1, 2, 3, 4].map(|local| params.len() as u32 + local);
        let mut function = Function::new([(1, result), (1, I64), (1, I32), (1, I64), (1, I64)]);
        let code = &mut function.instructions();
        let call_original = |code: &mut InstructionSink<'_>| {
            (0..params.len() as u32).for_each(|param| _ = code.local_get(param));
            code.call(original);
        };
        let wide = |code: &mut InstructionSink<'_>, param: Param| {
            _ = widen(code.local_get(param), params[param as usize])
        };

        code.global_get(self.nested).if_(BlockType::Empty);
        call_original(code);
        code.return_().end();
        code.global_get(self.context).local_set(hash).global_get(self.site).local_set(site);
        code.i32_const(1).global_set(self.nested);
        if unwinding == Unwinding::Possible {
            code.block(BlockType::Empty).block(BlockType::Result(ValType::EXNREF));
            code.try_table(BlockType::Empty, [Catch::AllRef { label: 0 }]);
        }
        call_original(code);
        code.local_set(returned);
        if unwinding == Unwinding::Possible {
            code.end().br(1).end().i32_const(0).global_set(self.nested).throw_ref().end();
        }
        code.i32_const(0).global_set(self.nested).block(BlockType::Empty);

        match role {
            Role::Alloc { size } | Role::Realloc { size } => wide(code, size),
            Role::Calloc => {
                wide(code, 0);
                wide(code, 1);
                code.i64_mul();
            }
            Role::PosixMemalign | Role::Free { .. } => wide(code, 2),
        }
        widen(code.local_set(size).local_get(returned), result);
        if role == Role::PosixMemalign {
            code.i64_const(0).i64_ne().br_if(0).local_get(0).i64_load32_u(at(0, 0));
        }
        code.local_set(pointer);
        if matches!(role, Role::Realloc { .. }) {
            // The old block stays only when a real request fails.
            code.local_get(pointer)
                .i64_eqz()
                .local_get(size)
                .i64_const(0)
                .i64_ne()
                .i32_and()
                .br_if(0);
            self.on_free(code, 0, params[0]);
        }
        code.local_get(pointer).i64_eqz().br_if(0);
        code.local_get(pointer)
            .i32_wrap_i64()
            .local_get(hash)
            .local_get(site)
            .local_get(size)
            .call(self.record);
        match self.shadow {
            Some(_) => code.local_get(size).i32_wrap_i64().call(self.keep),
            None => code.drop().drop(),
        };
        code.end().local_get(returned).end();
        function.into_raw_body()
    }
}

/// Whether an exception can leave an allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwinding {
    Possible,
    Impossible,
}

fn widen<'s, 'c>(code: &'s mut InstructionSink<'c>, ty: ValType) -> &'s mut InstructionSink<'c> {
    if ty == I32 { code.i64_extend_i32_u() } else { code }
}

fn narrow<'s, 'c>(code: &'s mut InstructionSink<'c>, ty: ValType) -> &'s mut InstructionSink<'c> {
    if ty == I64 { code.i32_wrap_i64() } else { code }
}
