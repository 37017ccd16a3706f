//! The screen: tabs, heading, strip, the view, and three lines about the selection, the command and the keys.

use profpipe_cli::Tone;
use profpipe_cli::flame::{Colour, LEGEND, colour_of_kind, label};
use profpipe_io::escape::printable;
use profpipe_stream::units::Scale;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

use crate::browser::{Browser, Mode, VIEWS, View};
use crate::flame::Colouring;
use crate::keys;
use crate::pages::Body;

/// The colours that the terminal has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Palette {
    None,
    Indexed,
    Full,
}

impl Palette {
    pub fn of_environment() -> Self {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        match (is_set("NO_COLOR"), is_set("COLORTERM")) {
            (true, _) => Self::None,
            (false, false) => Self::Indexed,
            (false, true) => Self::Full,
        }
    }

    pub fn tone(self, tone: Tone) -> Style {
        match tone {
            Tone::Strong => Style::new().add_modifier(Modifier::BOLD),
            Tone::Faint => Style::new().add_modifier(Modifier::DIM),
            Tone::Worse if self != Self::None => Style::new().fg(Color::Red),
            Tone::Better if self != Self::None => Style::new().fg(Color::Green),
            Tone::Plain | Tone::Worse | Tone::Better => Style::new(),
        }
    }

    /// The style of a box. Without colour, a line under it shows how far it reaches.
    pub fn filled(self, [red, green, blue]: Colour) -> Style {
        /// The levels of the 256-colour cube are 0, 95, 135, 175, 215 and 255.
        fn level(channel: u8) -> u8 {
            channel.saturating_sub(35) / 40
        }
        let black = Style::new().fg(Color::Indexed(16));
        match self {
            Self::None => Style::new().add_modifier(Modifier::UNDERLINED),
            Self::Indexed => {
                black.bg(Color::Indexed(16 + 36 * level(red) + 6 * level(green) + level(blue)))
            }
            Self::Full => black.bg(Color::Rgb(red, green, blue)),
        }
    }

    /// The style of the box under the cursor.
    pub fn selected(self) -> Style {
        let emphasis = if self == Self::None { Modifier::REVERSED } else { Modifier::BOLD };
        self.filled([255, 255, 0]).add_modifier(emphasis)
    }

    /// The style of a box that a search has found.
    pub fn marked(self) -> Style {
        self.filled([120, 240, 120]).add_modifier(Modifier::BOLD)
    }
}

fn tab(index: usize) -> String {
    format!(" {} {} ", index + 1, VIEWS[index].1)
}

/// The view whose tab is in this column of the first line.
pub fn tab_at(column: u16) -> Option<View> {
    let mut right = 0;
    let index = (0..VIEWS.len()).find(|&index| {
        right += tab(index).len();
        usize::from(column) < right
    });
    index.map(|index| VIEWS[index].0)
}

fn tabs(browser: &Browser, palette: Palette) -> Line<'static> {
    let style = |index: usize| {
        Style::new().add_modifier(if VIEWS[index].0 == browser.place.view {
            Modifier::REVERSED
        } else {
            Modifier::DIM
        })
    };
    let mut line: Line<'_> =
        (0..VIEWS.len()).map(|index| Span::styled(tab(index), style(index))).collect();
    if browser.is_live() {
        line.push_span(Span::styled(" still reading ", palette.tone(Tone::Strong)));
    }
    if let Body::Graph(graph) = &browser.page.body
        && palette != Palette::None
    {
        let legend = match graph.colouring {
            Colouring::Kinds => LEGEND
                .map(|(name, kind)| (name.split(' ').next().unwrap_or(name), colour_of_kind(kind)))
                .to_vec(),
            Colouring::Changes => vec![("grew", [255, 130, 130]), ("shrank", [130, 130, 255])],
        };
        line.push_span(" ");
        line.extend(
            legend
                .into_iter()
                .map(|(name, colour)| Span::styled(format!(" {name} "), palette.filled(colour))),
        );
    }
    line
}

/// The line under the view: the selected function in full, or what is being typed or chosen.
fn status(browser: &Browser, width: usize) -> String {
    let name = |room: usize| label(&printable(browser.selected().unwrap_or("")), room);
    match (&browser.mode, &browser.message, &browser.page.body) {
        (Mode::Search(text, _), ..) => format!("/{text}▏"),
        (Mode::Phase(choice), ..) => browser.strip.as_ref().map_or_else(String::new, |strip| {
            let ((from, to), scale) = (strip.phase(*choice), Scale::auto("ns"));
            format!("from {} to {}", scale.format(from), scale.format(to))
        }),
        (_, Some(message), _) => message.clone(),
        (Mode::Menu(_), ..) => String::new(),
        (_, _, Body::Graph(graph)) => {
            let about = match graph.selected().zip(browser.page.summary.as_ref()) {
                Some(((_, amount), summary)) => format!(" ({})", summary.describe(amount)),
                None if browser.selected().is_some() => {
                    " is too narrow to be drawn here; f focuses on it".to_owned()
                }
                None => String::new(),
            };
            name(width.saturating_sub(about.width())) + &about
        }
        (_, _, Body::List(_)) => name(width),
    }
}

/// The end of a command that is too long, since its latest step is there.
fn tail(command: &str, width: usize) -> String {
    let excess = command.chars().count().saturating_sub(width);
    if excess == 0 {
        command.to_owned()
    } else {
        std::iter::once('…').chain(command.chars().skip(excess + 1)).collect()
    }
}

pub fn screen(browser: &mut Browser, area: Rect, buffer: &mut Buffer, palette: Palette) {
    browser.fit(area.width);
    let width = usize::from(area.width.max(1));
    let warnings =
        browser.warnings.iter().map(|warning| (format!("warning: {warning}"), Tone::Worse));
    let heading: Vec<Line<'_>> =
        (browser.page.heading.iter().map(|line| (line.clone(), Tone::Plain)).chain(warnings))
            .map(|(text, tone)| Line::styled(printable(&text).into_owned(), palette.tone(tone)))
            .collect();
    // Wrapping at words leaves some of each row empty.
    let rows = |line: &Line<'_>| {
        if line.width() <= width { 1 } else { line.width().div_ceil((width * 7 / 8).max(1)) }
    };
    let heading_height =
        heading.iter().map(rows).sum::<usize>().min(usize::from(area.height) * 2 / 5) as u16;
    let strip = browser.strip.as_ref().filter(|_| browser.menu().is_none());
    let [one, rest] = [Constraint::Length(1), Constraint::Fill(1)];
    let heights = [
        one,
        Constraint::Length(heading_height),
        Constraint::Length(strip.is_some().into()),
        rest,
        one,
        one,
        one,
    ];
    let [tab_area, heading_area, strip_area, body_area, status_area, command_area, key_area] =
        Layout::vertical(heights).areas(area);

    tabs(browser, palette).render(tab_area, buffer);
    Paragraph::new(heading).wrap(Wrap { trim: true }).render(heading_area, buffer);
    if let Some(strip) = strip.filter(|_| !strip_area.is_empty()) {
        let chosen = if let Mode::Phase(choice) = browser.mode {
            Some(strip.phase(choice))
        } else {
            browser.place.query.phase
        };
        strip.draw(strip_area, buffer, chosen);
    }
    match &mut browser.page.body {
        Body::List(list) => list.draw(body_area, buffer, palette),
        Body::Graph(graph) => graph.draw(body_area, buffer, palette, browser.pattern.as_ref()),
    }
    Line::styled(printable(&status(browser, width)), palette.tone(Tone::Strong))
        .render(status_area, buffer);
    Line::styled(
        format!("$ {}", tail(&browser.command(), width.saturating_sub(2))),
        palette.tone(Tone::Faint),
    )
    .render(command_area, buffer);
    let mut used = 0;
    let hints = keys::hints(browser).split_inclusive("  ").take_while(|hint| {
        used += hint.width();
        used <= width + 2
    });
    Line::styled(hints.collect::<String>(), Style::new().add_modifier(Modifier::REVERSED))
        .render(key_area, buffer);
    (browser.body_area, browser.strip_area) = (body_area, strip_area);
}
