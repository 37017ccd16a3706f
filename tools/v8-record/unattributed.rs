//! The CPU time that V8 does not sample, and what is known of its causes.

use std::collections::BTreeMap;

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::Result;
use profpipe_process::{Cause, CpuAccount, TaskId};

use crate::clocks::Dial;

/// The name of the thread that takes V8's samples.
const SAMPLER_THREAD: &[u8] = b"v8:ProfEvntProc";
/// The surest comes first.
const CAUSES: [Cause; 4] =
    [Cause::Startup, Cause::Recorder, Cause::NativeThreads, Cause::OtherPrograms];

/// CPU time that was seen to be used, and the time since the start at which it was.
#[derive(Clone, Copy)]
pub struct Use {
    pub time: i64,
    pub nanos: i64,
}

#[derive(Default)]
pub struct Evidence(Vec<(Cause, Use)>);

impl Evidence {
    pub fn add(&mut self, cause: Cause, used: Use) {
        self.0.extend(Some((cause, used)).filter(|_| used.nanos > 0));
    }

    fn of(&self, cause: Option<Cause>) -> Vec<Use> {
        self.0.iter().filter(|it| Some(it.0) == cause).map(|it| it.1).collect()
    }

    /// Writes the rows that bring the `sampled` nanoseconds in `column` up to the `measured` ones.
    pub fn settle(
        &self,
        import: &mut Import,
        column: usize,
        measured: u64,
        sampled: u64,
    ) -> Result<()> {
        let total = |uses: &[Use]| uses.iter().map(|it| it.nanos).sum::<i64>();
        let evidence = CAUSES.map(|cause| (cause, total(&self.of(Some(cause))).cast_unsigned()));
        let (timeline, header) = (import.timeline(), &import.profile.header);
        let (mut tree, duration) =
            (CallTree::with_timeline(header.sample_types.len(), timeline), header.duration_nanos);
        for row in CpuAccount::default().settle(measured, sampled, &evidence) {
            let mut frames = row.stack(&mut import.profile).into_iter().rev();
            let node =
                frames.try_fold(CallId::default(), |node, frame| tree.callee(node, frame))?;
            // Where nothing tells when the time was used, it is spread evenly.
            let mut uses = self.of(row.cause);
            if uses.is_empty() {
                let parts = timeline.into_iter().flat_map(|it| it.split(0..duration));
                uses = parts.map(|(end, nanos)| Use { time: end - 1, nanos }).collect();
                uses.extend(uses.is_empty().then_some(Use { time: 0, nanos: 1 }));
            }
            let (all, mut counted) = (i128::from(total(&uses)).max(1), 0);
            let part = |nanos: i64| (i128::from(row.nanos) * i128::from(nanos) / all) as i64;
            for Use { time, nanos } in uses {
                tree.add_at(
                    node,
                    column,
                    part(counted + nanos) - part(counted),
                    time.clamp(0, duration),
                )?;
                counted += nanos;
            }
        }
        tree.write(import, Vec::new())
    }
}

struct SeenThread {
    dial: Dial,
    running: i64,
    uses: Vec<Use>,
    cause: Cause,
}

/// What all threads of one process use.
#[derive(Default)]
pub struct ThreadList {
    living: BTreeMap<TaskId, SeenThread>,
    ended: Vec<(TaskId, Cause, Vec<Use>)>,
}

impl ThreadList {
    /// `time` counts from the start of the recording.
    pub fn look(&mut self, process: TaskId, time: i64) {
        for id in process.threads() {
            let new = || SeenThread {
                dial: Dial::of(id),
                running: 0,
                uses: Vec::new(),
                cause: Cause::NativeThreads,
            };
            let thread = self.living.entry(id).or_insert_with(new);
            // A thread names itself when it has begun to run.
            if thread.running == 0 && id.name().is_some_and(|name| name == SAMPLER_THREAD) {
                thread.cause = Cause::Recorder;
            }
        }
        self.living.retain(|&id, thread| {
            let Some(reading) = thread.dial.read() else {
                self.ended.push((id, thread.cause, std::mem::take(&mut thread.uses)));
                return false;
            };
            let nanos = reading.running - std::mem::replace(&mut thread.running, reading.running);
            thread.uses.extend((nanos > 0).then_some(Use { time, nanos }));
            true
        });
    }

    /// Forgets what was used before the recording.
    pub fn begin_now(&mut self, process: TaskId) {
        self.look(process, 0);
        self.living.values_mut().for_each(|thread| thread.uses.clear());
    }

    /// Adds all but the `sampled` threads. `watcher` is a thread of ours.
    pub fn tell(self, sampled: &[TaskId], watcher: Option<TaskId>, evidence: &mut Evidence) {
        let living = self.living.into_iter().map(|(id, thread)| (id, thread.cause, thread.uses));
        for (id, cause, uses) in living.chain(self.ended).filter(|(id, ..)| !sampled.contains(id)) {
            let cause = if Some(id) == watcher { Cause::Recorder } else { cause };
            uses.into_iter().for_each(|used| evidence.add(cause, used));
        }
    }
}
