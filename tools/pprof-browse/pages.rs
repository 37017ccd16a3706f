//! Counts what each view shows, with the code that the reports use.

use std::cmp::Reverse;

use foldhash::HashMap;
use profpipe_classify::MemoryClassifier;
use profpipe_cli::{self as cli, Align, Cell, Layout, Summary, Table, Tone, tables};
use profpipe_io::Result;
use profpipe_query::assembly::{AddressCosts, Binaries};
use profpipe_query::callers::CallGraph;
use profpipe_query::filter::{Selector, exactly};
use profpipe_query::flame::Flame;
use profpipe_query::listing::Costs;
use profpipe_query::ranking::{Counter, Grouping, View};
use profpipe_query::sources::{EDITED, Sources};
use profpipe_stats::Measure;
use profpipe_stream::units::{Scale, percent, share};
use profpipe_stream::{Header, Label, Overflow, Sample, Timeline};
use profpipe_totals::{Amount, Frames, GrandTotal, Granularity};

use crate::flame::Graph;
use crate::list::{List, Target};
use crate::query::{Query, regex};
use crate::store::Store;

/// The lines around each line that has a cost.
const SOURCE_CONTEXT: u32 = 12;

pub enum Body {
    List(List),
    Graph(Box<Graph>),
}

pub struct Page {
    pub heading: Vec<String>,
    pub body: Body,
    pub summary: Option<Summary>,
}

impl Page {
    /// A page with no table.
    pub fn saying(heading: Vec<String>) -> Self {
        Self { heading, body: Body::List(List::default()), summary: None }
    }

    /// A page under the headline of `summary`.
    pub fn of_means(summary: Summary, body: Body) -> Self {
        Self { heading: vec![summary.headline()], body, summary: Some(summary) }
    }
}

pub fn ranking(store: &mut Store, query: &Query, sort: Measure) -> Result<Page> {
    let grouping = Grouping::Frames(Granularity::Function);
    let mut counter =
        Counter::new(grouping, MemoryClassifier::built_in(), &store.profile.header, query.column);
    store.select(query, |profile, sample| counter.add(profile, sample))?;
    let ranking = counter.rank(&store.profile.header, View { sort, rows: usize::MAX });
    let summary = Summary::new(&store.profile.header, query.column, ranking.total);
    let (mut heading, table) = (
        cli::ranking::heading(&summary, &ranking, Layout::Text(None)),
        cli::ranking::table(&summary, &ranking, Layout::Text(None)),
    );
    if ranking.rows.iter().take(20).any(|row| profpipe_demangle::looks_mangled(&row.name)) {
        heading
            .push("some names look mangled; put `demangle` before this in the pipeline".to_owned());
    }
    let targets = ranking.rows.into_iter().map(|row| Target::Function(row.name)).collect();
    Ok(Page { heading, body: Body::List(List::new(table, targets)), summary: Some(summary) })
}

pub fn flame(store: &mut Store, query: &Query) -> Result<Flame> {
    let mut flame = Flame::new(Frames::new(Granularity::Function), query.column);
    store.select_weighted(query, |profile, sample| flame.add(profile, sample))?;
    Ok(flame)
}

pub fn callers(store: &mut Store, query: &Query, name: &str) -> Result<Page> {
    let mut graph = CallGraph::new(regex(&exactly(name))?, query.column);
    store.select_weighted(query, |profile, sample| graph.add(profile, sample))?;
    let functions = graph.functions()?;
    let summary = Summary::of_means(&store.profile.header, query.column, graph.total());
    let (callers, callees) = (&functions[0].callers, &functions[0].callees);
    let names =
        callers.iter().map(|it| it.name).chain([name]).chain(callees.iter().map(|it| it.name));
    let mut list = List::new(
        tables::callers(&summary, &functions),
        names.map(|name| Target::Function(name.to_owned())).collect(),
    );
    list.cursor = callers.len();
    Ok(Page::of_means(summary, Body::List(list)))
}

pub fn source(
    store: &mut Store,
    query: &Query,
    name: &str,
    sources: &mut Sources,
    binaries: Option<&mut Binaries>,
) -> Result<Page> {
    /// Where a listing's table has the line's number.
    const LINE_COLUMN: usize = 2;
    let pattern = regex(&exactly(name))?;
    let mut costs = Costs::new(&pattern, query.column);
    let mut addresses = binaries.as_ref().map(|_| AddressCosts::default());
    store.select_weighted(query, |profile, sample| {
        addresses.iter_mut().for_each(|it| it.add(profile, sample, query.column));
        costs.add(profile, sample)
    })?;
    let summary = Summary::of_means(&store.profile.header, query.column, costs.total);
    let Ok(mut listings) = costs.listings(&store.profile) else {
        let advice =
            "This code has no name, and so no source lines; pprof-symbolize may find them.";
        return Ok(Page::saying(vec![advice.to_owned()]));
    };
    sources.take_embedded(&store.profile.header);
    let mut gap = None;
    if let Some((binaries, addresses)) = binaries.zip(addresses) {
        binaries.fill(&store.profile, &addresses, &mut listings, (sources, 0));
        let is_bare = listings[0].lines.iter().all(|it| it.instructions.is_empty());
        gap = is_bare.then(|| {
            format!("no instructions: {}", Vec::from_iter(binaries.gaps.clone()).join("; "))
        });
    } else {
        listings.iter_mut().for_each(|listing| sources.fill(listing, SOURCE_CONTEXT));
    }
    let mut table = tables::listing(&summary, &listings[0]);
    for other in &listings[1..] {
        let file =
            Cell(format!("in {}", other.path.as_deref().unwrap_or(other.file)), Tone::Strong);
        table.row([Cell::default(), Cell::default(), Cell::default(), file]);
        tables::listing(&summary, other)
            .into_cells()
            .1
            .into_iter()
            .skip(1)
            .for_each(|row| table.row(row));
    }
    let (first, mut list) = (&listings[0], List::new(table, Vec::new()));
    if let Some(hottest) = first.lines.iter().max_by_key(|line| line.cum.abs()) {
        list.go_to_cell(LINE_COLUMN, &hottest.line.to_string());
    }
    let place = match &first.path {
        Some(path) => format!("in {path}"),
        None if first.lines.iter().all(|line| line.line == 0) => {
            "the profile has no source lines for it; build with -g".to_owned()
        }
        None => format!("cannot find {}; say where it is with --source-path", first.file),
    };
    let mut page = Page::of_means(summary, Body::List(list));
    page.heading.extend([place].into_iter().chain(gap));
    if first.path.as_ref().is_some_and(|path| sources.edited.contains(path)) {
        page.heading.push(format!("this file {EDITED}"));
    }
    if first.path.is_some() && first.lines.iter().any(|line| line.line > 0 && line.source.is_none())
    {
        page.heading.push(
            "the profile names lines past the end of this file; is it another version?".to_owned(),
        );
    }
    Ok(page)
}

/// The sample types to choose from.
pub fn columns(header: &Header, current: usize) -> Page {
    let mut table = Table::new([("unit", Align::Left), ("sample type", Align::Left)]);
    header
        .sample_types
        .iter()
        .for_each(|it| table.row([it.unit.clone().into(), it.name.clone().into()]));
    let mut list = List::new(table, (0..header.sample_types.len()).map(Target::Column).collect());
    list.cursor = current;
    Page {
        heading: vec!["Choose a sample type.".to_owned()],
        body: Body::List(list),
        summary: None,
    }
}

/// The labels to choose from. Keys with few values come first, since those are threads and the like.
pub fn labels(store: &mut Store, query: &Query) -> Result<Page> {
    let (mut total, mut sums) = (GrandTotal::default(), HashMap::<Label, Amount>::default());
    store.select_weighted(query, |_, sample| {
        let amount = total.admit(sample, query.column)?;
        sample.labels.iter().for_each(|&label| *sums.entry(label).or_default() += amount);
        Ok::<(), Overflow>(())
    })?;
    let profile = &store.profile;
    let is_time = |label: Label| {
        Timeline::time_of(profile, &Sample { labels: vec![label], ..Sample::default() }).is_some()
    };
    sums.retain(|&label, amount| {
        !(amount.is_zero()
            || is_time(label)
            || profile.header.diff.is_some() && label.structures_diff())
    });
    if sums.is_empty() {
        return Ok(Page::saying(vec!["These samples have no labels. Esc goes back.".to_owned()]));
    }
    let mut counts = HashMap::<_, usize>::default();
    sums.keys().for_each(|label| *counts.entry(label.key).or_default() += 1);
    let mut sums: Vec<(Label, Amount)> = sums.into_iter().collect();
    sums.sort_by_key(|&(label, amount)| {
        (counts[&label.key], &profile[label.key], Reverse(amount.net().abs()), label)
    });
    let summary = Summary::of_means(&profile.header, query.column, total);
    let (scale, mut table, mut targets) =
        (Scale::auto(&summary.unit), Table::numbers_then(&["value", "share"], "label"), Vec::new());
    for (label, amount) in sums {
        let Some((selector, text)) =
            Selector::text_for(profile, label).zip(profile.label_text(label))
        else {
            continue;
        };
        let share = Cell(percent(share(amount.net(), summary.whole)), Tone::Faint);
        table.row([
            summary.cell(&scale, amount.net()),
            share,
            format!("{} = {text}", &profile[label.key]).into(),
        ]);
        targets.push(Target::Label(selector));
    }
    Ok(Page {
        heading: vec!["Keep the samples with a label.".to_owned()],
        body: Body::List(List::new(table, targets)),
        summary: None,
    })
}

pub fn help() -> Page {
    let mut table = Table::new([("key", Align::Left), ("what it does", Align::Left)]);
    crate::keys::HELP
        .iter()
        .for_each(|&(key, text)| table.row([Cell(key.to_owned(), Tone::Strong), text.into()]));
    Page { heading: Vec::new(), body: Body::List(List::new(table, Vec::new())), summary: None }
}
