//! Names the closures of MoonBit's JavaScript backend as its other backends do.
//!
//! Those give a closure the symbol of the function around it, with the line on which it begins. In
//! JavaScript it is an arrow function with no name, or with that of a temporary:
//!
//! ```text
//! function _M0MPB3Map4iter(self) {
//!   const _p = () => {                     becomes _M0MPB3Map4iterC0l604
//! ```

use profpipe_symbols::{Original, SourceMap};

const SYMBOL_PREFIX: &str = "_M0";
/// WebAssembly's name for `fn main`, which in JavaScript is an arrow function that is called at once.
const MAIN: &str = "_M0FP017____moonbit__main";
/// How many lines from its entry in the map a closure's head is looked for.
const MAX_DISTANCE: u32 = 20;

/// The lines on which a script's top-level statements begin, with the symbols of its functions.
#[derive(Default)]
pub struct TopLevel(Vec<(u32, Option<String>)>);

impl TopLevel {
    pub fn new(text: &str) -> Self {
        if !text.contains(SYMBOL_PREFIX) {
            return Self::default();
        }
        let symbol = |line: &str| match line.strip_prefix("function ") {
            Some(rest) => Some(rest.split_once('(')?.0.to_owned()),
            None => line.starts_with("(() => {").then(|| MAIN.to_owned()),
        };
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with([' ', '}']));
        Self(lines.map(|(number, line)| (number, symbol(line))).collect())
    }

    /// The symbol and the source line of the function `name` that begins on the script's line `head`,
    /// if it is a closure. `entry` is its definition in the map.
    pub fn closure(
        &self,
        map: &SourceMap,
        name: &str,
        head: u32,
        entry: &Original,
    ) -> Option<(String, u32)> {
        if name.starts_with(SYMBOL_PREFIX) || !entry.file.ends_with(".mbt") {
            return None;
        }
        let (start, outer) = self.0[..self.0.partition_point(|(line, _)| *line <= head)].last()?;
        let outer = outer.as_ref().filter(|outer| outer.starts_with(SYMBOL_PREFIX))?;
        if *start == head {
            return (outer == MAIN).then(|| (outer.clone(), entry.line));
        }
        let line = source_line(map, head, entry);
        // The number after `C` tells a build's closures apart, and differs between backends.
        Some((format!("{outer}C0l{line}"), line))
    }
}

/// The map has no entry for a closure's head. It has one for the statement that the closure is part
/// of, or else for the first statement inside it.
fn source_line(map: &SourceMap, head: u32, entry: &Original) -> u32 {
    let opens_closure = |&line: &u32| {
        map.source_line(entry, line)
            .is_some_and(|text| ["=>", "fn(", "fn ("].iter().any(|opening| text.contains(opening)))
    };
    if entry.generated.0 == head {
        let mut below = entry.line..entry.line.saturating_add(MAX_DISTANCE);
        return below.find(opens_closure).unwrap_or(entry.line);
    }
    let starts_line = map
        .source_line(entry, entry.line)
        .is_none_or(|text| text.len() - text.trim_start().len() + 1 >= entry.column as usize);
    let last = if starts_line { entry.line.saturating_sub(1) } else { entry.line };
    (last.saturating_sub(MAX_DISTANCE)..=last).rev().find(opens_closure).unwrap_or(last)
}
