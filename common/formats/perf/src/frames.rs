//! Numbers the distinct frames. A frame is a place in an object, whichever process ran it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use profpipe_classify::{ObjectKind, kernel_module_name};
use profpipe_stream::{Id, IdMap, lossy, typed_id};
use profpipe_symbols::unwind::{Callee, FramePointer, Rule, Scratch};
use profpipe_symbols::{FileOffset, SourceFrame, Unnamed};

use crate::attr::flag;
use crate::host::Host;
use crate::jit::{Clock, CodeId, JitCode, perf_map};
use crate::kernel::RecordedKernel;
use crate::metadata::Metadata;
use crate::naming_report::NamingReport;
use crate::objects::{CodeKind, KERNEL, Object, ObjectId, SymbolSources};
use crate::processes::Region;
use crate::record::{FileIdentity, Mmap, Mode, Pid, Protection};

type Hasher = foldhash::fast::RandomState;

/// The files of a JIT compiler are read again at most once in this many nanoseconds of samples.
const JIT_REFRESH_NANOS: u64 = 1_000_000;

typed_id!(
    /// A distinct frame. They are numbered in the order in which they are first seen.
    pub FrameId
);
typed_id!(RuleId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    object: Option<ObjectId>,
    /// Generated code has other names at other times.
    code: Option<CodeId>,
    address: u64,
}

/// A frame that is seen for the first time.
pub struct NewFrame {
    pub object: Option<(ObjectId, Arc<Object>)>,
    /// What this is depends on the object's [`CodeKind`].
    pub address: u64,
    /// What the JIT compiler says of it, if it is generated code and the compiler says anything.
    pub generated: Option<Result<SourceFrame, Unnamed>>,
}

/// What is known of how to leave a frame.
#[derive(Clone, Copy)]
pub enum Unwinding<'a> {
    ByRule(&'a Rule),
    /// It is code that keeps frame pointers, or for which they are the only hope.
    ByFramePointer,
    /// Its file is not at hand, or it is in no code at all.
    Unknown,
}

/// Whom a call calls, as seen from the frame whose caller is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    OfThisFunction,
    /// The call goes through a pointer or a PLT stub.
    Unknown,
    /// The function at this run-time address. It can still be the live call, if that function has ended
    /// in a jump to this one.
    OfAnother(u64),
}

#[derive(Clone, Copy)]
enum KnownUnwinding {
    ByRule(RuleId),
    ByFramePointer,
    Unknown,
}

struct Jit {
    code: JitCode,
    /// The time from which the files may be read again.
    next_refresh: u64,
}

pub struct FrameTable {
    sources: Arc<SymbolSources>,
    /// An object is made when its first frame is seen, by when its build id has come.
    objects: IndexMap<(Vec<u8>, CodeKind), Option<Arc<Object>>, Hasher>,
    places: IndexSet<Place, Hasher>,
    /// The frames that have not been handed on for naming.
    pub fresh: Vec<NewFrame>,
    unwinding: IdMap<FrameId, KnownUnwinding>,
    rules: IndexSet<Rule, Hasher>,
    scratch: Scratch,
    jits: HashMap<Pid, Jit>,
    jit_objects: IdMap<ObjectId, Pid>,
    doubtful_jit_frames: u64,
}

impl FrameTable {
    pub fn new(sources: Arc<SymbolSources>) -> Self {
        Self {
            sources,
            objects: IndexMap::default(),
            places: IndexSet::default(),
            fresh: Vec::new(),
            unwinding: IdMap::default(),
            rules: IndexSet::default(),
            scratch: Scratch::default(),
            jits: HashMap::default(),
            jit_objects: IdMap::default(),
            doubtful_jit_frames: 0,
        }
    }

    /// A region of an object whose addresses are run-time addresses.
    pub fn region(&mut self, path: &[u8], kind: CodeKind) -> Region {
        let entry = self.objects.entry((path.to_vec(), kind));
        let object = ObjectId::from_index(entry.index());
        entry.or_default();
        Region { object, bias: 0 }
    }

    fn candidates(&self, path: &Path) -> Vec<PathBuf> {
        [self.sources.locator.under_roots(path), vec![path.to_owned()]].concat()
    }

    fn jit(&mut self, pid: Pid) -> &mut Jit {
        let candidates = self.candidates(Path::new(&perf_map(pid)));
        let fresh = || Jit { code: JitCode::new(candidates), next_refresh: 0 };
        self.jits.entry(pid).or_insert_with(fresh)
    }

    /// What a new mapping holds.
    pub fn mapped(&mut self, metadata: &Metadata, mmap: &Mmap<'_>) -> Region {
        let path = lossy(mmap.path);
        if mmap.mode == Mode::Kernel {
            let Some(anchor) = path.strip_prefix(KERNEL) else {
                return self.region(mmap.path, CodeKind::Kernel(kernel_module_name(&path)));
            };
            self.sources.kernel.get_or_init(|| RecordedKernel {
                build_id: match &mmap.identity {
                    FileIdentity::BuildId(id) => id.clone(),
                    _ => metadata.build_id(KERNEL.as_bytes()).to_owned(),
                },
                release: metadata.os_release.clone(),
                anchor: (anchor.to_owned(), mmap.offset),
                end: mmap.start.wrapping_add(mmap.len),
                copy: self.sources.kallsyms_copy.clone(),
            });
            return self.region(KERNEL.as_bytes(), CodeKind::Kernel(String::new()));
        }
        let kind = ObjectKind::of(&path);
        if kind == ObjectKind::JitDump {
            let is_shared = metadata.events.iter().any(|event| event.attr.is(flag::USE_CLOCKID));
            let clock = if is_shared { Clock::Shared } else { Clock::Different };
            let candidates = self.candidates(Path::new(&*path));
            let jit = self.jit(mmap.pid);
            jit.code.announce_dump(candidates, clock);
            jit.next_refresh = 0;
        }
        match mmap.protection {
            Protection::Code if kind == ObjectKind::Anonymous => {
                let region = self.region(perf_map(mmap.pid).as_bytes(), CodeKind::Jit(mmap.pid));
                self.jit(mmap.pid);
                self.jit_objects.insert(region.object, mmap.pid);
                region
            }
            Protection::Code if kind != ObjectKind::Other => Region {
                bias: mmap.start.wrapping_sub(mmap.offset),
                ..self.region(mmap.path, CodeKind::File(mmap.identity.clone()))
            },
            _ => self.region(mmap.path, CodeKind::Other),
        }
    }

    /// The frame of the instruction at a run-time `address`, which was in `region` at `time`.
    #[inline]
    pub fn at(
        &mut self,
        metadata: &Metadata,
        region: Option<Region>,
        address: u64,
        time: u64,
    ) -> FrameId {
        let object = region.map(|region| region.object);
        let jit = object.and_then(|object| self.jit_objects.get(object)).copied();
        let code = jit.and_then(|pid| self.generated_code(pid, address, time));
        let address = address.wrapping_sub(region.map_or(0, |region| region.bias));
        let (index, is_new) = self.places.insert_full(Place { object, code, address });
        if is_new {
            let jit = jit.and_then(|pid| self.jits.get(&pid)).filter(|jit| jit.code.has_names());
            let generated =
                jit.map(|jit| Ok(jit.code.frame(code.ok_or(Unnamed::NotInJitMap)?, address)));
            let object = object.map(|id| (id, self.object(metadata, id)));
            self.fresh.push(NewFrame { object, address, generated });
        }
        FrameId::from_index(index)
    }

    #[inline(never)]
    fn generated_code(&mut self, pid: Pid, address: u64, time: u64) -> Option<CodeId> {
        let jit = self.jits.get_mut(&pid)?;
        if time >= jit.next_refresh {
            jit.code.refresh();
            jit.next_refresh = time.saturating_add(JIT_REFRESH_NANOS);
        }
        let code = jit.code.at(address, time)?;
        self.doubtful_jit_frames += u64::from(jit.code.is_doubtful(code));
        Some(code)
    }

    fn object(&mut self, metadata: &Metadata, id: ObjectId) -> Arc<Object> {
        let ((path, kind), made) =
            self.objects.get_index_mut(id.index()).expect("ids come from here");
        let object = made.get_or_insert_with(|| {
            let build_id = match kind {
                CodeKind::File(FileIdentity::BuildId(id)) => id.clone(),
                _ => metadata.build_id(path).to_owned(),
            };
            let path = lossy(path).into_owned();
            Arc::new(Object::new(path, kind.clone(), build_id, Host::of(metadata)))
        });
        Arc::clone(object)
    }

    fn object_of(&self, frame: FrameId) -> Option<&Object> {
        self.objects[self.places[frame.index()].object?.index()].as_deref()
    }

    /// Whether a frame is in code at all. A walk that has gone astray finds other addresses.
    pub fn is_code(&self, frame: FrameId) -> bool {
        self.object_of(frame).is_some_and(|object| object.kind != CodeKind::Other)
    }

    pub fn is_user_code(&self, frame: FrameId) -> bool {
        self.object_of(frame)
            .is_some_and(|it| matches!(it.kind, CodeKind::File(_) | CodeKind::Jit(_)))
    }

    /// Whether a frame's function keeps a frame pointer, which is assumed where nothing says.
    pub fn keeps_frame_pointer(&mut self, frame: FrameId) -> FramePointer {
        match self.unwinding(frame) {
            Unwinding::ByRule(rule) => rule.frame_pointer,
            Unwinding::ByFramePointer | Unwinding::Unknown => FramePointer::Kept,
        }
    }

    /// How many bytes a frame's function keeps under its frame pointer, at the least.
    pub fn least_frame_size(&mut self, frame: FrameId) -> u64 {
        let offset = FileOffset(self.places[frame.index()].address);
        let object =
            self.places[frame.index()].object.and_then(|id| self.objects[id.index()].as_deref());
        let tables = object.and_then(|object| object.unwind_tables(&self.sources));
        let size = tables.and_then(|it| {
            it.least_frame_size(it.binary().code_address(offset)?, &mut self.scratch)
        });
        size.unwrap_or(0)
    }

    /// What the instruction before the run-time `address` in `region` calls. It is `None` if that is no
    /// call, and so `address` no return address.
    pub fn call_before(
        &mut self,
        metadata: &Metadata,
        region: Region,
        address: u64,
        frame: FrameId,
    ) -> Option<Call> {
        let place = self.places[frame.index()];
        let object = self.object(metadata, region.object);
        let offset = FileOffset(address.wrapping_sub(region.bias));
        let Some(tables) = object.unwind_tables(&self.sources) else {
            return matches!(object.kind, CodeKind::Jit(_)).then_some(Call::Unknown);
        };
        let after_call = tables.binary().code_address(offset)?;
        let Callee::At(target) = tables.callee_before(after_call)? else {
            return Some(Call::Unknown);
        };
        let in_function = tables.binary().code_address(FileOffset(place.address));
        let function = in_function.and_then(|address| tables.function_range(address));
        if place.object == Some(region.object) && function.is_some_and(|it| it.start == target.0) {
            return Some(Call::OfThisFunction);
        }
        Some(Call::OfAnother(address.wrapping_add(target.0.wrapping_sub(after_call.0))))
    }

    #[inline]
    pub fn unwinding(&mut self, frame: FrameId) -> Unwinding<'_> {
        match self.unwinding.get(frame).copied().unwrap_or_else(|| self.learn_unwinding(frame)) {
            KnownUnwinding::ByRule(rule) => Unwinding::ByRule(&self.rules[rule.index()]),
            KnownUnwinding::ByFramePointer => Unwinding::ByFramePointer,
            KnownUnwinding::Unknown => Unwinding::Unknown,
        }
    }

    #[cold]
    fn learn_unwinding(&mut self, frame: FrameId) -> KnownUnwinding {
        let place = self.places[frame.index()];
        let object = place.object.and_then(|id| self.objects[id.index()].as_deref());
        let tables = object.and_then(|object| object.unwind_tables(&self.sources));
        let address = tables.and_then(|it| it.binary().code_address(FileOffset(place.address)));
        let known = match (tables, address) {
            (Some(tables), Some(address)) => match tables.rule(address, &mut self.scratch) {
                Some(rule) => {
                    KnownUnwinding::ByRule(RuleId::from_index(self.rules.insert_full(rule).0))
                }
                None => KnownUnwinding::ByFramePointer,
            },
            _ if object.is_some_and(|it| matches!(it.kind, CodeKind::Jit(_))) => {
                KnownUnwinding::ByFramePointer
            }
            _ => KnownUnwinding::Unknown,
        };
        self.unwinding.insert(frame, known);
        known
    }

    pub fn report(&self, name: &str) -> NamingReport {
        NamingReport {
            name: name.to_owned(),
            sources: Arc::clone(&self.sources),
            objects: self.objects.values().flatten().cloned().collect(),
            frames: self.places.len() as u64,
            doubtful_jit_frames: self.doubtful_jit_frames,
        }
    }
}
