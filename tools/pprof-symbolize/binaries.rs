//! Finds the file for each mapping, and makes sure that it is the same build.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use profpipe_io::{Error, Result, warn};
use profpipe_stream::{Mapping, Profile, StringId};
use profpipe_symbols::{Binary, ElfSymbols};

pub struct Loaded {
    pub binary: Rc<Binary>,
    pub symbols: ElfSymbols,
}

struct Given {
    binary: Rc<Binary>,
    used: bool,
}

pub struct Binaries {
    given: Vec<Given>,
    roots: Vec<PathBuf>,
    has_build_ids: bool,
    /// By path and build id.
    loaded: HashMap<(StringId, StringId), Option<Rc<Loaded>>>,
    /// The objects that could not be used, each with the reason.
    pub unusable: Vec<String>,
}

/// perf pads or cuts a build id to 20 bytes.
fn same_build(recorded: &str, binary: &Binary) -> bool {
    let comparable =
        |id: &str| id.chars().take(40).collect::<String>().trim_end_matches('0').to_lowercase();
    recorded.is_empty() || comparable(recorded) == comparable(&binary.build_id)
}

fn is_program(path: &str) -> bool {
    !path.starts_with('[')
        && !path.contains(".so")
        && !path.ends_with(".map")
        && !path.contains("vmlinux")
}

impl Binaries {
    pub fn new(given: &[PathBuf], mut roots: Vec<PathBuf>) -> Result<Self> {
        let open = |path: &PathBuf| match Binary::open(path) {
            Ok(binary) => Ok(Given { binary: Rc::new(binary), used: false }),
            Err(error) => Err(Error::from(error).in_file(path.display())),
        };
        if let Some(missing) = roots.iter().find(|root| !root.is_dir()) {
            return Err(Error::new("not a folder").in_file(missing.display()));
        }
        roots.push("/".into());
        Ok(Self {
            given: given.iter().map(open).collect::<Result<_>>()?,
            roots,
            has_build_ids: false,
            loaded: HashMap::default(),
            unusable: Vec::new(),
        })
    }

    pub fn of(&mut self, profile: &Profile, mapping: Mapping) -> Result<Option<Rc<Loaded>>> {
        let key = (mapping.file, mapping.build_id);
        if !self.loaded.contains_key(&key) {
            let (path, build_id) =
                (profile[mapping.file].trim_end_matches(" (deleted)"), &profile[mapping.build_id]);
            let at_path = Binary::open(Path::new(path)).ok().map(Rc::new);
            let in_place = at_path.clone().filter(|found| same_build(build_id, found));
            let given = self.given_for(path, build_id, in_place.as_deref())?;
            let loaded = given.or_else(|| self.search(path, build_id, at_path)).map(|binary| {
                let symbols = ElfSymbols::load(&binary, &self.roots);
                // A debug file has the symbols, and only the program has the layout.
                let program = in_place.filter(|found| {
                    !found.build_id.is_empty() && found.build_id == binary.build_id
                });
                Rc::new(Loaded { binary: program.unwrap_or(binary), symbols })
            });
            self.loaded.insert(key, loaded);
        }
        Ok(self.loaded[&key].clone())
    }

    /// `in_place` is the file at the mapping's path, whose build id stands in for a missing one.
    fn given_for(
        &mut self,
        path: &str,
        build_id: &str,
        in_place: Option<&Binary>,
    ) -> Result<Option<Rc<Binary>>> {
        let likely_id =
            in_place.filter(|_| build_id.is_empty()).map_or(build_id, |found| &found.build_id);
        self.has_build_ids |= !build_id.is_empty();
        let name = Path::new(path).file_name();
        let by_id = |given: &Given| !likely_id.is_empty() && same_build(likely_id, &given.binary);
        let by_name = |given: &Given| {
            [given.binary.path.file_name(), given.binary.path.file_stem()].contains(&name)
        };
        let as_main = |given: &Given| {
            !given.used
                && likely_id.is_empty()
                && is_program(path)
                && is_program(&given.binary.path.to_string_lossy())
        };
        let position = |test: &dyn Fn(&Given) -> bool| self.given.iter().position(test);
        let Some(index) =
            position(&by_id).or_else(|| position(&by_name)).or_else(|| position(&as_main))
        else {
            return Ok(None);
        };
        let Given { binary, used } = &mut self.given[index];
        if !same_build(build_id, binary) {
            let what = format!(
                "its build id is '{}', and {path} in the profile has '{build_id}'",
                binary.build_id
            );
            return Err(Error::new(what)
                .in_file(binary.path.display())
                .remedy("use the build that was profiled"));
        }
        *used = true;
        Ok(Some(Rc::clone(binary)))
    }

    fn search(
        &mut self,
        path: &str,
        build_id: &str,
        at_path: Option<Rc<Binary>>,
    ) -> Option<Rc<Binary>> {
        // The kernel's code and a JIT's have no ELF file.
        if path.is_empty()
            || path.starts_with(['['])
            || path.starts_with("//")
            || path.ends_with(".map")
        {
            return None;
        }
        let (relative, name) =
            (path.trim_start_matches('/'), path.rsplit('/').next().unwrap_or(path));
        let (_, given_roots) = self.roots.split_last()?;
        let candidates = given_roots.iter().flat_map(|root| [root.join(relative), root.join(name)]);
        let mut why = "it was not found";
        for binary in
            candidates.filter_map(|path| Binary::open(&path).ok()).map(Rc::new).chain(at_path)
        {
            if same_build(build_id, &binary) {
                return Some(binary);
            }
            why = "the file has another build id";
        }
        self.unusable.push(format!("{path} ({why})"));
        None
    }

    /// Refuses a given binary that turned out to be no build of the profile.
    pub fn check(&self) -> Result<()> {
        let Some(Given { binary, .. }) =
            self.given.iter().find(|given| !given.used && self.has_build_ids)
        else {
            return Ok(());
        };
        let what = format!(
            "its build id '{}' is not that of any object with frames to name",
            binary.build_id
        );
        Err(Error::new(what)
            .in_file(binary.path.display())
            .remedy("use the build that was profiled"))
    }

    pub fn warn(&self) {
        for given in self.given.iter().filter(|given| !given.used) {
            warn(format!(
                "{}: no frame of the profile needs this binary",
                given.binary.path.display()
            ));
        }
        if !self.unusable.is_empty() {
            let more = if self.unusable.len() > 3 {
                format!(" and {} more", self.unusable.len() - 3)
            } else {
                String::new()
            };
            let named = self.unusable[..self.unusable.len().min(3)].join(", ");
            warn(format!("left as they were: {named}{more}; see --binary and --symfs"));
        }
    }
}
