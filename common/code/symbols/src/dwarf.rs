//! DWARF debug information: in a binary, in its debug file, shared through dwz, split into `.dwo`
//! and `.dwp` files, or in a WebAssembly module.

use std::convert::Infallible;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use foldhash::HashMap;
use gimli::{DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use profpipe_io::warn;

use crate::shared_bytes::SharedBytes;
use crate::units::Units;
use crate::{Binary, Declaration, Locator, SourceFrame};

/// The bytes are really those of a [`Keeper`], and live only as long as it does.
type Reader = EndianSlice<'static, RunTimeEndian>;

/// Owns the sections that readers point into. Plain slices parse much faster than counted ones.
#[derive(Default)]
struct Keeper(Vec<SharedBytes>);

impl Keeper {
    fn reader(&mut self, section: Option<SharedBytes>, endian: RunTimeEndian) -> Reader {
        let Some(section) = section else { return EndianSlice::new(&[], endian) };
        // SAFETY: shared bytes never move or change, and this keeper holds them until it is
        // dropped. Readers stay inside `ParsedDwarf`, whose keeper is dropped last.
        let bytes = unsafe { std::slice::from_raw_parts(section.as_ptr(), section.len()) };
        self.0.push(section);
        EndianSlice::new(bytes, endian)
    }

    fn sections(
        &mut self,
        endian: RunTimeEndian,
        section: impl Fn(SectionId) -> Option<SharedBytes>,
    ) -> gimli::Dwarf<Reader> {
        let Ok(dwarf) = gimli::Dwarf::load(|id: SectionId| {
            let bytes = is_needed(id).then(|| section(id)).flatten();
            Ok::<_, Infallible>(self.reader(bytes, endian))
        });
        dwarf
    }
}

/// The others describe variables and macros, and are often the largest.
fn is_needed(id: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}

fn plain_section(binary: &Binary, id: SectionId) -> Option<SharedBytes> {
    Some(binary.section(id.name())?.1)
}

fn split_section(binary: &Binary, id: SectionId) -> Option<SharedBytes> {
    Some(binary.section(id.dwo_name()?)?.1)
}

/// What is needed to find the parts that `-gsplit-dwarf` leaves outside a binary.
struct SplitFiles {
    binary: PathBuf,
    locator: Locator,
    package: Option<DwarfPackage<Reader>>,
    has_warned: bool,
}

struct ParsedDwarf {
    /// The file, until the user has been told that a part of it is damaged.
    unreported: Option<PathBuf>,
    units: Units<Reader>,
    split: Option<SplitFiles>,
    /// By the address of a unit in memory, and the offset of an entry in it.
    declarations: HashMap<(usize, usize), Option<Arc<Declaration>>>,
    /// The last field, so that it is dropped after all that points into it.
    keeper: Keeper,
}

/// The debug information of one object. It parses each unit when that is first needed, so threads
/// take turns.
pub struct Dwarf(Mutex<ParsedDwarf>);

impl Dwarf {
    /// `None`, after a warning, if the sections of the file at `path` are damaged throughout.
    fn new(
        path: &Path,
        sections: gimli::Dwarf<Reader>,
        split: Option<SplitFiles>,
        keeper: Keeper,
    ) -> Option<Self> {
        let Ok(units) = Units::new(sections) else {
            warn(format!(
                "{}: its debug information is damaged, so it gives no lines",
                path.display()
            ));
            return None;
        };
        let (unreported, declarations) = (Some(path.to_owned()), HashMap::default());
        Some(Self(Mutex::new(ParsedDwarf { unreported, units, split, declarations, keeper })))
    }

    /// Loads the little-endian sections of the file at `path`, which `section` gives by name.
    pub fn load(path: &Path, section: impl Fn(&str) -> Option<Rc<[u8]>>) -> Option<Self> {
        section(SectionId::DebugLine.name())?;
        let mut keeper = Keeper::default();
        let copy = |id: SectionId| section(id.name()).map(|bytes| bytes.to_vec().into());
        Self::new(path, keeper.sections(RunTimeEndian::Little, copy), None, keeper)
    }

    /// Loads the DWARF in `debug`, which is `binary` itself or its debug file.
    pub(crate) fn of_elf(binary: &Binary, debug: &Binary, locator: &Locator) -> Option<Self> {
        let (mut keeper, endian, path) = (Keeper::default(), debug.endian(), debug.path.display());
        let mut dwarf = keeper.sections(endian, |id| plain_section(debug, id));
        match locator.supplement(debug) {
            Some(Ok(shared)) => {
                dwarf.set_sup(keeper.sections(endian, |id| plain_section(&shared, id)));
            }
            Some(Err(missing)) => warn(format!(
                "{path}: inlined functions are left out, since its dwz file {} was not found",
                missing.display()
            )),
            None => {}
        }
        let package = [binary, debug]
            .into_iter()
            .flat_map(|file| {
                let name = Path::new(file.path.file_name().unwrap_or_default());
                locator.companions(&file.path, &name.with_added_extension("dwp"))
            })
            .find_map(|path| Binary::map(&path).ok())
            .and_then(|package| {
                let empty = keeper.reader(None, endian);
                let load =
                    |id| Ok::<_, gimli::Error>(keeper.reader(split_section(&package, id), endian));
                DwarfPackage::load(load, empty).ok()
            });
        let (binary, locator) = (binary.path.clone(), locator.clone());
        let split = Some(SplitFiles { binary, locator, package, has_warned: false });
        Self::new(&debug.path, dwarf, split, keeper)
    }

    /// Each address in `range` at which a row of the line table begins or ends.
    pub(crate) fn row_bounds(&self, range: Range<u64>) -> Vec<u64> {
        self.ask(|state| {
            let rows = state.units.all()?.find_location_range(range.start, range.end)?;
            let bounds = rows.flat_map(|(start, len, _)| [start, start.saturating_add(len)]);
            Ok(bounds.filter(|bound| range.contains(bound)).collect())
        })
    }

    /// What runs at `address`, innermost inlined function first. If the name of an inlined function
    /// cannot be read, the result is the real function alone, at the line of the call.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        self.ask(|state| state.frames(address))
    }

    /// Damage shows only when its unit is parsed. The answer is then empty.
    fn ask<T>(&self, question: impl FnOnce(&mut ParsedDwarf) -> gimli::Result<Vec<T>>) -> Vec<T> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        question(&mut state).unwrap_or_else(|_| {
            if let Some(path) = state.unreported.take() {
                let path = path.display();
                warn(format!(
                    "{path}: its debug information is damaged, so some code has no lines"
                ));
            }
            Vec::new()
        })
    }
}

impl ParsedDwarf {
    fn frames(&mut self, address: u64) -> gimli::Result<Vec<SourceFrame>> {
        let Self { units, split, declarations, keeper, .. } = self;
        let Some(context) = units.at(address)? else { return Ok(Vec::new()) };
        let mut lookup = context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    let unit = split.as_mut().and_then(|split| split.unit(&load, keeper));
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        // Any split unit has been loaded by now.
        let unit = context.find_dwarf_and_unit(address).skip_all_loads();
        let mut source_frame = |frame: addr2line::Frame<'_, _>| SourceFrame {
            declaration: unit.zip(frame.dw_die_offset).and_then(|(unit, offset)| {
                let known = declarations.entry((std::ptr::from_ref(unit.unit).addr(), offset.0));
                known.or_insert_with(|| Declaration::of(unit, offset).map(Arc::new)).clone()
            }),
            name: frame
                .function
                .and_then(|name| Some(name.raw_name().ok()?.into_owned()))
                .unwrap_or_default(),
            file: frame.location.as_ref().and_then(|at| at.file).unwrap_or_default().to_owned(),
            line: frame.location.as_ref().and_then(|at| at.line).unwrap_or(0),
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            frames.push(source_frame(frame));
        }
        let inlined = frames.len().saturating_sub(1);
        if let Some(nameless) = frames[..inlined].iter().rposition(|frame| frame.name.is_empty()) {
            frames.drain(..=nameless);
        }
        Ok(frames)
    }
}

impl SplitFiles {
    /// The split unit that `load` asks for, from the package or from its own file.
    fn unit(
        &mut self,
        load: &SplitDwarfLoad<Reader>,
        keeper: &mut Keeper,
    ) -> Option<gimli::Dwarf<Reader>> {
        let packaged = self.package.as_ref().map(|all| all.find_cu(load.dwo_id, &load.parent));
        if let Some(Ok(Some(unit))) = packaged {
            return Some(unit);
        }
        let path_of = |text: Option<Reader>| {
            text.map(|text| PathBuf::from(&*text.to_string_lossy())).unwrap_or_default()
        };
        let path = path_of(load.comp_dir).join(path_of(load.path));
        let found = self.locator.companions(&self.binary, &path).into_iter().find_map(|path| {
            let file = Binary::map(&path).ok()?;
            let mut dwarf = keeper.sections(file.endian(), |id| split_section(&file, id));
            let mut headers = dwarf.units();
            let is_wanted = std::iter::from_fn(|| headers.next().ok().flatten()).any(|header| {
                dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(load.dwo_id))
            });
            dwarf.make_dwo(&load.parent);
            is_wanted.then_some(dwarf)
        });
        if found.is_none() && !self.has_warned {
            self.has_warned = true;
            warn(format!(
                "{}: inlined functions are left out, since {} is missing or of another build",
                self.binary.display(),
                path.display()
            ));
        }
        found
    }
}
