//! The names of a stripped module's functions, as `emcc --emit-symbol-map` and `wasm-opt --symbolmap`
//! write them: a line such as `412:operator\20new\28unsigned\20long\29` for each function.

use std::collections::BTreeMap;
use std::path::Path;

use profpipe_io::{Error, Place, Result};
use profpipe_stream::lossy;

/// The name of each function, by its index.
pub struct SymbolMap {
    pub(crate) names: BTreeMap<u32, String>,
}

/// Turns each backslash and its two hexadecimal digits into a byte.
fn unescape(name: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), name);
    while let Some((before, after)) = rest.split_once('\\') {
        let escaped = after.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.extend(before.bytes().chain([escaped.unwrap_or(b'\\')]));
        rest = if escaped.is_some() { &after[2..] } else { after };
    }
    bytes.extend(rest.bytes());
    lossy(&bytes).into_owned()
}

impl SymbolMap {
    /// Reads the file at `path`.
    ///
    /// # Errors
    /// When it cannot be read, or is something else.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let mut text = String::new();
            std::io::Read::read_to_string(&mut profpipe_io::Input::open(path)?.text()?, &mut text)?;
            Self::parse(&text)
        };
        read().map_err(|error| error.in_file(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut names = BTreeMap::new();
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let entry = line
                .split_once(':')
                .and_then(|(index, name)| Some((index.trim().parse().ok()?, name)));
            let wrong =
                || Error::new("a line of a symbol map is INDEX:NAME").at(Place::Line(number));
            let (index, name) = entry.ok_or_else(wrong)?;
            names.insert(index, unescape(name.trim()));
        }
        if names.is_empty() {
            Err(Error::new("the symbol map is empty"))
        } else {
            Ok(Self { names })
        }
    }

    /// How many functions its module has.
    pub fn function_count(&self) -> usize {
        self.names.last_key_value().map_or(0, |(&last, _)| last as usize + 1)
    }

    /// The name of the function with this index.
    pub fn name(&self, index: u32) -> Option<&str> {
        self.names.get(&index).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::SymbolMap;

    #[test]
    fn names_are_unescaped_and_may_have_colons() {
        let map = SymbolMap::parse("0:abort\n\n2:a::f\\28int\\2c\\20char\\29\n3:odd\\").unwrap();
        assert_eq!(
            [0, 1, 2, 3].map(|index| map.name(index)),
            [Some("abort"), None, Some("a::f(int, char)"), Some("odd\\")]
        );
        assert_eq!(map.function_count(), 4);
        assert!(
            SymbolMap::parse("0:a\nb\n").is_err_and(|error| error.to_string().contains("line 2"))
        );
    }
}
