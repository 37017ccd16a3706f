//! The source files and functions of a JavaScript bundle.
//!
//! An entry of the source map covers the bytes up to the next entry or the end of its line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use profpipe_convert::CallId;
use profpipe_io::{Error, Result, warn};
use profpipe_stream::{Function, FunctionId, Line, Lines, lossy};
use profpipe_symbols::{Original, SourceMap};
use profpipe_v8::{anonymous, source_map_comment};

use crate::functions::{self, Evidence};
use crate::sizes::{Detail, Sizes};

/// What the map does not cover, such as a bundler's own code and line ends.
const UNMAPPED: &str = "(unmapped)";
const MAP_COMMENT: &str = "(source map comment)";

/// A line and a column from 1. Columns count UTF-16 units, as those of source maps do.
type Position = (u32, u32);

pub fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| ["js", "mjs", "cjs"].iter().any(|known| it == *known))
}

/// The position of each of `offsets`.
fn positions(script: &[u8], offsets: impl Iterator<Item = usize>) -> BTreeMap<usize, Position> {
    let mut characters = characters(script).peekable();
    let mut position = |offset: usize| {
        while characters.next_if(|&(at, _)| at < offset).is_some() {}
        characters.peek().map_or((u32::MAX, 0), |&(_, position)| position)
    };
    BTreeSet::from_iter(offsets).into_iter().map(|offset| (offset, position(offset))).collect()
}

/// The offset and the position of each character.
fn characters(script: &[u8]) -> impl Iterator<Item = (usize, Position)> {
    let skipped = if script.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
    let firsts = script.iter().enumerate().skip(skipped).filter(|&(_, byte)| byte & 0xc0 != 0x80);
    firsts.scan((1, 1), |next: &mut Position, (offset, &byte)| {
        let position = *next;
        *next = match byte {
            b'\n' => (next.0 + 1, 1),
            0xf0.. => (next.0, next.1 + 2),
            _ => (next.0, next.1 + 1),
        };
        Some((offset, position))
    })
}

/// The offsets at which the source changes, each with the entry that begins there, if any does.
fn mapped_runs(script: &[u8], map: &SourceMap) -> Result<Vec<(usize, Option<Position>)>> {
    let mut entries = map.positions((0, 0)..(u32::MAX, 0)).peekable();
    let (mut runs, mut strays): (Vec<(usize, Option<Position>)>, usize) = (Vec::new(), 0);
    for (offset, position) in characters(script) {
        let mut entry = None;
        while let Some(found) = entries.next_if(|&it| it <= position) {
            strays += usize::from(found != position);
            entry = entry.or(Some(found).filter(|&it| it == position));
        }
        if matches!(script[offset], b'\r' | b'\n') {
            runs.push((offset, None));
        } else if entry.is_some() {
            // Only a map with an entry for each character has any inside a word.
            let is_in_word =
                offset > 0 && script[offset - 1..=offset].iter().all(u8::is_ascii_alphabetic);
            strays += usize::from(is_in_word && runs.last().is_none_or(|it| it.0 + 1 != offset));
            runs.push((offset, entry));
        }
    }
    // Some compilers leave an entry past the end of a line now and then.
    if (strays + entries.count()) * 10 > runs.len() {
        return Err(Error::new(
            "its source map points into words or past the ends of lines, so it is of another build",
        )
        .remedy("build both again, or name the right map with --source-map"));
    }
    Ok(runs)
}

fn find_map(url: Option<&str>, path: &Path, given: Option<&Path>) -> Result<Option<SourceMap>> {
    if let Some(given) = given {
        return SourceMap::open(given)
            .map(Some)
            .map_err(|why| Error::new(why).in_file(given.display()));
    }
    let beside = path.with_added_extension("map");
    let (name, map) = match url {
        Some(url) => (url.to_owned(), SourceMap::load(url, path)),
        None if beside.is_file() => (beside.display().to_string(), SourceMap::open(&beside)),
        None => return Ok(None),
    };
    let tell = |why: &String| {
        warn(format!("{}: no sources from its source map {name:.80}: {why}", path.display()));
    };
    Ok(map.inspect_err(tell).ok())
}

struct Script<'a> {
    bytes: &'a [u8],
    name: String,
    map: Option<SourceMap>,
}

impl Script<'_> {
    /// The functions as they are called in their sources, and where they begin there.
    fn intern(&self, sizes: &mut Sizes<'_>, found: &[functions::Function]) -> Vec<FunctionId> {
        let head = |it: &functions::Function| it.name.as_ref().unwrap_or(&it.code).start;
        let positions = positions(self.bytes, found.iter().flat_map(|it| [head(it), it.code.end]));
        let intern = |function: &functions::Function| {
            let (head, end) = (positions[&head(function)], positions[&function.code.end]);
            let entry = self.map.as_ref().and_then(|map| {
                // Some compilers map only statements, and then the first one stands in.
                let first = || {
                    map.at_or_after(head).filter(|it| it.generated < end && function.name.is_some())
                };
                map.at_or_before(head).filter(|it| it.generated.0 == head.0).or_else(first)
            });
            let (file, line, column) = match &entry {
                Some(it) => (it.file.as_str(), it.line.into(), it.column.into()),
                None => (self.name.as_str(), head.0.into(), head.1.into()),
            };
            let original = entry.as_ref().filter(|it| it.generated == head && !it.name.is_empty());
            let name = match (&function.name, original) {
                (None, _) => anonymous(file, line, column),
                (Some(_), Some(original)) => original.name.clone(),
                (Some(name), None) => lossy(&self.bytes[name.clone()]).into_owned(),
            };
            let (name, file) = (sizes.profile.string(&name), sizes.profile.string(file));
            let function = Function { name, file, start_file: file, ..Function::default() };
            sizes.profile.function(Function { start_line: line, start_column: column, ..function })
        };
        found.iter().map(intern).collect()
    }

    /// The stack of bytes that come from `source`, inside the functions of `open`.
    fn stack(
        &self,
        sizes: &mut Sizes<'_>,
        source: Option<&Original>,
        open: &[(usize, FunctionId)],
    ) -> Result<CallId> {
        let unmapped = if self.map.is_some() { UNMAPPED } else { &self.name };
        let root = sizes.profile.named_function(
            source.map_or(unmapped, |it| &it.file),
            source.map_or("", |it| &it.file),
        );
        let source = source.filter(|_| sizes.detail == Detail::Lines);
        let (mut stack, functions) = (CallId::default(), open.iter().map(|&(_, it)| it));
        for (depth, function) in [root].into_iter().chain(functions).enumerate() {
            let line = match source.filter(|_| depth == open.len()) {
                Some(source) => {
                    let file = sizes.profile.string(&source.file);
                    let placed = Function { file, ..sizes.profile[function] };
                    Line::new(sizes.profile.function(placed), source.line.into())
                }
                None => Line::new(function, sizes.profile[function].start_line),
            };
            stack = sizes.at(stack, Lines::from_iter([line]))?;
        }
        Ok(stack)
    }
}

pub fn measure(
    sizes: &mut Sizes<'_>,
    bytes: &[u8],
    path: &Path,
    name: &str,
    map: Option<&Path>,
) -> Result<()> {
    if bytes.is_empty() {
        return Err(Error::new("it is empty"));
    }
    let text = lossy(bytes);
    let comment = source_map_comment(&text);
    let url_len = comment.map_or(0, str::len);
    let is_known = has_extension(path) || comment.is_some() || map.is_some();
    let found = functions::find(bytes, if is_known { Evidence::Known } else { Evidence::Syntax })?;
    let script = Script { bytes, name: name.to_owned(), map: find_map(comment, path, map)? };
    let runs = script.map.as_ref().map(|map| mapped_runs(bytes, map)).transpose()?;
    let mut runs = runs.unwrap_or_default().into_iter().peekable();
    let ids = script.intern(sizes, &found);
    let mut functions = found.iter().zip(ids).peekable();
    let (mut open, mut source): (Vec<(usize, FunctionId)>, Option<Original>) = (Vec::new(), None);
    // The comment is the last thing in the file, and may hold the whole map.
    let url = comment.and_then(|url| memchr::memmem::rfind(bytes, url.as_bytes()));
    let line_start = |at: usize| memchr::memmem::rfind(&bytes[..at], b"//").unwrap_or(at);
    let is_last = |&at: &usize| bytes[at + url_len..].trim_ascii().is_empty();
    let end = url.filter(is_last).map_or(bytes.len(), line_start);
    let mut done = 0;
    while done < end {
        while open.pop_if(|(end, _)| *end <= done).is_some() {}
        while let Some((function, id)) = functions.next_if(|(it, _)| it.code.start <= done) {
            open.push((function.code.end, id));
        }
        if let Some((_, entry)) = runs.next_if(|&(offset, _)| offset <= done) {
            source = entry.zip(script.map.as_ref()).and_then(|(at, map)| map.at_or_before(at));
        }
        let changes = [
            open.last().map(|&(end, _)| end),
            functions.peek().map(|(it, _)| it.code.start),
            runs.peek().map(|&(offset, _)| offset),
        ];
        let next = changes.into_iter().flatten().fold(end, usize::min).max(done + 1);
        let stack = script.stack(sizes, source.as_ref(), &open)?;
        sizes.add(stack, (next - done) as u64)?;
        done = next;
    }
    sizes.add_part(CallId::default(), MAP_COMMENT, (bytes.len() - end) as u64)
}
