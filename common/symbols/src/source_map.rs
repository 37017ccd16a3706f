//! Source maps.

use std::ops::Range;
use std::path::Path;

use crate::SourceFrame;

/// A source map of version 3.
pub struct SourceMap(sourcemap::DecodedMap);

impl SourceMap {
    /// Reads the map that `url` names: a `data:` URL, or a file beside `generated`.
    ///
    /// # Errors
    /// Why it could not be read.
    pub fn load(url: &str, generated: &Path) -> Result<Self, String> {
        if url.starts_with("data:") {
            return sourcemap::decode_data_url(url).map(Self).map_err(|error| error.to_string());
        }
        // A map that was to be served from elsewhere is usually beside its code too.
        let folder = generated.parent().unwrap_or(Path::new(""));
        let candidates = [url.trim_start_matches("file://"), url.rsplit('/').next().unwrap_or(url)];
        let mut paths = candidates.iter().map(|name| folder.join(name));
        // Code that was renamed still names its map by the old name.
        let renamed = Some(generated.with_added_extension("map")).filter(|path| path.is_file());
        let path = renamed.or_else(|| paths.find(|path| path.is_file()));
        let bytes =
            std::fs::read(path.ok_or("there is no such file")?).map_err(|e| e.to_string())?;
        sourcemap::decode_slice(&bytes).map(Self).map_err(|error| error.to_string())
    }

    /// The position of the byte at `offset` of a WebAssembly module, in the function whose body is
    /// `body`. Code before a function's first entry takes that entry.
    pub fn in_wasm(&self, offset: u32, body: Range<u32>) -> Option<SourceFrame> {
        let at = |offset: u32| {
            self.0.lookup_token(0, offset).filter(|token| body.contains(&token.get_dst_col()))
        };
        let first = || {
            let earlier = |token: &sourcemap::Token<'_>| at(token.get_dst_col().checked_sub(1)?);
            std::iter::successors(at(body.end.checked_sub(1)?), earlier).last()
        };
        let token = at(offset).or_else(first)?;
        let (file, line) = (token.get_source()?.to_owned(), token.get_src_line().saturating_add(1));
        Some(SourceFrame { name: String::new(), file, line })
    }
}
