//! Recording where one module is not the whole program: in a component, and under Node.
//!
//! A module that runs alone keeps its counts in a second memory. That cannot work when calls pass
//! through other modules or through JavaScript, and Node 20 has no second memories. So there a
//! rewritten module only calls its host (`table`), and the host sends each call to the recorder's
//! thread as an [`Event`]. The host is wasmtime (`in_process`), or a script in Node (`node`).
//!
//! A function learns of its callers from a global, which its caller has set, and clears it. So the
//! global is 0 whenever other code runs, and a function that finds 0 asks the host for the stack:
//!
//! ```text
//! JavaScript calls prepare()   the global is 0: the host takes the stack "main, run, prepare"
//! prepare() calls parse()      the global says where prepare is, and the host is not asked
//! ```

mod in_process;
mod node;
mod pipe;
mod table;

use std::time::Duration;

use profpipe_io::{Result, warn_incomplete};
use profpipe_process::Ending;
use profpipe_stream::{Header, Id, Line, Location, LocationId, Profile, typed_id};

use crate::{FuncIndex, Growth, Guest, ModuleId, Symbols};
pub use in_process::record_component;
pub use node::record_under_node;
pub use table::{EXECUTED_EXPORT, EventTable, HostCall, INNERMOST_LEVEL};

/// A host takes no more stacks once it has this many frames, or this many hashes of stacks. Node
/// then samples the allocations of new stacks.
const MAX_FRAMES: usize = 4 << 20;
const MAX_HASHES: usize = 1 << 20;
/// The frames of all stacks beyond those limits share this context.
const UNKNOWN_CONTEXT: u32 = 1 << 30;

typed_id!(
    /// An entry of [`Seen::stacks`].
    pub StackId
);
typed_id!(
    /// An instance of a module, which has a memory of its own.
    pub InstanceId
);
typed_id!(
    /// A thread that runs modules.
    pub ThreadId
);

/// A frame as an engine gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the types of the fields say what they are")]
pub enum Frame {
    /// The offset is in the module as it runs, which is the rewritten one if there is one.
    Wasm { module: ModuleId, function: FuncIndex, offset: usize },
    /// Positions count from 1. `start` is the line and column at which the function begins.
    Script { name: String, url: String, start: (u32, u32), line: u32 },
}

/// Where something was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// Its whole stack is known.
    Stack(StackId),
    /// The host takes no more stacks, so only the number that the module gave its site is known.
    Site(u32),
}

/// A *level* is a depth of calls. It only has to be greater in a callee than in its caller.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the types of the fields say what they are")]
pub enum Event {
    /// The pointer of a garbage-collected object is 0.
    Allocated {
        instance: InstanceId,
        origin: Origin,
        pointer: u32,
        size: u64,
        /// How many such allocations it stands for. That is 1 unless they are sampled.
        weight: u32,
    },
    Freed {
        instance: InstanceId,
        pointer: u32,
    },
    /// Other code has called into a module. The stack begins with the function that it called.
    Entered {
        stack: Option<StackId>,
        level: u32,
    },
    Called {
        instance: InstanceId,
        function: FuncIndex,
        level: u32,
        nanos: u64,
    },
    Returned {
        level: u32,
        nanos: u64,
    },
    /// The call at `level` has run so many more instructions, and all deeper ones have ended.
    Executed {
        level: u32,
        instructions: u64,
    },
    /// The program starts again, and all its instances so far are gone.
    Restarted,
}

/// Whether events have times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// They have.
    Read,
    /// They have none, which is cheaper.
    Unread,
}

/// All that events refer to.
#[derive(Default)]
pub struct Seen {
    /// By [`ModuleId`].
    pub symbols: Vec<Symbols<'static>>,
    /// The module of each instance.
    pub instances: Vec<ModuleId>,
    /// Leaf first.
    pub stacks: Vec<Vec<Frame>>,
    /// The linear memory of all instances, if their modules export it and the host could tell.
    pub growth: Option<Growth>,
    /// What could not be recorded.
    gaps: Vec<String>,
}

/// A recorder that works from events.
pub trait Listener {
    /// Returns the form in which the next module should run, or `None` to leave it as it is.
    fn instrument(&mut self, guest: &'static Guest) -> Result<Option<Vec<u8>>>;

    /// Takes the next event of a thread.
    fn event(&mut self, seen: &Seen, thread: ThreadId, event: Event);

    /// This is called now and then, with the time since the start.
    fn tick(&mut self, seen: &Seen, now: Duration) -> Result<()>;
}

/// How a recording should be made, besides what the flags say.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether events have times.
    pub clock: Clock,
    /// The listener gets a tick at each multiple of this.
    pub interval: Option<Duration>,
}

/// A run that has ended.
pub struct Recorded {
    /// All that its events referred to.
    pub seen: Seen,
    /// How it ended.
    pub ending: Ending,
}

impl Recorded {
    /// Notes the time, the outcome and what is missing in `header`.
    pub fn close(&self, header: &mut Header) {
        self.seen.gaps.iter().for_each(|gap| warn_incomplete(header, gap));
        self.seen.symbols.iter().for_each(|symbols| symbols.guest.mark_cut_stacks(header));
        self.ending.close(header);
    }
}

impl Seen {
    fn add_stack(&mut self, frames: Vec<Frame>) -> StackId {
        self.stacks.push(frames);
        StackId::from_index(self.stacks.len() - 1)
    }

    fn add_gap(&mut self, gap: String) {
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    /// The location of a frame. `in_module` gives that of WebAssembly code, if it should have one.
    pub fn location(
        &self,
        profile: &mut Profile,
        frame: &Frame,
        in_module: impl FnOnce(&mut Profile, ModuleId, FuncIndex, usize) -> Option<LocationId>,
    ) -> Option<LocationId> {
        match *frame {
            Frame::Wasm { module, function, offset } => {
                // The functions that a rewrite has added are not the program's.
                let sections = &self.symbols.get(module.index())?.guest.sections;
                let is_own =
                    (sections.imports.len()..sections.function_count()).contains(&function.index());
                if is_own { in_module(profile, module, function, offset) } else { None }
            }
            Frame::Script { ref name, ref url, start: (first_line, column), line } => {
                let start =
                    profpipe_v8::script_frame(profile, name, url, first_line.into(), column.into());
                let lines = profile[start]
                    .lines
                    .iter()
                    .map(|it| Line::new(it.function, line.into()))
                    .collect();
                Some(profile.location(Location { lines, ..profile[start].clone() }))
            }
        }
    }
}
