//! Finds the frames of a sampler's records, with the help of the processes, which still run.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use profpipe_classify::file_name;
use profpipe_stream::{Id, Program, lossy};
use profpipe_symbols::unwind::{Machine, Register};

use super::held::{Held, Holding, Observation};
use super::outer::OuterFrames;
use super::{PageFault, PlaceId, Trigger, Wanted, blocked, running};
use crate::batch::{Batch, Stage};
use crate::frames::FrameId;
use crate::metadata::{EventId, Metadata};
use crate::objects::{ObjectId, SymbolSources};
use crate::processes::ENDED_THREADS_KEPT;
use crate::record::{Mode, Pid, Record, Task};
use crate::sample::{Sample, StackCopy};
use crate::stacks::{OriginKey, Stacks};
use crate::summary::Summary;
use crate::walk::{Ending, Walked};

/// A stack that goes on past its copy is read further by each of these amounts in turn.
const FURTHER_BYTES: [usize; 3] = [128 << 10, 1 << 20, 8 << 20];
/// This much of the outer end of a copy must still be on the stack for that.
const OVERLAP_BYTES: usize = 2 << 10;
/// Origins are numbered anew when there are this many, so that threads which have ended take no room.
const MOST_ORIGINS: usize = 1 << 13;
/// The processes with generated code are checked for their end once in this many nanoseconds.
const END_CHECK_NANOS: u64 = 200_000_000;
/// The names of their code are kept for this many nanoseconds after that, for the last samples.
const NAMES_KEPT_NANOS: u64 = 1_000_000_000;

/// Where a thread was last seen.
#[derive(Default)]
struct LastSeen {
    running: Vec<FrameId>,
    blocked: Vec<FrameId>,
    /// The spans in each of those two places.
    spans: [u32; 2],
    outer: OuterFrames,
}

/// As [`Stacks`], for a sampler.
pub struct LiveStacks {
    stacks: Stacks,
    held: Held,
    last_seen: HashMap<Task, LastSeen>,
    /// The threads that have ended most recently. Their last waits may still be added.
    ended: VecDeque<Task>,
    next_end_check: u64,
    /// The generated code of processes that have ended, each with the time at which to forget it.
    ended_jits: VecDeque<(u64, ObjectId)>,
    places: HashMap<(OriginKey, Vec<FrameId>), PlaceId>,
    cpu_nanos: u64,
    /// The sampler's number for the spans of the next sample.
    pub spans: u32,
}

impl LiveStacks {
    /// Nothing is known yet.
    pub fn new(sources: Arc<SymbolSources>, holding: Holding) -> Self {
        Self {
            stacks: Stacks::new(sources),
            held: Held::new(holding),
            last_seen: HashMap::default(),
            ended: VecDeque::new(),
            next_end_check: 0,
            ended_jits: VecDeque::new(),
            places: HashMap::default(),
            cpu_nanos: 0,
            spans: 0,
        }
    }

    /// The CPU time of the samples so far, in nanoseconds.
    pub fn cpu_nanos(&self) -> u64 {
        self.cpu_nanos
    }

    /// How many samples have been lost so far.
    pub fn lost(&self) -> u64 {
        self.stacks.counts.lost()
    }

    /// Notes that the next records were made so many nanoseconds ago.
    pub fn set_delay(&mut self, nanos: u64) {
        self.stacks.frames.delay = std::time::Duration::from_nanos(nanos);
    }

    /// Takes the next record in order of time.
    pub fn add(&mut self, metadata: &Metadata, record: Record<'_>) {
        match record {
            Record::Sample(sample) => self.sample(metadata, sample),
            Record::Mmap(ref mmap) if mmap.mode == Mode::User => {
                let (pid, path) = (mmap.pid, lossy(mmap.path));
                let had_executable = self.stacks.processes.image_mut(pid).executable.is_some();
                self.stacks.add(metadata, record);
                let image = self.stacks.processes.image_mut(pid);
                if !had_executable && image.executable.is_some() {
                    let name = file_name(&path).to_owned();
                    image.program = Some(Rc::new(Program { name, ..Program::default() }));
                }
                self.find_command_line(pid);
            }
            Record::Exec { task, name } => {
                self.stacks.add(metadata, record);
                // The thread's name stands in for the moment until the executable is mapped.
                let program = Program { name: lossy(name).into_owned(), ..Program::default() };
                self.stacks.processes.image_mut(task.pid).program = Some(Rc::new(program));
            }
            Record::Exit(task) => {
                self.stacks.add(metadata, record);
                self.ended.push_back(task);
                if self.ended.len() > ENDED_THREADS_KEPT {
                    self.ended.pop_front().and_then(|oldest| self.last_seen.remove(&oldest));
                }
            }
            _ => self.stacks.add(metadata, record),
        }
    }

    /// Looks for a command line that is not known yet. The process may have gone on to another
    /// program by now, or may still be in the middle of its exec.
    fn find_command_line(&mut self, pid: Pid) {
        let running = self.stacks.frames.sources.running.as_ref();
        let image = self.stacks.processes.image_mut(pid);
        if let Some(known) = image.program.as_mut().filter(|it| it.command.is_empty())
            && let Some(current) = running.and_then(|it| it.command_line(pid))
            && current.name == known.name
        {
            *known = Rc::new(current);
        }
    }

    fn walk(&mut self, metadata: &Metadata, sample: &Sample<'_>) -> Ending {
        match self.stacks.walk_sample(metadata, sample) {
            Walked::Done(ending) => ending,
            Walked::Deferred(_) => Ending::Whole,
        }
    }

    /// The copy of a stack with up to `further` bytes that the thread has beyond it now. Outer frames
    /// change seldom, and they are believed only if the outer end of the copy is still there.
    ///
    /// The read also brings in a page that was never touched, at which the kernel's copies would end.
    fn longer_copy(&self, task: Task, copy: &StackCopy<'_>, further: usize) -> Option<Vec<u8>> {
        let bottom = copy.unwind_registers(Machine::HOST).0[Register::SP];
        let (inner, overlap) = copy.stack.split_at(copy.stack.len().saturating_sub(OVERLAP_BYTES));
        let running = self.stacks.frames.sources.running.as_ref()?;
        let now =
            running.memory(task, bottom.checked_add(inner.len() as u64)?, overlap.len() + further);
        (!overlap.is_empty() && now.len() > overlap.len() && now.starts_with(overlap))
            .then(|| [inner, &now].concat())
    }

    /// Walks a sample, and goes on in the thread's memory where its copy of the stack ends.
    fn walk_further(&mut self, metadata: &Metadata, task: Task, sample: &Sample<'_>) -> Ending {
        let first_ending = self.walk(metadata, sample);
        let (mut ending, mut inner) = (first_ending, None);
        for further in FURTHER_BYTES {
            let is_cut = matches!(ending, Ending::CopyTooSmall | Ending::UntouchedPage);
            let Some(copy) = sample.stack_copy.filter(|_| is_cut) else { break };
            let Some(stack) = self.longer_copy(task, &copy, further) else { break };
            let stack_copy = Some(StackCopy { stack: &stack, is_full: true, ..copy });
            inner.get_or_insert_with(|| self.stacks.stack.clone());
            ending = self.walk(metadata, &Sample { stack_copy, ..*sample });
        }
        // A snapshot is of a thread that stands still, and a small sample has no inner frames to go by.
        let is_from_ring = sample.ip.or(sample.address).and(sample.callchain).is_some();
        if let Some((inner, time)) = inner.zip(sample.time).filter(|_| is_from_ring)
            && !self.last_seen.entry(task).or_default().outer.are_steady(
                &inner,
                &self.stacks.stack,
                time,
                self.stacks.frames.delay,
            )
        {
            self.stacks.stack = inner;
            return first_ending;
        }
        ending
    }

    /// A number that the faults of one thread share if they come from the same instruction, at the same
    /// depth and from the same nearest callers. Most such faults have the same stack.
    pub fn site_of(&self, fault: &PageFault<'_>) -> u64 {
        const NEAR_WORDS: usize = super::FAULT_STACK_BYTES as usize / 8;
        let Some(copy) = fault.sample.stack_copy else { return 0 };
        let registers = copy.unwind_registers(Machine::HOST).0;
        let space = self.stacks.processes.space(fault.task.pid);
        let words =
            copy.stack.as_chunks().0.iter().take(NEAR_WORDS).copied().map(u64::from_le_bytes);
        let link = (Machine::HOST == Machine::Aarch64).then(|| registers[Register::LINK]);
        let callers = link
            .into_iter()
            .chain(words)
            .filter(|&word| word > 0 && space.is_some_and(|it| it.get(word).is_some()));
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        (fault.task.tid, registers[Register::SP], registers[Register::IP]).hash(&mut hasher);
        callers.for_each(|address| address.hash(&mut hasher));
        hasher.finish()
    }

    /// The place of a fault. Each comes once in a batch, with its index plus 1 as its period. A small
    /// sample has a whole stack only if its thread is still in the same call.
    pub fn place_of(
        &mut self,
        metadata: &Metadata,
        fault: &PageFault<'_>,
        wanted: Wanted,
    ) -> Option<PlaceId> {
        let (task, time) = (fault.task, fault.sample.time.unwrap_or(0));
        let ending = self.walk_further(metadata, task, &fault.sample);
        if fault.trigger == Trigger::SomeFaults {
            self.stacks.note_sample(task, time);
            self.stacks.counts.add(ending);
        }
        if wanted == Wanted::WholeStack && ending != Ending::Whole {
            return None;
        }
        let key = (self.stacks.origin_key_with_program(task, running()), self.stacks.stack.clone());
        if let Some(&known) = self.places.get(&key) {
            return Some(known);
        }
        let (place, (who, stack)) = (PlaceId::from_index(self.places.len()), key.clone());
        self.places.insert(key, place);
        self.observe(
            metadata,
            task.pid,
            Observation { who, stack, time, is_counted: true },
            place.index() as u64 + 1,
        );
        Some(place)
    }

    fn sample(&mut self, metadata: &Metadata, sample: Sample<'_>) {
        let (task, time) = (sample.task.unwrap_or(Task::UNKNOWN), sample.time.unwrap_or(0));
        self.stacks.note_sample(task, time);
        let ending = self.walk_further(metadata, task, &sample);
        self.stacks.counts.add(ending);
        let nanos = sample.period.unwrap_or(0);
        let seen = self.last_seen.entry(task).or_default();
        seen.spans[usize::from(sample.event != running())] = self.spans;
        let place = if sample.event == running() {
            self.cpu_nanos += nanos;
            &mut seen.running
        } else {
            &mut seen.blocked
        };
        place.clone_from(&self.stacks.stack);
        let mut who = self.stacks.origin_key_with_program(task, sample.event);
        who.spans = self.spans;
        let observation = Observation { who, stack: place.clone(), time, is_counted: true };
        self.observe(metadata, task.pid, observation, nanos);
    }

    fn observe(&mut self, metadata: &Metadata, pid: Pid, seen: Observation, nanos: u64) {
        if seen.stack.iter().any(|&frame| self.stacks.frames.unsettled(frame).is_some()) {
            self.held.add(&mut self.stacks, metadata, pid, seen, nanos);
        } else {
            self.stacks.observe(metadata, &seen, (1, nanos), Stage::Final);
        }
    }

    /// Adds `nanos` of `event` to a thread that is where it was last seen.
    pub fn continue_thread(
        &mut self,
        metadata: &Metadata,
        task: Task,
        event: EventId,
        time: u64,
        nanos: u64,
    ) {
        // A thread waits for a CPU where it last ran, or where it woke if it has hardly run.
        let (stack, spans) = self.last_seen.get(&task).map_or_else(Default::default, |seen| {
            let is_blocked = event == blocked() || seen.running.is_empty();
            let stack = if is_blocked { &seen.blocked } else { &seen.running };
            (stack.clone(), seen.spans[usize::from(is_blocked)])
        });
        let mut who = self.stacks.origin_key_with_program(task, event);
        who.spans = spans;
        self.observe(
            metadata,
            task.pid,
            Observation { who, stack, time, is_counted: false },
            nanos,
        );
    }

    fn end_jits(&mut self, has_ended: impl Fn(&SymbolSources, Pid) -> bool) {
        let frames = &mut self.stacks.frames;
        let ended: Vec<Pid> =
            frames.jit_of.keys().copied().filter(|&it| has_ended(&frames.sources, it)).collect();
        ended.into_iter().for_each(|pid| frames.end_jit(pid));
    }

    /// Takes the samples that are ready at the time `now`, if there are any.
    pub fn take_batch(&mut self, metadata: &Metadata, now: u64) -> Option<Batch> {
        if now >= self.next_end_check {
            self.next_end_check = now + END_CHECK_NANOS;
            self.end_jits(|sources, pid| {
                sources.running.as_ref().is_some_and(|it| !it.is_running(pid))
            });
        }
        self.held.release(&mut self.stacks, metadata, now);
        let frames = &mut self.stacks.frames;
        self.ended_jits.extend(frames.ended_jits.drain(..).map(|it| (now + NAMES_KEPT_NANOS, it)));
        while let Some((_, object)) = self.ended_jits.pop_front_if(|(due, _)| *due <= now) {
            frames.jits.get_mut(object).into_iter().for_each(|jit| jit.forget());
        }
        let batch = self.stacks.take_batch();
        if self.stacks.origins.len() > MOST_ORIGINS && batch.is_some() {
            self.stacks.origins.clear();
        }
        batch
    }

    /// Reads the JIT compilers' files for the last time. The next batch has all samples.
    pub fn stop_holding(&mut self) {
        self.end_jits(|_, _| true);
        self.held.give_up();
    }

    /// What there is to say at the end of the recording `name`.
    pub fn summary(self, name: &str) -> Summary {
        self.stacks.summary(name)
    }
}
