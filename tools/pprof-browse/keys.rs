//! What the keys and the mouse do.

use profpipe_stats::Measure;
use profpipe_stream::Pattern;
use profpipe_totals::Direction;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use crate::browser::{Browser, Menu, Mode, VIEWS, View};
use crate::draw;
use crate::list::Target;
use crate::pages::Body;
use crate::query::Step;
use crate::strip::Choice;

pub const HELP: [(&str, &str); 20] = [
    ("1 to 5, Tab", "show the ranking, flame graph, callers, source or instructions"),
    ("arrows, h j k l", "move; PgUp, PgDn, g and G move further"),
    ("Enter", "show a function's callers, or zoom into a box"),
    ("Esc, Backspace", "go back one step"),
    ("/ n N", "search; go to the next match, or the one before"),
    ("s", "sort the ranking by flat or by cum"),
    ("v", "invert the flame graph"),
    ("f", "focus: keep the samples that have this function"),
    ("i", "ignore: drop the samples that have this function"),
    ("x", "hide this function; its own cost goes to its callers"),
    ("X", "hide the standard libraries, or show them again"),
    ("t", "choose the sample type"),
    ("p", "pick a thread, or another label's value"),
    ("T", "choose a phase in the strip of time"),
    ("c", "clear all filters"),
    ("mouse", "click to select, and again to enter; drag in the strip"),
    ("Ctrl-C", "stop the recorder that feeds the screen, or else leave"),
    ("Ctrl-L", "draw the screen again"),
    ("?", "show this help"),
    ("q", "leave, and print the command that gives this view"),
];

/// What the terminal must do after an event.
pub enum Next {
    Nothing,
    Draw,
    Repaint,
    Suspend,
    Interrupt,
    Quit,
}

/// The keys that apply now, the most useful first.
pub fn hints(browser: &Browser) -> &'static str {
    match (&browser.mode, browser.place.view) {
        (Mode::Menu(Menu::Help), _) => "Esc back  q quit",
        (Mode::Menu(_), _) => "Enter choose  / search  Esc back  q quit",
        (Mode::Search(..), _) => "Enter search  Esc cancel",
        (Mode::Phase(Choice { anchor: None, .. }), _) => {
            "←→ move  Enter start the phase here  Esc cancel"
        }
        (Mode::Phase(_), _) => "←→ move  Enter end the phase here  Esc cancel",
        (_, View::Ranking) => {
            "? help  q quit  Enter callers  Esc back  / search  s sort  f focus  i ignore  x hide  t type  p label  T phase"
        }
        (_, View::Flame) => {
            "? help  q quit  Enter zoom  Esc back  v invert  / search  f focus  i ignore  x hide  t type  p label"
        }
        (_, View::Callers) => {
            "? help  q quit  Enter follow  Esc back  / search  f focus  i ignore  x hide  t type  p label"
        }
        (_, View::Source | View::Assembly) => {
            "? help  q quit  Esc back  / search  f focus  i ignore  x hide  t type  p label"
        }
    }
}

pub fn handle(browser: &mut Browser, event: &Event) -> Next {
    match *event {
        Event::Key(key) => {
            browser.message = None;
            press(browser, key)
        }
        Event::Mouse(mouse) if mouse.kind != MouseEventKind::Moved => {
            point(browser, mouse);
            Next::Draw
        }
        Event::Resize(..) => Next::Draw,
        _ => Next::Nothing,
    }
}

fn press(browser: &mut Browser, key: KeyEvent) -> Next {
    let page = isize::try_from(browser.body_area.height).unwrap_or(1).max(2) - 1;
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        match key.code {
            KeyCode::Char('c') if browser.is_live() && !browser.has_interrupted => {
                browser.has_interrupted = true;
                return Next::Interrupt;
            }
            KeyCode::Char('c') => return Next::Quit,
            KeyCode::Char('l') => return Next::Repaint,
            KeyCode::Char('z') => return Next::Suspend,
            KeyCode::Char('d' | 'f') => step(browser, page),
            KeyCode::Char('u' | 'b') => step(browser, -page),
            _ => {}
        }
        return Next::Draw;
    }
    match (&browser.mode, key.code) {
        (Mode::Search(..), code) => type_pattern(browser, code),
        (_, KeyCode::Char('q')) => return Next::Quit,
        (&Mode::Phase(choice), code) => choose_phase(browser, choice, code),
        (_, KeyCode::Down | KeyCode::Char('j')) => step(browser, 1),
        (_, KeyCode::Up | KeyCode::Char('k')) => step(browser, -1),
        (_, KeyCode::PageDown | KeyCode::Char(' ')) => step(browser, page),
        (_, KeyCode::PageUp) => step(browser, -page),
        (_, KeyCode::End | KeyCode::Char('G')) => step(browser, isize::MAX),
        (_, KeyCode::Home | KeyCode::Char('g')) => step(browser, -isize::MAX),
        (_, KeyCode::Right | KeyCode::Char('l')) => step_aside(browser, 1),
        (_, KeyCode::Left | KeyCode::Char('h')) => step_aside(browser, -1),
        (_, KeyCode::Enter) => enter(browser),
        (_, KeyCode::Esc | KeyCode::Backspace) => browser.go_back(),
        (_, KeyCode::Char('/')) => browser.mode = Mode::Search(String::new(), browser.menu()),
        (_, KeyCode::Char('n')) => search(browser, 1),
        (_, KeyCode::Char('N')) => search(browser, -1),
        (Mode::Menu(Menu::Help), KeyCode::Char('?')) => browser.go_back(),
        (_, KeyCode::Char('?')) => browser.open(Menu::Help),
        (Mode::Browsing, code) => command(browser, code),
        (Mode::Menu(_), _) => {}
    }
    Next::Draw
}

/// The keys that change the view or the samples.
fn command(browser: &mut Browser, code: KeyCode) {
    let view = VIEWS.iter().position(|&(view, _)| view == browser.place.view).unwrap_or(0);
    let mut show = |index: usize| browser.go(|place| place.view = VIEWS[index % VIEWS.len()].0);
    match code {
        KeyCode::Char(digit @ '1'..='5') => show(digit as usize - '1' as usize),
        KeyCode::Tab => show(view + 1),
        KeyCode::BackTab => show(view + VIEWS.len() - 1),
        KeyCode::Char('s') => browser.go(|place| {
            place.sort = if place.sort == Measure::Flat { Measure::Cum } else { Measure::Flat };
            (place.view, place.function) = (View::Ranking, None);
        }),
        KeyCode::Char('v') => browser.go(|place| {
            let was_top_down = place.direction == Direction::TopDown;
            place.direction = if was_top_down { Direction::BottomUp } else { Direction::TopDown };
            place.view = View::Flame;
        }),
        KeyCode::Char('f') => browser.filter(Step::Focus),
        KeyCode::Char('i') => browser.filter(Step::Ignore),
        KeyCode::Char('x') => browser.filter(Step::Hide),
        KeyCode::Char('X') => browser.go(|place| {
            let steps = &mut place.query.steps;
            match steps.iter().position(|step| *step == Step::HideStdlib) {
                Some(index) => drop(steps.remove(index)),
                None => steps.push(Step::HideStdlib),
            }
        }),
        KeyCode::Char('c') => {
            browser.go(|place| (place.query.steps, place.query.phase) = Default::default())
        }
        KeyCode::Char('t') => browser.open(Menu::Columns),
        KeyCode::Char('p') => browser.open(Menu::Labels),
        KeyCode::Char('T') if browser.strip.is_some() => {
            browser.mode = Mode::Phase(Choice { anchor: None, at: 0 })
        }
        KeyCode::Char('T') => {
            browser.message =
                Some("These samples have no times; record or import with --timeline.".to_owned())
        }
        _ => {}
    }
}

fn step(browser: &mut Browser, rows: isize) {
    match &mut browser.page.body {
        Body::List(list) => list.step(rows),
        Body::Graph(graph) => graph.step(rows),
    }
    browser.remember_cursor();
}

/// In a list, right enters and left goes back.
fn step_aside(browser: &mut Browser, direction: isize) {
    match &mut browser.page.body {
        Body::Graph(graph) => {
            graph.step_aside(direction);
            browser.remember_cursor();
        }
        Body::List(_) if direction > 0 => enter(browser),
        Body::List(_) => browser.go_back(),
    }
}

fn enter(browser: &mut Browser) {
    let target = match &browser.page.body {
        Body::Graph(graph) => {
            let trail = graph.trail();
            return browser.go(|place| place.zoom = trail);
        }
        Body::List(list) => list.target().clone(),
    };
    let is_centre = |name: &String| {
        browser.place.view == View::Callers && browser.place.function.as_ref() == Some(name)
    };
    match target {
        Target::Nothing => {}
        Target::Function(name) if is_centre(&name) => browser.go(|place| place.view = View::Source),
        Target::Function(_) => browser.go(|place| place.view = View::Callers),
        Target::Column(column) => browser.go(|place| place.query.column = column),
        Target::Label(selector) => {
            browser.go(|place| place.query.steps.push(Step::Label(selector)))
        }
    }
}

fn type_pattern(browser: &mut Browser, code: KeyCode) {
    let Mode::Search(text, menu) = &mut browser.mode else { return };
    let before = menu.map_or(Mode::Browsing, Mode::Menu);
    match code {
        KeyCode::Char(c) => text.push(c),
        KeyCode::Backspace if text.pop().is_some() => {}
        KeyCode::Esc | KeyCode::Backspace => browser.mode = before,
        KeyCode::Enter => {
            let case = if text.contains(char::is_uppercase) { "" } else { "(?i)" };
            let compile = |pattern: &str| Pattern::with_flags(case, pattern);
            // A name such as `operator(` is no pattern, and is looked for as it is.
            browser.pattern = compile(text)
                .or_else(|_| compile(&regex::escape(text)))
                .ok()
                .filter(|_| !text.is_empty());
            browser.mode = before;
            // Going back first lets the search find the first match from here on, this row included.
            search(browser, -1);
            search(browser, 1);
        }
        _ => {}
    }
}

fn search(browser: &mut Browser, direction: isize) {
    let Some(pattern) = &browser.pattern else { return };
    let failure = match &mut browser.page.body {
        Body::List(list) => (!list.search(pattern, direction)).then_some("No row matches"),
        Body::Graph(graph) => (!graph.search(pattern, direction))
            .then_some("No box that is wide enough to be drawn matches"),
    };
    browser.message = failure.map(|failure| format!("{failure} '{pattern}'."));
    browser.remember_cursor();
}

fn choose_phase(browser: &mut Browser, mut choice: Choice, code: KeyCode) {
    let Some(strip) = browser.strip.as_ref().filter(|_| code != KeyCode::Esc) else {
        browser.mode = Mode::Browsing;
        return;
    };
    match code {
        KeyCode::Right | KeyCode::Char('l') => choice.at = (choice.at + 1).min(strip.last()),
        KeyCode::Left | KeyCode::Char('h') => choice.at = choice.at.saturating_sub(1),
        KeyCode::End | KeyCode::Char('G') => choice.at = strip.last(),
        KeyCode::Home | KeyCode::Char('g') => choice.at = 0,
        KeyCode::Enter if choice.anchor.is_none() => choice.anchor = Some(choice.at),
        KeyCode::Enter => {
            let phase = strip.phase(choice);
            return browser.go(|place| place.query.phase = Some(phase));
        }
        _ => {}
    }
    browser.mode = Mode::Phase(choice);
}

fn point(browser: &mut Browser, MouseEvent { kind, column, row, .. }: MouseEvent) {
    /// The rows of one notch of the wheel.
    const WHEEL: isize = 3;
    let (position, at) = (
        Position::new(column, row),
        browser.strip.as_ref().map_or(0, |strip| strip.bar_at(column)),
    );
    match (kind, &browser.mode) {
        (MouseEventKind::ScrollDown, _) => step(browser, WHEEL),
        (MouseEventKind::ScrollUp, _) => step(browser, -WHEEL),
        (MouseEventKind::Down(MouseButton::Right), _) => browser.go_back(),
        (MouseEventKind::Drag(_), &Mode::Phase(choice)) => {
            browser.mode = Mode::Phase(Choice { at, ..choice })
        }
        (MouseEventKind::Up(_), &Mode::Phase(choice)) => {
            choose_phase(browser, Choice { at, ..choice }, KeyCode::Enter)
        }
        (MouseEventKind::Down(_), _) if browser.strip_area.contains(position) => {
            browser.mode = Mode::Phase(Choice { anchor: Some(at), at })
        }
        (MouseEventKind::Down(_), _) if browser.body_area.contains(position) => {
            click(browser, column, (row - browser.body_area.y).into())
        }
        (MouseEventKind::Down(_), _) if row == 0 => {
            if let Some(view) = draw::tab_at(column) {
                browser.go(|place| place.view = view);
            }
        }
        _ => {}
    }
}

/// A click selects, and a click on what is selected enters it.
fn click(browser: &mut Browser, column: u16, line: usize) {
    let was_selected = match &mut browser.page.body {
        Body::List(list) => list.click(line),
        Body::Graph(graph) => graph.click(column, line),
    };
    browser.remember_cursor();
    if was_selected {
        enter(browser);
    }
}
