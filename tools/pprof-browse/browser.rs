//! Where the user is, how they came there, and the page that shows it.

use std::path::PathBuf;

use profpipe_cli::Summary;
use profpipe_io::Result;
use profpipe_io::escape::printable;
use profpipe_query::assembly::Binaries;
use profpipe_query::filter::exactly;
use profpipe_query::flame::Flame;
use profpipe_query::sources::Sources;
use profpipe_stats::Measure;
use profpipe_stream::Pattern;
use profpipe_totals::Direction;
use ratatui::layout::Rect;

use crate::flame::{Colouring, Graph};
use crate::list::Target;
use crate::pages::{self, Body, Page};
use crate::query::{Query, Step};
use crate::shelf::{Shelf, Subject};
use crate::store::{Progress, SharedStore, Store, lock};
use crate::strip::{Choice, Strip};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Ranking,
    Flame,
    Callers,
    Source,
    Assembly,
}

pub const VIEWS: [(View, &str); 5] = [
    (View::Ranking, "ranking"),
    (View::Flame, "flame"),
    (View::Callers, "callers"),
    (View::Source, "source"),
    (View::Assembly, "asm"),
];

/// A page that covers the view until something is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Menu {
    Columns,
    Labels,
    Help,
}

/// What keys go to.
pub enum Mode {
    Browsing,
    Menu(Menu),
    /// A pattern is being typed.
    Search(String, Option<Menu>),
    Phase(Choice),
}

/// What Esc goes back to.
#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub view: View,
    pub query: Query,
    pub sort: Measure,
    pub direction: Direction,
    /// The flame graph shows the stacks that begin with these names.
    pub zoom: Vec<String>,
    /// None stands for the first of the ranking, which may change while a stream comes in.
    pub function: Option<String>,
    /// The way to the selected box.
    trail: Vec<String>,
}

pub struct Browser {
    store: SharedStore,
    /// The store's version that the page shows.
    version: u64,
    is_live: bool,
    files: Vec<PathBuf>,
    source_folders: Vec<PathBuf>,
    sources: Sources,
    binaries: Binaries,
    history: Vec<Place>,
    /// The stacks of the last flame graph, so that zooming need not count again.
    stacks: Option<(Query, Flame)>,
    shelf: Shelf,
    columns: u16,
    pub place: Place,
    pub mode: Mode,
    pub page: Page,
    pub strip: Option<Strip>,
    /// Why the numbers may be partial.
    pub warnings: Vec<String>,
    /// The answer to the last key.
    pub message: Option<String>,
    pub pattern: Option<Pattern>,
    /// Whether the user has asked the recorder to stop.
    pub has_interrupted: bool,
    /// Where the body and the strip were drawn.
    pub body_area: Rect,
    pub strip_area: Rect,
}

impl Browser {
    pub fn new(
        store: SharedStore,
        column: usize,
        files: Vec<PathBuf>,
        source_folders: Vec<PathBuf>,
    ) -> Self {
        let query = Query { column, ..Query::default() };
        let (zoom, function, trail) = Default::default();
        let place = Place {
            view: View::Ranking,
            query,
            sort: Measure::Flat,
            direction: Direction::TopDown,
            zoom,
            function,
            trail,
        };
        let (history, stacks, strip, warnings, message, pattern, body_area, strip_area) =
            Default::default();
        let (mode, page) = (Mode::Browsing, Page::saying(Vec::new()));
        Self {
            store,
            version: u64::MAX,
            is_live: true,
            sources: Sources::new(source_folders.clone(), &files),
            files,
            binaries: Binaries::default(),
            source_folders,
            history,
            stacks,
            shelf: Shelf::default(),
            columns: 0,
            place,
            mode,
            page,
            strip,
            warnings,
            message,
            pattern,
            has_interrupted: false,
            body_area,
            strip_area,
        }
    }

    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub fn menu(&self) -> Option<Menu> {
        match self.mode {
            Mode::Menu(menu) => Some(menu),
            Mode::Search(_, menu) => menu,
            Mode::Browsing | Mode::Phase(_) => None,
        }
    }

    /// Lays the page out for a width.
    pub fn fit(&mut self, columns: u16) {
        if std::mem::replace(&mut self.columns, columns) != columns && !self.catch_up() {
            self.refresh();
        }
    }

    /// Takes in what has been read meanwhile, and says whether there was any.
    pub fn catch_up(&mut self) -> bool {
        let store = lock(&self.store);
        if std::mem::replace(&mut self.version, store.version) == store.version {
            return false;
        }
        self.warnings = profpipe_cli::Marks::of(&store.profile.header).lines();
        if let Progress::Failed(error) = &store.progress {
            self.warnings.push(format!("only a part was read: {error}"));
        }
        self.is_live = matches!(store.progress, Progress::Reading);
        drop(store);
        self.refresh();
        true
    }

    /// Counts again, and leaves the cursor where it is.
    fn refresh(&mut self) {
        let old = std::mem::replace(&mut self.page, Page::saying(Vec::new()));
        (self.stacks, self.shelf) = Default::default();
        self.count_strip();
        self.show();
        let follows_top = self.place.view == View::Ranking
            && self.place.function.is_none()
            && self.menu().is_none();
        if let (Body::List(list), Body::List(old), false) =
            (&mut self.page.body, &old.body, follows_top)
        {
            list.stay_as(old);
        }
    }

    /// Counts what the next key may ask for, while the user reads. It stops as soon as `has_key` says so.
    pub fn prepare(&mut self, has_key: fn() -> bool) {
        let Place { view, query, sort, .. } = &self.place;
        let mut wanted: Vec<(Query, Subject)> = Vec::new();
        if let Some(name) = self.selected().filter(|_| self.menu().is_none()) {
            wanted.extend(
                [Subject::Callers, Subject::Source].map(|it| (query.clone(), it(name.to_owned()))),
            );
            if *view == View::Ranking {
                let other = if *sort == Measure::Flat { Measure::Cum } else { Measure::Flat };
                wanted.push((query.clone(), Subject::Ranking(other)));
                for step in [Step::Focus, Step::Ignore] {
                    let steps = query.steps.iter().cloned().chain([step(exactly(name))]).collect();
                    wanted.push((Query { steps, ..query.clone() }, Subject::Ranking(*sort)));
                }
            }
        }
        let store = &mut *lock(&self.store);
        store.must_yield = Some(has_key);
        if *view != View::Flame && self.stacks.as_ref().is_none_or(|(counted, _)| counted != query)
        {
            self.stacks = pages::flame(store, query).ok().map(|flame| (query.clone(), flame));
        }
        for (query, subject) in wanted.into_iter().take_while(|_| !has_key()) {
            if let Ok(page) = self.shelf.take((&query, &subject), store, &mut self.sources) {
                self.shelf.put(query, subject, page);
            }
        }
        store.must_yield = None;
    }

    fn count_strip(&mut self) {
        self.strip = Strip::new(&mut lock(&self.store), &self.place.query, self.columns);
    }

    /// Makes the page for the place and the mode.
    fn show(&mut self) {
        let store = self.store.clone();
        let page = self.count(&mut lock(&store));
        self.page = page.unwrap_or_else(|error| {
            Page::saying(vec![error.to_string(), "Esc goes back.".to_owned()])
        });
    }

    fn count(&mut self, store: &mut Store) -> Result<Page> {
        if self.place.function.is_none()
            && matches!(self.place.view, View::Callers | View::Source | View::Assembly)
            && let Body::List(list) =
                pages::ranking(store, &self.place.query, self.place.sort)?.body
            && let Target::Function(first) = list.target()
        {
            self.place.function = Some(first.clone());
        }
        let Place { view, query, sort, direction, zoom, function, trail } = &self.place;
        let name = function.as_deref().unwrap_or("");
        let menu = self.menu();
        let mut take =
            |subject: Subject| self.shelf.take((query, &subject), store, &mut self.sources);
        match (menu, view) {
            (Some(Menu::Help), _) => Ok(pages::help()),
            (Some(Menu::Columns), _) => Ok(pages::columns(&store.profile.header, query.column)),
            (Some(Menu::Labels), _) => pages::labels(store, query),
            (None, View::Ranking) => {
                let mut page = take(Subject::Ranking(*sort))?;
                if let Body::List(list) = &mut page.body {
                    list.cursor = 0;
                    list.go_to(&Target::Function(name.to_owned()));
                }
                Ok(page)
            }
            (None, View::Flame) => {
                let flame = match self.stacks.take() {
                    Some((counted, flame)) if counted == *query => flame,
                    _ => pages::flame(store, query)?,
                };
                let summary =
                    Summary::of_means(&store.profile.header, query.column, flame.stacks.total);
                let colouring = if summary.is_diff() || flame.has_negatives() {
                    Colouring::Changes
                } else {
                    Colouring::Kinds
                };
                let mut graph = Graph::new(flame, colouring, *direction, zoom, self.columns);
                graph.go_to(name, trail);
                Ok(Page::of_means(summary, Body::Graph(Box::new(graph))))
            }
            (None, View::Callers) => take(Subject::Callers(name.to_owned())),
            (None, View::Source) => take(Subject::Source(name.to_owned())),
            (None, View::Assembly) => {
                pages::source(store, query, name, &mut self.sources, Some(&mut self.binaries))
            }
        }
    }

    /// The function under the cursor, or else the one that the page is about.
    pub fn selected(&self) -> Option<&str> {
        let under_cursor = match &self.page.body {
            Body::Graph(graph) => graph.selected().map(|(name, _)| name),
            Body::List(list) => match list.target() {
                Target::Function(name) => Some(name.as_str()),
                _ => None,
            },
        };
        under_cursor.or(self.place.function.as_deref())
    }

    /// Notes where the cursor is. Among callers it only points, until Enter or another view follows it.
    pub fn remember_cursor(&mut self) {
        if self.place.view != View::Callers {
            self.place.function = self.selected().map(str::to_owned);
        }
        if let Body::Graph(graph) = &self.page.body {
            self.place.trail = graph.trail();
        }
    }

    /// Shows `place`, with no menu over it.
    fn arrive(&mut self, place: Place) {
        let left = std::mem::replace(&mut self.place, place);
        match std::mem::replace(&mut self.page, Page::saying(Vec::new())) {
            Page { body: Body::Graph(graph), .. } => {
                self.stacks = Some((left.query.clone(), graph.flame))
            }
            page @ Page { summary: Some(_), .. }
                if left.view == View::Ranking && self.menu().is_none() =>
            {
                self.shelf.put(left.query.clone(), Subject::Ranking(left.sort), page)
            }
            _ => {}
        }
        if left.query != self.place.query {
            self.count_strip();
        }
        self.mode = Mode::Browsing;
        self.show();
    }

    /// Goes to another place, from which Esc comes back.
    pub fn go(&mut self, change: impl FnOnce(&mut Place)) {
        self.remember_cursor();
        let mut place =
            Place { function: self.selected().map(str::to_owned), ..self.place.clone() };
        change(&mut place);
        if place.query != self.place.query || place.direction != self.place.direction {
            place.zoom.clear();
        }
        if place != self.place {
            self.history.push(self.place.clone());
        }
        self.arrive(place);
    }

    pub fn go_back(&mut self) {
        if self.menu().is_some() {
            self.arrive(self.place.clone());
        } else if let Some(place) = self.history.pop() {
            self.arrive(place);
        }
    }

    pub fn open(&mut self, menu: Menu) {
        self.remember_cursor();
        self.mode = Mode::Menu(menu);
        self.show();
    }

    /// Adds a filter on the selected function.
    pub fn filter(&mut self, step: fn(String) -> Step) {
        let Some(name) = self.selected() else { return };
        let step = step(exactly(name));
        self.go(|place| {
            if !matches!(step, Step::Focus(_)) {
                // The function is gone, so the views of one function have nothing to show.
                place.function = None;
                place.view = if place.view == View::Flame { View::Flame } else { View::Ranking };
            }
            if !place.query.steps.contains(&step) {
                place.query.steps.push(step);
            }
        });
    }

    /// The pipeline that prints what the view shows.
    pub fn command(&self) -> String {
        let Place { view, query, sort, direction, function, .. } = &self.place;
        let pattern = exactly(function.as_deref().unwrap_or(""));
        let mut report: Vec<&str> = match (view, sort, direction) {
            (View::Ranking, Measure::Flat, _) => vec!["pprof-top"],
            (View::Ranking, Measure::Cum, _) => vec!["pprof-top", "--sort", "cum"],
            (View::Flame, _, Direction::TopDown) => vec!["pprof-flame"],
            (View::Flame, _, Direction::BottomUp) => vec!["pprof-flame", "--reverse"],
            (View::Callers, ..) => vec!["pprof-peek", &pattern],
            (View::Source, ..) => vec!["pprof-list", &pattern],
            (View::Assembly, ..) => vec!["pprof-list", "--asm", &pattern],
        };
        let store = lock(&self.store);
        let header = &store.profile.header;
        if query.column != header.default_column() {
            report.extend(["--sample-type", &header.sample_types[query.column].name]);
        }
        let folders = self
            .source_folders
            .iter()
            .filter(|_| matches!(view, View::Source | View::Assembly))
            .filter_map(|it| it.to_str());
        report.extend(folders.flat_map(|folder| ["--source-path", folder]));
        let mut commands = query.commands();
        commands.push(report.into_iter().map(str::to_owned).collect());
        commands[0].extend(self.files.iter().map(|file| file.display().to_string()));
        let quoted = |words: &Vec<String>| {
            words.iter().map(|word| for_shell(word)).collect::<Vec<String>>().join(" ")
        };
        printable(&commands.iter().map(quoted).collect::<Vec<String>>().join(" | ")).into_owned()
    }
}

/// A word as one would type it.
fn for_shell(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
