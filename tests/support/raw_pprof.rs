//! A profile's samples with their addresses, for checks that no report can make.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use super::{Rows, Scratch};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub object: String,
    pub address: u64,
    /// Function, file and line, the innermost inlined function first.
    pub lines: Vec<(String, String, i64)>,
}

/// Each stack, leaf first, with its value in the first column.
pub fn stacks(s: &Scratch, file: &str) -> Vec<(Vec<Frame>, i64)> {
    let (p, samples) = profpipe_stream::read_all(Cursor::new(s.read(file))).unwrap();
    let frame = |&id| {
        let location: &profpipe_stream::Location = &p[id];
        let line = |line: &profpipe_stream::Line| {
            let function = p[line.function];
            (p[function.name].to_owned(), p[function.file].to_owned(), line.line)
        };
        let lines = location.lines.iter().map(line).collect();
        Frame { object: p.object_of(location).to_owned(), address: location.address, lines }
    };
    samples
        .iter()
        .map(|sample| (sample.stack.iter().map(frame).collect(), sample.values[0]))
        .collect()
}

/// Flat and cum by real function, as if nothing were inlined, for the frames that `keep` accepts.
pub fn real_functions(stacks: &[(Vec<Frame>, i64)], keep: impl Fn(&Frame) -> bool) -> Rows {
    let name =
        |frame: &Frame| frame.lines.last().filter(|_| keep(frame)).map(|line| line.0.clone());
    let mut rows: Rows = BTreeMap::new();
    for (stack, value) in stacks {
        if let Some(leaf) = stack.first().and_then(name) {
            rows.entry(leaf).or_default().0 += value;
        }
        for function in stack.iter().filter_map(name).collect::<BTreeSet<String>>() {
            rows.entry(function).or_default().1 += value;
        }
    }
    rows
}
