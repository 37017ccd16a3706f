//! Finds the file for each mapping, and makes sure that it is the same build.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use profpipe_classify::{ObjectKind, without_deleted};
use profpipe_io::{Error, Result, warn};
use profpipe_stream::{Id, Mapping, Profile, StringId, typed_id};
use profpipe_symbols::{Binary, ElfSymbols, Locator, Unnamed, Unusable, same_build_id};

use crate::evidence::ObjectEvidence;

typed_id!(
    /// An object whose file has been found.
    pub ObjectId
);

/// A file of `--binary`.
struct Given {
    binary: Binary,
    used: bool,
}

pub struct Binaries {
    given: Vec<Given>,
    locator: Locator,
    has_build_ids: bool,
    /// By path and build id.
    ids: HashMap<(StringId, StringId), Result<ObjectId, Unnamed>>,
    pub objects: Vec<ObjectEvidence>,
}

/// Whether `binary` may be the build that has the id `recorded`, which may be empty.
fn may_be(recorded: &str, binary: &Binary) -> bool {
    recorded.is_empty() || same_build_id(recorded, &binary.build_id)
}

fn is_program(path: &str) -> bool {
    // A profile without a memory map has one mapping, with no path.
    path.is_empty() || ObjectKind::of(path) == ObjectKind::Program
}

impl Binaries {
    pub fn new(given: &[PathBuf], roots: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| match Binary::map(path) {
            Ok(binary) => Ok(Given { binary, used: false }),
            Err(error) => Err(Error::from(error).in_file(path.display())),
        };
        if let Some(missing) = roots.iter().find(|root| !root.is_dir()) {
            return Err(Error::new("not a folder").in_file(missing.display()));
        }
        Ok(Self {
            given: given.iter().map(open).collect::<Result<_>>()?,
            locator: Locator::new(roots),
            has_build_ids: false,
            ids: HashMap::default(),
            objects: Vec::new(),
        })
    }

    /// The object of a mapping, or why it has no file to use.
    pub fn of(&mut self, profile: &Profile, mapping: Mapping) -> Result<Result<ObjectId, Unnamed>> {
        let key = (mapping.file, mapping.build_id);
        if let Some(&known) = self.ids.get(&key) {
            return Ok(known);
        }
        let symbols = self.load(&profile[mapping.file], &profile[mapping.build_id])?;
        let id = symbols.map(|symbols| {
            self.objects.push(ObjectEvidence::new(symbols));
            ObjectId::from_index(self.objects.len() - 1)
        });
        self.ids.insert(key, id);
        Ok(id)
    }

    /// The path and the build id that the profile has for an object.
    pub fn recorded_as(&self, object: ObjectId) -> Option<(StringId, StringId)> {
        self.ids.iter().find(|&(_, &id)| id == Ok(object)).map(|(&key, _)| key)
    }

    fn load(&mut self, recorded: &str, build_id: &str) -> Result<Result<ElfSymbols, Unnamed>> {
        let path = without_deleted(recorded);
        let is_replaced =
            build_id == Mapping::REPLACED || (path != recorded && build_id.is_empty());
        let build_id = if is_replaced { "" } else { build_id };
        let in_place = Binary::map(Path::new(path)).ok().map(|found| found.with_build_id(build_id));
        let in_place = in_place.filter(|found| !is_replaced && may_be(build_id, found));
        if let Some(given) = self.given_for(path, build_id, in_place.as_ref())? {
            // A debug file has the symbols, and the program has its stubs and unwind tables.
            let is_its_program =
                |found: &Binary| !found.build_id.is_empty() && found.build_id == given.build_id;
            return Ok(Ok(
                match in_place.filter(|found| given.is_debug_only() && is_its_program(found)) {
                    Some(program) => ElfSymbols::with_debug_file(&program, &given, &self.locator),
                    None => ElfSymbols::find(&given, &self.locator),
                },
            ));
        }
        match ObjectKind::of(path) {
            kind if kind.is_binary() => {}
            // A program that was run from memory can still be found by its build id.
            ObjectKind::Anonymous if !build_id.is_empty() => {}
            ObjectKind::Other => return Ok(Err(Unnamed::NoMapping)),
            _ => return Ok(Err(Unnamed::NoRecording)),
        }
        let found = self.locator.binary(Path::new(path), build_id).and_then(|binary| {
            let is_trusted = !is_replaced || self.locator.is_under_roots(Path::new(path), &binary);
            if is_trusted { Ok(binary) } else { Err(Unusable::Replaced) }
        });
        Ok(found.map(|binary| ElfSymbols::find(&binary, &self.locator)).map_err(Unnamed::File))
    }

    /// `in_place` is the file at the mapping's path, whose build id stands in for a missing one.
    fn given_for(
        &mut self,
        path: &str,
        build_id: &str,
        in_place: Option<&Binary>,
    ) -> Result<Option<Binary>> {
        let likely_id =
            in_place.filter(|_| build_id.is_empty()).map_or(build_id, |found| &found.build_id);
        self.has_build_ids |= !build_id.is_empty();
        for given in &mut self.given {
            given.binary = given.binary.clone().with_build_id(likely_id);
        }
        let name = Path::new(path).file_name();
        let by_id = |given: &Given| !likely_id.is_empty() && may_be(likely_id, &given.binary);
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
        if !may_be(build_id, binary) {
            let what = format!(
                "its build id is '{}', and {path} in the profile has '{build_id}'",
                binary.build_id
            );
            return Err(Error::new(what)
                .in_file(binary.path.display())
                .remedy("use the build that was profiled"));
        }
        *used = true;
        Ok(Some(binary.clone()))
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
    }
}
