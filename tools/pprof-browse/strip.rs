//! The strip of activity over time, in which a phase is chosen.

use profpipe_query::phases::Intervals;
use profpipe_stream::units::Scale;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};

use crate::query::Query;
use crate::store::Store;

const BARS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
/// The columns at each end that hold a time.
const MARGIN: u16 = 9;

/// Whole intervals that share a bar.
struct Bar {
    start: i64,
    end: i64,
    /// The mean of its intervals.
    height: f64,
}

pub struct Strip {
    bars: Vec<Bar>,
    /// The columns of each bar.
    bar_width: u16,
}

/// A phase that is being chosen, as bars.
#[derive(Clone, Copy)]
pub struct Choice {
    pub anchor: Option<usize>,
    pub at: usize,
}

impl Strip {
    /// The whole run, whatever the query's phase. There is none unless the samples have times.
    pub fn new(store: &mut Store, query: &Query, columns: u16) -> Option<Self> {
        let mut intervals = Intervals::new(query.column);
        let whole_run = Query { phase: None, ..query.clone() };
        store.select(&whole_run, |profile, sample| intervals.add(profile, sample)).ok()?;
        let (intervals, room) =
            (intervals.list(), usize::from(columns.checked_sub(2 * MARGIN + 1)? + 1));
        let bars: Vec<Bar> = (intervals.chunks(intervals.len().div_ceil(room).max(1)))
            .map(|group| Bar {
                start: group[0].start,
                end: group[group.len() - 1].end,
                height: group.iter().map(|it| it.value.abs() as f64).sum::<f64>()
                    / group.len() as f64,
            })
            .collect();
        Some(Self { bar_width: room.checked_div(bars.len())? as u16, bars })
    }

    pub fn last(&self) -> usize {
        self.bars.len() - 1
    }

    pub fn bar_at(&self, column: u16) -> usize {
        usize::from(column.saturating_sub(MARGIN) / self.bar_width).min(self.last())
    }

    /// From and to, in nanoseconds.
    pub fn phase(&self, Choice { anchor, at }: Choice) -> (i64, i64) {
        let [a, b] = [anchor.unwrap_or(at), at].map(|bar| bar.min(self.last()));
        (self.bars[a.min(b)].start, self.bars[a.max(b)].end)
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer, phase: Option<(i64, i64)>) {
        let time = |nanos: i64| Scale::auto("ns").format(nanos);
        let highest = self.bars.iter().map(|bar| bar.height).fold(f64::MIN_POSITIVE, f64::max);
        let margin = usize::from(MARGIN - 1);
        buffer.set_stringn(
            area.x,
            area.y,
            format!("{:>margin$}", time(self.bars[0].start)),
            margin,
            Style::new(),
        );
        let mut x = area.x + MARGIN;
        for bar in &self.bars {
            let style = match phase {
                Some((from, to)) if from < bar.end && bar.end <= to => {
                    Style::new().add_modifier(Modifier::BOLD | Modifier::UNDERLINED)
                }
                Some(_) => Style::new().add_modifier(Modifier::DIM),
                None => Style::new(),
            };
            let glyph = BARS[((bar.height / highest * 8.0).ceil() as usize).min(8)];
            buffer.set_string(x, area.y, glyph.repeat(self.bar_width.into()), style);
            x += self.bar_width;
        }
        buffer.set_stringn(x + 1, area.y, time(self.bars[self.last()].end), margin, Style::new());
    }
}
