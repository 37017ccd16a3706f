//! Lays the stacks out from left to right, as the folded lines that inferno takes.
//!
//! Frames too narrow to see are merged into their callers first, which leaves inferno a small part
//! of the text that the whole profile would make.

use std::fmt::Write;

use profpipe_analysis::{Amount, Branch, Direction, NodeId, Siblings, Stacks, TreeShape};
use profpipe_cli::Summary;
use profpipe_io::{Error, Result};

// Names have no control characters, so these two can be used in them until the picture is drawn.
/// Stands for a semicolon, which would split a name.
pub const SEMICOLON: &str = "\u{1}";
/// Goes around a name, so that inferno takes no part of it for a count, a comment or a colour hint.
pub const GUARD: &str = "\u{2}";

pub struct Layout {
    /// The frames that are drawn.
    pub tree: Vec<Branch>,
    /// From left to right.
    pub lines: Vec<String>,
    /// Each position at which a line begins or ends, with the sum of all to its left.
    edges: Vec<(u64, Amount)>,
}

/// In a diff a stack is as wide as its larger side, so that what has vanished can be seen.
fn width(amount: Amount) -> u64 {
    amount.base.max(amount.new).unsigned_abs()
}

impl Layout {
    pub fn new(
        stacks: &mut Stacks,
        summary: &Summary,
        direction: Direction,
        min_percent: f64,
    ) -> Result<Self> {
        let no_frames = [stacks.frames.node("[no stack]")];
        let mut rows: Vec<(&[NodeId], Amount)> = stacks
            .iter()
            .map(|(stack, amount)| (if stack.is_empty() { &no_frames } else { stack }, amount))
            .collect();
        if rows.iter().any(|(_, amount)| amount.base < 0 || amount.new < 0) {
            let error = Error::new("a flame graph cannot show negative values");
            return Err(error.remedy("to compare two profiles, use pprof-diff"));
        }
        let whole: u64 = rows.iter().map(|&(_, amount)| width(amount)).sum();
        if whole == 0 {
            return Err(Error::new(format!("nothing to draw: {} sums to 0", summary.sample_type)));
        }
        let min_width = (whole as f64 * min_percent / 100.0).ceil() as u64;
        let shape = TreeShape {
            direction,
            siblings: Siblings::ByName,
            width,
            min_width,
            max_depth: usize::MAX,
        };
        let tree = shape.build(&stacks.frames, &mut rows);

        let mut layout =
            Self { tree: tree.clone(), lines: Vec::new(), edges: vec![(0, Amount::default())] };
        let root = Branch {
            node: no_frames[0],
            depth: 0,
            own: Amount::default(),
            cum: stacks.total.amount(),
            width: whole,
        };
        // The branches from the root to the current one, each with the length of its path. The
        // values of finished children have been subtracted from them.
        let mut open: Vec<(Branch, usize)> = vec![(root, 0)];
        let mut path = String::new();
        for branch in tree {
            layout.close(&mut open, branch.depth + 1, &mut path);
            if let Some((parent, _)) = open.last_mut() {
                parent.cum -= branch.cum;
                parent.width -= branch.width;
            }
            let name = stacks.frames.name(branch.node).replace(';', SEMICOLON);
            let _ = write!(path, "{}{name}{GUARD}", if branch.depth == 0 { GUARD } else { ";" });
            open.push((branch, path.len()));
        }
        layout.close(&mut open, 1, &mut path);
        layout.push(&format!("[each under {min_percent}%]"), open[0].0);
        Ok(layout)
    }

    /// Ends the open branches past the first `keep`, each with a line for its self value.
    fn close(&mut self, open: &mut Vec<(Branch, usize)>, keep: usize, path: &mut String) {
        for (rest, len) in open.drain(keep..).rev() {
            self.push(&path[..len], rest);
        }
        path.truncate(open[keep - 1].1);
    }

    fn push(&mut self, path: &str, rest: Branch) {
        if rest.width > 0 {
            let (x, mut sum) = self.edges[self.edges.len() - 1];
            sum += rest.cum;
            self.edges.push((x + rest.width, sum));
            self.lines.push(format!("{path} {}", rest.width));
        }
    }

    /// The sum of the frame that begins at `x` and is `width` wide.
    pub fn amount(&self, x: u64, width: u64) -> Option<Amount> {
        let left_of =
            |x: u64| Some(self.edges[self.edges.binary_search_by_key(&x, |edge| edge.0).ok()?].1);
        let mut amount = left_of(x + width)?;
        amount -= left_of(x)?;
        Some(amount)
    }
}
