//! The dominator tree as stacks of classes.
//!
//! A stack names each dominating class once, and then the object's own. A class is thus on the
//! stack of all that its members retain, and a chain of a million links makes a stack of one.

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_heapsnap::{Class, Classes, NodeKind, Retention, Snapshot};
use profpipe_io::Result;
use profpipe_stream::{Header, Id, IdMap, LocationId, ValueType};

const OBJECTS: usize = 0;
const SPACE: usize = 1;
/// V8 groups its roots in two levels, as in `(GC roots)` and then `(Handle scope)`.
const ROOT_GROUP_LEVELS: usize = 2;

pub fn write(snapshot: &Snapshot, classes: &Classes, import: &mut Import) -> Result<()> {
    let columns =
        [ValueType::new("inuse_objects", "count"), ValueType::new("inuse_space", "bytes")];
    import
        .begin(Header { default_sample_type: "inuse_space".to_owned(), ..Header::new(columns) })?;
    let dominators = Retention::new(snapshot).dominators(snapshot);
    let (mut tree, mut frames) = (CallTree::new(2), IdMap::<Class, LocationId>::default());
    // Where the subtree of each class on the current stack ends.
    let mut class_ends = vec![0; classes.all().len()];
    let mut open: Vec<(usize, CallId)> = Vec::new();
    for (node, subtree) in dominators.preorder() {
        while open.pop_if(|(end, _)| *end <= subtree.start).is_some() {}
        let holders = open.last().map(|&(_, call)| call).unwrap_or_default();
        let (class, size) = (classes.of(node), dominators.size(subtree.start..subtree.start + 1));
        if size == 0 {
            // A node with no size is in no class, but a group of roots is worth a frame.
            let name = snapshot.name(node);
            if snapshot.kind(node) == NodeKind::Synthetic
                && name.starts_with('(')
                && open.len() < ROOT_GROUP_LEVELS
            {
                open.push((subtree.end, tree.callee(holders, import.profile.frame(name, "", 0))?));
            }
            continue;
        }
        let frame = frames.memo(class, || import.profile.frame(classes.name(class), "", 0));
        let is_leaf_already = tree.call(holders).is_some_and(|(_, leaf)| leaf == frame);
        let call = if is_leaf_already { holders } else { tree.callee(holders, frame)? };
        tree.add(call, OBJECTS, 1)?;
        tree.add(call, SPACE, size.cast_signed())?;
        if class_ends[class.index()] <= subtree.start {
            class_ends[class.index()] = subtree.end;
            open.push((subtree.end, call));
        }
    }
    tree.write(import, Vec::new())
}
