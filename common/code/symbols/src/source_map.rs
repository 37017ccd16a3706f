//! Source maps.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use sourcemap::{DecodedMap, Token};

use crate::SourceFrame;

/// A source map of version 3.
pub struct SourceMap {
    map: sourcemap::SourceMap,
    /// What its sources' paths are relative to.
    folder: PathBuf,
    /// The path of each source, once it has been looked for.
    files: Vec<OnceLock<String>>,
}

/// An entry of a source map. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Original {
    /// The line and column in the generated code.
    pub generated: (u32, u32),
    /// The source file: its full path if it is found, and else as the map has it.
    pub file: String,
    /// The line there.
    pub line: u32,
    /// The column there.
    pub column: u32,
    /// The identifier there, or nothing.
    pub name: String,
}

impl SourceMap {
    /// Reads the map that `url` names: a `data:` URL, or a file beside `generated`.
    ///
    /// # Errors
    /// Why it could not be read.
    pub fn load(url: &str, generated: &Path) -> Result<Self, String> {
        let folder = generated.parent().unwrap_or(Path::new(""));
        if let Some((kind, data)) = url.strip_prefix("data:").and_then(|url| url.split_once(',')) {
            let data = percent_decode_str(data).decode_utf8_lossy();
            let decoded = if kind.to_ascii_lowercase().ends_with(";base64") {
                sourcemap::decode_data_url(&format!("data:application/json;base64,{data}"))
            } else {
                sourcemap::decode_slice(data.as_bytes())
            };
            return Self::new(decoded, folder);
        }
        // A map that was to be served from elsewhere is usually beside its code too.
        let path = path_of_url(url.split(['?', '#']).next().unwrap_or(url));
        let candidates = [&*path, url, path.rsplit('/').next().unwrap_or(url)];
        let mut paths = candidates.iter().map(|name| folder.join(name));
        // Code that was renamed still names its map by the old name.
        let renamed = Some(generated.with_added_extension("map")).filter(|path| path.is_file());
        Self::open(
            &renamed
                .or_else(|| paths.find(|path| path.is_file()))
                .ok_or("there is no such file")?,
        )
    }

    /// Reads a file.
    ///
    /// # Errors
    /// Why it could not be read.
    pub fn open(path: &Path) -> Result<Self, String> {
        let bytes =
            std::fs::read(path).map_err(|error| profpipe_io::Error::from(error).to_string())?;
        Self::parse(&bytes, path.parent().unwrap_or(Path::new("")))
    }

    /// Reads the bytes of a map whose sources are relative to `folder`.
    ///
    /// # Errors
    /// Why it could not be read.
    pub fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        Self::new(sourcemap::decode_slice(json), folder)
    }

    fn new(decoded: sourcemap::Result<DecodedMap>, folder: &Path) -> Result<Self, String> {
        let flat = decoded.and_then(|decoded| match decoded {
            DecodedMap::Regular(map) => Ok(map),
            DecodedMap::Index(index) => index.flatten(),
            DecodedMap::Hermes(map) => Ok((*map).clone()),
        });
        let map = flat.map_err(|error| format!("it is no source map: {error}"))?;
        if map.get_token_count() == 0 {
            return Err("it maps nothing".to_owned());
        }
        let files = vec![OnceLock::new(); map.get_source_count() as usize];
        Ok(Self { map, folder: folder.to_owned(), files })
    }

    /// The name that it gives its generated file, or nothing.
    pub fn generated_file(&self) -> &str {
        self.map.get_file().unwrap_or("")
    }

    /// Whether it could be a module's, which has one generated line and no entry in its header.
    pub fn is_for_wasm(&self) -> bool {
        self.at_or_after((2, 1)).is_none() && self.at_or_before((1, 8)).is_none()
    }

    /// Whether all of the generated code comes from one file.
    pub fn has_one_source(&self) -> bool {
        self.map.get_source_count() == 1
    }

    /// The number of entries before a generated position that counts from 1.
    fn entries_before(&self, position: (u32, u32)) -> usize {
        let (mut low, mut high) = (0, self.map.get_token_count() as usize);
        while low < high {
            let middle = low.midpoint(high);
            let is_before =
                self.map.get_token(middle).is_some_and(|token| generated(token) < position);
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    fn entry(&self, index: usize) -> Option<Original> {
        let token = self.map.get_token(index)?;
        let source = token.get_source()?;
        // A source is a URL, but some compilers write a path, which may have a `%` of its own.
        let file = self.files.get(token.get_src_id() as usize)?.get_or_init(|| {
            let find = |path: &str| self.folder.join(path).canonicalize();
            let decoded = path_of_url(source);
            let found = find(&decoded).or_else(|_| find(source.trim_start_matches("file://")));
            found.map_or_else(|_| decoded.into_owned(), |path| path.display().to_string())
        });
        Some(Original {
            generated: generated(token),
            file: file.clone(),
            line: token.get_src_line().saturating_add(1),
            column: token.get_src_col().saturating_add(1),
            name: token.get_name().unwrap_or("").to_owned(),
        })
    }

    /// The generated positions of the entries in `range`, in order.
    pub fn positions(&self, range: Range<(u32, u32)>) -> impl Iterator<Item = (u32, u32)> {
        let indices = self.entries_before(range.start)..self.entries_before(range.end);
        indices.filter_map(|index| self.map.get_token(index)).map(generated)
    }

    /// The last entry at or before a generated line and column.
    pub fn at_or_before(&self, (line, column): (u32, u32)) -> Option<Original> {
        self.entry(self.entries_before((line, column.saturating_add(1))).checked_sub(1)?)
    }

    /// The first entry at or after a generated line and column.
    pub fn at_or_after(&self, position: (u32, u32)) -> Option<Original> {
        self.entry(self.entries_before(position))
    }

    /// The text of the source file of `entry`, from the map or else from the file.
    fn source_text(&self, entry: &Original) -> Option<Cow<'_, str>> {
        let token = self.map.get_token(self.entries_before(entry.generated))?;
        let in_file = || {
            Path::new(&entry.file).is_file().then(|| std::fs::read_to_string(&entry.file).ok())?
        };
        self.map
            .get_source_contents(token.get_src_id())
            .map(Cow::from)
            .or_else(|| in_file().map(Cow::from))
    }

    /// A line of the source file of `entry`, if the map has the file's text.
    pub fn source_line(&self, entry: &Original, line: u32) -> Option<&str> {
        let token = self.map.get_token(self.entries_before(entry.generated))?;
        self.map.get_source_contents(token.get_src_id())?.lines().nth(line.checked_sub(1)? as usize)
    }

    /// The source line on which the function `name` begins, given the entry of its first statement.
    /// Some compilers, such as MoonBit's, map statements only.
    pub fn head_above(&self, statement: &Original, name: Option<&str>) -> Option<u32> {
        crate::heads::head_above(&self.source_text(statement)?, statement.line, name)
    }

    /// The position of the byte at `offset` of a WebAssembly module, in the function `name` whose
    /// body is `body`. Code before a function's first entry takes that entry. The start of the body
    /// stands for the whole function, and takes its head, or no line if that is not found.
    pub fn in_wasm(
        &self,
        offset: u32,
        body: Range<u32>,
        name: Option<&str>,
    ) -> Option<SourceFrame> {
        let at = |offset: u32| (1, offset.saturating_add(1));
        let is_inside =
            |entry: &Original| (at(body.start)..at(body.end)).contains(&entry.generated);
        let before = self.at_or_before(at(offset)).filter(is_inside);
        let is_head = offset == body.start && before.is_none();
        let entry = before.or_else(|| self.at_or_after(at(body.start)).filter(is_inside))?;
        let line = if is_head { self.head_above(&entry, name).unwrap_or(0) } else { entry.line };
        Some(SourceFrame { name: String::new(), file: entry.file, line, declaration: None })
    }
}

/// The path in a relative URL or one of `file:`. Any other URL stays as it is.
fn path_of_url(url: &str) -> Cow<'_, str> {
    match url.strip_prefix("file://localhost").or_else(|| url.strip_prefix("file://")) {
        None if url.contains("://") => url.into(),
        path => percent_decode_str(path.unwrap_or(url)).decode_utf8().unwrap_or(url.into()),
    }
}

fn generated(token: Token<'_>) -> (u32, u32) {
    (token.get_dst_line().saturating_add(1), token.get_dst_col().saturating_add(1))
}
