//! Reads the shared counts, and gives their frames names, files and lines.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use profpipe_cli as cli;
use profpipe_heap::{Counts, Ledger, Tally};
use profpipe_stream::{
    Id, IdMap, Location, LocationId, Mapping, MappingId, Profile, Symbolized, typed_id,
};
use profpipe_symbols::{Binary, ElfSymbols, intern_lines};

use super::server::Server;
use super::shared::{OBJECT_UNIT, Stack};
use super::unwind::ObjectId;

typed_id!(pub StackId);

struct Named {
    mapping: MappingId,
    symbols: Option<(Arc<Binary>, ElfSymbols)>,
}

pub struct Reporter<'a> {
    server: &'a Server,
    objects: IdMap<ObjectId, Named>,
    locations: HashMap<u32, LocationId>,
    prepared: u32,
}

/// Sampled objects are fractional. `dither` differs from stack to stack, so that rounding many
/// small stacks does not bend the total.
fn tally(pair: &[AtomicU64; 2], dither: u64) -> Tally {
    let [objects, bytes] = pair.each_ref().map(|word| word.load(Acquire));
    Tally {
        objects: (objects.saturating_add(dither) / OBJECT_UNIT).cast_signed(),
        bytes: bytes.cast_signed(),
    }
}

impl<'a> Reporter<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, objects: IdMap::default(), locations: HashMap::default(), prepared: 0 }
    }

    /// Names the frames that are known so far. Loading debug information takes a while, and the
    /// recorder is idle as long as the program runs.
    pub fn prepare(&mut self, profile: &mut Profile) {
        while self.server.state().code.frame(self.prepared + 1).is_some() {
            self.prepared += 1;
            let location = self.location(profile, self.prepared);
            self.locations.insert(self.prepared, location);
        }
    }

    /// Writes what has been counted since the last time.
    pub fn write(&mut self, ledger: &mut Ledger<StackId>, now: Duration) -> cli::Result<()> {
        let shared = self.server.shared;
        let counts = |(index, stack): (usize, &Stack)| {
            let dither = (stack.hash.load(Relaxed) >> 32) % OBJECT_UNIT;
            // Frees are read first, so that a running program never seems to have freed too much.
            let freed = tally(&stack.freed, dither);
            (
                StackId::from_index(index),
                Counts { allocated: tally(&stack.allocated, dither), freed },
            )
        };
        let stacks = shared.stacks.iter().take(shared.stack_count.load(Acquire) as usize);
        let counts: Vec<(StackId, Counts)> = stacks.enumerate().map(counts).collect();
        ledger.write(now, counts, |profile, id, sample| {
            let stack = &shared.stacks[id.index()];
            let (len, start) =
                (stack.len.load(Acquire) as usize, stack.start.load(Relaxed) as usize);
            for number in shared.arena.iter().skip(start).take(len).map(|word| word.load(Relaxed)) {
                let location = self
                    .locations
                    .get(&number)
                    .copied()
                    .unwrap_or_else(|| self.location(profile, number));
                sample.stack.push(*self.locations.entry(number).or_insert(location));
            }
        })
    }

    /// Addresses are offsets in the file, so they are the same in every process and every run.
    fn location(&mut self, profile: &mut Profile, number: u32) -> LocationId {
        let Some((id, offset)) = self.server.state().code.frame(number) else {
            return profile.frame("(unknown callers)", "", 0);
        };
        let named = self.objects.get_or_insert_with(id, || {
            let state = self.server.state();
            let (path, binary) = state.code.get(id);
            let (file, binary) = (profile.string(&path.to_string_lossy()), binary.cloned());
            drop(state);
            let build_id = profile.string(binary.as_ref().map_or("", |binary| &binary.build_id));
            let symbolized = Symbolized { functions: true, ..Symbolized::default() };
            let mapping = profile.mapping(Mapping {
                limit: 1 << 40,
                file,
                build_id,
                symbolized,
                ..Mapping::default()
            });
            let load = |binary: Arc<Binary>| {
                (Arc::clone(&binary), ElfSymbols::load(&binary, &["/".into()]))
            };
            Named { mapping, symbols: binary.map(load) }
        });
        let frames = named
            .symbols
            .as_ref()
            .and_then(|(binary, symbols)| Some(symbols.frames(binary.address_of(offset)?)));
        let lines = intern_lines(profile, &frames.unwrap_or_default());
        profile.location(Location {
            mapping: Some(named.mapping),
            address: offset,
            lines,
            ..Location::default()
        })
    }

    pub fn warn(&self) {
        let shared = self.server.shared;
        if shared.stacks[0].allocated[0].load(Relaxed) > 0 {
            cli::warn(
                "the limit on distinct stacks was reached; totals are exact, and later stacks are (unknown callers)",
            );
        } else if shared.stack_count.load(Relaxed) == 1 && shared.sample_bytes.load(Relaxed) == 0 {
            cli::note(
                "no allocation was seen; an allocator that is inlined or stripped escapes the hooks",
            );
        } else if shared.stack_count.load(Relaxed) == 1 {
            cli::note(
                "no allocation was sampled; lower --sample-bytes, or leave it out to count all",
            );
        }
    }
}
