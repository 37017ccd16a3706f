//! Numbers the distinct frames. A frame is a place in an object, whichever process ran it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use profpipe_classify::{ObjectKind, kernel_module_name, without_deleted};
use profpipe_stream::{Id, IdMap, lossy, typed_id};
use profpipe_symbols::unwind::{Callee, FramePointer, Rule, Scratch};
use profpipe_symbols::{FileOffset, SourceFrame, Unnamed};

use crate::host::Host;
use crate::jit::{CodeId, Jit, perf_map};
use crate::kernel::RecordedKernel;
use crate::metadata::Metadata;
use crate::naming_report::NamingReport;
use crate::objects::{CodeKind, KERNEL, Object, ObjectId, Sighting, SymbolSources, Timing};
use crate::processes::Region;
use crate::record::{FileIdentity, Mmap, Mode, Pid, Protection, Task};

type Hasher = foldhash::fast::RandomState;

typed_id!(
    /// A distinct frame. They are numbered in the order in which they are first seen.
    pub FrameId
);
typed_id!(RuleId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    object: Option<ObjectId>,
    code: Generated,
    address: u64,
}

/// Which of a JIT compiler's functions a frame is in. An address has others at other times.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Generated {
    /// None, or none that is known.
    No,
    Code(CodeId),
    /// A sampler has yet to [settle](FrameTable::settle) that.
    Unsettled,
}

/// What tells two objects of one path and kind apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Version {
    Only,
    /// A file that was last written at this time, and may be written into again.
    Written(SystemTime),
    /// The generated code that was the recording's nth to appear.
    Nth(usize),
}

#[derive(Default)]
struct ObjectEntry {
    /// It is made when its first frame is seen, by when its build id has come.
    made: Option<Arc<Object>>,
    sighting: Sighting,
}

/// A frame that is seen for the first time.
pub struct NewFrame {
    pub object: Option<(ObjectId, Arc<Object>)>,
    /// What this is depends on the object's [`CodeKind`].
    pub address: u64,
    /// What the JIT compiler says of it, if it is generated code and the compiler says anything.
    pub generated: Option<Result<Vec<SourceFrame>, Unnamed>>,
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

pub struct FrameTable {
    pub sources: Arc<SymbolSources>,
    objects: IndexMap<(Vec<u8>, CodeKind, Version), ObjectEntry, Hasher>,
    places: IndexSet<Place, Hasher>,
    /// The frames that have not been handed on for naming.
    pub fresh: Vec<NewFrame>,
    unwinding: IdMap<FrameId, KnownUnwinding>,
    rules: IndexSet<Rule, Hasher>,
    scratch: Scratch,
    pub jits: IdMap<ObjectId, Box<Jit>>,
    /// The object of each process's generated code.
    pub jit_of: HashMap<Pid, ObjectId>,
    /// Those of the processes that have ended, until a sampler takes them.
    pub ended_jits: Vec<ObjectId>,
    doubtful_jit_frames: u64,
    /// How long ago the current record was made, for a sampler.
    pub delay: Duration,
}

fn build_id_of<'a>(identity: &'a FileIdentity, path: &[u8], metadata: &'a Metadata) -> &'a str {
    match identity {
        FileIdentity::BuildId(id) => id,
        _ => metadata.build_id(path),
    }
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
            jits: IdMap::default(),
            jit_of: HashMap::default(),
            ended_jits: Vec::new(),
            doubtful_jit_frames: 0,
            delay: Duration::ZERO,
        }
    }

    /// A region of an object whose addresses are run-time addresses.
    pub fn region(&mut self, path: &[u8], kind: CodeKind) -> Region {
        Region { object: self.intern(path, kind, Version::Only), bias: 0 }
    }

    fn intern(&mut self, path: &[u8], kind: CodeKind, version: Version) -> ObjectId {
        let entry = self.objects.entry((path.to_vec(), kind, version));
        let object = ObjectId::from_index(entry.index());
        entry.or_default();
        object
    }

    /// The object of the generated code of a process.
    fn jit(&mut self, metadata: &Metadata, pid: Pid) -> ObjectId {
        self.jit_of.get(&pid).copied().unwrap_or_else(|| {
            let version = Version::Nth(self.objects.len());
            let object = self.intern(perf_map(pid).as_bytes(), CodeKind::Jit(pid), version);
            self.jits.insert(object, Box::new(Jit::new(pid, metadata, &self.sources)));
            self.jit_of.insert(pid, object);
            object
        })
    }

    /// Notes that a process has ended or runs another program, so that its id is free for other code.
    pub fn end_jit(&mut self, pid: Pid) {
        if let Some(object) = self.jit_of.remove(&pid) {
            self.jits.get_mut(object).into_iter().for_each(|jit| jit.close());
            self.ended_jits.push(object);
        }
    }

    /// The object of a mapped file. One that only its process leads to is opened at once.
    fn file(&mut self, metadata: &Metadata, mmap: &Mmap<'_>, path: &str) -> ObjectId {
        let plain = Path::new(without_deleted(path));
        let (no_newer_than, version) = match (self.sources.timing, &mmap.identity) {
            (Timing::Later(written), _) => (written, Version::Only),
            (Timing::Live, FileIdentity::Inode { .. }) => {
                let mapped = SystemTime::now() - self.delay;
                let written = plain.metadata().and_then(|file| file.modified()).ok();
                // A time that is still to come is that of a wrong clock, and says nothing.
                let limit = Some(mapped).filter(|_| written <= Some(SystemTime::now()));
                (limit, written.filter(|&it| it <= mapped).map_or(Version::Only, Version::Written))
            }
            (Timing::Live, _) => (None, Version::Only),
        };
        let object = self.intern(mmap.path, CodeKind::File(mmap.identity.clone()), version);
        let ObjectEntry { made, sighting } = &mut self.objects[object.index()];
        if made.is_none() && sighting.binary.is_none() {
            *sighting = Sighting {
                place: Some((mmap.pid, mmap.start)),
                no_newer_than,
                ..Sighting::default()
            };
            if let Some(running) = self.sources.running_on(Host::of(metadata)) {
                sighting.other_root = running.other_root(mmap.pid);
                if sighting.other_root.is_some() || plain != path {
                    let build_id = build_id_of(&mmap.identity, mmap.path, metadata);
                    sighting.binary = sighting.open(running, plain, &mmap.identity, build_id);
                }
            }
        }
        object
    }

    /// The object of a mapping that has no name in any folder, if it is a whole binary, as in a memfd.
    fn file_in_memory(
        &mut self,
        metadata: &Metadata,
        mmap: &Mmap<'_>,
        path: &str,
    ) -> Option<ObjectId> {
        match mmap.identity {
            FileIdentity::BuildId(_) => Some(self.file(metadata, mmap, path)),
            FileIdentity::Inode { inode: 1.., .. } => {
                let object = self.file(metadata, mmap, path);
                self.objects[object.index()].sighting.binary.as_ref().map(|_| object)
            }
            _ => None,
        }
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
            let object = self.jit(metadata, mmap.pid);
            if let Some(jit) = self.jits.get_mut(object) {
                jit.announce_dump(Path::new(&*path), metadata, &self.sources);
            }
        }
        let bias = mmap.start.wrapping_sub(mmap.offset);
        match mmap.protection {
            Protection::Code if kind == ObjectKind::Anonymous => {
                match self.file_in_memory(metadata, mmap, &path) {
                    Some(object) => Region { object, bias },
                    None => Region { object: self.jit(metadata, mmap.pid), bias: 0 },
                }
            }
            Protection::Code if kind != ObjectKind::Other => {
                Region { object: self.file(metadata, mmap, &path), bias }
            }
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
        let code = match object.filter(|&object| self.jits.get(object).is_some()) {
            None => Generated::No,
            Some(_) if self.sources.timing == Timing::Live => Generated::Unsettled,
            Some(object) => self.generated_code(object, address, time),
        };
        let address = address.wrapping_sub(region.map_or(0, |region| region.bias));
        self.frame(metadata, Place { object, code, address })
    }

    #[inline]
    fn frame(&mut self, metadata: &Metadata, place: Place) -> FrameId {
        let (index, is_new) = self.places.insert_full(place);
        if is_new {
            self.announce(metadata, place);
        }
        FrameId::from_index(index)
    }

    #[inline(never)]
    fn announce(&mut self, metadata: &Metadata, Place { object, code, address }: Place) {
        let jit = object.and_then(|object| self.jits.get_mut(object));
        let generated = jit.and_then(|jit| match code {
            Generated::Code(code) => Some(Ok(vec![jit.code.frame(code, address)])),
            Generated::No => jit.code.has_names().then_some(Err(Unnamed::NotInJitMap)),
            // Only previews show it, so it has the name that is known so far, or none.
            Generated::Unsettled => {
                let known = jit.at(address, 0);
                Some(Ok(known.map(|code| jit.code.frame(code, address)).into_iter().collect()))
            }
        });
        let object = object.map(|id| (id, self.object(metadata, id)));
        self.fresh.push(NewFrame { object, address, generated });
    }

    #[inline(never)]
    fn generated_code(&mut self, object: ObjectId, address: u64, time: u64) -> Generated {
        let Some(jit) = self.jits.get_mut(object) else { return Generated::No };
        let Some(code) = jit.at(address, time) else { return Generated::No };
        self.doubtful_jit_frames += u64::from(jit.code.is_doubtful(code));
        Generated::Code(code)
    }

    /// The compiler and the address of a frame that is not settled.
    pub fn unsettled(&mut self, frame: FrameId) -> Option<(&mut Jit, u64)> {
        let Place { object, code, address } = self.places[frame.index()];
        Some((self.jits.get_mut(object.filter(|_| code == Generated::Unsettled)?)?, address))
    }

    /// `frame` with the name that its code had at `time`, as far as that is known by now.
    pub fn settle(&mut self, metadata: &Metadata, frame: FrameId, time: u64) -> FrameId {
        let place = self.places[frame.index()];
        let (Some(object), Generated::Unsettled) = (place.object, place.code) else { return frame };
        let code = self.generated_code(object, place.address, time);
        self.frame(metadata, Place { code, ..place })
    }

    fn object(&mut self, metadata: &Metadata, id: ObjectId) -> Arc<Object> {
        let ((path, kind, _), ObjectEntry { made, sighting }) =
            self.objects.get_index_mut(id.index()).expect("ids come from here");
        let object = made.get_or_insert_with(|| {
            let build_id = match kind {
                CodeKind::File(identity) => build_id_of(identity, path, metadata),
                _ => metadata.build_id(path),
            };
            let (path, host) = (lossy(path).into_owned(), Host::of(metadata));
            Arc::new(Object::new(path, kind.clone(), build_id.to_owned(), host, sighting.clone()))
        });
        Arc::clone(object)
    }

    fn object_of(&self, frame: FrameId) -> Option<&Object> {
        self.objects[self.places[frame.index()].object?.index()].made.as_deref()
    }

    pub fn is_file(&self, object: ObjectId) -> bool {
        matches!(self.objects.get_index(object.index()), Some(((_, CodeKind::File(_), _), _)))
    }

    /// Whether a frame is in code at all. A walk that has gone astray finds other addresses.
    pub fn is_code(&self, frame: FrameId) -> bool {
        self.object_of(frame).is_some_and(|object| object.kind != CodeKind::Other)
    }

    pub fn is_generated(&self, frame: FrameId) -> bool {
        self.object_of(frame).is_some_and(|object| matches!(object.kind, CodeKind::Jit(_)))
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
        let object = self.places[frame.index()]
            .object
            .and_then(|id| self.objects[id.index()].made.as_deref());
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
        let object = place.object.and_then(|id| self.objects[id.index()].made.as_deref());
        let tables = object.and_then(|object| object.unwind_tables(&self.sources));
        let address = tables.and_then(|it| it.binary().code_address(FileOffset(place.address)));
        let known = match (tables, address) {
            (Some(tables), Some(address)) => match tables.rule(address, &mut self.scratch) {
                Some(rule) => {
                    KnownUnwinding::ByRule(RuleId::from_index(self.rules.insert_full(rule).0))
                }
                None => KnownUnwinding::ByFramePointer,
            },
            _ => match object.map(|it| &it.kind) {
                Some(&CodeKind::Jit(pid)) => match self.rule_of_trampoline(pid, place) {
                    Some(rule) => {
                        KnownUnwinding::ByRule(RuleId::from_index(self.rules.insert_full(rule).0))
                    }
                    None => KnownUnwinding::ByFramePointer,
                },
                _ => KnownUnwinding::Unknown,
            },
        };
        self.unwinding.insert(frame, known);
        known
    }

    /// Python's generated code keeps no frame pointer on x86-64. Its call returns to `add rsp, N; ret`,
    /// which gives the size of its frame.
    fn rule_of_trampoline(&self, pid: Pid, place: Place) -> Option<Rule> {
        let is_ours = cfg!(target_arch = "x86_64") && place.code == Generated::Unsettled;
        let running = self.sources.running.as_ref().filter(|_| is_ours)?;
        match running.memory(Task { pid, tid: pid.0 }, place.address.checked_add(1)?, 5)[..] {
            [0x48, 0x83, 0xc4, size, 0xc3] => Some(Rule::with_frame_size(size.into())),
            _ => None,
        }
    }

    pub fn report(&self, name: &str) -> NamingReport {
        NamingReport {
            name: name.to_owned(),
            sources: Arc::clone(&self.sources),
            objects: self.objects.values().filter_map(|it| it.made.clone()).collect(),
            frames: self.places.iter().filter(|it| it.code != Generated::Unsettled).count() as u64,
            has_jit_names: self.places.iter().any(|it| matches!(it.code, Generated::Code(_))),
            doubtful_jit_frames: self.doubtful_jit_frames,
        }
    }
}
