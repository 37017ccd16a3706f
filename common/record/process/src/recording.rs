//! One recording, from the start of its program to its end. The duties of every recorder are here.
//!
//! The recorder's own thread runs [`Recording::wait`], which calls it back to take samples and to
//! write them. A write blocks for as long as the reader stalls, so that thread decides nothing. A
//! second one, the supervisor, ends the recording at the first of these:
//!
//! | what happens | the outcome | the program |
//! |---|---|---|
//! | the program ends | its own | its helpers get a moment to end too |
//! | `--duration` runs out | stopped | gets SIGTERM, and SIGKILL two seconds later |
//! | Ctrl-C | interrupted | the same, after two seconds in which it may end by itself |
//! | the reader goes away, or the recorder fails | an error | gets SIGTERM, and SIGKILL two seconds later |
//!
//! A process that we have attached to is never stopped. A whole recorder looks like this:
//!
//! ```text
//! let recording = Recording::launch(&mut command, LaunchOptions::lasting(args.duration))?;
//! let ending = recording.run(|now| write_new_samples(now).map(|()| NextTick::Soon(None)))?;
//! ending.close(&mut profile.header);
//! ```

use std::io;
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result, interrupt, thread, warn_incomplete};
use profpipe_stream::{Header, Measured, Outcome};

use crate::attached::Attached;
use crate::family::Family;
use crate::reader::ReaderWatch;
use crate::{CpuTime, Leftovers, Patience, ProcessGroup, TaskId, Usage, child, nanos};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After counting the time of running processes, the supervisor waits this many times as long.
const PAUSE_PER_COUNT: u32 = 200;
const PROCESS_LIMIT_REMEDY: &str =
    "raise the limit on processes: ulimit -u, or the container's pids.max";

/// How a program is started and ended. The defaults are those of a recorder.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "their types describe them")]
pub struct LaunchOptions {
    pub duration: Option<Duration>,
    pub group: ProcessGroup,
    pub leftovers: Leftovers,
    pub stop: StopTime,
}

/// When a program is stopped, if it outlasts its recording.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StopTime {
    /// At once.
    #[default]
    AtTheEnd,
    /// When the recorder says so or drops the recording, since the program holds samples that must
    /// be fetched first. Until then the recorder must write nothing, or a reader could delay it.
    WhenAsked,
}

/// When the recorder wants to be called back.
#[derive(Clone, Copy)]
pub enum NextTick {
    /// After this long.
    After(Duration),
    /// Soon enough that a live report moves, and no later than the next multiple of this interval.
    Soon(Option<Duration>),
    /// No more, since it has found that there is nothing left to record.
    Finished,
}

/// How a recording has ended.
pub struct Ending {
    /// A process that is not our child ends as [`Outcome::Stopped`], since its status is not known.
    pub outcome: Outcome,
    /// When the recording began, since 1970.
    pub began: Duration,
    /// How long it lasted.
    pub elapsed: Duration,
    /// What the program and all its descendants have used in that time, if they are processes.
    pub cpu: CpuTime,
    /// Of a program that we started, and that ended by itself.
    pub usage: Option<Usage>,
    /// The processes that such a program has left running.
    pub left_running: Vec<TaskId>,
}

/// What is recorded.
enum Subject {
    Launched(Family),
    /// Processes that were running already.
    Attached(Vec<TaskId>, Mutex<Attached>),
    /// A thread of ours, with what halts it.
    Thread(Box<dyn Fn() + Send + Sync>),
    /// Something that only the recorder can see, such as a page in a browser.
    Remote,
}

/// The outcome of a subject that has ended, for the supervisor.
type Exit = Result<(Outcome, Option<Usage>)>;

/// What the recorder's thread and the supervisor share.
struct Watched {
    subject: Subject,
    options: LaunchOptions,
    began: Duration,
    started: Instant,
    /// The most that the subject is known to have used. The time of a process that is not our child
    /// is gone when it has ended, and any process's is out of sight while its parent collects it.
    cpu: Mutex<CpuTime>,
    /// It is complete when the subject has been stopped, or needs no stopping.
    stopped: Once,
}

/// A recording that is under way. Dropping it stops its program, and waits for that.
pub struct Recording {
    watched: Arc<Watched>,
    exits: Sender<Exit>,
    ending: Receiver<Result<Ending>>,
}

impl LaunchOptions {
    /// The defaults, with `--duration`.
    pub fn lasting(duration: Option<Duration>) -> Self {
        Self { duration, ..Self::default() }
    }
}

impl NextTick {
    /// For a recorder that has nothing to do until the end.
    pub const NEVER: Self = Self::After(Duration::MAX);
}

impl Ending {
    /// Whether the recording ended before its program did.
    pub fn is_cut_short(&self) -> bool {
        matches!(self.outcome, Outcome::Stopped | Outcome::Interrupted)
    }

    /// Notes the time, the outcome, the kernel's figures and any processes that were left in `header`.
    pub fn close(&self, header: &mut Header) {
        header.time_nanos = nanos(self.began);
        header.duration_nanos = nanos(self.elapsed);
        header.outcome = Some(self.outcome.clone());
        header.measured = Measured {
            cpu: Some(nanos(self.cpu.total()).cast_unsigned()).filter(|&time| time > 0),
            peak_resident: self.usage.and_then(|usage| usage.peak_resident_bytes),
            ..header.measured
        };
        if !self.left_running.is_empty() {
            let reason = "the program left processes running, which are recorded no further; run a server in the foreground";
            warn_incomplete(header, reason);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that waits for its argument. So a program is started only when all the threads
/// that watch it exist, and starting them takes none of its time.
fn on_standby<T: Send + 'static>(work: impl FnOnce(T) + Send + 'static) -> Result<Sender<T>> {
    let (sender, argument) = channel();
    thread::spawn(move || argument.recv().map(work))?;
    Ok(sender)
}

impl Recording {
    fn start(
        options: LaunchOptions,
        start_subject: impl FnOnce(Sender<Exit>) -> Result<Subject>,
    ) -> Result<Self> {
        interrupt::end_recording_on_first();
        let ((exits, exit), (report, ending)) = (channel(), channel());
        let reader = ReaderWatch::take();
        let supervisor = on_standby(move |watched: Arc<Watched>| {
            let ended = watched.supervise(&exit, reader);
            let must_stop = ended.as_ref().map_or(true, Ending::is_cut_short);
            if report.send(ended).is_ok() && must_stop && options.stop == StopTime::AtTheEnd {
                watched.stop(Patience::AfterCtrlC);
            }
        })?;
        let (began, started) =
            (std::time::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let subject = start_subject(exits.clone())?;
        let (cpu, stopped) = (Mutex::default(), Once::new());
        let watched = Arc::new(Watched { subject, options, began, started, cpu, stopped });
        let _ = supervisor.send(Arc::clone(&watched));
        Ok(Self { watched, exits, ending })
    }

    /// Starts `command` as a child of this thread. Until the recording is dropped, it collects all
    /// the children of this process.
    pub fn launch(command: &mut Command, options: LaunchOptions) -> Result<Self> {
        Self::start(options, |exits| {
            let waiter = on_standby(move |(program, started)| {
                let exit = child::wait_for(program, started).map_err(Error::from);
                let _ = exits.send(exit.map(|(outcome, usage)| (outcome, Some(usage))));
            })?;
            let family = Family::start(command, options.group).map_err(|error| {
                let error = match error.kind() {
                    io::ErrorKind::WouldBlock => Error::from(error).remedy(PROCESS_LIMIT_REMEDY),
                    _ => Error::of_launch(error),
                };
                error.in_file(command.get_program().display())
            })?;
            let _ = waiter.send((family.program, family.started));
            Ok(Subject::Launched(family))
        })
    }

    /// Follows processes that are running until the last has ended, and leaves them running.
    pub fn attach(processes: &[TaskId], duration: Option<Duration>) -> Result<Self> {
        let subject = Subject::Attached(processes.to_vec(), Mutex::new(Attached::new(processes)));
        Self::start(LaunchOptions::lasting(duration), |_| Ok(subject))
    }

    /// Follows something whose end the recorder learns of, and tells by [`NextTick::Finished`].
    pub fn remote(duration: Option<Duration>) -> Result<Self> {
        Self::start(LaunchOptions::lasting(duration), |_| Ok(Subject::Remote))
    }

    /// Runs `program` on a new thread of this process. `halt` keeps that from going on.
    pub fn of_thread(
        duration: Option<Duration>,
        stack_bytes: usize,
        program: impl FnOnce() -> Result<Outcome> + Send + 'static,
        halt: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start(LaunchOptions::lasting(duration), |exits| {
            let run = move || exits.send(program().map(|outcome| (outcome, None))).is_ok();
            std::thread::Builder::new().stack_size(stack_bytes).spawn(run).map_err(|error| {
                Error::new(format!(
                    "the program's thread cannot be started: {}",
                    Error::from(error)
                ))
                .remedy(PROCESS_LIMIT_REMEDY)
            })?;
            Ok(Subject::Thread(Box::new(halt)))
        })
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.watched.started.elapsed()
    }

    /// The program and its descendants.
    pub fn processes(&self) -> Vec<TaskId> {
        match &self.watched.subject {
            Subject::Launched(family) => family.members(),
            Subject::Attached(_, all) => lock(all).processes(),
            Subject::Thread(_) | Subject::Remote => Vec::new(),
        }
    }

    /// Those of [`processes`](Self::processes) that were running before the recording.
    pub fn attached_processes(&self) -> Vec<TaskId> {
        if matches!(self.watched.subject, Subject::Attached(..)) {
            self.processes()
        } else {
            Vec::new()
        }
    }

    /// What the program and all its descendants have used so far, by the kernel's account.
    pub fn cpu_time(&self) -> CpuTime {
        self.watched.cpu_time()
    }

    /// Calls `tick` with the time since the start, as often as it asks, until the recording ends.
    /// The program may still be in the middle of being stopped then.
    pub fn wait(&self, mut tick: impl FnMut(Duration) -> Result<NextTick>) -> Result<Ending> {
        let mut ending = loop {
            let pause = match tick(self.elapsed())? {
                NextTick::After(pause) => pause,
                NextTick::Soon(interval) => {
                    let length = interval.unwrap_or(Duration::MAX);
                    let passed = self.elapsed().as_nanos() % length.as_nanos().max(1);
                    POLL_INTERVAL.min(length - Duration::from_nanos(passed as u64))
                }
                NextTick::Finished => {
                    self.dismiss_supervisor();
                    Duration::MAX
                }
            };
            match self.ending.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => {}
                ending => break ending.map_err(Error::new)??,
            }
        };
        // Ctrl-C reaches the program too, and may have ended it before the supervisor heard of it.
        if interrupt::happened() {
            (ending.outcome, ending.left_running) = (Outcome::Interrupted, Vec::new());
        }
        if !ending.is_cut_short() {
            self.watched.stopped.call_once(|| {});
        }
        Ok(ending)
    }

    /// As [`wait`](Self::wait), and also waits until the program has been stopped.
    pub fn run(self, tick: impl FnMut(Duration) -> Result<NextTick>) -> Result<Ending> {
        self.wait(tick)
    }

    /// Stops a program that is still running, and waits for that.
    pub fn stop(self, patience: Patience) {
        self.watched.stop(patience);
    }

    fn dismiss_supervisor(&self) {
        let _ = self.exits.send(Ok((Outcome::Stopped, None)));
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.dismiss_supervisor();
        self.watched.stop(Patience::AfterCtrlC);
    }
}

impl Watched {
    /// The one wait loop.
    fn supervise(&self, exit: &Receiver<Exit>, reader: ReaderWatch) -> Result<Ending> {
        let limit = self.options.duration.unwrap_or(Duration::MAX);
        let mut next_count = Instant::now();
        let (outcome, mut usage) = loop {
            let time_left = limit.saturating_sub(self.started.elapsed());
            if let Ok(exit) = exit.recv_timeout(POLL_INTERVAL.min(time_left)) {
                break exit?;
            }
            if let Subject::Attached(processes, _) = &self.subject {
                if processes.iter().all(|process| !process.is_running()) {
                    break (Outcome::Stopped, None);
                }
                let now = Instant::now();
                if now >= next_count {
                    self.cpu_time();
                    next_count = now + now.elapsed() * PAUSE_PER_COUNT;
                }
            }
            if interrupt::happened() {
                break (Outcome::Interrupted, None);
            } else if reader.has_gone() {
                return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
            } else if self.started.elapsed() >= limit {
                break (Outcome::Stopped, None);
            }
        };
        let mut left_running = Vec::new();
        if let (Subject::Launched(family), Some(usage)) = (&self.subject, &mut usage) {
            left_running = family.settle(self.options.leftovers, usage);
        }
        let (began, elapsed, cpu) = (self.began, self.started.elapsed(), self.cpu_time());
        Ok(Ending { outcome, began, elapsed, cpu, usage, left_running })
    }

    fn cpu_time(&self) -> CpuTime {
        let now = match &self.subject {
            Subject::Launched(family) => family.cpu_time(),
            Subject::Attached(_, all) => lock(all).cpu_time(),
            Subject::Thread(_) | Subject::Remote => CpuTime::default(),
        };
        let mut most = lock(&self.cpu);
        *most = std::cmp::max_by_key(*most, now, |time| time.total());
        *most
    }

    /// A second caller waits until the first is done.
    fn stop(&self, patience: Patience) {
        self.stopped.call_once(|| match &self.subject {
            Subject::Launched(family) => family.stop(patience),
            Subject::Thread(halt) => halt(),
            Subject::Attached(..) | Subject::Remote => {}
        });
    }
}
