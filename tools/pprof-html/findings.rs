//! What the reports say of one column of the whole profile: its heading, the noise of a diff, and the
//! source of the hot functions.

use std::collections::BTreeMap;

use profpipe_classify::MemoryClassifier;
use profpipe_cli::{self as cli, Layout, Summary, tables};
use profpipe_io::{Error, Result, escape, note};
use profpipe_query::RunWeights;
use profpipe_query::assembly::{AddressCosts, Binaries};
use profpipe_query::filter::exactly;
use profpipe_query::listing::Costs;
use profpipe_query::ranking::{Counter, Grouping, NamedRow, Ranking, View};
use profpipe_query::sources::Sources;
use profpipe_stats::Measure;
use profpipe_stream::units::Unit;
use profpipe_stream::{Pattern, Profile};
use profpipe_totals::Granularity;
use serde::Serialize;

use crate::samples::Samples;

/// So many functions by flat, and as many by cum, get their source.
const HOT_FUNCTIONS: usize = 30;
const SOURCE_CONTEXT: u32 = 3;

#[derive(Serialize)]
pub struct Column {
    name: String,
    unit: String,
    /// The units to show it in, from the smallest: how many of its own each is, and its symbol.
    steps: Vec<(f64, &'static str)>,
    heading: Vec<String>,
    /// For flat and for cum, the verdict and the interval of each function that was tested.
    noise: [BTreeMap<String, (&'static str, String)>; 2],
    listings: BTreeMap<String, Vec<Listing>>,
}

#[derive(Serialize)]
struct Listing {
    file: String,
    /// The cells of pprof-list's table.
    rows: Vec<Vec<String>>,
}

fn noise(ranking: &Ranking) -> BTreeMap<String, (&'static str, String)> {
    let tested = |row: &NamedRow| {
        let found = row.per_run?;
        let verdict = match (found.beyond_noise, found.change > 0.0) {
            (false, _) => "noise",
            (true, true) => "worse",
            (true, false) => "better",
        };
        Some((row.name.clone(), (verdict, found.interval())))
    };
    ranking.rows.iter().filter_map(tested).collect()
}

fn listings(
    profile: &Profile,
    samples: &Samples,
    column: usize,
    hot: Vec<&str>,
    (sources, binaries): &mut (Sources, Binaries),
) -> Result<BTreeMap<String, Vec<Listing>>> {
    let mut by_name: BTreeMap<String, Vec<Listing>> = BTreeMap::new();
    sources.take_embedded(&profile.header);
    let mut addresses = AddressCosts::default();
    samples.try_for_each(|sample, _, _| {
        addresses.add(profile, sample, column);
        Ok::<(), Error>(())
    })?;
    // A function that has namesakes is found only by a pattern for it alone.
    let (placed, plain): (Vec<&str>, Vec<&str>) =
        hot.into_iter().partition(|it| profile.find_string(it).is_none());
    let plain = plain.into_iter().map(exactly).reduce(|all, next| all + "|" + &next);
    for pattern in plain.into_iter().chain(placed.into_iter().map(exactly)) {
        let pattern: Pattern = pattern.parse().map_err(Error::new)?;
        let (mut costs, mut weights) = (Costs::new(&pattern, column), RunWeights::default());
        samples.try_for_each(|sample, _, _| {
            costs.add(profile, weights.weigh(&profile.header, column, sample)?)
        })?;
        let summary = Summary::of_means(&profile.header, column, costs.total);
        let mut found = costs.listings(profile).unwrap_or_default();
        binaries.fill(profile, &addresses, &mut found, (sources, SOURCE_CONTEXT));
        for listing in found
            .iter()
            .filter(|it| it.lines.iter().any(|it| it.line > 0 || !it.instructions.is_empty()))
        {
            let cells = tables::listing(&summary, listing).into_cells().1.into_iter().skip(1);
            let rows = cells
                .map(|row| row.iter().map(|it| escape::printable(&it.0).into_owned()).collect())
                .collect();
            by_name
                .entry(listing.name.to_owned())
                .or_default()
                .push(Listing { file: listing.file.to_owned(), rows });
        }
    }
    Ok(by_name)
}

pub fn of_column(
    profile: &Profile,
    samples: &Samples,
    column: usize,
    code: Option<&mut (Sources, Binaries)>,
) -> Result<Column> {
    let (header, grouping) = (&profile.header, Grouping::Frames(Granularity::Function));
    let mut counter = Counter::new(grouping, MemoryClassifier::built_in(), header, column);
    samples.try_for_each(|sample, _, _| counter.add(profile, sample))?;
    let rows = if header.diff.is_some() { usize::MAX } else { HOT_FUNCTIONS };
    let mut rankings =
        [Measure::Flat, Measure::Cum].map(|sort| counter.rank(header, View { sort, rows }));
    rankings[0].row_count = rankings[0].rows.len();
    let summary = Summary::new(header, column, rankings[0].total);
    let mut hot: Vec<&str> = rankings
        .iter()
        .flat_map(|it| it.rows.iter().take(HOT_FUNCTIONS))
        .map(|it| it.name.as_str())
        .collect();
    hot.sort_unstable();
    hot.dedup();
    let kind = &header.sample_types[column];
    let steps = Unit::named(&kind.unit).map(|own| {
        own.steps().map(|it| (it.factor as f64 / own.factor as f64, it.symbol)).collect()
    });
    let heading = cli::ranking::heading(&summary, &rankings[0], Layout::Text(None));
    Ok(Column {
        name: kind.name.clone(),
        unit: kind.unit.clone(),
        steps: steps.unwrap_or_default(),
        heading: heading.into_iter().filter(|line| !line.starts_with("net%")).collect(),
        noise: rankings.each_ref().map(noise),
        listings: code
            .map(|code| listings(profile, samples, column, hot, code))
            .transpose()?
            .unwrap_or_default(),
    })
}

/// Libraries seldom have their source here, so only a page with none at all is worth a note.
pub fn tell_of_gaps((sources, binaries): &(Sources, Binaries)) {
    if let Some(file) = sources.missing.first().filter(|_| !sources.has_found_any()) {
        note(format!("cannot find {file}; say where the source is with --source-path"));
    }
    sources.warn_of_edits();
    binaries.unusable().for_each(|why| note(format!("no instructions: {why}")));
}
