//! `TOOL --generate KIND`: manual pages and completions, from the clap definition of `--help`.
//!
//! A page has one source, `man/NAME.md`. The module `blocks` fills in its synopsis and options, and
//! `roff` turns the result into a man page.

mod blocks;
mod roff;

use std::ffi::OsStr;

use clap_complete::Shell;
use profpipe_io::{Error, Result};
pub use roff::markdown_to_roff;

/// The man page (`man`), its source with current options (`markdown`), or a shell's completions.
pub(crate) fn generate(mut command: clap::Command, page: &str, kind: &OsStr) -> Result<Vec<u8>> {
    let text = match kind.to_string_lossy().as_ref() {
        "man" => markdown_to_roff(&blocks::refresh(command, page)?)?,
        "markdown" => blocks::refresh(command, page)?,
        shell => {
            let shell: Shell =
                shell.parse().map_err(|_| Error::new("--generate takes man, bash, zsh or fish"))?;
            let name = command.get_name().to_owned();
            let mut completions = Vec::new();
            clap_complete::generate(shell, &mut command, name, &mut completions);
            return Ok(completions);
        }
    };
    Ok(text.into_bytes())
}
