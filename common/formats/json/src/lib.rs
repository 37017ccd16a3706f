//! A pull parser for JSON of any size and depth.
//!
//! The caller walks the document and keeps what it needs, so there is no tree of values and nothing
//! recurses.
//!
//! It is written by hand for two reasons. On V8's profiles and heap snapshots it is faster than
//! serde_json, by as much as profpipe-benchmarks(7) says. And serde_json refuses real files:
//! call trees nested more than 128 levels deep, and strings with a lone surrogate or bytes that are
//! not UTF-8.
//!
//! ```no_run
//! # fn read(json: &mut profpipe_json::Json) -> profpipe_io::Result<()> {
//! json.object()?;
//! while let Some(key) = json.key()? {
//!     match key {
//!         b"name" => println!("{}", json.string()?),
//!         b"sizes" => println!("{:?}", json.list(|json| json.integer())?),
//!         _ => json.skip()?,
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod naturals;
mod numbers;
mod strings;
mod structure;
mod swar;
#[cfg(test)]
mod tests;
mod window;

use profpipe_io::{Error, Format, Input, Result};

pub use structure::Kind;
pub use window::Json;

/// Calls `read` for each document of each input. They should be of `format`.
///
/// # Errors
/// Fails if an input cannot be read or is empty, or if `read` fails. The error names the file. If
/// that file has another known format, the error names the tool that reads it instead.
pub fn each_document(
    inputs: impl IntoIterator<Item = Result<Input>>,
    format: Format,
    mut read: impl FnMut(&mut Json) -> Result<()>,
) -> Result<()> {
    for input in inputs {
        let text = input?.verbatim_text()?;
        let (name, found) = (text.name.clone(), Format::detect(text.head()));
        let mut json = Json::new(text);
        let mut documents = || {
            if json.next_kind()?.is_none() {
                return Err(Error::new("it is empty"));
            }
            while json.next_kind()?.is_some() {
                read(&mut json)?;
            }
            Ok(())
        };
        documents().map_err(|error| match found {
            _ if error.is_closed_pipe() => error,
            Some(other) if other != format => other.misplaced().in_file(&name),
            _ => error.in_file(&name),
        })?;
    }
    Ok(())
}
