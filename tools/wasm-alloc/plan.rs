//! Decides what can be counted in each module of a program, and says what cannot.

use profpipe_classify::allocators::Zig;
use profpipe_heap::{Allocations, HeapSettings};
use profpipe_io::{Error, Result, note, warn, warn_incomplete};
use profpipe_stream::Header;
use profpipe_stream::units::Scale;
use profpipe_wasm::{Growth, Guest};

use crate::allocators::{Allocators, Role};
use crate::counting::Frees;
use crate::discovery;
use crate::rewrite::{self, Rewritten, Setting};

const ONLY_LINEAR_MEMORY: &str =
    "frees are followed in linear memory only; what the garbage collector keeps is not known";
pub const SHARED_HEAP: &str = "several instances have a shared memory, and a block that one allocates and another frees counts as retained";
pub const TOO_MANY_STACKS: &str = "the limit on distinct stacks was reached; totals and leaves are exact, and later stacks have (unknown callers)";

/// An allocator takes about this many bytes for a block beyond its size. With fragments and growth
/// in large steps, memory may grow by a few times its heap, and a little for any heap.
const BLOCK_OVERHEAD: i64 = 16;
const GROWTH_PER_HEAP: u64 = 4;
const UNEXPLAINED_GROWTH: u64 = 1 << 20;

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
        if let Some(taken) = discovery::describe(guest, &allocators.entries) {
            note(format!(
                "{}: it is stripped, and these were taken for its allocator: {taken}",
                guest.path.display()
            ));
        }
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
        } else if allocators.has_heap && !rewritten.allocates_objects && self.has_allocator {
            self.gaps.push(format!(
                "{} has a heap, and no allocator was found in it",
                guest.path.display()
            ));
        }
        // A script may load more modules, but it would run to its end for a profile that lacks this one.
        if self.setting == Setting::UnderNode
            && (allocators.has_heap || rewritten.allocates_objects)
            && !self.has_allocator
        {
            self.largest = Some(guest);
            self.check()?;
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
        if follows_frees && allocators.resizes_unseen {
            warn("its realloc is inlined, so a block that grows in place keeps its first size");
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

    /// The module that [`check`](Self::check) speaks of.
    pub fn main_module(&self) -> Option<&'static Guest> {
        self.largest
    }

    /// Refuses a program in which there is nothing to count.
    pub fn check(&self) -> Result<()> {
        if let Some(name) = self.missing.first() {
            return Err(Allocators::not_found(name, self.largest));
        }
        if !self.has_allocator && !self.has_collected_objects {
            return Err(Allocators::none_found(self.largest));
        }
        if !self.has_allocator && self.flags.follows_frees() {
            let error = Error::new(
                "--retained, --peak and --temporary need an allocator in linear memory, since the frees of a garbage collector are not known",
            );
            return Err(error.remedy(
                "leave the flag out to count what is allocated, or use v8-record --heap-snapshot",
            ));
        }
        Ok(())
    }

    /// Tells what is missing from the profile. The heap was never larger than `heap`.
    pub fn mark_gaps(&self, growth: Option<Growth>, heap: Allocations, header: &mut Header) {
        self.gaps.iter().for_each(|gap| warn_incomplete(header, gap));
        if self.has_collected_objects && self.flags.follows_frees() {
            warn_incomplete(header, ONLY_LINEAR_MEMORY);
        }
        let Some(Growth { initial, largest }) = growth.filter(|it| it.largest > 0) else { return };
        header.measured.peak_linear = Some(largest);
        let explained = (heap.bytes.saturating_add(heap.objects * BLOCK_OVERHEAD)).cast_unsigned();
        if largest - initial
            > explained.saturating_mul(GROWTH_PER_HEAP).saturating_add(UNEXPLAINED_GROWTH)
        {
            let [grown, heap] = [(largest - initial).cast_signed(), heap.bytes]
                .map(|it| Scale::auto("bytes").format(it));
            let reason = format!(
                "linear memory grew by {grown}, and the allocations that were seen explain at most {heap}; name the allocator of the rest with --alloc-fn"
            );
            warn_incomplete(header, reason);
        }
    }
}
