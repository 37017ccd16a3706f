//! V8's call frames as locations.

use std::borrow::Cow;

use foldhash::HashMap;
use profpipe_convert::redact_urls;
use profpipe_io::Result;
use profpipe_json::Json;
use profpipe_stream::{
    Function, Line, Location, LocationId, Mapping, Profile, StringId, Symbolized, Timeline, lossy,
};
use xxhash_rust::xxh3::xxh3_64;

/// V8's profiles keep at least this much of a URL.
const KEPT_URL_BYTES: usize = 1000;
const WASM_URL: &str = "wasm://";

/// Where the time that a function spends in itself is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SelfTime {
    /// To the line on which the function begins.
    #[default]
    ByFunction,
    /// To its lines, in proportion to V8's `positionTicks`.
    ByLine,
}

/// The name of the anonymous function at a position. Reports go by name, so it must be unique.
pub fn anonymous(file: &str, line: i64, column: i64) -> String {
    match (file, line, column) {
        ("", 0, _) => "(anonymous)".to_owned(),
        (_, 0, _) => format!("(anonymous {file})"),
        (_, _, 0) => format!("(anonymous {file}:{line})"),
        _ => format!("(anonymous {file}:{line}:{column})"),
    }
}

/// The position in a name made by [`anonymous`].
pub fn position_of_anonymous(name: &str) -> Option<&str> {
    name.strip_prefix("(anonymous ")?.strip_suffix(')')
}

/// The index in the name that an engine gives to a WebAssembly function that has none.
pub fn index_of_unnamed(name: &str) -> Option<u32> {
    let in_brackets = || name.strip_prefix("wasm-function[")?.strip_suffix(']');
    name.strip_prefix("$func").or_else(in_brackets)?.parse().ok()
}

/// The file that frames have for the script at `url`.
pub fn file_of_script(url: &str) -> String {
    path_of(&redact_urls(url)).into_owned()
}

/// A key of a call frame.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Name,
    Url,
    Script,
    Line,
    Column,
}

impl Field {
    #[inline]
    pub(crate) fn named(key: &[u8]) -> Option<Self> {
        Some(match key {
            b"functionName" => Self::Name,
            b"url" => Self::Url,
            b"scriptId" => Self::Script,
            b"lineNumber" => Self::Line,
            b"columnNumber" => Self::Column,
            _ => return None,
        })
    }
}

/// A call frame as it is written, with its position counted from 1.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct RawFrame {
    name: Vec<u8>,
    url: Vec<u8>,
    script: Vec<u8>,
    line: i64,
    column: i64,
}

impl RawFrame {
    /// `first` is the number that the file gives to the first line and column.
    #[inline]
    pub(crate) fn read(&mut self, json: &mut Json, field: Field, first: i64) -> Result<()> {
        let position = |json: &mut Json| -> Result<i64> {
            Ok(json.integer_or(-1)?.saturating_add(1 - first).max(0))
        };
        match field {
            Field::Name => json.scalar()?.clone_into(&mut self.name),
            Field::Url => json.scalar()?.clone_into(&mut self.url),
            Field::Script => json.scalar()?.clone_into(&mut self.script),
            Field::Line => self.line = position(json)?,
            Field::Column => self.column = position(json)?,
        }
        Ok(())
    }

    pub(crate) fn clear(&mut self) {
        [&mut self.name, &mut self.url, &mut self.script].into_iter().for_each(Vec::clear);
        self.line = 0;
        self.column = 0;
    }
}

/// Turns call frames into locations, once for each.
#[derive(Default)]
pub struct CallFrames {
    /// The path of the one WebAssembly module that was run, which V8 knows only by a hash.
    pub module: Option<String>,
    /// The folder of a recorder's own scripts. Its name changes from run to run, so it is left out.
    pub hidden: Option<String>,
    pub(crate) self_time: SelfTime,
    known: HashMap<RawFrame, Option<LocationId>>,
}

impl CallFrames {
    /// Starts with no frames.
    pub fn new(self_time: impl Into<SelfTime>) -> Self {
        Self { self_time: self_time.into(), ..Self::default() }
    }

    /// With self time by line, unless samples keep their times: V8 tells lines only in sum.
    pub fn for_timeline(timeline: Option<Timeline>) -> Self {
        Self::new(if timeline.is_some() { SelfTime::ByFunction } else { SelfTime::ByLine })
    }

    /// `None` for `(root)`, which is no frame.
    #[inline]
    pub(crate) fn location(&mut self, profile: &mut Profile, raw: &RawFrame) -> Option<LocationId> {
        if let Some(&location) = self.known.get(raw) {
            return location;
        }
        let is_root = raw.name == b"(root)" && raw.url.is_empty();
        let location = (!is_root).then(|| self.intern(profile, raw));
        self.known.insert(raw.clone(), location);
        location
    }

    fn intern(&self, profile: &mut Profile, raw: &RawFrame) -> LocationId {
        let (name, url) = (lossy(&raw.name), lossy(&raw.url));
        let (name, url) = (redact_urls(&name), redact_urls(&url));
        let is_wasm = url.starts_with(WASM_URL) || url.ends_with(".wasm");
        let file = match &self.module {
            Some(module) if is_wasm => module.into(),
            _ => path_of(&url),
        };
        let file = match self.hidden.as_ref().and_then(|folder| file.strip_prefix(folder)) {
            Some(script) => format!("v8-record:{}", script.trim_start_matches('/')).into(),
            None => file,
        };
        let name = match (&*name, &*file) {
            ("", "") if raw.line > 0 => {
                anonymous(&format!("script {}", lossy(&raw.script)), raw.line, raw.column).into()
            }
            ("", _) => anonymous(&file, raw.line, raw.column).into(),
            _ => name,
        };
        let (name, file) = (profile.string(&name), profile.string(&file));
        if is_wasm {
            // The column is an offset in the module, which is how wasm-sample gives addresses too.
            let symbolized = Symbolized { functions: true, ..Symbolized::default() };
            let mapping = Some(profile.mapping(Mapping { file, symbolized, ..Mapping::default() }));
            let function = Function { name, file: StringId::EMPTY, ..Function::default() };
            let lines = [Line::new(profile.function(function), 0)].into();
            let address = (raw.column - 1).max(0).cast_unsigned();
            return profile.location(Location { mapping, address, lines, ..Location::default() });
        }
        let function = Function {
            name,
            file,
            start_line: raw.line,
            start_column: raw.column,
            ..Function::default()
        };
        let line =
            Line { function: profile.function(function), line: raw.line, column: raw.column };
        profile.location(Location { lines: [line].into(), ..Location::default() })
    }
}

/// The location of a function that is known by a name, which may be empty, and a position from 1.
pub fn script_frame(
    profile: &mut Profile,
    name: &str,
    url: &str,
    line: i64,
    column: i64,
) -> LocationId {
    let raw = RawFrame { name: name.into(), url: url.into(), script: b"?".into(), line, column };
    CallFrames::default().intern(profile, &raw)
}

/// A script's path, where it has one. A `data:` URL is the script's whole text, so its hash stands in.
fn path_of(url: &str) -> Cow<'_, str> {
    match url.strip_prefix("file://") {
        Some(path) => percent_encoding::percent_decode_str(path).decode_utf8_lossy(),
        None if url.starts_with("data:") => {
            format!("data://{:016x}", xxh3_64(&url.as_bytes()[..url.len().min(KEPT_URL_BYTES)]))
                .into()
        }
        None => url.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_named_after_its_function_or_else_its_position() {
        for ((name, url, line, column), expected) in [
            (("f", "file:///a%20b.js", 3, 7), ("f", "/a b.js")),
            (("f", "https://host/a%20b.js", 3, 7), ("f", "https://host/a%20b.js")),
            (("", "a.js", 3, 7), ("(anonymous a.js:3:7)", "a.js")),
            (("", "a.js", 3, 0), ("(anonymous a.js:3)", "a.js")),
            (("", "a.js", 0, 0), ("(anonymous a.js)", "a.js")),
            (("", "", 0, 0), ("(anonymous)", "")),
            (("", "", 1, 1), ("(anonymous script ?:1:1)", "")),
            (("f", "wasm://wasm/1234", 1, 50), ("f", "")),
        ] {
            let mut profile = Profile::default();
            let location = script_frame(&mut profile, name, url, line, column);
            let function = profile[profile[location].lines[0].function];
            assert_eq!((&profile[function.name], &profile[function.file]), expected);
        }
    }
}
