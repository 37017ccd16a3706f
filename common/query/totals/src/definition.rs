//! Where a function is defined, which tells functions of one name apart.

use profpipe_classify::{ObjectKind, without_deleted};
use profpipe_stream::{Function, Location, Profile, StringId};

/// The place of a function. An empty text or a 0 is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Definition {
    /// The source file.
    pub file: String,
    /// The line, from 1.
    pub line: i64,
    /// The column, from 1.
    pub column: i64,
    /// The file name of the program or library, without its folder.
    pub module: String,
}

/// How much of a definition a name needs beside it. The file and the line are always shown.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Detail {
    pub column: bool,
    pub module: bool,
}

/// The module of a location. Generated code has none, since its map has a new name in each process.
pub(crate) fn module_of<'p>(profile: &'p Profile, location: &Location) -> &'p str {
    let path = without_deleted(profile.object_of(location));
    match ObjectKind::of(path) {
        kind if kind.is_binary() && !kind.is_kernel() => path.rsplit('/').next().unwrap_or(path),
        kind if kind.is_kernel() => "kernel",
        _ => "",
    }
}

/// A path without `.` and `folder/..`, by which units that are built in different folders reach one header.
fn without_detours(path: &str) -> String {
    if !path.contains("/.") {
        return path.to_owned();
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        match (part, parts.last()) {
            (".", Some(_)) => {}
            ("..", Some(&last)) if !["", ".", ".."].contains(&last) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl Definition {
    /// All that is known of where `function` at `location` is defined.
    pub fn of(profile: &Profile, location: &Location, function: &Function) -> Self {
        // Machine code may have the file of each line, which would cut one function into several.
        let has_own_file = function.start_line > 0 || location.address == 0;
        let file = match function.start_file {
            StringId::EMPTY if has_own_file => function.file,
            file => file,
        };
        Self {
            file: without_detours(&profile[file]),
            line: function.start_line,
            column: function.start_column,
            module: module_of(profile, location).to_owned(),
        }
    }

    /// What a report goes by. The sides of a diff differ in their paths and lines, so there only the
    /// places count that pprof-diff has given to namesakes.
    pub(crate) fn in_report(profile: &Profile, location: &Location, function: &Function) -> Self {
        match (profile.header.diff, function.start_file) {
            (None, _) => Self::of(profile, location, function),
            (Some(_), StringId::EMPTY) => Self::default(),
            (Some(_), _) => Self { module: String::new(), ..Self::of(profile, location, function) },
        }
    }

    /// Whether the two may be one, because they differ only in what one of them does not know.
    pub fn may_be(&self, other: &Self) -> bool {
        fn agree<T: Default + PartialEq>(ours: &T, theirs: &T) -> bool {
            ours == theirs || *ours == T::default() || *theirs == T::default()
        }
        agree(&self.module, &other.module)
            && agree(&self.file, &other.file)
            && agree(&self.line, &other.line)
            && agree(&self.column, &other.column)
    }

    /// Takes what only `other` knows.
    pub fn learn_from(&mut self, other: &Self) {
        for (ours, theirs) in [(&mut self.module, &other.module), (&mut self.file, &other.file)] {
            if ours.is_empty() {
                ours.clone_from(theirs);
            }
        }
        (self.line, self.column) = (self.line.max(other.line), self.column.max(other.column));
    }

    /// `name` with its place, as in `run src/job.c:12 [libjob.so]`.
    pub(crate) fn label(&self, name: &str, detail: Detail) -> String {
        let mut label = name.to_owned();
        if !self.file.is_empty() {
            label += &format!(" {}", self.file);
            let numbers = [self.line, if detail.column { self.column } else { 0 }];
            label.extend(numbers.iter().take_while(|&&it| it > 0).map(|it| format!(":{it}")));
        }
        if !self.module.is_empty() && (detail.module || self.file.is_empty()) {
            label += &format!(" [{}]", self.module);
        }
        label
    }

    /// Whether `text` is a label that a function of this `name` may get.
    pub(crate) fn is_labelled(&self, name: &str, text: &str) -> bool {
        let details = [(false, false), (false, true), (true, false), (true, true)];
        text.starts_with(name)
            && details
                .into_iter()
                .any(|(column, module)| self.label(name, Detail { column, module }) == text)
    }
}
