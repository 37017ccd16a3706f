//! The builder: tables that store each distinct string, function, location and mapping once.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Index;

use crate::table::Table;
use crate::{
    Function, FunctionId, Header, Id, Label, LabelValue, Line, Location, LocationId, Mapping,
    MappingId, Sample, StringId, keys,
};

/// A header and the tables that samples refer to. Index it with an id to get the entry.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What the profile says about itself.
    pub header: Header,
    strings: Table<StringId, Box<str>>,
    /// The bytes of strings that are not UTF-8, so that they are written as they were read.
    originals: foldhash::HashMap<StringId, Box<[u8]>>,
    functions: Table<FunctionId, Function>,
    locations: Table<LocationId, Location>,
    mappings: Table<MappingId, Mapping>,
}

/// `bytes` as text. A byte that is not UTF-8 becomes `\xNN`, so different names stay different.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    Cow::Owned(text)
}

impl Default for Profile {
    fn default() -> Self {
        Self::new(Header::default())
    }
}

impl Profile {
    /// A profile with empty tables.
    pub fn new(header: Header) -> Self {
        let mut strings = Table::default();
        keys::TEXTS.into_iter().for_each(|text| _ = strings.intern(text.into()));
        Self {
            header,
            strings,
            originals: foldhash::HashMap::default(),
            functions: Table::default(),
            locations: Table::default(),
            mappings: Table::default(),
        }
    }

    /// Interns a string.
    pub fn string(&mut self, text: &str) -> StringId {
        self.strings.find(text).unwrap_or_else(|hash| self.strings.add(hash, text.into()))
    }

    /// The id of a string, if it is interned.
    pub fn find_string(&self, text: &str) -> Option<StringId> {
        self.strings.find(text).ok()
    }

    /// Interns a string of another pprof profile. It reads as [`lossy`] text, and is written
    /// with its original bytes.
    pub fn string_from_bytes(&mut self, bytes: &[u8]) -> StringId {
        let text = lossy(bytes);
        let id = self.string(&text);
        if matches!(text, Cow::Owned(_)) {
            self.originals.insert(id, bytes.into());
        }
        id
    }

    /// The bytes that are written for a string.
    pub fn bytes(&self, id: StringId) -> &[u8] {
        self.originals.get(&id).map_or(self[id].as_bytes(), |bytes| bytes)
    }

    /// Interns a function.
    pub fn function(&mut self, function: Function) -> FunctionId {
        self.functions.intern(function)
    }

    /// Interns a location.
    pub fn location(&mut self, location: Location) -> LocationId {
        self.locations.intern(location)
    }

    /// Interns a mapping. The first one is taken for the main program.
    pub fn mapping(&mut self, mapping: Mapping) -> MappingId {
        self.mappings.intern(mapping)
    }

    /// Interns a function known by name and, unless `file` is empty, by source file.
    pub fn named_function(&mut self, name: &str, file: &str) -> FunctionId {
        let (name, file) = (self.string(name), self.string(file));
        self.function(Function { name, file, ..Function::default() })
    }

    /// Interns a location that has no address: all that most importers need for a frame.
    pub fn frame(&mut self, name: &str, file: &str, line: i64) -> LocationId {
        let lines = [Line::new(self.named_function(name, file), line)].into();
        self.location(Location { lines, ..Location::default() })
    }

    /// The location that differs from `id` only in having each function passed through `replace`.
    pub fn with_functions(
        &mut self,
        id: LocationId,
        mut replace: impl FnMut(&mut Self, FunctionId) -> FunctionId,
    ) -> LocationId {
        let mut location = self[id].clone();
        for line in &mut location.lines {
            line.function = replace(self, line.function);
        }
        if location == self[id] { id } else { self.location(location) }
    }

    /// The mappings, in the order of their definition.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = MappingId> + use<> {
        (0..self.mappings.entries.len()).map(MappingId::from_index)
    }

    /// A label's value as text: the string, or the number and its unit. As in Go's pprof, a zero
    /// with no unit is no value, since an empty string is written the same way.
    pub fn label_text(&self, label: Label) -> Option<Cow<'_, str>> {
        match label.value {
            LabelValue::Text(text) => Some(self[text].into()),
            LabelValue::Number { value: 0, unit: StringId::EMPTY } => None,
            LabelValue::Number { value, unit: StringId::EMPTY } => Some(value.to_string().into()),
            LabelValue::Number { value, unit } => Some(format!("{value} {}", &self[unit]).into()),
        }
    }

    /// Replaces `out` with the values that a sample has under `key`, joined by commas.
    pub fn join_labels(&self, sample: &Sample, key: &str, out: &mut String) {
        out.clear();
        let labels = sample.labels.iter().filter(|label| &self[label.key] == key);
        for text in labels.filter_map(|&label| self.label_text(label)) {
            if !out.is_empty() {
                out.push(',');
            }
            out.push_str(&text);
        }
    }

    /// The path of the object that holds a location, or the empty string.
    pub fn object_of(&self, location: &Location) -> &str {
        location.mapping.map_or("", |mapping| &self[self[mapping].file])
    }
}

macro_rules! index_by {
    ($id:ty, $table:ident, $entry:ty) => {
        impl Index<$id> for Profile {
            type Output = $entry;

            #[inline]
            fn index(&self, id: $id) -> &$entry {
                &self.$table.entries[id.index()]
            }
        }
    };
}

index_by!(StringId, strings, str);
index_by!(FunctionId, functions, Function);
index_by!(LocationId, locations, Location);
index_by!(MappingId, mappings, Mapping);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_utf8_are_spelled_out_and_written_as_they_came() {
        for (bytes, text) in [
            (&b"caf\xc3\xa9"[..], "caf\u{e9}"),
            (b"caf\xe9", r"caf\xe9"),
            (b"\xff\xfea", r"\xff\xfea"),
        ] {
            let mut profile = Profile::default();
            let id = profile.string_from_bytes(bytes);
            assert_eq!((&profile[id], profile.bytes(id)), (text, bytes));
        }
    }

    #[test]
    fn a_label_reads_as_its_string_or_as_its_number_and_unit() {
        let profile = Profile::default();
        for (label, text) in [
            (Label::BASE, Some("true")),
            (Label::number(keys::TIME, 5, keys::NANOSECONDS), Some("5 nanoseconds")),
            (Label::number(keys::TIME, 0, keys::NANOSECONDS), Some("0 nanoseconds")),
            (Label::number(keys::TIME, -5, StringId::EMPTY), Some("-5")),
            (Label::number(keys::TIME, 0, StringId::EMPTY), None),
        ] {
            assert_eq!(profile.label_text(label).as_deref(), text);
        }
    }
}
