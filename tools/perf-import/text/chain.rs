//! The frames of one record. The lines that perf prints for inlined functions become one location.

use foldhash::HashMap;
use profpipe_stream::{Function, Line, Location, LocationId, Profile, StringId, lossy};

use super::frame::{Call, Position};

/// A file is mapped at whole pages, so an address and its file offset agree in these bits.
const WITHIN_PAGE: u64 = 0xfff;

/// A source position with its file interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    file: StringId,
    line: i64,
}

impl SourceLine {
    pub fn new(profile: &mut Profile, position: &Position<'_>) -> Self {
        Self { file: profile.string(&lossy(position.file)), line: position.line }
    }
}

/// The frames of one record, leaf first.
#[derive(Default)]
pub struct Chain {
    frames: Vec<LocationId>,
    /// The indexes of the inlined frames, rising.
    inlined: Vec<usize>,
    with_source: HashMap<(LocationId, SourceLine), LocationId>,
    /// The location of each group of lines that has been joined.
    joined: HashMap<Vec<(LocationId, Call)>, LocationId>,
}

impl Chain {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn clear(&mut self) {
        self.frames.clear();
        self.inlined.clear();
    }

    #[inline]
    pub fn push(&mut self, location: LocationId, call: Call) {
        if call == Call::Inlined {
            self.inlined.push(self.frames.len());
        }
        self.frames.push(location);
    }

    /// Gives the last frame its source position.
    pub fn place_last(&mut self, profile: &mut Profile, source: SourceLine, call: Call) {
        let Some(frame) = self.frames.pop() else { return };
        self.inlined.pop_if(|index| *index == self.frames.len() && call == Call::Inlined);
        let placed = *self.with_source.entry((frame, source)).or_insert_with(|| {
            let mut location = profile[frame].clone();
            if source.file != StringId::EMPTY {
                let function = location.lines.pop().map(|line| profile[line.function]);
                let function = Function { file: source.file, ..function.unwrap_or_default() };
                location.lines.push(Line::new(profile.function(function), source.line));
            }
            profile.location(location)
        });
        self.push(placed, call);
    }

    /// Moves the frames to `stack`, with each inlined function in the location of its host.
    #[inline]
    pub fn take(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        stack.clear();
        if self.inlined.is_empty() {
            std::mem::swap(stack, &mut self.frames);
            return;
        }
        let mut calls: Vec<(LocationId, Call)> =
            self.frames.iter().map(|&id| (id, Call::Real)).collect();
        self.inlined.iter().for_each(|&index| calls[index].1 = Call::Inlined);
        let mut rest = &calls[..];
        while !rest.is_empty() {
            let is_together =
                |pair: &&[(LocationId, Call); 2]| is_same_place(profile, pair[0].0, pair[1].0);
            let len = 1 + rest.array_windows().take_while(is_together).count();
            let run = rest.split_off(..len).unwrap_or_default();
            let group = &run[..repeating_part(run)];
            let location = match (group, self.joined.get(group)) {
                (&[(alone, _)], _) | (_, Some(&alone)) => alone,
                _ => *self.joined.entry(group.to_vec()).or_insert(join(profile, group)),
            };
            stack.extend(std::iter::repeat_n(location, run.len() / group.len()));
        }
        self.clear();
    }
}

/// Whether two named frames are at one instruction. With `-F +dsoff`, a real frame has its file
/// offset, while an inlined one has only its address.
fn is_same_place(profile: &Profile, a: LocationId, b: LocationId) -> bool {
    let (a, b) = (&profile[a], &profile[b]);
    let is_offset =
        |location: &Location| location.mapping.is_some_and(|it| profile[it].is_whole_file());
    let compared = if is_offset(a) == is_offset(b) { u64::MAX } else { WITHIN_PAGE };
    !a.lines.is_empty() && !b.lines.is_empty() && (a.address ^ b.address) & compared == 0
}

/// The length of one call in a run of lines at one instruction. Recursion repeats the same lines, so
/// it is the shortest part that the run is a repetition of. perf's marks cannot tell: it prints an
/// inlined function that has the name of its host as if it were real.
fn repeating_part(run: &[(LocationId, Call)]) -> usize {
    if run.iter().all(|&(_, call)| call == Call::Real) {
        return 1;
    }
    let repeats =
        |&len: &usize| run.len().is_multiple_of(len) && run[len..] == run[..run.len() - len];
    (1..run.len()).find(repeats).unwrap_or(run.len())
}

/// One location with the lines of all of `group`, and the address and object of its real frame.
fn join(profile: &mut Profile, group: &[(LocationId, Call)]) -> LocationId {
    let (host, _) = group.iter().rfind(|(_, call)| *call == Call::Real).unwrap_or(&group[0]);
    let lines = group.iter().flat_map(|&(id, _)| profile[id].lines.iter().copied()).collect();
    profile.location(Location { lines, ..profile[*host] })
}
