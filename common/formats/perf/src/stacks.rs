//! Turns records into samples with frames, in batches that another thread can name and write.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use profpipe_classify::{ObjectKind, Runtime, without_deleted};
use profpipe_stream::{Id, Program, lossy};

use crate::attr::flag;
use crate::batch::{Batch, Entry, EntryKind, Origin, OriginId};
use crate::cursor::Cursor;
use crate::frames::{FrameId, FrameTable};
use crate::metadata::{EventId, Metadata};
use crate::objects::{CodeKind, KERNEL, SymbolSources};
use crate::processes::{Processes, Region};
use crate::record::{Mmap, Mode, Protection, Record, Task};
use crate::sample::Sample;
use crate::summary::{Counts, Summary};
use crate::walk::{Ending, Walk, Walked};

/// A batch is handed on when it has this many frames and samples together.
const BATCH_SIZE: usize = 32 << 10;
/// Past this many, samples stop waiting for their user frames.
const MAX_WAITING_SAMPLES: usize = 100_000;
/// perf gives the off-CPU samples that it adds at the end a time of centuries.
const MAX_REAL_TIME: u64 = i64::MAX as u64;

/// A sample that has its kernel frames, and waits for the others.
struct Waiting {
    task: Task,
    time: u64,
    entries: Vec<Entry>,
    stack: Vec<FrameId>,
}

/// What an [`Origin`] is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct OriginKey {
    name: Rc<str>,
    task: Option<Task>,
    event: EventId,
    program: Option<Rc<Program>>,
    pub spans: u32,
}

/// Old versions of perf map the kernel from 0, and give its real start as the offset.
fn kernel_start(mmap: &Mmap<'_>) -> u64 {
    if mmap.start == 0 { mmap.offset } else { mmap.start }
}

/// Follows a recording's processes, and finds the frames of its samples.
pub struct Stacks {
    pub(crate) processes: Processes,
    kernel_image: Option<(u64, Region)>,
    pub(crate) frames: FrameTable,
    pub(crate) origins: IndexSet<OriginKey, foldhash::fast::RandomState>,
    /// The last value of each counter: by its id, and by thread if each has its own.
    counters: HashMap<(u64, i32), u64>,
    /// By cookie.
    waiting: IndexMap<u64, Vec<Waiting>>,
    waiting_count: usize,
    pub(crate) counts: Counts,
    pub(crate) batch: Batch,
    /// The entries that the current sample makes, and its frames.
    entries: Vec<Entry>,
    pub(crate) stack: Vec<FrameId>,
}

impl Stacks {
    /// Nothing is known yet.
    pub fn new(sources: Arc<SymbolSources>) -> Self {
        Self {
            processes: Processes::default(),
            kernel_image: None,
            frames: FrameTable::new(sources),
            origins: IndexSet::default(),
            counters: HashMap::default(),
            waiting: IndexMap::new(),
            waiting_count: 0,
            counts: Counts::default(),
            batch: Batch::default(),
            entries: Vec::new(),
            stack: Vec::new(),
        }
    }

    /// Takes the next record in order of time.
    #[inline]
    pub fn add(&mut self, metadata: &Metadata, record: Record<'_>) {
        let counts = &mut self.counts;
        match record {
            Record::Sample(sample) => self.sample(metadata, &sample),
            Record::DeferredCallchain { cookie, tid, chain } => {
                self.complete(metadata, cookie, tid, chain)
            }
            Record::Mmap(mmap) => self.map(metadata, &mmap),
            Record::Comm { task, name } => self.processes.rename(task, name),
            Record::Exec { task, name } => {
                self.frames.end_jit(task.pid);
                self.processes.exec(task, name)
            }
            Record::Fork { child, parent, mappings } => {
                if child.is_main_thread() {
                    self.frames.end_jit(child.pid);
                }
                self.processes.fork(child, parent, mappings)
            }
            Record::Exit(task) => self.processes.exit(task),
            Record::Switch { task, time, departure } => {
                self.note_time(time);
                let origin = self.origin(metadata, Some(task), EventId::default());
                let kind = departure.map_or(EntryKind::SwitchIn, EntryKind::SwitchOut);
                self.batch.push(Entry::new(origin, kind, None, Some(time)), &[]);
            }
            Record::KernelSymbol { start, len, name } => {
                let region = self.frames.region(name, CodeKind::KernelFunction);
                self.processes.kernel.insert(start..start.saturating_add(len), region, drop);
            }
            Record::Lost(count) => counts.lost_records = counts.lost_records.saturating_add(count),
            Record::LostSamples(count) => {
                counts.lost_samples = counts.lost_samples.saturating_add(count)
            }
            Record::Throttle => counts.throttles += 1,
            Record::UnknownSample => counts.unknown_samples += 1,
            Record::Other => {}
        }
    }

    fn map(&mut self, metadata: &Metadata, mmap: &Mmap<'_>) {
        if mmap.mode != Mode::Kernel && self.is_moved_code(mmap) {
            return;
        }
        let region = self.frames.mapped(metadata, mmap);
        let range = mmap.start..mmap.start.saturating_add(mmap.len);
        match mmap.mode {
            Mode::Kernel if mmap.path.starts_with(KERNEL.as_bytes()) => {
                self.kernel_image = Some((kernel_start(mmap), region))
            }
            Mode::Kernel => self.processes.kernel.insert(range, region, drop),
            _ => {
                self.processes.map(mmap.pid, range, region);
                if mmap.protection == Protection::Code && self.frames.is_file(region.object) {
                    self.note_file(mmap, region);
                }
            }
        }
    }

    /// Whether a mapping takes the place of code of the executable. Servers copy their code to huge
    /// pages so, and it stays what it was.
    fn is_moved_code(&self, mmap: &Mmap<'_>) -> bool {
        let path = lossy(mmap.path);
        (ObjectKind::of(&path) == ObjectKind::Anonymous || without_deleted(&path) != path)
            && self.processes.image(mmap.pid).is_some_and(|image| {
                image
                    .space
                    .get(mmap.start)
                    .is_some_and(|(_, old)| Some(old.object) == image.executable)
            })
    }

    fn note_file(&mut self, mmap: &Mmap<'_>, region: Region) {
        let (image, path) = (self.processes.image_mut(mmap.pid), lossy(mmap.path));
        let kind = ObjectKind::of(&path);
        if !kind.is_library() && kind != ObjectKind::Vdso {
            image.executable.get_or_insert(region.object);
        }
        if let Some(runtime) = Runtime::of(&path) {
            let entry = self.counts.in_runtimes.entry((runtime, path.into_owned()));
            image.runtime = Some(entry.index());
            entry.or_default();
        }
    }

    #[inline]
    pub(crate) fn origin_key(&self, task: Option<Task>, event: EventId) -> OriginKey {
        OriginKey {
            name: self.processes.name(task.unwrap_or(Task::UNKNOWN)),
            task,
            event,
            program: None,
            spans: 0,
        }
    }

    /// The same with the program of the thread's process.
    pub(crate) fn origin_key_with_program(&self, task: Task, event: EventId) -> OriginKey {
        let program = self.processes.image(task.pid).and_then(|image| image.program.clone());
        OriginKey { program, ..self.origin_key(Some(task), event) }
    }

    fn origin(&mut self, metadata: &Metadata, task: Option<Task>, event: EventId) -> OriginId {
        self.intern_origin(metadata, self.origin_key(task, event))
    }

    #[inline]
    pub(crate) fn intern_origin(&mut self, metadata: &Metadata, key: OriginKey) -> OriginId {
        let (index, is_new) = self.origins.insert_full(key);
        if is_new {
            let &OriginKey { ref name, task, event, ref program, spans } = &self.origins[index];
            self.batch.new_origins.push(Origin {
                comm: if task.is_some() { name.trim().to_owned() } else { String::new() },
                ids: task.map(|task| (task.pid.0, task.tid)),
                program: program.as_deref().cloned().unwrap_or_default(),
                event,
                event_name: metadata.event_name(event),
                spans,
            });
        }
        OriginId::from_index(index)
    }

    /// A sample that reads counters counts for each of them by how much it has risen.
    fn weigh(&mut self, metadata: &Metadata, sample: &Sample<'_>) {
        self.entries.clear();
        let (kind, time) =
            (EntryKind::Sample(sample.switch), sample.time.filter(|&time| time < MAX_REAL_TIME));
        let Some(counters) = sample.counters else {
            let origin = self.origin(metadata, sample.task, sample.event);
            return self.entries.push(Entry::new(origin, kind, sample.period, time));
        };
        let is_per_thread = metadata.events[sample.event.index()].attr.is(flag::INHERIT);
        let thread = sample.task.filter(|_| is_per_thread).unwrap_or(Task::UNKNOWN).tid;
        for (id, value) in counters.iter() {
            let before = self.counters.insert((id, thread), value).unwrap_or(0);
            // A counter that has fallen is a new thread's, which has the id of one that ended.
            let rise = value.checked_sub(before).unwrap_or(value);
            if let Some(event) = metadata.event_with(id).filter(|_| rise > 0) {
                let origin = self.origin(metadata, sample.task, event);
                self.entries.push(Entry::new(origin, kind, Some(rise), time));
            }
        }
    }

    fn walk<'a>(&'a mut self, metadata: &'a Metadata, task: Task, time: u64) -> Walk<'a> {
        Walk {
            metadata,
            frames: &mut self.frames,
            kernel: &self.processes.kernel,
            kernel_image: self.kernel_image,
            user: self.processes.space(task.pid),
            time,
            stack: &mut self.stack,
            latest: None,
        }
    }

    /// Makes the recording's duration cover `time`.
    fn note_time(&mut self, time: u64) {
        if (1..MAX_REAL_TIME).contains(&time) {
            let (first, last) = self.counts.times.unwrap_or((time, time));
            self.counts.times = Some((first.min(time), last.max(time)));
        }
    }

    #[inline]
    pub(crate) fn note_sample(&mut self, task: Task, time: u64) {
        self.note_time(time);
        if !self.counts.in_runtimes.is_empty()
            && let Some(runtime) = self.processes.image(task.pid).and_then(|image| image.runtime)
        {
            self.counts.in_runtimes[runtime] += 1;
        }
    }

    /// Leaves the sample's frames in `stack`.
    #[inline]
    pub(crate) fn walk_sample(&mut self, metadata: &Metadata, sample: &Sample<'_>) -> Walked {
        self.stack.clear();
        self.walk(metadata, sample.task.unwrap_or(Task::UNKNOWN), sample.time.unwrap_or(0))
            .sample(sample)
    }

    fn sample(&mut self, metadata: &Metadata, sample: &Sample<'_>) {
        let (task, time) = (sample.task.unwrap_or(Task::UNKNOWN), sample.time.unwrap_or(0));
        self.note_sample(task, time);
        self.weigh(metadata, sample);
        match self.walk_sample(metadata, sample) {
            Walked::Done(ending) => self.emit(ending),
            Walked::Deferred(cookie) => {
                let (entries, stack) = (self.entries.clone(), self.stack.clone());
                self.waiting.entry(cookie).or_default().push(Waiting {
                    task,
                    time,
                    entries,
                    stack,
                });
                self.waiting_count += 1;
                if self.waiting_count > MAX_WAITING_SAMPLES {
                    self.stop_waiting();
                }
            }
        }
    }

    fn complete(&mut self, metadata: &Metadata, cookie: u64, tid: Option<i32>, chain: Cursor<'_>) {
        for waiting in self.waiting.swap_remove(&cookie).unwrap_or_default() {
            if tid.is_some_and(|tid| tid != waiting.task.tid) {
                self.waiting.entry(cookie).or_default().push(waiting);
                continue;
            }
            self.waiting_count -= 1;
            (self.entries, self.stack) = (waiting.entries, waiting.stack);
            let ending = self.walk(metadata, waiting.task, waiting.time).deferred(chain);
            self.emit(ending);
        }
    }

    /// Counts the samples that still wait for their user frames, without those. A thread that exits
    /// inside the kernel never gives them. Call it at the end.
    pub fn stop_waiting(&mut self) {
        for waiting in std::mem::take(&mut self.waiting).into_values().flatten() {
            (self.entries, self.stack) = (waiting.entries, waiting.stack);
            self.emit(Ending::Whole);
        }
        self.waiting_count = 0;
    }

    fn emit(&mut self, ending: Ending) {
        self.counts.add(ending);
        for &entry in &self.entries {
            self.batch.push(entry, &self.stack);
        }
    }

    /// Whether it is time to take the batch.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.batch.size() >= BATCH_SIZE
    }

    /// Takes the samples so far, if there are any.
    pub fn take_batch(&mut self) -> Option<Batch> {
        if self.batch.size() == 0 {
            return None;
        }
        self.batch.first_new_origin = self.origins.len() - self.batch.new_origins.len();
        self.batch.new_frames = std::mem::take(&mut self.frames.fresh);
        Some(std::mem::take(&mut self.batch))
    }

    /// What there is to say at the end of the recording `name`.
    pub fn summary(self, name: &str) -> Summary {
        Summary { naming: self.frames.report(name), counts: self.counts }
    }
}
