//! Finds source files, which are rarely where they were when the program was built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use profpipe_demangle::{Demangler, shorten};
use profpipe_io::{Block, Input, warn};
use profpipe_stream::{Header, lossy};

use crate::listing::{Line, Listing};
use crate::rakudo_sources;

/// What is said of each of [`Sources::edited`], after its name.
pub const EDITED: &str =
    "has changed since the profile was written, so costs may stand beside the wrong lines";

/// A profile can name any file. One larger than this is not source code.
const MAX_SOURCE_BYTES: u64 = 256 << 20;
/// Files that are copied or checked out together get their times in any order.
const SAME_TIME: Duration = Duration::from_secs(2);

struct Source {
    path: PathBuf,
    modified: Option<SystemTime>,
    lines: Vec<String>,
}

/// The source files that have been looked for, and what was wrong with them.
#[derive(Default)]
pub struct Sources {
    folders: Vec<PathBuf>,
    /// When the last of the profile's files was written. A pipe does not tell.
    written: Option<SystemTime>,
    embedded: HashMap<String, Option<Rc<Source>>>,
    files: HashMap<PathBuf, Option<Rc<Source>>>,
    /// The files that were not found.
    pub missing: BTreeSet<String>,
    /// The files that end before a line that the profile names.
    pub short: BTreeSet<String>,
    /// The files that have changed since the profile was written.
    pub edited: BTreeSet<String>,
    /// How many functions have no lines in the profile.
    pub without_lines: u64,
}

fn read(path: PathBuf) -> Option<Source> {
    let metadata = path
        .metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_SOURCE_BYTES)?;
    let (mut text, mut block) = (Input::open(&path).and_then(Input::text).ok()?, Block::default());
    let mut lines = Vec::new();
    while let Some(block) = text.read_block(&mut block).ok()? {
        lines.extend(block.lines().map(|(_, line)| lossy(line).into_owned()));
    }
    Some(Source { path, modified: metadata.modified().ok(), lines })
}

/// The word that a function's own name ends in, which its source must have. What compilers add to
/// a name does not count.
fn identifier(name: &str) -> Option<String> {
    const ADDED: [&str; 12] = [
        "anonymous",
        "closure",
        "lambda",
        "func",
        "cold",
        "part",
        "isra",
        "constprop",
        "llvm",
        "line",
        "module",
        "block",
    ];
    let readable = Demangler::default().name(name);
    let short = shorten(readable.as_deref().unwrap_or(name));
    let own = short.split(['[', '{']).next().filter(|_| !name.starts_with(['(', '<']))?;
    let is_own = |word: &&str| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        !stem.is_empty() && !ADDED.contains(&stem)
    };
    own.rsplit(|c: char| !c.is_alphanumeric()).find(is_own).map(str::to_owned)
}

/// How sure it is that a path leads to the file that a profile names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lead {
    /// It is the whole path, or the user has said where to look.
    Given,
    /// Only its last parts are the same.
    Guessed,
}

/// Each tail of the path, longest first, under the given folders; then the path itself; then the
/// tails under the current folder.
fn candidates(folders: &[PathBuf], file: &str) -> Vec<(PathBuf, Lead)> {
    if let Some(candidates) = rakudo_sources::candidates(folders, file) {
        return candidates.into_iter().map(|path| (path, Lead::Given)).collect();
    }
    let file = file.strip_prefix("file://").unwrap_or(file);
    let parts: Vec<&str> = file.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    let tails = || (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
    let given = tails().flat_map(|tail| folders.iter().map(move |folder| folder.join(&tail)));
    let given = given.chain([Path::new(file).to_owned()]).map(|path| (path, Lead::Given));
    given
        .chain(tails().map(|path| (path, Lead::Guessed)))
        .filter(|(path, _)| path != Path::new("-"))
        .collect()
}

impl Sources {
    /// The sources of the profile in the files `profiles`. They are looked for under `folders` first.
    pub fn new(folders: Vec<PathBuf>, profiles: &[PathBuf]) -> Self {
        let modified =
            |path: &PathBuf| path.metadata().ok().filter(|it| it.is_file())?.modified().ok();
        let times: Option<Vec<SystemTime>> = profiles.iter().map(modified).collect();
        Self { folders, written: times.and_then(|all| all.into_iter().max()), ..Self::default() }
    }

    /// Takes the sources that a profile holds itself. A sum of profiles may have two of one name,
    /// and then neither is shown.
    pub fn take_embedded(&mut self, header: &Header) {
        for (name, text) in header.embedded_sources() {
            let is_only = header.embedded_sources().all(|other| other.0 != name || other.1 == text);
            let source = Source {
                path: name.into(),
                modified: None,
                lines: text.lines().map(str::to_owned).collect(),
            };
            self.embedded.insert(name.to_owned(), is_only.then_some(Rc::new(source)));
        }
    }

    /// Warns of each file that has changed since the profile was written.
    pub fn warn_of_edits(&self) {
        self.edited.iter().for_each(|file| warn(format!("{file} {EDITED}")));
    }

    /// Whether any source file has been read.
    pub fn has_found_any(&self) -> bool {
        self.files.values().any(Option::is_some)
    }

    /// The first candidate that has the function's name in it. Failing that, it is the first that
    /// is no mere guess: many projects have a `util.c` or a `src/lib.rs`.
    fn find(&mut self, listing: &Listing<'_>) -> Option<Rc<Source>> {
        if let Some(embedded) = self.embedded.get(listing.file) {
            return embedded.clone();
        }
        let (word, mut unconfirmed) = (identifier(listing.plain_name), None);
        let last_line = listing.lines.last().map_or(0, |it| it.line);
        for (path, lead) in candidates(&self.folders, listing.file) {
            let known = self.files.entry(path.clone()).or_insert_with(|| read(path).map(Rc::new));
            let Some(source) = known.clone() else { continue };
            let has_word = |word: &String| {
                source
                    .lines
                    .iter()
                    .any(|line| line.split(|c: char| !c.is_alphanumeric()).any(|it| it == word))
            };
            let is_long_enough = source.lines.len() as i64 >= last_line;
            if word.as_ref().is_none_or(has_word) && (lead == Lead::Given || is_long_enough) {
                return Some(source);
            }
            unconfirmed = unconfirmed.or((lead == Lead::Given).then_some(source));
        }
        unconfirmed
    }

    /// Gives a listing its text, and `context` lines around each of its lines.
    pub fn fill(&mut self, listing: &mut Listing<'_>, context: u32) {
        if listing.file.is_empty() || listing.lines.iter().all(|line| line.line == 0) {
            self.without_lines += 1;
            return;
        }
        let Some(source) = self.find(listing) else {
            self.missing.insert(listing.file.to_owned());
            return;
        };
        let later_by = || source.modified?.duration_since(self.written?).ok();
        if later_by().is_some_and(|it| it > SAME_TIME) {
            self.edited.insert(source.path.display().to_string());
        }
        let (last, context) = (source.lines.len() as i64, i64::from(context));
        let mut lines: BTreeMap<i64, Line> =
            listing.lines.drain(..).map(|line| (line.line, line)).collect();
        for number in lines.keys().copied().filter(|&number| number > 0).collect::<Vec<i64>>() {
            if number > last {
                self.short.insert(source.path.display().to_string());
            }
            for line in (number - context).max(1)..=number.saturating_add(context).min(last) {
                let text = Some(source.lines[line as usize - 1].clone());
                lines.entry(line).or_insert(Line { line, ..Line::default() }).source = text;
            }
        }
        listing.lines = lines.into_values().collect();
        listing.path = Some(source.path.display().to_string());
    }
}
