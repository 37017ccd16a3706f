//! The list of the program's objects that follows the samples.
//!
//! ```text
//! 55cdd19eb000-55cdd19ec000 r-xp 00001000 fe:00 780565   /srv/pantry      as in /proc/PID/maps
//! build=/home/me                                                          a variable
//! 00400000-00fcb000: $build/server (@2000) 8f3c                           an offset, a build id
//! ```

use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use profpipe_classify::{ObjectKind, without_deleted};
use profpipe_perf::{FileIdentity, Host, check_is_mapped_file};
use profpipe_stream::{Mapping, MappingId, Profile};
use profpipe_symbols::Binary;
use regex::{Captures, Regex};

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let range = r"^(?:0x)?(?<start>[[:xdigit:]]+)[- ] *(?:0x)?(?<limit>[[:xdigit:]]+):?";
    let long =
        r"(?<offset>[[:xdigit:]]+) +[[:xdigit:]]+:[[:xdigit:]]+ +(?<inode>[0-9]+) *(?<path>.*)";
    let brief = r"(?<name>.*?)(?: +\(@(?<at>[[:xdigit:]]+)\))?(?: +(?<id>[[:xdigit:]]{8,}))?";
    Regex::new(&format!("{range}(?: +(?<rights>[-rwxps]{{3,4}}))? +(?:{long}|{brief})$"))
        .expect("the pattern is valid")
});

struct Region {
    start: u64,
    limit: u64,
    offset: u64,
    path: String,
    /// It is 0 if the map does not give it.
    inode: u64,
    build_id: String,
}

impl Region {
    /// The build id that lets a symbolizer use only the file that was mapped at the time `written`.
    fn known_build_id(&self, written: Option<SystemTime>) -> String {
        if !self.build_id.is_empty() {
            return self.build_id.clone();
        }
        if without_deleted(&self.path) != self.path {
            return Mapping::REPLACED.to_owned();
        }
        let path = Path::new(&self.path);
        let Ok(binary) = Binary::map(path) else { return String::new() };
        let identity = FileIdentity::Inode { major: 0, minor: 0, inode: self.inode, generation: 0 };
        match check_is_mapped_file(path, &identity, Host::This, written) {
            Ok(()) => binary.build_id.clone(),
            Err(_) => Mapping::REPLACED.to_owned(),
        }
    }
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
        inode: text(&["inode"]).and_then(|it| it.parse().ok()).unwrap_or(0),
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

    /// `written` is when the profile was saved, if that is known.
    pub fn intern(mut self, profile: &mut Profile, written: Option<SystemTime>) -> Mappings {
        // The first mapping of a profile is taken for its program.
        self.regions
            .sort_by_cached_key(|region| ObjectKind::of(&region.path) != ObjectKind::Program);
        let mut sorted: Vec<(u64, u64, MappingId)> = Vec::new();
        for region in &self.regions {
            let &Region { start, limit, offset, .. } = region;
            let file = profile.string(without_deleted(&region.path));
            let build_id = profile.string(&region.known_build_id(written));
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
