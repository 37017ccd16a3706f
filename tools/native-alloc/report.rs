//! Reads the shared counts, and gives their frames names, files and lines.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use profpipe_heap::{Allocations, Counts, Ledger};
use profpipe_io::{Result, note, warn_incomplete};
use profpipe_stream::{
    Header, Id, IdMap, Location, LocationId, Mapping, MappingId, Profile, Symbolized, typed_id,
};
use profpipe_symbols::{Binary, ElfSymbols, intern_lines};

use super::server::Server;
use super::shared::{Counters, ONE_OBJECT, Stack, UNKNOWN_STACK};
use super::unwind::ObjectId;

typed_id!(pub StackId);

struct ObjectSymbols {
    mapping: MappingId,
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
}

/// Reads a stack's counts, with the fractional objects of sampling rounded to whole ones.
fn read_counts(stack: &Stack) -> Counts {
    // Each stack rounds at a different point, so that many small stacks do not bias the total.
    let dither = (stack.hash.load(Relaxed) >> 32) % ONE_OBJECT;
    let read = |counters: &Counters| Allocations {
        objects: (counters.objects.load(Acquire).saturating_add(dither) / ONE_OBJECT).cast_signed(),
        bytes: counters.bytes.load(Acquire).cast_signed(),
    };
    // Frees are read first, so that a running program never seems to have freed too much.
    let freed = read(&stack.freed);
    Counts { allocated: read(&stack.allocated), freed }
}

impl<'a> Reporter<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            server,
            objects: IdMap::default(),
            locations: HashMap::default(),
            last_symbolized: 0,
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
        let stacks = shared.stacks.iter().take(shared.stack_count.load(Acquire) as usize);
        let counts: Vec<(StackId, Counts)> = (stacks.enumerate())
            .map(|(index, stack)| (StackId::from_index(index), read_counts(stack)))
            .collect();
        ledger.write(now, counts, |profile, id, sample| {
            let stack = &shared.stacks[id.index()];
            let depth = stack.depth.load(Acquire) as usize;
            let first_frame = stack.first_frame.load(Relaxed) as usize;
            for frame_id in shared.frames.iter().skip(first_frame).take(depth) {
                sample.stack.push(self.location(profile, frame_id.load(Relaxed)));
            }
        })
    }

    fn location(&mut self, profile: &mut Profile, frame_id: u32) -> LocationId {
        if let Some(&location) = self.locations.get(&frame_id) {
            return location;
        }
        let location = self.symbolize(profile, frame_id);
        self.locations.insert(frame_id, location);
        location
    }

    /// Addresses are offsets in the file, so they are the same in every process and every run.
    fn symbolize(&mut self, profile: &mut Profile, frame_id: u32) -> LocationId {
        let Some((id, offset)) = self.server.state().objects.frame(frame_id) else {
            return profile.frame("(unknown callers)", "", 0);
        };
        let object = self.objects.get_or_insert_with(id, || load_symbols(self.server, profile, id));
        let frames = (object.symbols.as_ref())
            .and_then(|(binary, symbols)| Some(symbols.frames(binary.address_of(offset)?)));
        let lines = intern_lines(profile, &frames.unwrap_or_default());
        profile.location(Location {
            mapping: Some(object.mapping),
            address: offset,
            lines,
            ..Location::default()
        })
    }

    /// Tells the user if the table of stacks overflowed, or stayed empty.
    pub fn warn(&self, header: &mut Header) {
        let shared = self.server.shared;
        let overflowed = shared.stacks[UNKNOWN_STACK as usize].allocated.objects.load(Relaxed) > 0;
        // The unknown stack is always there.
        let is_empty = shared.stack_count.load(Relaxed) == 1;
        if overflowed {
            warn_incomplete(
                header,
                "the limit on distinct stacks was reached; totals are exact, and later stacks are (unknown callers)",
            );
        } else if is_empty && shared.sample_bytes.load(Relaxed) == 0 {
            note(
                "no allocation was seen; an allocator that is inlined or stripped escapes the hooks",
            );
        } else if is_empty {
            note("no allocation was sampled; lower --sample-bytes, or leave it out to count all");
        }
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
    let mapping = profile.mapping(Mapping {
        symbolized: Symbolized { functions: true, ..Symbolized::default() },
        ..Mapping::whole_file(file, build_id)
    });
    let symbols = binary.map(|binary| {
        let symbols = ElfSymbols::load(&binary, &[]);
        (binary, symbols)
    });
    ObjectSymbols { mapping, symbols }
}
