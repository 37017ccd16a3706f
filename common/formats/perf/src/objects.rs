//! The objects that a recording's code is in, and how the file of each is found and trusted.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use profpipe_classify::without_deleted;
use profpipe_stream::{Mapping, typed_id};
use profpipe_symbols::unwind::UnwindTables;
use profpipe_symbols::{
    Binary, ElfSymbols, FileOffset, Locator, SourceFrame, Unnamed, UnnamedFrames, Unusable,
    same_build_id,
};

use crate::PerfData;
use crate::host::{Host, check_is_mapped_file, own_vdso};
use crate::kernel::{Kallsyms, RecordedKernel};
use crate::record::{FileIdentity, Pid};
use crate::running::RunningProcesses;

pub const KERNEL: &str = "[kernel.kallsyms]";
pub const VDSO: &str = "[vdso]";

typed_id!(
    /// An object of a recording.
    pub ObjectId
);

/// Which frames get names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbolize {
    /// All that can.
    All,
    /// Only those of the kernel and of generated code, which no later tool could name.
    OnlyPerishable,
}

/// When the records are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// Within moments of what they tell.
    Live,
    /// From a recording, which was written at this time if that is known.
    Later(Option<SystemTime>),
}

/// Where names come from. All threads share it.
pub struct SymbolSources {
    pub(crate) locator: Locator,
    pub(crate) symbolize: Symbolize,
    pub(crate) timing: Timing,
    /// There are none to ask on a system without `/proc`.
    pub(crate) running: Option<Box<dyn RunningProcesses>>,
    pub(crate) kallsyms_copy: Option<PathBuf>,
    pub(crate) kernel: OnceLock<RecordedKernel>,
    kallsyms: OnceLock<Result<Kallsyms, Unnamed>>,
    /// The frames to which they have given no name.
    pub(crate) unnamed: Mutex<UnnamedFrames>,
}

impl SymbolSources {
    /// Looks for the files of `recording` under `roots` first.
    pub fn new(
        recording: &PerfData,
        roots: &[PathBuf],
        symbolize: Symbolize,
        running: Option<Box<dyn RunningProcesses>>,
    ) -> Self {
        Self {
            locator: Locator::new(roots),
            symbolize,
            timing: Timing::Later(recording.written),
            kallsyms_copy: recording.kallsyms.clone(),
            ..Self::live(running)
        }
    }

    /// For a sampler.
    pub fn live(running: Option<Box<dyn RunningProcesses>>) -> Self {
        Self {
            locator: Locator::new(&[]),
            symbolize: Symbolize::All,
            timing: Timing::Live,
            running,
            kallsyms_copy: None,
            kernel: OnceLock::new(),
            kallsyms: OnceLock::new(),
            unnamed: Mutex::default(),
        }
    }

    /// The processes of this machine, if they may be those of a recording on `host`.
    pub(crate) fn running_on(&self, host: Host) -> Option<&dyn RunningProcesses> {
        self.running.as_deref().filter(|_| host == Host::This)
    }

    fn kallsyms(&self) -> Result<&Kallsyms, Unnamed> {
        let find =
            || Kallsyms::find(self.kernel.get().ok_or(Unnamed::UnknownKernel)?, &self.locator);
        self.kallsyms.get_or_init(find).as_ref().map_err(|&why| why)
    }
}

/// What kind of code an object holds, which decides what its addresses are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CodeKind {
    /// An ELF file. Its addresses are file offsets. All others' are run-time addresses.
    File(FileIdentity),
    /// The kernel, or the module of this name.
    Kernel(String),
    /// One function that the kernel made at run time, named by the object's path.
    KernelFunction,
    /// The anonymous code of a process.
    Jit(Pid),
    /// Memory that holds no code that we could name, such as the stack.
    Other,
}

/// Where an object was last seen to be mapped.
#[derive(Clone, Default)]
pub struct Sighting {
    /// The process, and an address of the mapping.
    pub place: Option<(Pid, u64)>,
    /// That process's root folder, if it is not ours.
    pub other_root: Option<PathBuf>,
    /// The file that was mapped is no newer than this.
    pub no_newer_than: Option<SystemTime>,
    /// The file, if it was opened at once because it would go with its process.
    pub binary: Option<Binary>,
}

impl Sighting {
    /// The file that the process has mapped as `path`, if it still leads there.
    pub fn open(
        &self,
        running: &dyn RunningProcesses,
        path: &Path,
        identity: &FileIdentity,
        build_id: &str,
    ) -> Option<Binary> {
        let (pid, address) = self.place?;
        let is_mapped = |way: &Path| {
            matches!(identity, FileIdentity::Inode { .. })
                && check_is_mapped_file(way, identity, Host::This, self.no_newer_than).is_ok()
        };
        let mut ways = running
            .ways_to_file(pid, address, path)
            .filter(|it| !build_id.is_empty() || is_mapped(it));
        let mut binary = ways.find_map(|way| {
            let found = Binary::map(&way).ok()?;
            (build_id.is_empty() || same_build_id(build_id, &found.build_id)).then_some(found)
        })?;
        // Its debug files are looked for beside it.
        binary.path = path.to_owned();
        Some(binary)
    }
}

pub struct Object {
    pub path: String,
    pub kind: CodeKind,
    /// In hexadecimal, or nothing.
    pub build_id: String,
    host: Host,
    sighting: Sighting,
    binary: OnceLock<Result<Binary, Unusable>>,
    symbols: OnceLock<ElfSymbols>,
    unwind: OnceLock<Option<UnwindTables>>,
}

impl Object {
    pub fn new(
        path: String,
        kind: CodeKind,
        build_id: String,
        host: Host,
        sighting: Sighting,
    ) -> Self {
        Self {
            path,
            kind,
            build_id,
            host,
            sighting,
            binary: OnceLock::new(),
            symbols: OnceLock::new(),
            unwind: OnceLock::new(),
        }
    }

    fn find(&self, identity: &FileIdentity, sources: &SymbolSources) -> Result<Binary, Unusable> {
        let path = Path::new(without_deleted(&self.path));
        let is_our_vdso = |ours: &Binary| match self.build_id.as_str() {
            "" => self.host == Host::This,
            recorded => same_build_id(recorded, &ours.build_id),
        };
        if let Some(vdso) = (self.path == VDSO).then(own_vdso).flatten().filter(is_our_vdso) {
            return Ok(vdso);
        }
        let through_process = || {
            let open = || {
                self.sighting.open(sources.running_on(self.host)?, path, identity, &self.build_id)
            };
            self.sighting.binary.clone().or_else(open)
        };
        // The user's own copy may have the symbols that the one which ran lacks.
        if sources.locator.under_roots(path).iter().any(|it| it.is_file()) {
            return self
                .locate(path, identity, sources)
                .or_else(|why| through_process().ok_or(why));
        }
        let at_its_path = || {
            let found = Binary::map(path).ok()?;
            (!self.build_id.is_empty() && same_build_id(&self.build_id, &found.build_id))
                .then_some(found)
        };
        at_its_path()
            .or_else(through_process)
            .map_or_else(|| self.locate(path, identity, sources), Ok)
    }

    /// Looks for the file without the help of its process.
    fn locate(
        &self,
        path: &Path,
        identity: &FileIdentity,
        sources: &SymbolSources,
    ) -> Result<Binary, Unusable> {
        let binary = sources.locator.binary(path, &self.build_id)?;
        // A file that the user has put under a root is taken on trust.
        if self.build_id.is_empty() && !sources.locator.is_under_roots(path, &binary) {
            if without_deleted(&self.path) != self.path {
                return Err(Unusable::Replaced);
            }
            check_is_mapped_file(path, identity, self.host, self.sighting.no_newer_than)?;
        }
        Ok(binary)
    }

    fn binary(&self, sources: &SymbolSources) -> Result<&Binary, Unnamed> {
        let CodeKind::File(identity) = &self.kind else { return Err(Unnamed::NoMapping) };
        let found = self.binary.get_or_init(|| self.find(identity, sources));
        found.as_ref().map_err(|&why| Unnamed::File(why))
    }

    /// Whether its file was needed, and could not be used.
    pub fn is_unusable(&self) -> bool {
        matches!(self.binary.get(), Some(Err(_)))
    }

    /// Its build id for the profile, so that a later symbolizer accepts only the file that we did.
    pub fn known_build_id(&self) -> &str {
        match self.binary.get() {
            _ if !self.build_id.is_empty() => &self.build_id,
            Some(Ok(binary)) => &binary.build_id,
            Some(Err(Unusable::Replaced | Unusable::Unverifiable)) => Mapping::REPLACED,
            _ => "",
        }
    }

    /// Its unwind tables, if its file is at hand.
    pub fn unwind_tables(&self, sources: &SymbolSources) -> Option<&UnwindTables> {
        let load =
            || self.binary(sources).ok().filter(|it| !it.is_debug_only()).map(UnwindTables::load);
        self.unwind.get_or_init(load).as_ref()
    }

    /// Its file, if that has been needed and could be used.
    pub fn loaded_binary(&self) -> Option<&Binary> {
        self.binary.get()?.as_ref().ok()
    }

    /// The frame that stands for a function of its file that has no symbol.
    pub fn unnamed_function(&self, offset: u64) -> Option<SourceFrame> {
        let symbols = self.symbols.get()?;
        symbols.unnamed_function(&self.path, symbols.binary().code_address(FileOffset(offset))?)
    }

    /// What runs at `address`, innermost inlined function first, or why that is not known.
    pub fn frames(
        &self,
        address: u64,
        sources: &SymbolSources,
    ) -> Result<Vec<SourceFrame>, Unnamed> {
        let named =
            |name: &str| vec![SourceFrame { name: name.to_owned(), ..SourceFrame::default() }];
        match &self.kind {
            CodeKind::File(_) => {
                // Even a file that is named later is looked for now, for its build id.
                let binary = self.binary(sources);
                if sources.symbolize == Symbolize::OnlyPerishable {
                    return Ok(Vec::new());
                }
                let (binary, root) = (binary?, self.sighting.other_root.as_deref());
                self.symbols
                    .get_or_init(|| ElfSymbols::find(binary, &sources.locator.with_root(root)))
                    .frames_at(FileOffset(address))
            }
            CodeKind::Kernel(module) => sources.kallsyms()?.function(address, module).map(named),
            CodeKind::KernelFunction => Ok(named(&self.path)),
            CodeKind::Jit(_) => Err(Unnamed::NoJitMap),
            CodeKind::Other => Err(Unnamed::NoMapping),
        }
    }
}
