//! Rewrites the locations of each stack, once for each distinct one.

use foldhash::HashMap;
use profpipe_classify::{FIRST_KERNEL_ADDRESS, ObjectKind, is_placeholder};
use profpipe_demangle::Signatures;
use profpipe_io::Result;
use profpipe_stream::{
    Id, IdMap, Line, Location, LocationId, Mapping, MappingId, Profile, Symbolized,
};
use profpipe_symbols::unwind::UnwindTables;
use profpipe_symbols::{
    LinkAddress, Role, SourceFrame, Unnamed, UnnamedFrames, is_signal_trampoline,
};
use profpipe_v8::SourceMaps;

use crate::binaries::{Binaries, ObjectId};
use crate::evidence::{Convention, FIRST_RUN_TIME_ADDRESS, KnownName, ObjectEvidence};
use crate::names::{self, Spelling};
use crate::wasm::WasmBuilds;

#[derive(Clone, Copy)]
struct FrameOutcome {
    location: LocationId,
    /// What the address of its caller is.
    caller: Caller,
    /// How many lines perf prints for it, if it may print them all as if they were real frames.
    printed_as: usize,
    /// How much had been learned when it could not be placed. With more, it is tried again.
    waits_since: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// A return address.
    Called,
    /// The same if it is the kernel's too. A user frame was interrupted by a fault or a system call.
    OfKernel,
    /// Whatever follows the trampoline of a signal.
    OfSignalHandler,
}

/// What a frame's place in its stack says of its address.
#[derive(Clone, Copy)]
enum StackPosition {
    Sampled,
    Return,
    /// Unwinding by tables finds the interrupted instruction here. Frame pointers skip that, and
    /// find a return address.
    AfterSignal,
}

pub struct Symbolizer {
    pub binaries: Binaries,
    pub maps: SourceMaps,
    pub modules: WasmBuilds,
    /// For each position.
    outcomes: [IdMap<LocationId, FrameOutcome>; 3],
    tables: IdMap<ObjectId, UnwindTables>,
    /// What libraries' frames have shown: in samples with one frame, and in those with more.
    conventions: [Option<Convention>; 2],
    spelling: Option<Spelling>,
    /// Grows whenever something is learned that may place more frames.
    lessons: usize,
    /// The frames that have stayed as they were, and how many have been looked at.
    unnamed: HashMap<LocationId, Unnamed>,
    examined: u64,
    kinds: IdMap<MappingId, ObjectKind>,
}

fn has_addresses(mapping: Mapping) -> bool {
    mapping.start != 0 || mapping.limit != 0
}

/// The lines of a location, unless they only say that its function is unknown.
fn known_lines<'a>(profile: &Profile, location: &'a Location) -> &'a [Line] {
    let is_unknown = |line: &Line| {
        let name = &profile[profile[line.function].shown_name()];
        ["", "[unknown]"].contains(&name) || is_placeholder(name, profile.object_of(location))
    };
    if location.lines.iter().all(is_unknown) { &[] } else { &location.lines }
}

impl Symbolizer {
    pub fn new(binaries: Binaries, maps: SourceMaps, modules: WasmBuilds) -> Self {
        Self {
            binaries,
            maps,
            modules,
            outcomes: Default::default(),
            tables: IdMap::default(),
            conventions: [None; 2],
            spelling: None,
            lessons: 0,
            unnamed: HashMap::default(),
            examined: 0,
            kinds: IdMap::default(),
        }
    }

    fn kind(&mut self, profile: &Profile, mapping: MappingId) -> ObjectKind {
        self.kinds.memo(mapping, || ObjectKind::of(&profile[profile[mapping].file]))
    }

    fn is_kernels(&mut self, profile: &Profile, location: &Location) -> bool {
        location.address >= FIRST_KERNEL_ADDRESS
            || location.mapping.is_some_and(|it| self.kind(profile, it) == ObjectKind::Kernel)
    }

    /// What a frame of a shared library shows, which is never loaded at its link-time addresses.
    fn convention_shown_by(
        &mut self,
        profile: &Profile,
        location: &Location,
    ) -> Option<Convention> {
        let mapping = location.mapping.filter(|&it| !profile[it].is_whole_file())?;
        let is_library = self.kind(profile, mapping).is_library() && location.address != 0;
        let is_run_time = location.address >= FIRST_RUN_TIME_ADDRESS;
        is_library.then_some(if is_run_time {
            Convention::Addresses
        } else {
            Convention::FileOffsets
        })
    }

    pub fn stack(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) -> Result<()> {
        // A frame near the root may teach what places one near the leaf.
        loop {
            let lessons = self.lessons;
            self.for_each_outcome(profile, stack, |_, _| {})?;
            if self.lessons == lessons {
                break;
            }
        }
        let mut rewritten: Vec<LocationId> = Vec::with_capacity(stack.len());
        let mut repeats_to_skip = 0;
        self.for_each_outcome(profile, stack, |depth, outcome| {
            if repeats_to_skip > 0 {
                repeats_to_skip -= 1;
                return;
            }
            rewritten.push(outcome.location);
            let repeats =
                stack[depth..].iter().take(outcome.printed_as).filter(|&&id| id == stack[depth]);
            if repeats.count() == outcome.printed_as {
                repeats_to_skip = outcome.printed_as - 1;
            }
        })?;
        *stack = rewritten;
        Ok(())
    }

    /// Calls `visit` with the outcome of each frame from the leaf up, working out those not known.
    fn for_each_outcome(
        &mut self,
        profile: &mut Profile,
        stack: &[LocationId],
        mut visit: impl FnMut(usize, FrameOutcome),
    ) -> Result<()> {
        let mut caller: Option<Caller> = None;
        let mut convention: Option<Option<Convention>> = None;
        for (depth, &id) in stack.iter().enumerate() {
            let position = match caller {
                Some(Caller::Called) => StackPosition::Return,
                Some(Caller::OfKernel) if self.is_kernels(profile, &profile[id]) => {
                    StackPosition::Return
                }
                Some(Caller::OfKernel) | None => StackPosition::Sampled,
                Some(Caller::OfSignalHandler) => StackPosition::AfterSignal,
            };
            let is_current = |outcome: &&FrameOutcome| {
                outcome.waits_since.is_none_or(|then| then == self.lessons)
            };
            let outcome = match self.outcomes[position as usize].get(id).filter(is_current) {
                Some(&outcome) => outcome,
                None => {
                    let convention =
                        *convention.get_or_insert_with(|| self.convention_of(profile, stack));
                    let outcome = self.symbolize(profile, id, position, convention)?;
                    self.outcomes[position as usize].insert(id, outcome);
                    outcome
                }
            };
            caller = Some(outcome.caller);
            visit(depth, outcome);
        }
        Ok(())
    }

    /// What this stack shows, or else the last one like it: perf 6.1 prints the frame of a sample
    /// without a call chain in another way than those of a chain.
    fn convention_of(&mut self, profile: &Profile, stack: &[LocationId]) -> Option<Convention> {
        let shown = stack.iter().find_map(|&id| self.convention_shown_by(profile, &profile[id]));
        let known = &mut self.conventions[usize::from(stack.len() > 1)];
        self.lessons += usize::from(known.is_none() && shown.is_some());
        *known = shown.or(*known);
        *known
    }

    fn symbolize(
        &mut self,
        profile: &mut Profile,
        id: LocationId,
        position: StackPosition,
        convention: Option<Convention>,
    ) -> Result<FrameOutcome> {
        let mut outcome =
            FrameOutcome { location: id, caller: Caller::Called, printed_as: 1, waits_since: None };
        self.examined += 1;
        let location = profile[id].clone();
        let is_complete = location.address == 0 || location.lines.iter().any(|line| line.line != 0);
        let in_module = self.modules.apply(profile, id)?;
        if let Some(mapped) = self.maps.apply(profile, in_module.unwrap_or(id)).or(in_module) {
            outcome.location = mapped;
        } else if self.is_kernels(profile, &location)
            && location.mapping.is_none_or(|it| !has_addresses(profile[it]))
        {
            outcome.caller = Caller::OfKernel;
            self.unnamed.insert(id, Unnamed::NoRecording);
        } else if !is_complete {
            let named =
                self.place(profile, &location, convention)?.and_then(|(object, address)| {
                    let role = self.role_at(position, object, address);
                    self.rewrite(profile, object, address, role, &mut outcome)
                });
            if let Err(Unnamed::AmbiguousAddress | Unnamed::OtherCode) = named {
                outcome.waits_since = Some(self.lessons);
            }
            match named {
                Ok(()) => self.unnamed.remove(&id),
                Err(why) => self.unnamed.insert(id, why),
            };
        }
        let outermost = profile[outcome.location].lines.last();
        if outermost
            .is_some_and(|line| is_signal_trampoline(&profile[profile[line.function].shown_name()]))
        {
            outcome.caller = Caller::OfSignalHandler;
        }
        Ok(outcome)
    }

    fn role_at(&mut self, position: StackPosition, object: ObjectId, address: LinkAddress) -> Role {
        match position {
            StackPosition::Sampled => Role::Sampled,
            StackPosition::Return => Role::Return,
            StackPosition::AfterSignal => {
                let binary = self.binaries.objects[object.index()].symbols.binary();
                let tables = self.tables.get_or_insert_with(object, || UnwindTables::load(binary));
                tables.callee_before(address).map_or(Role::Sampled, |_| Role::Return)
            }
        }
    }

    /// The object and link-time address of a location, or why they are not known.
    fn place(
        &mut self,
        profile: &Profile,
        location: &Location,
        convention: Option<Convention>,
    ) -> Result<Result<(ObjectId, LinkAddress), Unnamed>> {
        let known = known_lines(profile, location).last().map(|line| KnownName {
            name: &profile[profile[line.function].shown_name()],
            offset: line.symbol_offset(),
        });
        let Some(mapping) = location.mapping.map(|id| profile[id]) else {
            // perf prints no object for a function that it takes for inlined.
            let Some(known) = known.filter(|known| known.offset.is_some()) else {
                return Ok(Err(Unnamed::NoMapping));
            };
            let placed =
                (0..self.binaries.objects.len()).map(ObjectId::from_index).find_map(|id| {
                    Some((
                        id,
                        self.learning(id, |object| object.place_named(location.address, known))
                            .ok()?,
                    ))
                });
            return Ok(placed.ok_or(Unnamed::AmbiguousAddress));
        };
        let loaded = self.binaries.objects.len();
        let id = match self.binaries.of(profile, mapping)? {
            Ok(id) => id,
            Err(why) => return Ok(Err(why)),
        };
        self.lessons += self.binaries.objects.len() - loaded;
        // Only perf's text marks a mapping without addresses as symbolized. Go's pprof takes the
        // addresses of any other for link-time ones.
        let convention = match mapping.symbolized.functions {
            false => Some(Convention::Addresses),
            true if self.binaries.objects[id.index()].symbols.binary().is_relocatable() => None,
            true => convention,
        };
        let placed = self.learning(id, |object| match known {
            _ if has_addresses(mapping) => object.place_in(mapping, location.address, known),
            Some(known) => object.place_named(location.address, known),
            None => object.place_unnamed(location.address, convention),
        });
        Ok(placed.map(|address| (id, address)))
    }

    /// Runs `work` on an object, and takes note of what the object learns.
    fn learning<T>(&mut self, id: ObjectId, work: impl FnOnce(&mut ObjectEvidence) -> T) -> T {
        let object = &mut self.binaries.objects[id.index()];
        let before = object.lessons();
        let result = work(object);
        self.lessons += object.lessons() - before;
        result
    }

    fn rewrite(
        &mut self,
        profile: &mut Profile,
        object: ObjectId,
        address: LinkAddress,
        role: Role,
        outcome: &mut FrameOutcome,
    ) -> Result<(), Unnamed> {
        let (id, symbols) = (outcome.location, &self.binaries.objects[object.index()].symbols);
        let location = profile[id].clone();
        let mut known = known_lines(profile, &location);
        // A call at the very end of a function returns to the next, after which perf names the frame.
        let starts_function =
            || symbols.symbol_at(address).is_some_and(|it| it.range().start == address.0);
        let role = if !known.is_empty() && starts_function() { Role::Sampled } else { role };
        let instruction = LinkAddress(role.instruction(address.0));
        let found = symbols.frames(instruction).or_else(|why| {
            let placeholder = symbols.unnamed_function(profile.object_of(&location), instruction);
            placeholder.filter(|_| known.is_empty()).map(|it| vec![it]).ok_or(why)
        })?;
        // perf 7 looks up the inlined functions of a return address, which are those after the call.
        if known.len() > 1
            && !names::is_same_chain(profile, known, &found)
            && symbols
                .frames(address)
                .is_ok_and(|after| names::is_same_chain(profile, known, &after))
        {
            known = &known[known.len() - 1..];
        }
        let mut spelling = Spelling::Mangled;
        if let (Some(host), Some(outermost)) = (known.last(), found.last()) {
            let shown = &profile[profile[host.function].shown_name()];
            self.spelling = Spelling::seen(shown, &outermost.name).or(self.spelling);
            let is_from_text = host.symbol_offset().is_some()
                || location.mapping.is_some_and(|it| !has_addresses(profile[it]));
            let usual = if is_from_text {
                Spelling::Demangled(Signatures::Drop)
            } else {
                Spelling::Mangled
            };
            spelling = self.spelling.unwrap_or(usual);
            // perf prints an inlined function as a real frame if it has its host's name, or no other.
            let is_like_host = |frame: &SourceFrame| names::is_same_function(shown, &frame.name);
            let is_misnamed = found.len() == 2
                && !found[0].name.starts_with("_Z")
                && !is_like_host(&found[0])
                && outermost.name.starts_with("_Z");
            if is_from_text
                && location.lines.len() == 1
                && (is_misnamed || found.iter().all(is_like_host))
            {
                outcome.printed_as = found.len();
            }
        }
        if found.len() > known.len() || found.iter().any(|frame| frame.line != 0) {
            let lines = names::join(profile, known, &found, spelling);
            let mapping = location.mapping.or_else(|| self.mapping_of(profile, object)).map(|id| {
                let mapping = profile[id];
                let offset =
                    location.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
                let link_bias =
                    if has_addresses(mapping) { address.0.wrapping_sub(offset) } else { 0 };
                profile.mapping(Mapping { link_bias, ..mapping })
            });
            outcome.location = profile.location(Location { lines, mapping, ..location });
        }
        Ok(())
    }

    /// A mapping without addresses for a frame that had none.
    fn mapping_of(&self, profile: &mut Profile, object: ObjectId) -> Option<MappingId> {
        let (file, build_id) = self.binaries.recorded_as(object)?;
        let symbolized = Symbolized { functions: true, ..Symbolized::default() };
        Some(profile.mapping(Mapping { file, build_id, symbolized, ..Mapping::default() }))
    }

    pub fn warn(&self, profile: &Profile) {
        self.binaries.warn();
        self.maps.warn();
        let mut frames = UnnamedFrames::default();
        for (&id, &why) in &self.unnamed {
            let location = &profile[id];
            // A frame that has a name lacks only its lines, which matters if a file should have had them.
            if (why.is_failure() && location.mapping.is_some()) || location.lines.is_empty() {
                frames.add(why, profile.object_of(location));
            }
        }
        frames.tell("", self.examined, |why| {
            matches!(why, Unnamed::File(_)).then_some("see --binary and --symfs")
        });
    }
}
