//! V8 keeps only the innermost frames of a deep stack, and does not say when it has dropped any.

use std::ops::RangeInclusive;

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::Result;
use profpipe_stream::Label;

/// V8 walks 255 frames for a CPU sample. It then leaves some out, and adds inlined ones.
const CUT_CPU_DEPTHS: RangeInclusive<u32> = 240..=u32::MAX;
/// By default it walks 128 frames for an allocation, and may add one of its own.
const CUT_HEAP_DEPTHS: RangeInclusive<u32> = 128..=129;

/// Writes a tree of V8's samples, and has `import` tell at its end if many stacks seem to be cut.
///
/// # Errors
/// When the stacks are too many to write, or the output cannot be written.
pub fn write_tree(tree: &CallTree, import: &mut Import, labels: Vec<Label>) -> Result<()> {
    let columns = &import.profile.header.sample_types;
    let share = match columns.iter().position(|column| column.unit == "bytes") {
        Some(bytes) => {
            let weight = |node: CallId| tree.values(node)[bytes];
            let at_any_limit = tree.cut_share_at_any_limit(&import.profile, weight);
            std::cmp::max_by_key(at_any_limit, tree.cut_share(bytes, CUT_HEAP_DEPTHS), |it| it.cut)
        }
        None => tree.cut_share(0, CUT_CPU_DEPTHS),
    };
    import.count_cut_stacks(share);
    tree.write(import, labels)
}
