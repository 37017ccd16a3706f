//! Reads the profiles, each as a run of a named column.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use profpipe_cli::Marks;
use profpipe_io::{Error, Input, Result};
use profpipe_merge::{ColumnRule, LabelRule, Sum};
use profpipe_query::ProfileInput;
use profpipe_stats::{Noise, Point};
use profpipe_stream::{Header, Label, ValueType, is_exact, keys, limits, select_column};

/// The order of the columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsGiven,
    /// Their names are numbers.
    BySize,
}

/// One profile.
pub struct Run {
    pub file: String,
    /// The index of its column in the table.
    pub column: usize,
    /// Its samples in the sum.
    pub samples: Range<usize>,
    pub marks: Marks,
}

pub struct Profiles {
    pub sum: Sum,
    /// What is compared, and its index among the values of a sample.
    pub sample_type: (ValueType, usize),
    pub noise: Noise,
    pub names: Vec<String>,
    /// For each name, with [`Order::BySize`].
    pub sizes: Vec<f64>,
    /// In the order of their columns.
    pub runs: Vec<Run>,
}

/// The files of each name. A file without one is a column of its own, named after it.
fn group(words: &[OsString]) -> IndexMap<String, Vec<PathBuf>> {
    let stem = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_end_matches(".gz").trim_end_matches(".pb").trim_end_matches(".pprof").to_owned()
    };
    let split = |word: &OsString| {
        let (name, file) = word.to_str().filter(|it| !Path::new(it).exists())?.split_once('=')?;
        Some((name.to_owned(), PathBuf::from(file)))
    };
    let stems: Vec<String> = words
        .iter()
        .map(|word| split(word).map_or_else(|| stem(word.as_ref()), |it| it.0))
        .collect();
    let mut groups: IndexMap<String, Vec<PathBuf>> = IndexMap::new();
    for (word, stem) in words.iter().zip(&stems) {
        let is_unique = stems.iter().filter(|&other| other == stem).count() == 1;
        let name = if is_unique { stem.clone() } else { word.to_string_lossy().into_owned() };
        let (name, file) = split(word).unwrap_or((name, word.into()));
        groups.entry(name).or_default().push(file);
    }
    groups
}

fn size_of_name(name: &str) -> Result<f64> {
    Point::size_of(name).ok_or_else(|| {
        Error::new(format!("for growth each name is an input size above 0, and '{name}' is none"))
            .remedy("write 1000=small.pb.gz 2000=larger.pb.gz 4000=largest.pb.gz")
    })
}

/// How the values of `column` vary.
fn noise_of(header: &Header, column: usize) -> Noise {
    let kind = &header.sample_types[column];
    match &header.period_type {
        _ if is_exact(header, column) => Noise::Exact,
        _ if *kind == ValueType::samples() => Noise::Sampled(1.0),
        Some(period) if period.unit == kind.unit && header.period > 1 => {
            Noise::Sampled(header.period as f64)
        }
        _ => Noise::Timed,
    }
}

pub fn read(words: &[OsString], wanted: Option<&str>, order: Order) -> Result<Profiles> {
    let mut groups: Vec<(f64, String, Vec<PathBuf>)> = Vec::new();
    for (name, files) in group(words) {
        groups.push((if order == Order::BySize { size_of_name(&name)? } else { 0.0 }, name, files));
    }
    groups.sort_by(|a, b| a.0.total_cmp(&b.0));
    let files = || {
        groups
            .iter()
            .enumerate()
            .flat_map(|(column, it)| it.2.iter().map(move |file| (column, file)))
    };
    if files().filter(|(_, file)| *file == Path::new("-")).count() > 1 {
        return Err(Error::new("only one profile can be standard input"));
    }
    if words.len() > limits::RUNS as usize {
        return Err(Error::new(format!(
            "there are more profiles than the limit of {}",
            limits::RUNS
        )));
    }
    let empty = || Sum::new(ColumnRule::Common, LabelRule::Keep);
    let (mut sum, mut runs, mut noise) = (empty(), Vec::new(), Noise::Exact);
    let mut kind: Option<ValueType> = None;
    for (column, path) in files() {
        let input = ProfileInput::from(Input::open(path)?);
        let (file, mut own) = (input.name.clone(), empty());
        // The label keeps the samples of each run apart from the others'.
        let run = Label::text(keys::RUN, own.profile.string(&runs.len().to_string()));
        input.add_to(&mut own, &[run])?;
        let header = &own.profile.header;
        if header.diff.is_some() {
            return Err(Error::new("this is a diff")
                .remedy("compare the plain profiles")
                .in_file(file));
        }
        let own_column = match &kind {
            None => select_column(header, wanted).map_err(Error::from),
            Some(kind) => select_column(header, Some(&kind.name)).map_err(|error| {
                Error::from(error).remedy("name a column that all profiles have with --sample-type")
            }),
        };
        let own_column = own_column.map_err(|error| error.in_file(&file))?;
        kind.get_or_insert_with(|| header.sample_types[own_column].clone());
        noise = match (noise, noise_of(header, own_column)) {
            (Noise::Sampled(ours), Noise::Sampled(theirs)) => Noise::Sampled(ours.max(theirs)),
            (noise @ Noise::Sampled(_), _) | (noise, Noise::Exact) | (_, noise) => noise,
        };
        let (marks, start) = (Marks::of(header), sum.len());
        // Each recorder may sample by something else, and only the values are compared.
        (own.profile.header.period, own.profile.header.period_type) = (0, None);
        sum.absorb(own).map_err(|error| Error::from(error).in_file(&file))?;
        runs.push(Run { file, column, samples: start..sum.len(), marks });
    }
    let header = &sum.profile.header;
    let index = select_column(header, kind.as_ref().map(|it| it.name.as_str()))?;
    let sample_type = (header.sample_types[index].clone(), index);
    let (sizes, names) = groups.into_iter().map(|(size, name, _)| (size, name)).unzip();
    Ok(Profiles { sum, sample_type, noise, names, sizes, runs })
}

impl Profiles {
    pub fn runs_of(&self, column: usize) -> impl Iterator<Item = (usize, &Run)> {
        self.runs.iter().enumerate().filter(move |(_, run)| run.column == column)
    }

    /// A line for each mark of each profile.
    pub fn mark_lines(&self) -> impl Iterator<Item = String> {
        self.runs.iter().flat_map(|run| {
            let empty = run.samples.is_empty().then(|| "it has no samples".to_owned());
            run.marks.lines().into_iter().chain(empty).map(|line| format!("{}: {line}", run.file))
        })
    }

    /// Fails if a profile misses a part of the work, which could hide any growth.
    pub fn check_whole(&self) -> Result<()> {
        self.runs.iter().try_for_each(|run| {
            run.marks.check_whole().map_err(|error| error.in_file(&run.file))?;
            if run.samples.is_empty() {
                let error = Error::new("it has no samples, so it proves nothing");
                return Err(error
                    .remedy("record a larger input, or use --allow-failed")
                    .in_file(&run.file));
            }
            Ok(())
        })
    }
}
