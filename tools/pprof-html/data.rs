//! What the page is given. `page/data.mjs` has the same types.

use std::convert::Infallible;

use indexmap::{IndexMap, IndexSet};
use profpipe_classify::Kind;
use profpipe_demangle::{name_parts, shorten};
use profpipe_io::{Error, Result, escape};
use profpipe_query::filter::Selector;
use profpipe_query::flame::NodeKinds;
use profpipe_stream::{Id, IdMap, Label, LocationId, Profile, Runs, Sample, Side, Timeline, keys};
use profpipe_totals::{Frames, Granularity, NodeId};
use serde::Serialize;

use crate::findings::Column;
use crate::samples::{Samples, signs};

/// The strip of time has at most this many bars.
const MOST_BARS: i64 = 120;
/// JavaScript adds whole numbers exactly up to this.
const LARGEST_SUM: u128 = 1 << 53;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    pub title: String,
    pub files: Vec<String>,
    pub marks: Vec<String>,
    pub columns: Vec<Column>,
    default_column: usize,
    /// Of the base and of the new side, if it is a diff.
    runs: Option<[u32; 2]>,
    pub names: Vec<String>,
    /// Each name without its arguments, with a line feed after each scope that a label may leave out.
    short_names: Vec<String>,
    /// Whose code each function is.
    kinds: Vec<&'static str>,
    /// Each label as its key, its value, and its selector for pprof-filter.
    labels: Vec<[String; 3]>,
    label_sets: Vec<Vec<usize>>,
    /// The nanoseconds of one bar of the strip, or 0.
    bar: i64,
    /// For each call of the tree, how far before it its caller is, and its function. Call 0 is the root.
    distances: Vec<usize>,
    functions: Vec<usize>,
    /// For each sum: its call, its set of labels, its bar from 1 or else 0, and 1 if it is of the base.
    keys: [Vec<i64>; 4],
    /// By column, and then by sum. Those of the base are not negated.
    values: Vec<Vec<i64>>,
}

/// The stacks, as a tree of functions.
struct Tree {
    frames: Frames,
    kinds: NodeKinds,
    calls: IndexSet<(usize, NodeId), foldhash::fast::RandomState>,
    scratch: Vec<NodeId>,
}

impl Tree {
    fn call_of(&mut self, profile: &Profile, stack: &[LocationId]) -> usize {
        self.kinds.learn(profile, &mut self.frames, stack);
        self.frames.root_first(profile, stack, &mut self.scratch);
        self.scratch.iter().fold(0, |caller, &node| self.calls.insert_full((caller, node)).0 + 1)
    }
}

/// The nanoseconds of a bar, which are a whole number of the timeline's intervals.
fn bar_of(profile: &Profile, samples: &Samples) -> i64 {
    let mut ends: Vec<i64> = Vec::new();
    let Ok(()) = samples.try_for_each(|sample, _, _| {
        ends.extend(Timeline::time_of(profile, sample));
        Ok::<(), Infallible>(())
    });
    ends.sort_unstable();
    ends.dedup();
    let Some((timeline, last)) = Timeline::of_ends(&ends).zip(ends.last()) else { return 0 };
    timeline.interval().saturating_mul((last / timeline.interval() - 1) / MOST_BARS + 1)
}

impl Data {
    pub fn new(profile: &Profile, samples: &Samples, default_column: usize) -> Result<Self> {
        let (header, bar) = (&profile.header, bar_of(profile, samples));
        let frames = Frames::new(Granularity::Function);
        let mut tree = Tree {
            frames,
            kinds: Default::default(),
            calls: IndexSet::default(),
            scratch: Vec::new(),
        };
        let (mut calls, mut sets) = (IdMap::default(), IdMap::default());
        let (mut labels, mut label_sets) =
            (IndexSet::<Label>::new(), IndexSet::<Vec<usize>>::new());
        let mut sums: IndexMap<[i64; 5], Vec<i128>, foldhash::fast::RandomState> =
            IndexMap::default();
        let is_shown =
            |it: &&Label| it.key != keys::TIME && !(header.diff.is_some() && it.structures_diff());
        let Ok(()) = samples.try_for_each(|sample: &Sample, stack, labels_id| {
            let call = calls.memo(stack, || tree.call_of(profile, &sample.stack));
            let set = sets.memo(labels_id, || {
                let set = sample
                    .labels
                    .iter()
                    .filter(is_shown)
                    .map(|&it| labels.insert_full(it).0)
                    .collect();
                label_sets.insert_full(set).0
            });
            let time = Timeline::time_of(profile, sample)
                .filter(|_| bar > 0)
                .map_or(0, |end| (end.max(1) - 1) / bar + 1);
            let is_base = sample.side() == Side::Base;
            let sum = sums
                .entry([call as i64, set as i64, time, is_base.into(), signs(sample).cast_signed()])
                .or_insert_with(|| vec![0; sample.values.len()]);
            sum.iter_mut()
                .zip(&sample.values)
                .for_each(|(sum, &it)| *sum += i128::from(it) * if is_base { -1 } else { 1 });
            Ok::<(), Infallible>(())
        });
        sums.sort_unstable_keys();
        let column = |(index, kind): (usize, &profpipe_stream::ValueType)| {
            if sums.values().map(|it| it[index].unsigned_abs()).sum::<u128>() > LARGEST_SUM {
                return Err(Error::new(format!(
                    "the total of {kind} is past 2^53, which a page cannot add up"
                ))
                .remedy("use pprof-browse, or take a part with pprof-filter"));
            }
            Ok(sums.values().map(|it| it[index] as i64).collect())
        };
        let describe = |&label: &Label| {
            let value = profile.label_text(label).unwrap_or_default();
            let [key, value] =
                [&profile[label.key], &value].map(|it| escape::printable(it).into_owned());
            [key, value, Selector::text_for(profile, label).unwrap_or_default()]
        };
        let kind = |node: NodeId| match tree.kinds.of(node) {
            Kind::Library | Kind::Standard => "library",
            Kind::Kernel => "kernel",
            Kind::Memory => "memory",
            Kind::Own => "own",
        };
        let has_base = sums.keys().any(|key| key[3] == 1);
        Ok(Self {
            default_column,
            runs: header.diff.or(has_base.then_some(Runs::SINGLE)).map(|it| [it.base, it.new]),
            names: tree.frames.nodes().map(|it| tree.frames.name(it).to_owned()).collect(),
            short_names: tree
                .frames
                .nodes()
                .map(|it| name_parts(&shorten(tree.frames.name(it))).join("\n"))
                .collect(),
            kinds: tree.frames.nodes().map(kind).collect(),
            labels: labels.iter().map(describe).collect(),
            label_sets: label_sets.into_iter().collect(),
            bar,
            distances: [0]
                .into_iter()
                .chain((1..).zip(&tree.calls).map(|(call, it)| call - it.0))
                .collect(),
            functions: [0].into_iter().chain(tree.calls.iter().map(|it| it.1.index())).collect(),
            keys: std::array::from_fn(|part| sums.keys().map(|key| key[part]).collect()),
            values: header.sample_types.iter().enumerate().map(column).collect::<Result<_>>()?,
            ..Self::default()
        })
    }
}
