//! The tables of a thread, or those that all threads share. Versions differ in where each is, so
//! each is looked for in both places.

use foldhash::HashMap;
use profpipe_io::{Error, Result};
use profpipe_json::Json;

/// The columns that are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    StackFrame,
    StackPrefix,
    StackPrefixOffset,
    FrameFunction,
    FrameAddress,
    FrameLine,
    /// The column in its line.
    FramePosition,
    FrameInlineDepth,
    FrameLibrary,
    FunctionName,
    FunctionResource,
    FunctionFile,
    FunctionSource,
    FunctionLine,
    FunctionPosition,
    ResourceLibrary,
    SourceFile,
}

const COLUMNS: [(&str, &str, Column); 17] = [
    ("stackTable", "frame", Column::StackFrame),
    ("stackTable", "prefix", Column::StackPrefix),
    ("stackTable", "prefixOffset", Column::StackPrefixOffset),
    ("frameTable", "func", Column::FrameFunction),
    ("frameTable", "address", Column::FrameAddress),
    ("frameTable", "line", Column::FrameLine),
    ("frameTable", "column", Column::FramePosition),
    ("frameTable", "inlineDepth", Column::FrameInlineDepth),
    ("frameTable", "lib", Column::FrameLibrary),
    ("funcTable", "name", Column::FunctionName),
    ("funcTable", "resource", Column::FunctionResource),
    ("funcTable", "fileName", Column::FunctionFile),
    ("funcTable", "source", Column::FunctionSource),
    ("funcTable", "lineNumber", Column::FunctionLine),
    ("funcTable", "columnNumber", Column::FunctionPosition),
    ("resourceTable", "lib", Column::ResourceLibrary),
    ("sources", "filename", Column::SourceFile),
];

#[derive(Default)]
pub struct Library {
    pub name: String,
    pub path: String,
    pub code_id: String,
    pub breakpad_id: String,
}

#[derive(Default)]
pub struct Tables {
    /// `null` is -1, as some columns write it themselves.
    columns: HashMap<Column, Vec<i64>>,
    strings: Option<Vec<String>>,
    libraries: Option<Vec<Library>>,
}

fn read_library(json: &mut Json) -> Result<Library> {
    let mut library = Library::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"name" => library.name = json.text()?,
            b"path" => library.path = json.text()?,
            b"codeId" => library.code_id = json.text()?.to_lowercase(),
            b"breakpadId" => library.breakpad_id = json.text()?,
            _ => json.skip()?,
        }
    }
    Ok(library)
}

impl Tables {
    /// Reads the value of `key` if it is a table, and else skips it.
    pub fn read(&mut self, json: &mut Json, key: &[u8]) -> Result<()> {
        let of_table = || COLUMNS.iter().filter(|(table, ..)| table.as_bytes() == key);
        match key {
            b"stringArray" => self.strings = Some(json.list(Json::text)?),
            b"libs" => self.libraries = Some(json.list(read_library)?),
            _ if of_table().next().is_none() => json.skip()?,
            _ => {
                json.object()?;
                while let Some(key) = json.key()? {
                    match of_table().find(|(_, name, _)| name.as_bytes() == key) {
                        Some(&(.., column)) => {
                            self.columns.insert(column, json.list(|json| json.integer_or(-1))?);
                        }
                        None => json.skip()?,
                    }
                }
            }
        }
        Ok(())
    }

    pub fn has_stacks(&self) -> bool {
        self.columns.contains_key(&Column::StackFrame)
    }
}

/// The tables that one thread's samples refer to.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub own: &'a Tables,
    pub shared: &'a Tables,
}

fn name_of(column: Column) -> String {
    let entry = COLUMNS.iter().find(|entry| entry.2 == column);
    entry.map(|(table, name, _)| format!("{table}.{name}")).unwrap_or_default()
}

impl<'a> View<'a> {
    pub fn column(self, column: Column) -> &'a [i64] {
        self.own
            .columns
            .get(&column)
            .or(self.shared.columns.get(&column))
            .map_or(&[], Vec::as_slice)
    }

    /// A cell that may be null, in a column that may be absent.
    pub fn optional(self, column: Column, row: usize) -> Option<usize> {
        self.column(column).get(row).and_then(|&cell| cell.try_into().ok())
    }

    pub fn required(self, column: Column, row: usize) -> Result<usize> {
        let missing = || Error::new(format!("`{}` has no value in row {row}", name_of(column)));
        self.optional(column, row).ok_or_else(missing)
    }

    pub fn string(self, index: usize) -> Result<&'a str> {
        let strings = self.own.strings.as_ref().or(self.shared.strings.as_ref());
        let missing = || Error::new(format!("`stringArray` has no string {index}"));
        strings.and_then(|strings| strings.get(index)).map(String::as_str).ok_or_else(missing)
    }

    pub fn library(self, index: usize) -> Option<&'a Library> {
        self.own.libraries.as_ref().or(self.shared.libraries.as_ref())?.get(index)
    }
}
