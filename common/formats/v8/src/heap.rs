//! The list of samples beside the tree of a heap profile.

use foldhash::HashMap;
use profpipe_convert::CallTree;
use profpipe_io::Result;
use profpipe_json::Json;
use profpipe_stream::Id;

use crate::nodes::Weights;
use crate::{Document, Gaps};

/// One sampled object.
#[derive(Clone, Copy, Default)]
pub struct HeapSample {
    node: i64,
    /// The bytes that it stands for, which are more than its own size.
    pub bytes: i64,
}

impl HeapSample {
    pub(crate) fn read(json: &mut Json) -> Result<Self> {
        let mut sample = Self::default();
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"nodeId" => sample.node = json.integer_or(0)?,
                b"size" => sample.bytes = json.integer_or(0)?,
                _ => json.skip()?,
            }
        }
        Ok(sample)
    }
}

impl Document {
    /// The samples of a heap profile, or `None` for a CPU profile.
    pub fn heap_samples(&self) -> Option<&[HeapSample]> {
        (self.0.nodes.weights == Weights::Bytes).then_some(&self.0.heap_samples)
    }

    /// The tree of a heap profile, with a column of objects before its bytes. `count` gives the
    /// objects of a node, from its bytes and its samples.
    ///
    /// # Errors
    /// When its nodes form no tree, or a sum overflows.
    pub fn into_counted_tree(
        self,
        mut count: impl FnMut(i64, &[HeapSample]) -> i64,
    ) -> Result<CallTree> {
        let Self(mut heap) = self;
        let mut tree = CallTree::new(2);
        let (index, calls) = heap.nodes.graft(&mut tree, &mut Gaps::Refused, None)?;
        heap.heap_samples.sort_by_key(|sample| sample.node);
        let by_row: HashMap<usize, &[HeapSample]> = (heap.heap_samples)
            .chunk_by(|a, b| a.node == b.node)
            .filter_map(|samples| Some((index.get(samples[0].node)?.index(), samples)))
            .collect();
        for (row, (&call, node)) in calls.iter().zip(&heap.nodes.rows).enumerate() {
            tree.add(call, 0, count(node.weight, by_row.get(&row).copied().unwrap_or_default()))?;
            tree.add(call, 1, node.weight)?;
        }
        Ok(tree)
    }
}
