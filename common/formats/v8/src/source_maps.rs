//! Finds the source map of each script and module, and applies it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use profpipe_io::{Error, Result, note, plural, warn};
use profpipe_stream::{Function, Line, Location, LocationId, Profile, StringId};
use profpipe_symbols::{Module, SourceMap};

use crate::script::Script;

/// Without the module, an entry this many bytes into a function is taken to be its own.
const NEARBY_BYTES: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    JavaScript,
    Wasm,
}

impl Language {
    fn of(url: &str) -> Option<Self> {
        match file_name(url).rsplit_once('.') {
            _ if url.starts_with("wasm://") => Some(Self::Wasm),
            Some((_, "wasm")) => Some(Self::Wasm),
            Some((_, "js" | "mjs" | "cjs" | "bundle")) => Some(Self::JavaScript),
            _ => None,
        }
    }
}

/// Whether a path or a URL is that of a WebAssembly module.
pub fn is_module(url: &str) -> bool {
    Language::of(url) == Some(Language::Wasm)
}

/// Without a URL's query and fragment. A path may have those characters in it.
fn path_of(url: &str) -> &str {
    url.split(['?', '#']).next().filter(|_| url.contains("://")).unwrap_or(url)
}

fn file_name(url: &str) -> &str {
    path_of(url).rsplit(['/', '\\']).next().unwrap_or(url)
}

struct Given {
    path: PathBuf,
    /// The end of the path of the code that it is for, or nothing if that is unknown.
    code: String,
    map: Arc<SourceMap>,
    used: bool,
}

enum Code {
    Script(Script),
    Module(Option<Module>),
}

struct Mapped {
    map: Arc<SourceMap>,
    code: Code,
}

/// The maps of the scripts and modules of a profile.
#[derive(Default)]
pub struct SourceMaps {
    given: Vec<Given>,
    /// By the script's or module's path.
    found: HashMap<StringId, Option<Arc<Mapped>>>,
    unusable: Vec<String>,
    contradicted: u64,
}

impl SourceMaps {
    /// Opens the maps of `--source-map`.
    ///
    /// # Errors
    /// Fails if one cannot be read.
    pub fn new(flags: &[String]) -> Result<Self> {
        let open = |flag: &String| {
            let pair = flag.rsplit_once('=').filter(|_| !Path::new(flag).exists());
            let path = pair.map_or(flag.as_str(), |(_, path)| path);
            let map =
                SourceMap::open(Path::new(path)).map_err(|why| Error::new(why).in_file(path))?;
            let names = [file_name(path).trim_end_matches(".map"), file_name(map.generated_file())];
            let by_name = names.into_iter().find(|name| Language::of(name).is_some());
            let code = pair.map(|(code, _)| code).or(by_name).unwrap_or("").to_owned();
            Ok(Given { path: path.into(), code, map: Arc::new(map), used: false })
        };
        Ok(Self { given: flags.iter().map(open).collect::<Result<_>>()?, ..Self::default() })
    }

    /// `None` unless the location is in a script that has a map, or in a module.
    pub fn apply(&mut self, profile: &mut Profile, id: LocationId) -> Option<LocationId> {
        let location = profile[id].clone();
        let [line] = location.lines[..] else { return None };
        let object = location.mapping.map(|mapping| profile[mapping]);
        let module =
            object.filter(|object| Language::of(&profile[object.file]) == Some(Language::Wasm));
        let mapped = match module {
            Some(module) if module.is_image() || line.line != 0 => None,
            Some(module) => self.mapped(profile, module.file, Language::Wasm),
            None if line.line == 0 || location.address != 0 => return None,
            None => {
                Some(self.mapped(profile, profile[line.function].file, Language::JavaScript)?)
            }
        };
        let original = mapped.and_then(|mapped| match &mapped.code {
            Code::Script(script) => script.original(&mapped.map, profile, line),
            Code::Module(module) => {
                self.in_module(&mapped.map, module.as_ref(), profile, line, location.address)
            }
        });
        Some(
            original
                .map_or(id, |line| profile.location(Location { lines: [line].into(), ..location })),
        )
    }

    fn in_module(
        &mut self,
        map: &SourceMap,
        module: Option<&Module>,
        profile: &mut Profile,
        line: Line,
        address: u64,
    ) -> Option<Line> {
        let (offset, function) = (u32::try_from(address).ok()?, profile[line.function]);
        let names =
            [function.name, function.system_name].map(|name| profile[name].trim_start_matches('$'));
        let body = match module.map(|module| module.function_at(offset)) {
            // MoonBit's runtime has no entries, so the next would be another function's.
            None if names[0].starts_with("moonbit.") || names[0].starts_with("tlsf/") => {
                return None;
            }
            None => offset..offset.saturating_add(NEARBY_BYTES),
            Some(Some((body, name)))
                if name.is_none_or(|name| names.contains(&name.trim_start_matches('$'))) =>
            {
                body
            }
            // V8's wrappers between JavaScript and WebAssembly are in no body.
            Some(_) if offset == 0 || names[0].contains("-to-") => return None,
            Some(_) => {
                self.contradicted += 1;
                return None;
            }
        };
        let frame = map.in_wasm(offset, body, Some(names[0]))?;
        let file = profile.string(&frame.file);
        Some(Line::new(profile.function(Function { file, ..function }), frame.line.into()))
    }

    fn mapped(
        &mut self,
        profile: &Profile,
        file: StringId,
        language: Language,
    ) -> Option<Arc<Mapped>> {
        if !self.found.contains_key(&file) {
            let found = self.find(&profile[file], language).map(Arc::new);
            self.found.insert(file, found);
        }
        self.found[&file].clone()
    }

    /// The given map for `url`: the one named after it, or else an unused one that may be.
    fn given_for(&mut self, url: &str, language: Language) -> Option<&Given> {
        let path = path_of(url);
        let is_named = |given: &Given| match &*given.code {
            "" => given.path.file_stem().is_some_and(|stem| stem == file_name(url)),
            code => url == code || Path::new(path).ends_with(code),
        };
        let is_users = Language::of(url).is_some()
            && !url.contains("node_modules")
            && !url.starts_with("v8-record:");
        let may_be = |given: &Given| match Language::of(&given.code) {
            _ if given.used => false,
            // V8 knows a module only by a hash.
            Some(Language::Wasm) => url.starts_with("wasm://"),
            _ => {
                given.code.is_empty()
                    && is_users
                    && given.map.is_for_wasm() == (language == Language::Wasm)
            }
        };
        let index =
            self.given.iter().position(is_named).or_else(|| self.given.iter().position(may_be))?;
        self.given[index].used = true;
        Some(&self.given[index])
    }

    fn find(&mut self, url: &str, language: Language) -> Option<Mapped> {
        let given = self.given_for(url, language);
        if given.is_none() && Language::of(url).is_none() && file_name(url).contains('.') {
            return None;
        }
        // Code from another machine is often kept beside its map.
        let paths = [Some(PathBuf::from(url)), given.map(|given| given.path.with_extension(""))];
        let path = paths.into_iter().flatten().find(|path| path.is_file());
        let (code, map_url) = if language == Language::Wasm {
            let module = path.as_ref().and_then(|path| Module::open(path).ok());
            if let Some(given) = given.filter(|_| module.is_none()) {
                note(format!(
                    "{}: its module is not beside it, so a function with no entry may take the next one's line",
                    given.path.display()
                ));
            }
            let map_url = module.as_ref().and_then(|module| module.source_map_url.clone());
            (Code::Module(module), map_url)
        } else {
            let text = path.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
            let mut script = Script::new(&String::from_utf8_lossy(&text));
            let map_url = script.map_url.take();
            (Code::Script(script), map_url)
        };
        if let Some(given) = given {
            return Some(Mapped { map: Arc::clone(&given.map), code });
        }
        let map_url = map_url?;
        match SourceMap::load(&map_url, &path?) {
            Ok(map) => return Some(Mapped { map: Arc::new(map), code }),
            // Packages often name maps that they do not ship.
            Err(_) if url.contains("node_modules") => {}
            Err(why) => self
                .unusable
                .push(format!("{url}: no lines from its source map {map_url:.80}: {why}")),
        }
        None
    }

    /// Tells of the maps that could not be used.
    pub fn warn(&self) {
        self.unusable.iter().for_each(warn);
        for given in self.given.iter().filter(|given| !given.used) {
            let path = given.path.display();
            warn(format!(
                "{path}: no frame of the profile needs this map; name its script with --source-map SCRIPT={path}"
            ));
        }
        if self.contradicted > 0 {
            let frames = plural(self.contradicted, "WebAssembly frame");
            warn(format!(
                "no source lines for {frames}: the module differs from the recorded one; use the build that was profiled"
            ));
        }
    }
}
