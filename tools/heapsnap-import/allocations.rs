//! Live objects by the stacks that allocated them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use profpipe_convert::{CallId, CallTree, Import};
use profpipe_heapsnap::{Class, Classes, Snapshot};
use profpipe_io::{Error, Result, plural};
use profpipe_stream::units::Scale;
use profpipe_stream::{Header, Label, Sample, ValueType, keys};
use profpipe_v8::script_frame;

pub fn write(snapshot: &Snapshot, classes: &Classes, import: &mut Import) -> Result<()> {
    let (functions, nodes) = (&snapshot.traces.functions, &snapshot.traces.nodes);
    if nodes.is_empty() {
        return Err(Error::new("it has no allocation stacks")
            .remedy("record it with node --track-heap-objects, or DevTools' allocation timeline"));
    }
    let columns = [
        ("alloc_objects", "count"),
        ("alloc_space", "bytes"),
        ("inuse_objects", "count"),
        ("inuse_space", "bytes"),
    ];
    let columns = columns.map(|(name, unit)| ValueType::new(name, unit));
    import
        .begin(Header { default_sample_type: "inuse_space".to_owned(), ..Header::new(columns) })?;

    let mut tree = CallTree::new(4);
    let calls = tree.graft(
        nodes.len(),
        |row| nodes[row].parent,
        |row| {
            let function =
                functions.get(nodes[row].function).filter(|function| function.name != "(root)")?;
            Some(script_frame(
                &mut import.profile,
                &function.name,
                &function.url,
                function.line,
                function.column,
            ))
        },
    )?;
    for (node, &call) in nodes.iter().zip(&calls) {
        tree.add(call, 0, node.count)?;
        tree.add(call, 1, node.size)?;
    }

    let by_id: HashMap<i64, CallId> = nodes.iter().map(|node| node.id).zip(calls).collect();
    let mut live: BTreeMap<(CallId, Class), (i64, i64)> = BTreeMap::new();
    let (mut untracked, mut untracked_size) = (0, 0);
    for node in snapshot.nodes().filter(|&node| snapshot.size(node) > 0) {
        let Some(id) = snapshot.trace_id(node) else {
            untracked += 1;
            untracked_size += snapshot.size(node);
            continue;
        };
        let missing = || {
            Error::new(format!(
                "`nodes` gives @{} the trace_node_id {id}, which `trace_tree` lacks",
                snapshot.id(node)
            ))
        };
        let class = classes.wasm_type(snapshot, node).unwrap_or(classes.of(node));
        let (count, size) =
            live.entry((*by_id.get(&id.into()).ok_or_else(missing)?, class)).or_default();
        *count += 1;
        *size += snapshot.size(node).cast_signed();
    }
    tree.check_size(live.keys().map(|&(call, _)| call))?;
    import.count_cut_stacks(tree.cut_share_at_any_limit(&import.profile, |it| tree.values(it)[1]));
    tree.write(import, Vec::new())?;
    let mut sample = Sample::default();
    for ((call, class), (count, size)) in live {
        tree.stack(call, &mut sample.stack);
        sample.values = vec![0, 0, count, size];
        sample.labels = vec![Label::text(keys::TYPE, import.profile.string(classes.name(class)))];
        import.sample(&sample)?;
    }
    if untracked > 0 {
        let (objects, size) =
            (plural(untracked, "object"), Scale::auto("bytes").format(untracked_size));
        let comment = format!("left out {objects} of {size} with no recorded stack");
        import.profile.header.comments.push(comment);
    }
    Ok(())
}
