//! Decides what an address means in its binary, and rewrites its location.

use profpipe_demangle::{Demangler, Signatures};
use profpipe_io::{Result, note, plural, warn};
use profpipe_stream::{IdMap, Location, LocationId, Mapping, Profile};
use profpipe_symbols::{SourceFrame, intern_lines};

use crate::binaries::{Binaries, Loaded};
use crate::source_maps::SourceMaps;

/// Where a frame is in its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Leaf,
    Caller,
}

pub struct Symbolizer {
    pub binaries: Binaries,
    pub maps: SourceMaps,
    /// For each role.
    done: [IdMap<LocationId, LocationId>; 2],
    unresolved: u64,
    contradicted: u64,
}

/// A name as perf would print it.
fn plain(name: &str) -> String {
    let readable = Demangler { signatures: Signatures::Drop, ..Demangler::default() }.name(name);
    let name = readable.as_deref().unwrap_or(name);
    name.trim_start_matches("__GI_")
        .split(['@', '.'])
        .next()
        .unwrap_or(name)
        .trim_start_matches('_')
        .to_owned()
}

/// The linker's addresses that a recorded address may stand for, the likelier first.
fn candidates(loaded: &Loaded, mapping: Mapping, address: u64, role: Role) -> Vec<u64> {
    if mapping.is_image() {
        // samply misjudges the base of a binary whose segments share a page, and gives offsets.
        let linked = Some(address.wrapping_add(loaded.binary.image_base()));
        let linked = linked.filter(|&at| loaded.binary.bytes_at(at).is_some());
        return linked.or_else(|| loaded.binary.address_of(address)).into_iter().collect();
    }
    if mapping.start != 0 || mapping.limit != 0 {
        let offset = address.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
        return loaded.binary.address_of(offset).into_iter().collect();
    }
    // perf gives an offset in the file, or in older versions the address. For a caller it is where
    // the call returns to, which may be the next line already.
    let address = address.saturating_sub((role == Role::Caller).into());
    loaded.binary.address_of(address).into_iter().chain([address]).collect()
}

impl Symbolizer {
    pub fn new(binaries: Binaries, maps: SourceMaps) -> Self {
        Self { binaries, maps, done: Default::default(), unresolved: 0, contradicted: 0 }
    }

    pub fn stack(&mut self, profile: &mut Profile, stack: &mut [LocationId]) -> Result<()> {
        for (depth, id) in stack.iter_mut().enumerate() {
            let role = if depth == 0 { Role::Leaf } else { Role::Caller };
            if self.done[role as usize].get(*id).is_none() {
                let symbolized = self.location(profile, *id, role)?;
                self.done[role as usize].insert(*id, symbolized);
            }
            *id = self.done[role as usize].get(*id).copied().unwrap_or(*id);
        }
        Ok(())
    }

    fn location(
        &mut self,
        profile: &mut Profile,
        id: LocationId,
        role: Role,
    ) -> Result<LocationId> {
        if let Some(mapped) = self.maps.apply(profile, id) {
            return Ok(mapped);
        }
        let location = profile[id].clone();
        let is_complete = location.address == 0 || location.lines.iter().any(|line| line.line != 0);
        let Some(mapping) = location.mapping.filter(|_| !is_complete).map(|id| profile[id]) else {
            return Ok(id);
        };
        let Some(loaded) = self.binaries.of(profile, mapping)? else { return Ok(id) };

        // A name that the frame has already is a check on the binary and on the address.
        let names = location.lines.iter().map(|line| &profile[profile[line.function].shown_name()]);
        let known: Vec<String> =
            names.filter(|name| !["", "[unknown]"].contains(name)).map(plain).collect();
        let agrees = |frames: &Vec<SourceFrame>| {
            known.is_empty() || frames.iter().any(|frame| known.contains(&plain(&frame.name)))
        };
        let found = candidates(&loaded, mapping, location.address, role)
            .into_iter()
            .map(|at| loaded.symbols.frames(at));
        let mut found =
            found.filter(|frames| frames.iter().any(|frame| !frame.name.is_empty())).peekable();
        let has_any = found.peek().is_some();
        let Some(mut frames) = found.find(agrees) else {
            self.unresolved += u64::from(known.is_empty());
            self.contradicted += u64::from(has_any);
            return Ok(id);
        };
        if let ([line], Some(outermost)) = (&location.lines[..], frames.last_mut())
            && known.contains(&plain(&outermost.name))
        {
            profile[profile[line.function].shown_name()].clone_into(&mut outermost.name);
        }
        let lines = intern_lines(profile, &frames);
        Ok(profile.location(Location { lines, ..location }))
    }

    pub fn warn(&self) {
        self.binaries.warn();
        self.maps.warn();
        if self.unresolved > 0 {
            warn(format!(
                "no symbol for {}; install debug files, and without call graphs use perf script --show-mmap-events",
                plural(self.unresolved, "frame")
            ));
        }
        if self.contradicted > 0 {
            note(format!(
                "{} kept, for which the binary has another name",
                plural(self.contradicted, "named frame")
            ));
        }
    }
}
