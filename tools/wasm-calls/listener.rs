//! Builds the call tree from events. Its keys are locations, since it has frames of several modules
//! and of JavaScript.

use std::time::Duration;

use foldhash::HashMap;
use profpipe_io::Result;
use profpipe_stream::Pattern;
use profpipe_stream::{Id, IdMap, LocationId, Profile};
use profpipe_wasm::events::{Event, Listener, Seen, StackId, ThreadId};
use profpipe_wasm::{FuncIndex, Guest, ModuleId};

use crate::counting::Counted;
use crate::report::Measure;
use crate::tree::{Key, NodeId, Tree};
use crate::{choose, levels};

/// A call that is under way, or the place from which other code has called into a module.
struct Open {
    level: u32,
    node: NodeId,
    /// `None` for such a place.
    start: Option<u64>,
    callee_nanos: u64,
}

#[derive(Default)]
struct Thread {
    open: Vec<Open>,
    /// The time of its last event.
    now: u64,
}

pub struct CallListener<'a> {
    profile: &'a mut Profile,
    only: Option<&'a Pattern>,
    counted: Counted,
    tree: Tree,
    /// By module.
    chosen: Vec<IdMap<FuncIndex, ()>>,
    pub has_chosen_any: bool,
    threads: IdMap<ThreadId, Thread>,
    thread_count: usize,
    locations: HashMap<(ModuleId, FuncIndex), LocationId>,
    /// The nodes from the root to the caller in each stack.
    paths: IdMap<StackId, Vec<NodeId>>,
}

impl Thread {
    /// Ends the innermost of what is open, for as long as `has_ended` says so.
    fn close_while(&mut self, tree: &mut Tree, has_ended: impl Fn(&Open) -> bool) {
        while let Some(Open { node, start, callee_nanos, .. }) =
            self.open.pop_if(|open| has_ended(open))
        {
            let nanos = start.map_or(callee_nanos, |start| self.now.saturating_sub(start));
            if start.is_some() {
                tree.add_time(node, nanos, callee_nanos);
            }
            if let Some(caller) = self.open.last_mut() {
                caller.callee_nanos += nanos;
            }
        }
    }
}

fn key_of(location: LocationId) -> Key {
    Key(location.index() as u32)
}

impl<'a> CallListener<'a> {
    pub fn new(profile: &'a mut Profile, only: Option<&'a Pattern>, measure: Measure) -> Self {
        Self {
            profile,
            only,
            counted: measure.counted(),
            tree: measure.new_tree(),
            chosen: Vec::new(),
            has_chosen_any: false,
            threads: IdMap::default(),
            thread_count: 0,
            locations: HashMap::default(),
            paths: IdMap::default(),
        }
    }

    /// The path of a stack's callers, of which only recorded functions and scripts count.
    fn add_path(&mut self, seen: &Seen, stack: StackId) {
        let mut path = vec![NodeId::default()];
        for frame in seen.stacks[stack.index()].iter().skip(1).rev() {
            let location = seen.location(self.profile, frame, |profile, module, function, _| {
                self.chosen[module.index()].get(function)?;
                Some(seen.symbols[module.index()].location(profile, function, None))
            });
            let caller = path[path.len() - 1];
            path.extend(location.map(|location| self.tree.child(caller, key_of(location))));
        }
        self.paths.insert(stack, path);
    }

    /// Ends the calls that a trap, an exit or a stop has left open.
    pub fn finish(mut self) -> Tree {
        for thread in (0..self.thread_count).map(ThreadId::from_index) {
            self.threads
                .get_or_insert_with(thread, Thread::default)
                .close_while(&mut self.tree, |_| true);
        }
        self.tree
    }
}

impl Listener for CallListener<'_> {
    fn instrument(&mut self, guest: &'static Guest) -> Result<Option<Vec<u8>>> {
        let chosen = choose(guest, self.only);
        let rewritten = chosen
            .as_ref()
            .map(|chosen| levels::instrument(guest, chosen, self.counted))
            .transpose();
        self.has_chosen_any |= chosen.is_some();
        self.chosen.push(chosen.unwrap_or_default());
        rewritten.map_err(Guest::invalid)
    }

    fn event(&mut self, seen: &Seen, thread: ThreadId, event: Event) {
        if let Event::Entered { stack: Some(stack), .. } = event
            && self.paths.get(stack).is_none()
        {
            self.add_path(seen, stack);
        }
        self.thread_count = self.thread_count.max(thread.index() + 1);
        let thread = self.threads.get_or_insert_with(thread, Thread::default);
        match event {
            Event::Entered { stack, level } => {
                let unknown = [Tree::unknown_callers()];
                let path = stack
                    .and_then(|stack| self.paths.get(stack))
                    .map_or(&unknown[..], Vec::as_slice);
                // What is open and is not on the stack has been unwound.
                thread.close_while(&mut self.tree, |open| {
                    open.level >= level || !path.contains(&open.node)
                });
                thread.open.push(Open {
                    level,
                    node: path[path.len() - 1],
                    start: None,
                    callee_nanos: 0,
                });
            }
            Event::Called { instance, function, level, nanos } => {
                thread.now = nanos;
                thread.close_while(&mut self.tree, |open| open.level >= level);
                let module = seen.instances[instance.index()];
                if self.chosen[module.index()].get(function).is_none() {
                    return;
                }
                let locate = || seen.symbols[module.index()].location(self.profile, function, None);
                let location = *self.locations.entry((module, function)).or_insert_with(locate);
                let caller = thread.open.last().map(|open| open.node).unwrap_or_default();
                let node = self.tree.child(caller, key_of(location));
                self.tree.nodes[node.index()].calls += 1;
                thread.open.push(Open { level, node, start: Some(nanos), callee_nanos: 0 });
            }
            Event::Returned { level, nanos } => {
                thread.now = nanos;
                thread.close_while(&mut self.tree, |open| open.level >= level);
            }
            Event::Executed { level, instructions } => {
                thread.close_while(&mut self.tree, |open| open.level > level);
                let node = thread.open.last().map_or(Tree::unknown_callers(), |open| open.node);
                self.tree.nodes[node.index()].instructions += instructions;
            }
            Event::Allocated { .. } | Event::Freed { .. } | Event::Restarted => {}
        }
    }

    fn tick(&mut self, _: &Seen, _: Duration) -> Result<()> {
        Ok(())
    }
}
