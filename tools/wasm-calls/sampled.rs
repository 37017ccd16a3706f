//! The CPU time of a module that counts its calls, from samples of its stack.

use foldhash::HashMap;
use profpipe_stream::{Id, IdMap};
use profpipe_wasm::sampling::{CodeMap, CodeOffset, Ring};
use profpipe_wasm::{Compiled, FuncIndex, OpenSpans};

use crate::tree::{Key, NodeId, Tree};

pub struct Samples {
    pub ring: &'static Ring,
    code: CodeMap,
    /// The recorded function that each function of the rewritten module is, or is a copy of.
    originals: IdMap<FuncIndex, FuncIndex>,
    /// The nanoseconds of each stack, which is root first. It begins with `None` if it was cut.
    nanos: HashMap<(Vec<Option<FuncIndex>>, OpenSpans), u64>,
}

impl Samples {
    pub fn new(compiled: &Compiled, originals: IdMap<FuncIndex, FuncIndex>) -> Self {
        Self {
            ring: Ring::new(),
            code: CodeMap::new(compiled),
            originals,
            nanos: HashMap::default(),
        }
    }

    pub fn drain(&mut self) {
        let mut frames = Vec::new();
        while let Some(record) = self.ring.pop(&mut frames) {
            let recorded = |&frame: &CodeOffset| match frame {
                CodeOffset::TRUNCATED => Some(None),
                _ => self.originals.get(self.code.function_at(frame)?.1).copied().map(Some),
            };
            let stack = frames.iter().rev().filter_map(recorded).collect();
            *self.nanos.entry((stack, record.spans)).or_default() += u64::from(record.cpu_nanos);
        }
    }

    /// Gives each node its time. Time outside all recorded functions goes to the root.
    pub fn add_to(mut self, tree: &mut Tree) {
        self.ring.close();
        self.drain();
        for ((stack, spans), nanos) in self.nanos {
            tree.spans = spans;
            let node = stack.into_iter().fold(NodeId::default(), |caller, function| {
                function.map_or(Tree::unknown_callers(), |it| {
                    tree.child(caller, Key(it.index() as u32))
                })
            });
            tree.nodes[node.index()].self_nanos += nanos;
        }
    }
}
