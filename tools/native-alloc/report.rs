//! Writes the counts, and gives their frames names, files and lines.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use profpipe_heap::{Allocations, HeapSettings, Ledger};
use profpipe_io::cut_stacks::UNKNOWN_CALLERS;
use profpipe_io::{Result, note, warn};
use profpipe_preload::shared::Shared;
use profpipe_preload::shared::spans::OpenSpans;
use profpipe_stream::{
    Id, IdMap, Label, Location, LocationId, Mapping, Profile, Symbolized, keys, typed_id,
};
use profpipe_symbols::{
    Binary, ElfSymbols, FileOffset, Unnamed, UnnamedFrames, Unusable, intern_lines,
};

use super::counts;
use super::server::Server;
use super::unwind::ObjectId;

typed_id!(pub StackId);

struct ObjectSymbols {
    mapping: Mapping,
    /// `None` if the file could not be read.
    symbols: Option<(Arc<Binary>, ElfSymbols)>,
}

pub struct Reporter<'a> {
    server: &'a Server,
    objects: IdMap<ObjectId, ObjectSymbols>,
    /// By frame id.
    locations: HashMap<u32, LocationId>,
    /// The last frame id that `symbolize_new_frames` has reached.
    last_symbolized: u32,
    /// What the heap held at its peak so far.
    pub peak: Allocations,
    unnamed: UnnamedFrames,
}

impl<'a> Reporter<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            server,
            objects: IdMap::default(),
            locations: HashMap::default(),
            last_symbolized: 0,
            peak: Allocations::default(),
            unnamed: UnnamedFrames::default(),
        }
    }

    /// Names the frames that have appeared since the last call. Loading debug information takes a
    /// while, so it is best done while the program runs and the recorder is idle.
    pub fn symbolize_new_frames(&mut self, profile: &mut Profile) {
        while self.server.state().objects.frame(self.last_symbolized + 1).is_some() {
            self.last_symbolized += 1;
            self.location(profile, self.last_symbolized);
        }
    }

    /// Writes what has been counted since the last call.
    pub fn write(&mut self, ledger: &mut Ledger<StackId>, now: Duration) -> Result<()> {
        let shared = self.server.shared;
        let highest = counts::end_interval(shared);
        let mut lost = self.server.state().lost.clone();
        lost.retain(|&id, _| !self.is_allocators_own_leak(&mut ledger.profile, id));
        let usage = counts::read(shared, &self.server.state().heaps, &lost);
        self.peak = Allocations::default();
        usage.iter().for_each(|stack| self.peak += stack.at_peak);
        let stacks = (0..).map(StackId::from_index).zip(usage);
        ledger.write_usage(now, highest, stacks, |profile, id, sample| {
            let stack = &shared.stacks[id.index()];
            let depth = stack.depth.load(Acquire) as usize;
            let first_frame = stack.first_frame.load(Relaxed) as usize;
            for frame_id in shared.frames.iter().skip(first_frame).take(depth) {
                sample.stack.push(self.location(profile, frame_id.load(Relaxed)));
            }
            let details = &shared.stack_details[id.index()];
            let number = details.program.load(Relaxed) as usize;
            if let Some(program) = self.server.state().programs.get_index(number) {
                sample.labels = program.labels(profile);
            }
            let spans = shared.spans.names(OpenSpans(details.spans.load(Relaxed)));
            sample.labels.extend(profpipe_marks::labels(profile, spans));
            let owner = shared.processes.get(details.owner.load(Relaxed) as usize);
            if let Some(pid @ 1..) = owner.map(|process| process.pid.load(Relaxed)) {
                sample.labels.push(Label::text(keys::PID, profile.string(&pid.to_string())));
            }
        })
    }

    /// Whether this is the stack by which tcmalloc loses an object of its own, in every process.
    fn is_allocators_own_leak(&mut self, profile: &mut Profile, stack_id: u32) -> bool {
        let shared = self.server.shared;
        let Some(stack) = shared.stacks.get(stack_id as usize) else { return false };
        let Some(leaf) = shared.frames.get(stack.first_frame.load(Relaxed) as usize) else {
            return false;
        };
        let location = self.location(profile, leaf.load(Relaxed));
        let mut functions = profile[location].lines.iter().map(|line| profile[line.function]);
        functions.any(|function| profile[function.name].starts_with("_ZN15MallocExtension"))
    }

    fn location(&mut self, profile: &mut Profile, frame_id: u32) -> LocationId {
        if let Some(&location) = self.locations.get(&frame_id) {
            return location;
        }
        let location = self.symbolize(profile, frame_id);
        self.locations.insert(frame_id, location);
        location
    }

    /// Addresses are the linker's, so they are the same in every process and every run.
    fn symbolize(&mut self, profile: &mut Profile, frame_id: u32) -> LocationId {
        let Some((id, offset)) = self.server.state().objects.frame(frame_id) else {
            return profile.frame(UNKNOWN_CALLERS, "", 0);
        };
        let object = self.objects.get_or_insert_with(id, || load_symbols(self.server, profile, id));
        let linked = object.symbols.as_ref().ok_or(Unnamed::File(Unusable::NotFound)).and_then(
            |(binary, symbols)| {
                Ok((
                    binary
                        .code_mapping(object.mapping, FileOffset(offset))
                        .ok_or(Unnamed::NoMapping)?,
                    symbols,
                ))
            },
        );
        let path = profile[object.mapping.file].to_owned();
        let frames = linked
            .and_then(|((_, address), symbols)| symbols.frames(address))
            .unwrap_or_else(|why| {
                let placeholder =
                    linked.ok().and_then(|((_, at), symbols)| symbols.unnamed_function(&path, at));
                // A placeholder shows its reason, and every shell on the way to the program has some.
                if placeholder.is_none() {
                    self.unnamed.add(why, &path);
                }
                placeholder.into_iter().collect()
            });
        let (mapping, address) =
            linked.map_or((object.mapping, offset), |((it, at), _)| (it, at.0));
        let (mapping, lines) = (Some(profile.mapping(mapping)), intern_lines(profile, &frames));
        profile.location(Location { mapping, address, lines, ..Location::default() })
    }

    /// Tells the user if a peak that was asked for is rough, and if the table of stacks stayed empty.
    pub fn add_notes(&self, heap: &HeapSettings) {
        self.unnamed.tell("", self.locations.len() as u64, |_| None);
        let shared = self.server.shared;
        if heap.peak {
            warn_if_peak_is_rough(shared);
        }
        // The unknown stack is always there.
        let is_empty = shared.stack_count.load(Relaxed) == 1;
        if is_empty && shared.sample_bytes.load(Relaxed) == 0 {
            note(
                "no allocation was seen; an allocator that is inlined or stripped escapes the hooks",
            );
        } else if is_empty {
            note("no allocation was sampled; lower --sample-bytes, or leave it out to count all");
        }
    }
}

/// A sampled peak is the highest of many estimates, so their noise pushes it up. The standard
/// deviation of one estimate is at most the square root of the heap's size times the mean gap.
fn warn_if_peak_is_rough(shared: &Shared) {
    const DEVIATIONS: f64 = 4.0;
    const TOLERATED_PERCENT: f64 = 5.0;
    let peak = shared.heap.peak.load(Relaxed);
    let gap = shared.sample_bytes.load(Relaxed);
    let percent = (100.0 * DEVIATIONS * (gap as f64 / peak as f64).sqrt()).min(100.0);
    if peak > 0 && percent > TOLERATED_PERCENT {
        warn(format!(
            "up to {percent:.0}% of the peak may be noise from sampling; lower --sample-bytes, or leave it out"
        ));
    }
}

/// Adds an object's mapping to the profile, and loads its symbols.
fn load_symbols(server: &Server, profile: &mut Profile, id: ObjectId) -> ObjectSymbols {
    // The lock is released before the slow part, so that the program's requests are still answered.
    let (file, binary) = {
        let state = server.state();
        let (path, binary) = state.objects.get(id);
        (profile.string(&path.to_string_lossy()), binary.cloned())
    };
    let build_id = profile.string(binary.as_ref().map_or("", |binary| &binary.build_id));
    let mapping = Mapping {
        symbolized: Symbolized { functions: true, ..Symbolized::default() },
        ..Mapping::whole_file(file, build_id)
    };
    let symbols = binary.map(|binary| {
        let symbols = ElfSymbols::load(&binary, &[]);
        (binary, symbols)
    });
    ObjectSymbols { mapping, symbols }
}
