//! Counts samples by the chosen grouping, and puts the rows in order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::str::FromStr;

use profpipe_classify::{
    Kind, Kinds, MemoryClassifier, ObjectKind, is_placeholder, nameless_object,
};
use profpipe_io::cut_stacks::{UNATTRIBUTED, root_name};
use profpipe_io::{Result, warn};
use profpipe_stats::{Comparison, Estimate, Measure};
use profpipe_stream::{
    FunctionId, Header, IdMap, LocationId, Profile, Runs, Sample, StringId, keys, measures_time,
};
use profpipe_totals::{Amount, Frames, GrandTotal, Granularity, Inlining, Row};

use crate::RunTotals;

/// The row of the samples that lack the label.
const UNLABELLED: &str = "(none)";
/// The row of memory management that none of the user's functions has called, as on a collector's thread.
const NO_CALLER: &str = "(no caller)";
/// Rows with less of both sides, in percent, are not tested, so that the others are tested better.
const TESTED_SHARE: f64 = 1.0;
/// From this share on, in percent, unnamed code is worth a note.
const LARGE_UNNAMED_SHARE: f64 = 10.0;

/// What a row stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// A function, line, file or object.
    Frames(Granularity),
    /// An instruction.
    Address,
    /// A value of the label with this key.
    Label(String),
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("label:")) {
            ("function", _) => Ok(Self::Frames(Granularity::Name)),
            ("definition", _) => Ok(Self::Frames(Granularity::Definition)),
            ("line", _) => Ok(Self::Frames(Granularity::Line)),
            ("file", _) => Ok(Self::Frames(Granularity::File)),
            ("mapping", _) => Ok(Self::Frames(Granularity::Mapping)),
            ("address", _) => Ok(Self::Address),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Label(key.to_owned())),
            _ => Err("use function, definition, line, file, mapping, address or label:KEY"),
        }
    }
}

/// Which rows are shown.
#[derive(Clone, Copy)]
pub struct View {
    /// The value that orders them.
    pub sort: Measure,
    /// How many are shown at most.
    pub rows: usize,
}

/// One row of a ranking.
pub struct NamedRow {
    /// The function, line, file, object or label value.
    pub name: String,
    /// Whether its frames were inlined.
    pub inlining: Inlining,
    /// The samples whose leaf it is.
    pub flat: Amount,
    /// The samples that hold it anywhere.
    pub cum: Amount,
    /// In a diff of several runs, the change in the value that the rows are ordered by.
    pub per_run: Option<Estimate>,
}

/// All that a report shows.
pub struct Ranking {
    /// The sum of all samples.
    pub total: GrandTotal,
    /// The runs on each side, if the profile is a diff.
    pub runs: Runs,
    /// What is beyond noise, in a diff of several runs.
    pub comparison: Option<Comparison>,
    /// The value that orders the rows.
    pub sort: Measure,
    /// The self time in memory management, for a profile of time in which that is known.
    pub memory: Option<Amount>,
    /// The rows that are shown, in order.
    pub rows: Vec<NamedRow>,
    /// How many rows there are, shown or not.
    pub row_count: usize,
}

impl Ranking {
    /// In a diff, the value that orders the rows, as a mean per run of the base and of the new side.
    pub fn means(&self, row: &NamedRow) -> [i128; 2] {
        let Amount { base, new } = if self.sort == Measure::Flat { row.flat } else { row.cum };
        [(base, self.runs.base), (new, self.runs.new)]
            .map(|(sum, runs)| (sum as f64 / f64::from(runs)).round() as i128)
    }

    /// As [`means`](Self::means), or for a row that was tested, the figures that its test went by.
    pub fn typical(&self, row: &NamedRow) -> [i128; 2] {
        let tested =
            row.per_run.map(|it| [it.base, it.base + it.change].map(|mean| mean.round() as i128));
        tested.unwrap_or_else(|| self.means(row))
    }

    /// Keeps the first `rows` rows of a diff that have changed.
    pub fn keep_changes(&mut self, rows: usize) {
        let mut all = std::mem::take(&mut self.rows);
        all.retain(|row| matches!(self.typical(row), [base, new] if base != new));
        self.row_count = all.len();
        all.truncate(rows);
        self.rows = all;
    }
}

/// Adds up the self time of memory management, whatever the grouping.
struct MemoryTime {
    classifier: MemoryClassifier,
    functions: Frames,
    nodes: IdMap<FunctionId, profpipe_totals::NodeId>,
    by_function: IdMap<profpipe_totals::NodeId, Leaf>,
    by_leaf: IdMap<LocationId, Leaf>,
    sum: Amount,
    /// The self time of code with no name, which may be an allocator's.
    unnamed: Amount,
}

/// What the function at the end of a stack is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaf {
    MemoryManagement,
    Unnamed,
    Other,
}

impl MemoryTime {
    #[inline]
    fn kind_of(&mut self, profile: &Profile, leaf: LocationId) -> Leaf {
        self.by_leaf.memo(leaf, || {
            // A function with a name has one node, and most leaves are in one that is known.
            let function = profile[leaf].lines.first().map(|it| it.function);
            let named = function.filter(|&it| profile[it].shown_name() != StringId::EMPTY);
            let mut node = || self.functions.of(profile, leaf)[0];
            let node = match named {
                Some(function) => self.nodes.memo(function, node),
                None => node(),
            };
            self.by_function.memo(node, || match self.functions.name(node) {
                name if self.classifier.matches(name) => Leaf::MemoryManagement,
                name if nameless_object(name).is_some()
                    || name.starts_with('<') && name.ends_with('>') =>
                {
                    Leaf::Unnamed
                }
                _ => Leaf::Other,
            })
        })
    }

    /// The sum, unless it is not known: if a filter has changed the leaves, if no allocator's name
    /// has shown at all, or if unnamed code could hold as much again. A user's own pattern is taken
    /// at its word.
    fn known_sum(&self, header: &Header) -> Option<Amount> {
        let size = |amount: Amount| amount.base.unsigned_abs() + amount.new.unsigned_abs();
        let is_known = !header.is_reshaped() && size(self.sum) > size(self.unnamed);
        (is_known || !self.classifier.is_built_in()).then_some(self.sum)
    }
}

/// Adds up samples for a ranking.
pub struct Counter {
    grouping: Grouping,
    sums: RunTotals,
    memory: Option<MemoryTime>,
    /// If the rows are the callers of memory management.
    callers: Option<Kinds>,
    label: String,
    /// The keys of the samples that lack the label that the rows are of.
    other_keys: BTreeSet<StringId>,
}

impl Counter {
    /// Empty sums of `column`. `classifier` says which functions are memory management.
    pub fn new(
        grouping: Grouping,
        classifier: MemoryClassifier,
        header: &Header,
        column: usize,
    ) -> Self {
        let frames = match grouping {
            Grouping::Frames(granularity) => Frames::new(granularity),
            Grouping::Address => Frames::by_address(),
            Grouping::Label(_) => Frames::new(Granularity::Name),
        };
        let memory = measures_time(&header.sample_types[column]).then(|| MemoryTime {
            classifier,
            functions: Frames::new(Granularity::Name),
            nodes: IdMap::default(),
            by_function: IdMap::default(),
            by_leaf: IdMap::default(),
            sum: Amount::default(),
            unnamed: Amount::default(),
        });
        let sums = RunTotals::of_frames(frames, column);
        Self {
            grouping,
            sums,
            memory,
            callers: None,
            label: String::new(),
            other_keys: BTreeSet::new(),
        }
    }

    /// Counts only the time in memory management, under the nearest frame that is neither that nor
    /// a standard library. The total stays that of the whole profile.
    /// It is `None` if the column is no time, or the rows are no frames.
    pub fn of_memory_callers(mut self, kinds: Kinds) -> Option<Self> {
        self.callers = Some(kinds);
        (self.memory.is_some() && !matches!(self.grouping, Grouping::Label(_))).then_some(self)
    }

    fn add_to_memory_caller(&mut self, profile: &Profile, sample: &Sample) -> Result<Amount> {
        let (memory, leaf) = (self.memory.as_mut(), sample.stack.first());
        let is_memory = memory
            .zip(leaf)
            .is_some_and(|(memory, &leaf)| memory.kind_of(profile, leaf) == Leaf::MemoryManagement);
        let Some(kinds) = self.callers.as_mut().filter(|_| is_memory) else {
            return self.sums.add(
                profile,
                &Sample {
                    stack: Vec::new(),
                    values: sample.values.clone(),
                    labels: sample.labels.clone(),
                },
            );
        };
        let mut frames = sample
            .stack
            .iter()
            .flat_map(|&id| (0..profile[id].lines.len().max(1)).map(move |depth| (id, depth)));
        let caller = frames
            .find(|&(id, depth)| matches!(kinds.of(profile, id, depth), Kind::Own | Kind::Library));
        let names = &mut self.sums.totals.frames;
        let node = caller.and_then(|(id, depth)| {
            let nodes = names.of(profile, id);
            nodes.get(depth).or(nodes.last()).copied()
        });
        node.map_or(NO_CALLER, |node| names.name(node)).clone_into(&mut self.label);
        self.sums.add_as(&self.label, profile, sample)
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When the total overflows, or a sample of a diff belongs to none of its runs.
    #[inline]
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        let amount = match &self.grouping {
            _ if self.callers.is_some() => self.add_to_memory_caller(profile, sample)?,
            Grouping::Frames(_) | Grouping::Address => self.sums.add(profile, sample)?,
            Grouping::Label(key) => {
                profile.join_labels(sample, key, &mut self.label);
                // The innermost span is the last. Those around it get the sample as callers would.
                let spans = sample
                    .labels
                    .iter()
                    .filter(|it| it.key == keys::SPAN && &profile[it.key] == key);
                let mut spans = spans.rev().filter_map(|&it| profile.label_text(it));
                if let Some(innermost) = spans.next() {
                    self.label = innermost.into_owned();
                }
                if self.label.is_empty() {
                    self.other_keys.extend(sample.labels.iter().map(|it| it.key));
                }
                let name = match &*self.label {
                    "" if root_name(profile, &sample.stack) == UNATTRIBUTED => UNATTRIBUTED,
                    "" => UNLABELLED,
                    label => label,
                };
                let amount = self.sums.add_as(name, profile, sample)?;
                spans.for_each(|outer| self.sums.totals.add_to_cum(&outer, amount));
                amount
            }
        };
        if let (Some(memory), Some(&leaf)) = (&mut self.memory, sample.stack.first()) {
            match memory.kind_of(profile, leaf) {
                Leaf::MemoryManagement => memory.sum += amount,
                Leaf::Unnamed => memory.unnamed += amount,
                Leaf::Other => {}
            }
        }
        Ok(())
    }

    /// Orders by the size of the value (in a diff, of the change), and then by name, as Go does.
    /// Changes beyond noise come first.
    pub fn rank(&mut self, header: &Header, view: View) -> Ranking {
        self.sums.close(header);
        let frames = &self.sums.totals.frames;
        let mut rows: Vec<Row> = self.sums.totals.rows().collect();
        let runs = header.diff.unwrap_or(Runs::SINGLE);
        let comparison = self.sums.compare(view.sort, TESTED_SHARE);
        let per_run = |node| comparison.as_ref().and_then(|found| found.of(node));
        // The sides are weighted so that they compare as means, whatever their numbers of runs.
        let size = |Amount { base, new }: Amount| {
            Reverse(
                (i128::from(new) * i128::from(runs.base) - i128::from(base) * i128::from(runs.new))
                    .abs(),
            )
        };
        let key = |row: &Row| {
            let value = if view.sort == Measure::Flat { row.flat } else { row.cum };
            (
                !per_run(row.node).is_some_and(|found| found.beyond_noise),
                size(value),
                frames.name_bytes(row.node),
            )
        };
        let row_count = rows.len();
        if view.rows < row_count {
            rows.select_nth_unstable_by_key(view.rows, key);
            rows.truncate(view.rows);
        }
        rows.sort_unstable_by_key(key);
        let named = |Row { node, flat, cum }: Row| NamedRow {
            name: frames.name(node).to_owned(),
            inlining: frames.inlining(node),
            flat,
            cum,
            per_run: per_run(node),
        };
        Ranking {
            total: self.sums.totals.total,
            sort: view.sort,
            memory: self.memory.as_ref().and_then(|memory| memory.known_sum(header)),
            rows: rows.into_iter().map(named).collect(),
            row_count,
            runs,
            comparison,
        }
    }

    /// The stripped object that is one row with a large share of the profile, if there is one.
    pub fn large_unnamed_object(&self) -> Option<&str> {
        let totals = &self.sums.totals;
        let is_large = |row: &Row| {
            let share = profpipe_stream::units::share(row.flat.new, totals.total.amount().new);
            share >= LARGE_UNNAMED_SHARE
        };
        // Such a row is named `[libz.so.1]`. The kernel and generated code have no unwind tables.
        let object_of = |row: Row| {
            let object = totals.frames.name(row.node).strip_prefix('[')?.strip_suffix(']')?;
            let is_file = ObjectKind::of(object).is_binary();
            Some(object).filter(|_| {
                is_file
                    && matches!(
                        self.grouping,
                        Grouping::Frames(Granularity::Function | Granularity::Name)
                    )
            })
        };
        let is_split = |object: &&str| {
            totals.frames.nodes().any(|it| is_placeholder(totals.frames.name(it), object))
        };
        totals.rows().filter(is_large).filter_map(object_of).find(|it| !is_split(it))
    }

    /// Warns if the rows are the values of a label that no sample has.
    pub fn warn_of_missing_label(&self, profile: &Profile) {
        let frames = &self.sums.totals.frames;
        if let Grouping::Label(key) = &self.grouping
            && frames.nodes().all(|node| [UNLABELLED, UNATTRIBUTED].contains(&frames.name(node)))
        {
            let keys: BTreeSet<&str> = self.other_keys.iter().map(|&it| &profile[it]).collect();
            let others = match Vec::from_iter(keys).join(", ") {
                keys if keys.is_empty() => "the samples have no labels".to_owned(),
                keys => format!("the labels are {keys}"),
            };
            warn(format!("no sample has the label '{key}'; {others}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use profpipe_classify::MemoryClassifier;
    use profpipe_stats::Measure;

    use super::{Counter, View};
    use crate::testing::profile_of;

    #[test]
    fn rows_are_ordered_by_the_size_of_their_value_and_then_by_name() {
        let (profile, samples) = profile_of(&[("m;malloc", 2), ("m;b", 2), ("m;c", -3), ("m", 1)]);
        for (sort, names) in
            [(Measure::Flat, ["c", "b", "malloc"]), (Measure::Cum, ["c", "b", "m"])]
        {
            let (by, memory) = ("function".parse().unwrap(), MemoryClassifier::built_in());
            let mut counter = Counter::new(by, memory, &profile.header, 0);
            samples.iter().for_each(|sample| counter.add(&profile, sample).unwrap());
            let ranking = counter.rank(&profile.header, View { sort, rows: 3 });
            assert_eq!(ranking.rows.iter().map(|row| &row.name).collect::<Vec<_>>(), names);
            assert_eq!((ranking.row_count, ranking.memory.unwrap().new), (4, 2));
        }
    }
}
