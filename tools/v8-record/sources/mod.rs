//! Takes frames back to the source that the user wrote.
//!
//! A loader such as tsx compiles other text than is in the file that V8 names. So each function is
//! held against the texts that are known for its script:
//!
//! | the function is in | its lines come from |
//! |---|---|
//! | a text that was in memory, and has a source map | that map |
//! | the file, or there is no file | the file's source map, or else V8 |
//! | neither | nowhere, since they would be beside the wrong source |

mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;
use profpipe_io::{plural, warn};
use profpipe_stream::{Function, IdMap, Line, Location, LocationId, Profile};
use profpipe_symbols::{Module, ModuleLines, SourceMap, intern_lines, name_outermost};
use profpipe_v8::{Script, SourceMaps, index_of_unnamed, is_module};

use text::{Text, can_be_checked};

/// A script that the program has compiled.
pub struct Compiled {
    pub file: String,
    pub text: String,
    /// Where V8 has put the text's first byte, from 0. Either may be negative.
    pub start: (i64, i64),
    /// It is `None` if the text names its map.
    pub map: Option<Result<SourceMap, String>>,
}

struct InMemory {
    text: Text,
    script: Script,
    map: SourceMap,
}

#[derive(Default)]
pub struct Sources {
    /// What has been sent, and is parsed only if a frame needs it.
    sent: HashMap<String, Vec<Compiled>>,
    in_memory: HashMap<String, Vec<InMemory>>,
    on_disk: HashMap<String, Option<Text>>,
    modules: HashMap<String, Option<(Module, ModuleLines)>>,
    maps: SourceMaps,
    originals: IdMap<LocationId, LocationId>,
    /// Why a script or a module has no lines.
    troubles: BTreeMap<String, String>,
}

/// The text with its first byte where V8 has it.
fn shifted(text: &str, (line, column): (i64, i64)) -> String {
    let blanks = |blank: &str, count: i64| blank.repeat(count.clamp(0, 1 << 20) as usize);
    let cut = |count: i64| count.min(0).unsigned_abs() as usize;
    let rest = text.splitn(cut(line) + 1, '\n').last().unwrap_or_default();
    let rest = rest.get(cut(column)..).filter(|_| line >= 0).unwrap_or(rest);
    [&blanks("\n", line), &blanks(" ", column), rest].concat()
}

fn read_file(file: &str) -> Option<Vec<u8>> {
    Path::new(file).is_file().then(|| std::fs::read(file).ok())?
}

/// The function of a frame in a script of the program's.
fn script_function(profile: &Profile, location: LocationId) -> Option<(Function, &str, &str)> {
    let function = profile[profile[location].lines.first().filter(|it| it.line > 0)?.function];
    let (name, file) = (&profile[function.name], &profile[function.file]);
    (file.starts_with('/') || file.contains("://")).then_some((function, name, file))
}

impl Sources {
    pub fn add_script(&mut self, script: Compiled) {
        let versions = self.sent.entry(script.file.clone()).or_default();
        if !versions.iter().any(|known| known.text == script.text) {
            versions.push(script);
        }
    }

    pub fn add_module(&mut self, file: String, bytes: &[u8]) {
        let module = Module::parse(bytes).ok().map(|module| {
            let lines = ModuleLines::load(&module, bytes, Path::new(&file));
            // The map of a module that was only in memory cannot be looked for.
            if let Some(why) = lines.trouble().filter(|_| !file.contains("://")) {
                self.troubles.insert(file.clone(), why.to_owned());
            }
            (module, lines)
        });
        self.modules.insert(file, module);
    }

    fn in_memory(&mut self, file: &str, function: &Function, name: &str) -> Option<&InMemory> {
        for Compiled { text, start, map, .. } in self.sent.remove(file).unwrap_or_default() {
            let text = shifted(&text, start);
            let script = Script::new(&text);
            let named = || Some(SourceMap::load(script.map_url.as_deref()?, Path::new(file)));
            match map.or_else(named) {
                Some(Ok(map)) => {
                    let version = InMemory { text: Text::new(&text), script, map };
                    self.in_memory.entry(file.to_owned()).or_default().push(version);
                }
                Some(Err(why)) => {
                    self.troubles
                        .insert(file.to_owned(), format!("no lines from its source map: {why}"));
                }
                None => {}
            }
        }
        self.in_memory.get(file)?.iter().find(|version| version.text.has(function, name))
    }

    /// `None` if there is no such file.
    fn is_on_disk(&mut self, file: &str, function: &Function, name: &str) -> Option<bool> {
        let read = || read_file(file).map(|bytes| Text::new(&String::from_utf8_lossy(&bytes)));
        let text = self.on_disk.entry(file.to_owned()).or_insert_with(read);
        text.as_ref().map(|text| text.has(function, name))
    }

    /// The files of the `locations` for which nothing here will do.
    pub fn missing(
        &mut self,
        profile: &Profile,
        locations: impl Iterator<Item = LocationId>,
    ) -> BTreeSet<String> {
        let (mut missing, mut doubtful, mut proven) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for id in locations.collect::<BTreeSet<_>>() {
            let (location, object) = (&profile[id], profile.object_of(&profile[id]));
            let is_unnamed =
                |line: &Line| index_of_unnamed(&profile[profile[line.function].name]).is_some();
            if object.contains("://")
                && location.lines.iter().any(is_unnamed)
                && !self.modules.contains_key(object)
            {
                missing.insert(object);
            }
            let Some((function, name, file)) = script_function(profile, id) else { continue };
            if self.in_memory(file, &function, name).is_some() {
                continue;
            }
            match self.is_on_disk(file, &function, name) {
                Some(true) if can_be_checked(&function, name) => proven.insert(file),
                Some(true) => !file.ends_with("js") && doubtful.insert(file),
                Some(false) | None => missing.insert(file),
            };
        }
        missing
            .into_iter()
            .chain(doubtful.difference(&proven).copied())
            .map(str::to_owned)
            .collect()
    }

    pub fn original(&mut self, profile: &mut Profile, id: LocationId) -> LocationId {
        if let Some(&known) = self.originals.get(id) {
            return known;
        }
        let original =
            self.in_module(profile, id).or_else(|| self.in_script(profile, id)).unwrap_or(id);
        self.originals.insert(id, original);
        original
    }

    fn in_script(&mut self, profile: &mut Profile, id: LocationId) -> Option<LocationId> {
        let (function, name, file) = script_function(profile, id)?;
        let (name, file, line) = (name.to_owned(), file.to_owned(), profile[id].lines[0]);
        let is_on_disk = self.is_on_disk(&file, &function, &name);
        let version = self.in_memory(&file, &function, &name);
        let mapped = version.map(|it| it.script.original(&it.map, profile, line));
        let line = match (mapped, is_on_disk) {
            (Some(Some(line)), _) => line,
            (Some(None), None) => return None,
            (None, None | Some(true)) => return self.maps.apply(profile, id),
            (mapped, Some(_)) => {
                if mapped.is_none() {
                    let why = "no lines, since other text was compiled than is in this file, and no source map of it was found";
                    self.troubles.entry(file).or_insert_with(|| why.to_owned());
                }
                Line::new(
                    profile.function(Function { start_line: 0, start_column: 0, ..function }),
                    0,
                )
            }
        };
        Some(profile.location(Location { lines: [line].into(), ..Location::default() }))
    }

    fn in_module(&mut self, profile: &mut Profile, id: LocationId) -> Option<LocationId> {
        let location = profile[id].clone();
        let file = Some(profile.object_of(&location)).filter(|_| location.address != 0)?;
        if !self.modules.contains_key(file) {
            let bytes =
                read_file(file).filter(|bytes| is_module(file) || bytes.starts_with(b"\0asm"));
            self.add_module(file.to_owned(), &bytes.unwrap_or_default());
        }
        let ((module, lines), offset) = (self.modules[file].as_ref()?, location.address as usize);
        let name = &profile[profile[location.lines.last()?.function].name];
        // V8's wrappers between JavaScript and WebAssembly are at the start of no function.
        module
            .body_at(offset)
            .filter(|(_, body)| body.start == offset && !name.contains("-to-"))?;
        let mut frames = lines.frames(module, offset);
        if index_of_unnamed(name).is_none() || frames.last().is_none_or(|it| it.name.is_empty()) {
            name_outermost(&mut frames, name);
        }
        let lines = intern_lines(profile, &frames);
        Some(profile.location(Location { lines, ..location }))
    }

    pub fn warn(&self) {
        self.maps.warn();
        // Packages often name maps that they do not ship.
        let mut troubles = self.troubles.iter().filter(|(file, _)| !file.contains("node_modules"));
        let Some((file, why)) = troubles.next() else { return };
        match troubles.count() as u64 {
            0 => warn(format!("{file}: {why}")),
            count => warn(format!(
                "{file}: {why}; in all, {} lack their lines",
                plural(count + 1, "script")
            )),
        }
    }
}
