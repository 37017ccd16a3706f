//! The entries of a profile's tables, and the sample that refers to them.

use crate::{FunctionId, LocationId, MappingId, StringId, keys};

/// A function, as pprof knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The name that reports show.
    pub name: StringId,
    /// The mangled name, once `name` is readable. Leave it empty otherwise: when the two are
    /// equal, Go's pprof strips `<...>` and `(...)` from the name.
    pub system_name: StringId,
    /// The source file.
    pub file: StringId,
    /// The line of its definition, from 1; 0 is unknown.
    pub start_line: i64,
    /// The column there, from 1; 0 is unknown. It tells the functions of a minified line apart.
    pub start_column: i64,
    /// The file of its definition. `file` is that of its lines, which an `#include` or a macro may
    /// take from another. Where this is empty, `file` is taken for it, unless the function is machine
    /// code with no `start_line`.
    pub start_file: StringId,
}

impl Function {
    /// The same function in another profile, whose id for each of our strings `copy` gives.
    #[must_use]
    pub fn with_strings(self, copy: impl FnMut(StringId) -> StringId) -> Self {
        let [name, system_name, file, start_file] =
            [self.name, self.system_name, self.file, self.start_file].map(copy);
        Self { name, system_name, file, start_file, ..self }
    }

    /// The name, or the system name when there is no other.
    pub fn shown_name(&self) -> StringId {
        if self.name == StringId::EMPTY { self.system_name } else { self.name }
    }
}

/// A position in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The function.
    pub function: FunctionId,
    /// The line, from 1; 0 is unknown.
    pub line: i64,
    /// The column, from 1; 0 is unknown.
    pub column: i64,
}

impl Line {
    /// A position with no column.
    pub fn new(function: FunctionId, line: i64) -> Self {
        Self { function, line, column: 0 }
    }

    /// A position that is known only as `symbol+offset`. It has no line, and its column counts the
    /// bytes of the function's code.
    pub fn at_symbol_offset(function: FunctionId, offset: u32) -> Self {
        Self { function, line: 0, column: i64::from(offset) + 1 }
    }

    /// The offset of [`at_symbol_offset`](Self::at_symbol_offset).
    pub fn symbol_offset(&self) -> Option<u64> {
        u64::try_from(self.column).ok()?.checked_sub(1).filter(|_| self.line == 0)
    }
}

/// The lines of a location: the innermost inlined function first, the real function last.
pub type Lines = smallvec::SmallVec<[Line; 1]>;

/// Whether the linker gave several functions with identical code this one address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Folding {
    /// The address belongs to the named function alone.
    #[default]
    Unique,
    /// The named function is one of several.
    Folded,
}

/// One frame of a machine stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The object that holds the code.
    pub mapping: Option<MappingId>,
    /// The instruction's address; 0 is unknown.
    pub address: u64,
    /// What runs there. Empty when the address has no symbol.
    pub lines: Lines,
    /// pprof's `is_folded`.
    pub folding: Folding,
}

/// What a mapping's locations already say, so that a symbolizer need not look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbolized {
    /// pprof's `has_functions`.
    pub functions: bool,
    /// pprof's `has_filenames`.
    pub files: bool,
    /// pprof's `has_line_numbers`.
    pub lines: bool,
    /// pprof's `has_inline_frames`.
    pub inline_frames: bool,
}

/// An object file in memory. The byte at `address` is at `address - start + offset` in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// One past the last address; 0 is unknown.
    pub limit: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// What turns an offset in the file into the address that the linker gave it, modulo 2^64. It is
    /// also 0 where that is unknown.
    pub link_bias: u64,
    /// The object's path.
    pub file: StringId,
    /// The object's build id, in hexadecimal.
    pub build_id: StringId,
    /// How far its locations are symbolized.
    pub symbolized: Symbolized,
}

impl Mapping {
    const IMAGE_LIMIT: u64 = 1 << 32;
    const WHOLE_FILE_LIMIT: u64 = 1 << 40;

    /// The build id of an object whose real one is unknown, and whose file has since been replaced.
    pub const REPLACED: &'static str = "00";

    /// An object whose addresses count from its lowest address in memory, not from the start of
    /// its file. The Firefox Profiler's addresses are such.
    pub fn image(file: StringId, build_id: StringId) -> Self {
        Self { limit: Self::IMAGE_LIMIT, file, build_id, ..Self::default() }
    }

    /// An object whose addresses are offsets in its file, and so the same in every process.
    pub fn whole_file(file: StringId, build_id: StringId) -> Self {
        Self { limit: Self::WHOLE_FILE_LIMIT, file, build_id, ..Self::default() }
    }

    /// Whether it was made by [`whole_file`](Self::whole_file).
    pub fn is_whole_file(&self) -> bool {
        (self.start, self.limit, self.offset) == (0, Self::WHOLE_FILE_LIMIT, 0)
    }

    /// Whether it was made by [`image`](Self::image).
    pub fn is_image(&self) -> bool {
        (self.start, self.limit, self.offset) == (0, Self::IMAGE_LIMIT, 0)
    }
}

/// What a label says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelValue {
    /// A string.
    Text(StringId),
    /// A number.
    Number {
        /// The number.
        value: i64,
        /// Its unit, which may be empty.
        unit: StringId,
    },
}

/// A key and a value on a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// The key; see [`keys`] for the usual ones.
    pub key: StringId,
    /// The value.
    pub value: LabelValue,
}

impl Label {
    /// The label on the base's samples in a diff.
    pub const BASE: Self = Self::text(keys::BASE, keys::TRUE);

    /// Whether a diff depends on this label, so that no tool may drop it from one.
    pub fn structures_diff(self) -> bool {
        self.key == keys::BASE || self.key == keys::RUN
    }

    /// A string label.
    pub const fn text(key: StringId, text: StringId) -> Self {
        Self { key, value: LabelValue::Text(text) }
    }

    /// A numeric label.
    pub const fn number(key: StringId, value: i64, unit: StringId) -> Self {
        Self { key, value: LabelValue::Number { value, unit } }
    }
}

/// The side of a diff that a sample is on. Every sample of a plain profile is `New`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// What is compared against. Its values are stored negated.
    Base,
    /// What is compared.
    New,
}

/// A stack with one value for each sample type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The frames, leaf first.
    pub stack: Vec<LocationId>,
    /// The values, in the order of the header's sample types.
    pub values: Vec<i64>,
    /// The labels. A key may occur more than once.
    pub labels: Vec<Label>,
}

impl Sample {
    /// Empties the sample and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.stack.clear();
        self.values.clear();
        self.labels.clear();
    }

    /// The side of a diff that the sample is on.
    #[inline]
    pub fn side(&self) -> Side {
        if self.labels.contains(&Label::BASE) { Side::Base } else { Side::New }
    }
}
