//! `TOOL --generate KIND`: manual pages and completions, from the clap definition of `--help`.
//!
//! A page has one source, `man/NAME.md`. `make man` has each tool fill in its synopsis and options,
//! and turns the result into the roff that the tool carries.

mod blocks;

use std::ffi::OsStr;

use clap_complete::Shell;
use profpipe_io::{Error, Result};

/// The man `page` (`man`), a shell's completions, or the Markdown on standard input with the
/// current options (`markdown`).
pub(crate) fn generate(mut command: clap::Command, page: &str, kind: &OsStr) -> Result<Vec<u8>> {
    let text = match kind.to_string_lossy().as_ref() {
        "man" => page.to_owned(),
        "markdown" => blocks::refresh(command, &std::io::read_to_string(std::io::stdin())?)?,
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
