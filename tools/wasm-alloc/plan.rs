//! Decides what can be counted in each module of a program, and says what cannot.

use profpipe_classify::allocators::Zig;
use profpipe_heap::HeapSettings;
use profpipe_io::{Error, Result, warn, warn_incomplete};
use profpipe_stream::Header;
use profpipe_wasm::Guest;

use crate::allocators::{Allocators, Role};
use crate::counting::Frees;
use crate::rewrite::{self, Rewritten, Setting};

const ONLY_LINEAR_MEMORY: &str =
    "frees are followed in linear memory only; what the garbage collector keeps is not known";
pub const SHARED_HEAP: &str = "several instances have a shared memory, and a block that one allocates and another frees counts as retained";
pub const TOO_MANY_STACKS: &str = "the limit on distinct stacks was reached; totals and leaves are exact, and later stacks have (unknown callers)";

pub struct Plan<'a> {
    flags: &'a HeapSettings,
    setting: Setting,
    /// The module that advice is about.
    largest: Option<&'static Guest>,
    /// The functions that the user has named, and that no module so far has.
    missing: Vec<String>,
    has_allocator: bool,
    has_collected_objects: bool,
    gaps: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(flags: &'a HeapSettings, setting: Setting) -> Self {
        let missing =
            flags.alloc_fn.iter().chain(&flags.free_fn).map(|it| it.name.clone()).collect();
        Self {
            flags,
            setting,
            largest: None,
            missing,
            has_allocator: false,
            has_collected_objects: false,
            gaps: Vec::new(),
        }
    }

    /// Rewrites a module, unless nothing in it allocates.
    pub fn add(&mut self, guest: &'static Guest) -> Result<Option<Rewritten>> {
        let HeapSettings { peak, temporary, .. } = *self.flags;
        self.largest = self.largest.filter(|it| it.bytes.len() > guest.bytes.len()).or(Some(guest));
        let allocators = Allocators::find(guest, &self.flags.alloc_fn, &self.flags.free_fn)?;
        self.missing.retain(|name| allocators.missing.contains(name));
        let follows_frees = self.flags.follows_frees() && !allocators.is_empty();
        let types = guest.types.as_ref();
        if follows_frees && types.memory_count() > 0 && types.memory_at(0).memory64 {
            return Err(Error::new(
                "--retained does not support 64-bit memories, nor do --peak and --temporary",
            ));
        }
        let frees =
            if follows_frees { Frees::Followed { peak, temporary } } else { Frees::Ignored };
        let rewritten =
            rewrite::instrument(guest, &allocators, frees, self.setting).map_err(Guest::invalid)?;
        self.has_allocator |= !allocators.is_empty();
        self.has_collected_objects |= rewritten.allocates_objects;
        if !allocators.is_empty() {
            self.look_for_gaps(guest, &allocators, &rewritten);
        }
        Ok((!allocators.is_empty() || rewritten.allocates_objects).then_some(rewritten))
    }

    fn look_for_gaps(&mut self, guest: &Guest, allocators: &Allocators, rewritten: &Rewritten) {
        let follows_frees = self.flags.follows_frees();
        let has = |is_it: fn(Role) -> bool| allocators.roles().any(is_it);
        if follows_frees && !has(Role::is_free) {
            warn(
                "no function that frees was found, so everything counts as retained; see --free-fn",
            );
        }
        if follows_frees
            && has(|role| matches!(role, Role::Sweep { .. }))
            && !rewritten.collects_at_end
        {
            warn(
                "its collector cannot be run at the end, so garbage may count as retained; build it with --exportRuntime",
            );
        }
        if guest.is_stripped() && !has(|role| matches!(role, Role::Realloc { .. })) {
            warn(
                "it is stripped and exports no realloc, so a block that grows in place keeps its first size",
            );
        }
        let is_zigs = |name: &str| Zig::of(name).is_some();
        if allocators.entries.keys().any(|&function| guest.name(function).is_some_and(is_zigs)) {
            let matters =
                |name: &str| Zig::of(name).is_some_and(|it| follows_frees || it != Zig::Free);
            if let Some((inlined, host)) =
                guest.find_inlined(matters).filter(|(_, host)| !is_zigs(host))
            {
                self.gaps.push(format!(
                    "{inlined} is inlined into {host}, where it is not counted; build with -O Debug"
                ));
            }
        }
    }

    /// Refuses a program in which there is nothing to count.
    pub fn check(&self) -> Result<()> {
        if let Some(name) = self.missing.first() {
            return Err(Allocators::not_found(name, self.largest));
        }
        if !self.has_allocator && !self.has_collected_objects {
            return Err(Allocators::none_found(self.largest));
        }
        if !self.has_allocator && (self.flags.peak || self.flags.temporary) {
            let error = Error::new("--peak and --temporary need an allocator in linear memory");
            return Err(error.remedy("the frees of a garbage collector are not known"));
        }
        Ok(())
    }

    /// The flags, without columns that would claim to know of frees where none can be followed.
    pub fn feasible_flags(&self) -> HeapSettings {
        let mut flags = self.flags.clone();
        flags.retained &= self.has_allocator;
        flags
    }

    /// Tells what is missing from a profile that has the columns of `written`.
    pub fn mark_gaps(&self, written: &HeapSettings, header: &mut Header) {
        self.gaps.iter().for_each(|gap| warn_incomplete(header, gap));
        match self.has_collected_objects {
            true if written.follows_frees() => warn_incomplete(header, ONLY_LINEAR_MEMORY),
            true if self.flags.follows_frees() => warn(ONLY_LINEAR_MEMORY),
            _ => {}
        }
    }
}
