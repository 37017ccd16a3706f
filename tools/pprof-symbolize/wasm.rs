//! Names the frames of a WebAssembly module from another build of it, or from a symbol map.
//!
//! Our recorders give a module's mapping the id of its code. V8 gives none, so then the file at the
//! mapping's path stands in, and failing that, each frame must be at the start of its function.

use std::io::Read;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use profpipe_io::{Error, Result};
use profpipe_stream::{Location, LocationId, MappingId, Profile};
use profpipe_symbols::{
    CodeId, Module, ModuleLines, SourceFrame, SymbolMap, core_modules, intern_lines, name_outermost,
};
use profpipe_v8::{index_of_unnamed, is_module};

const SAME_BUILD: &str = "use the build that was profiled, before it was stripped";

/// A core module of a file.
struct Build {
    module: Module,
    id: CodeId,
    lines: ModuleLines,
}

/// A file of `--binary`.
struct Given {
    path: PathBuf,
    names: Names,
    used: bool,
}

enum Names {
    Builds(Vec<Build>),
    Map(SymbolMap),
}

/// What is known of the module of a mapping.
struct Recorded {
    id: Option<CodeId>,
    /// The file at its path, if that may be the one that ran.
    in_place: Option<Build>,
    /// The index of the file that names it, and of the core module there.
    given: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct WasmBuilds {
    given: Vec<Given>,
    recorded: HashMap<MappingId, Recorded>,
}

fn read_builds(path: &Path) -> Result<Vec<Build>> {
    let bytes = std::fs::read(path)?;
    let build = |range: std::ops::Range<usize>| {
        let (bytes, module) = (&bytes[range.clone()], Module::parse(&bytes[range])?);
        Ok(Build {
            id: module.code_id(bytes),
            lines: ModuleLines::load(&module, bytes, path),
            module,
        })
    };
    let builds = core_modules(&bytes).and_then(|all| all.into_iter().map(build).collect());
    builds.map_err(|error| Error::new(format!("not a valid module: {error}")))
}

/// The first bytes of a regular file.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path).and_then(|file| file.take(8).read_to_end(&mut head));
    }
    head
}

impl Build {
    /// Whether the function that V8 calls `name` could begin at `offset`.
    fn begins(&self, offset: usize, name: &str) -> bool {
        let function = self.module.body_at(offset).filter(|(_, body)| body.start == offset);
        function.is_some_and(|(index, _)| index_of_unnamed(name).is_none_or(|named| named == index))
    }
}

impl WasmBuilds {
    /// Takes the modules and the symbol maps out of `paths`.
    pub fn take(paths: &mut Vec<PathBuf>) -> Result<Self> {
        let mut builds = Self::default();
        for path in std::mem::take(paths) {
            let names = match &head(&path)[..] {
                [0, b'a', b's', b'm', ..] => Names::Builds(
                    read_builds(&path).map_err(|error| error.in_file(path.display()))?,
                ),
                text if text.contains(&b':') && !text.starts_with(b"\x7fELF") => {
                    Names::Map(SymbolMap::open(&path)?)
                }
                _ => {
                    paths.push(path);
                    continue;
                }
            };
            builds.given.push(Given { path, names, used: false });
        }
        Ok(builds)
    }

    /// Finds the files for a mapping, whose first frame is `name` at `offset`.
    fn identify(&self, path: &Path, build_id: &str, offset: usize, name: &str) -> Recorded {
        let id = CodeId::parse(build_id);
        let in_place = head(path).starts_with(b"\0asm").then(|| read_builds(path).ok()).flatten();
        let is_it =
            |build: &Build| id.map_or_else(|| build.begins(offset, name), |id| id == build.id);
        let in_place = in_place.into_iter().flatten().find(is_it);
        let id = id.or(in_place.as_ref().map(|build| build.id));
        let fits = |given: &Given| match &given.names {
            Names::Builds(builds) => builds.iter().position(|build| {
                id.map_or_else(|| build.begins(offset, name), |id| id.hash == build.id.hash)
            }),
            Names::Map(map) => {
                let count = in_place.as_ref().map(|build| build.module.function_count());
                count.is_none_or(|count| count == map.function_count()).then_some(0)
            }
        };
        let given =
            self.given.iter().zip(0..).find_map(|(given, index)| Some((index, fits(given)?)));
        Recorded { id, in_place, given }
    }

    /// `None` unless the location is in a module, and more is known of it than it says.
    pub fn apply(&mut self, profile: &mut Profile, id: LocationId) -> Result<Option<LocationId>> {
        let location = profile[id].clone();
        let (Some(key), Some(outermost)) = (location.mapping, location.lines.last()) else {
            return Ok(None);
        };
        let (path, build_id) = (&profile[profile[key].file], &profile[profile[key].build_id]);
        let name = profile[profile[outermost.function].name].to_owned();
        // V8's wrappers between JavaScript and WebAssembly are in no function's body.
        let is_wrapper = location.address == 0 || name.contains("-to-");
        if is_wrapper || !(is_module(path) || CodeId::parse(build_id).is_some()) {
            return Ok(None);
        }
        let offset = location.address as usize;
        if !self.recorded.contains_key(&key) {
            let recorded = self.identify(Path::new(path), build_id, offset, &name);
            self.recorded.insert(key, recorded);
        }
        let mut frames = self.frames(key, offset, &name)?;
        let is_complete =
            location.lines.iter().any(|line| line.line != 0) && index_of_unnamed(&name).is_none();
        if frames.is_empty() || is_complete {
            return Ok(None);
        }
        // A name that is known stays as it is spelled, since it may have been demangled.
        let is_named = self.recorded[&key].given.is_none() && index_of_unnamed(&name).is_none();
        if is_named || frames.last().is_some_and(|frame| frame.name.is_empty()) {
            name_outermost(&mut frames, &name);
        }
        let lines = intern_lines(profile, &frames);
        Ok(Some(profile.location(Location { lines, ..location })))
    }

    fn frames(
        &mut self,
        mapping: MappingId,
        offset: usize,
        name: &str,
    ) -> Result<Vec<SourceFrame>> {
        let Recorded { id, in_place, given } = &self.recorded[&mapping];
        let Some((file, position)) = *given else {
            let with_dwarf = in_place.as_ref().filter(|build| build.lines.has_dwarf());
            return Ok(with_dwarf
                .map(|it| it.lines.frames(&it.module, offset))
                .unwrap_or_default());
        };
        let Given { path, names, used } = &mut self.given[file];
        *used = true;
        let contradiction = || {
            Error::new(format!("it does not have the profile's {name}"))
                .in_file(path.display())
                .remedy(SAME_BUILD)
        };
        match (names, id) {
            (Names::Builds(builds), Some(id)) => {
                let build = &builds[position];
                let moved = offset.wrapping_sub(id.code_start).wrapping_add(build.id.code_start);
                Ok(build.lines.frames(&build.module, moved))
            }
            (Names::Builds(builds), None) => match &builds[position] {
                build if build.begins(offset, name) => {
                    Ok(build.lines.frames(&build.module, offset))
                }
                _ => Err(contradiction()),
            },
            (Names::Map(map), _) => {
                let by_offset = || Some(in_place.as_ref()?.module.body_at(offset)?.0);
                let Some(index) = index_of_unnamed(name).or_else(by_offset) else {
                    return Ok(Vec::new());
                };
                let name = map.name(index).ok_or_else(contradiction)?.to_owned();
                Ok(vec![SourceFrame { name, ..SourceFrame::default() }])
            }
        }
    }

    /// Refuses a given file that turned out to be of no module in the profile.
    pub fn check(&self) -> Result<()> {
        let Some(Given { path, names, .. }) = self.given.iter().find(|given| !given.used) else {
            return Ok(());
        };
        let what = match names {
            Names::Builds(_) => "its code is not that of any module in the profile",
            Names::Map(_) => "no module in the profile has as many functions as this symbol map",
        };
        Err(Error::new(what).in_file(path.display()).remedy(SAME_BUILD))
    }
}
