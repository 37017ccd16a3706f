//! Counts samples by the chosen grouping, and puts the rows in order.

use std::cmp::Reverse;
use std::str::FromStr;

use profpipe_analysis::{
    Amount, Frames, Granularity, Inlining, MemoryClassifier, Row, Totals, measures_time,
};
use profpipe_cli::{self as cli, Error, Summary};
use profpipe_stats::{Comparison, Estimate, Measure, RunTable};
use profpipe_stream::{Header, IdMap, LocationId, Profile, Runs, Sample};

/// The row of the samples that lack the label.
const UNLABELLED: &str = "(none)";
/// Rows with less of both sides, in percent, are not tested, so that the others are tested better.
const TESTED_SHARE: f64 = 1.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Frames(Granularity),
    Label(String),
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("label:")) {
            ("function", _) => Ok(Self::Frames(Granularity::Function)),
            ("line", _) => Ok(Self::Frames(Granularity::Line)),
            ("file", _) => Ok(Self::Frames(Granularity::File)),
            ("mapping", _) => Ok(Self::Frames(Granularity::Mapping)),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Label(key.to_owned())),
            _ => Err("use function, line, file, mapping or label:KEY"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    Flat,
    Cum,
}

/// Which rows are shown.
#[derive(Clone, Copy)]
pub struct View {
    pub sort: Sort,
    pub rows: usize,
}

pub struct NamedRow {
    pub name: String,
    pub inlining: Inlining,
    pub flat: Amount,
    pub cum: Amount,
    /// In a diff of several runs, the change in the value that the rows are ordered by.
    pub per_run: Option<Estimate>,
}

/// All that a report shows.
pub struct Ranking {
    pub summary: Summary,
    pub runs: Runs,
    pub comparison: Option<Comparison>,
    pub sort: Sort,
    /// The self time in memory management, for a profile of time.
    pub memory: Option<Amount>,
    pub rows: Vec<NamedRow>,
    /// How many rows there are, shown or not.
    pub row_count: usize,
}

/// Adds up the self time of memory management, whatever the grouping.
struct MemoryTime {
    classifier: MemoryClassifier,
    functions: Frames,
    by_function: IdMap<profpipe_analysis::NodeId, bool>,
    by_leaf: IdMap<LocationId, bool>,
    sum: Amount,
}

impl MemoryTime {
    #[inline]
    fn holds(&mut self, profile: &Profile, leaf: LocationId) -> bool {
        self.by_leaf.memo(leaf, || {
            let node = self.functions.of(profile, leaf)[0];
            let classify = || self.classifier.matches(self.functions.name(node));
            self.by_function.memo(node, classify)
        })
    }
}

pub struct Counter {
    grouping: Grouping,
    column: usize,
    totals: Totals,
    by_run: Option<RunTable>,
    memory: Option<MemoryTime>,
    label: String,
}

impl Counter {
    pub fn new(
        grouping: Grouping,
        classifier: MemoryClassifier,
        header: &Header,
        column: usize,
    ) -> Self {
        let granularity = match grouping {
            Grouping::Frames(granularity) => granularity,
            Grouping::Label(_) => Granularity::Function,
        };
        let memory = measures_time(&header.sample_types[column]).then(|| MemoryTime {
            classifier,
            functions: Frames::new(Granularity::Function),
            by_function: IdMap::default(),
            by_leaf: IdMap::default(),
            sum: Amount::default(),
        });
        let totals = Totals::new(Frames::new(granularity), column);
        Self { grouping, column, totals, by_run: None, memory, label: String::new() }
    }

    #[inline]
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> cli::Result<()> {
        if profile.header.diff.is_some() && self.by_run.is_none() {
            self.by_run = RunTable::of(&profile.header, self.column).map_err(Error::new)?;
        }
        let amount = match &self.grouping {
            Grouping::Frames(_) => {
                if let Some(table) = &mut self.by_run {
                    table.add(&mut self.totals.frames, profile, sample).map_err(Error::new)?;
                }
                self.totals.add(profile, sample)?
            }
            Grouping::Label(key) => {
                profile.join_labels(sample, key, &mut self.label);
                let name = if self.label.is_empty() { UNLABELLED } else { &self.label };
                if let Some(table) = &mut self.by_run {
                    table
                        .add_as(self.totals.frames.node(name), profile, sample)
                        .map_err(Error::new)?;
                }
                self.totals.add_as(name, sample)?
            }
        };
        if let (Some(memory), Some(&leaf)) = (&mut self.memory, sample.stack.first())
            && memory.holds(profile, leaf)
        {
            memory.sum += amount;
        }
        Ok(())
    }

    /// Orders by the size of the value (in a diff, of the change), and then by name, as Go does.
    /// Changes beyond noise come first.
    pub fn rank(&mut self, header: &Header, view: View) -> Ranking {
        let frames = &self.totals.frames;
        let summary = Summary::new(header, self.column, self.totals.total);
        let mut rows: Vec<Row> = self.totals.rows().collect();
        let runs = header.diff.unwrap_or(Runs::SINGLE);
        let measure = if view.sort == Sort::Flat { Measure::Flat } else { Measure::Cum };
        self.by_run.iter_mut().for_each(|table| table.close(header));
        let comparison =
            self.by_run.as_ref().map(|table| Comparison::new(table, measure, TESTED_SHARE));
        let per_run = |node| comparison.as_ref().and_then(|found| found.of(node));
        let size = |Amount { base, new }: Amount| {
            Reverse(
                (i128::from(new) * i128::from(runs.base) - i128::from(base) * i128::from(runs.new))
                    .abs(),
            )
        };
        let key = |row: &Row| {
            let value = if view.sort == Sort::Flat { row.flat } else { row.cum };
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
            summary,
            sort: view.sort,
            memory: self.memory.as_ref().map(|memory| memory.sum),
            rows: rows.into_iter().map(named).collect(),
            row_count,
            runs,
            comparison,
        }
    }

    pub fn warn_of_missing_label(&self) {
        let frames = &self.totals.frames;
        if let Grouping::Label(key) = &self.grouping
            && frames.nodes().all(|node| frames.name(node) == UNLABELLED)
        {
            cli::warn(format!("no sample has the label '{key}'"));
        }
    }
}
