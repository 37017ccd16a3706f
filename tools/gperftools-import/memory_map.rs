//! The list of the program's objects that follows the samples.
//!
//! ```text
//! 55cdd19eb000-55cdd19ec000 r-xp 00001000 fe:00 780565   /srv/pantry      as in /proc/PID/maps
//! build=/home/me                                                          a variable
//! 00400000-00fcb000: $build/server (@2000) 8f3c                           an offset, a build id
//! ```

use std::sync::LazyLock;

use profpipe_classify::{ObjectKind, without_deleted};
use profpipe_stream::{Mapping, MappingId, Profile};
use regex::{Captures, Regex};

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let range = r"^(?:0x)?(?<start>[[:xdigit:]]+)[- ] *(?:0x)?(?<limit>[[:xdigit:]]+):?";
    let long = r"(?<offset>[[:xdigit:]]+) +[[:xdigit:]]+:[[:xdigit:]]+ +[0-9]+ *(?<path>.*)";
    let brief = r"(?<name>.*?)(?: +\(@(?<at>[[:xdigit:]]+)\))?(?: +(?<id>[[:xdigit:]]{8,}))?";
    Regex::new(&format!("{range}(?: +(?<rights>[-rwxps]{{3,4}}))? +(?:{long}|{brief})$"))
        .expect("the pattern is valid")
});

struct Region {
    start: u64,
    limit: u64,
    offset: u64,
    path: String,
    build_id: String,
}

/// The path and the address of the first object, and the end of the main stack.
pub type Process = (Option<(String, u64)>, Option<u64>);

#[derive(Default)]
pub struct MemoryMap {
    regions: Vec<Region>,
    variables: Vec<(String, String)>,
    /// Where the main thread's stack ends, if it is listed. It comes after the libraries.
    stack_end: Option<u64>,
}

/// The mappings of a profile, sorted by address.
pub struct Mappings {
    sorted: Vec<(u64, u64, MappingId)>,
    /// That of all addresses, when the file has no map.
    everything: Option<MappingId>,
}

fn region(entry: &Captures<'_>) -> Option<Region> {
    let text =
        |names: &[&str]| names.iter().find_map(|name| entry.name(name)).map(|it| it.as_str());
    let hex = |names: &[&str]| u64::from_str_radix(text(names)?, 16).ok();
    text(&["rights"]).is_none_or(|rights| rights.contains('x')).then_some(Region {
        start: hex(&["start"])?,
        limit: hex(&["limit"])?,
        offset: hex(&["offset", "at"]).unwrap_or(0),
        path: text(&["path", "name"]).unwrap_or("").to_owned(),
        build_id: text(&["id"]).unwrap_or("").to_owned(),
    })
}

impl MemoryMap {
    /// What the dumps of one process share, since addresses are drawn anew for each.
    pub fn process(&self) -> Process {
        (self.regions.first().map(|it| (it.path.clone(), it.start)), self.stack_end)
    }

    /// The address after the last object, unless the list is known to go on to its end. The
    /// objects are listed by rising address, so code from there on may be in lines that are lost.
    pub fn early_end(&self) -> Option<u64> {
        self.regions.iter().map(|region| region.limit).max().filter(|_| self.stack_end.is_none())
    }

    pub fn path_at(&self, address: u64) -> Option<&str> {
        let region = self.regions.iter().find(|it| (it.start..it.limit).contains(&address))?;
        Some(&region.path)
    }

    /// Takes a line. One that describes no code is passed over.
    pub fn line(&mut self, line: &str) {
        let line = line.trim();
        if let Some(entry) = ENTRY.captures(line) {
            if line.ends_with("[stack]") {
                self.stack_end = u64::from_str_radix(&entry["limit"], 16).ok();
            }
            let Some(mut region) = region(&entry) else { return };
            let mut variables = self.variables.iter().rev();
            let expanded = variables.find_map(|(name, value)| {
                Some(format!("{value}{}", region.path.strip_prefix(name)?))
            });
            region.path = expanded.unwrap_or(region.path);
            self.regions.push(region);
        } else if let Some((name, value)) = line.split_once('=') {
            self.variables.push((format!("${}", name.trim()), value.trim().to_owned()));
        }
    }

    pub fn intern(mut self, profile: &mut Profile) -> Mappings {
        // The first mapping of a profile is taken for its program.
        self.regions
            .sort_by_cached_key(|region| ObjectKind::of(&region.path) != ObjectKind::Program);
        let mut sorted: Vec<(u64, u64, MappingId)> = Vec::new();
        for Region { start, limit, offset, path, build_id } in self.regions {
            let (path, build_id) = match without_deleted(&path) {
                file if file != path && build_id.is_empty() => (file, Mapping::REPLACED),
                _ => (path.as_str(), build_id.as_str()),
            };
            let (file, build_id) = (profile.string(path), profile.string(build_id));
            let mapping = Mapping { start, limit, offset, file, build_id, ..Mapping::default() };
            sorted.push((start, limit, profile.mapping(mapping)));
        }
        sorted.sort_unstable();
        let everything = sorted.is_empty().then(|| profile.mapping(Mapping::default()));
        Mappings { sorted, everything }
    }
}

impl Mappings {
    pub fn of(&self, address: u64) -> Option<MappingId> {
        let below = &self.sorted[..self.sorted.partition_point(|&(start, ..)| start <= address)];
        below.last().filter(|&&(_, limit, _)| address < limit).map(|it| it.2).or(self.everything)
    }
}
