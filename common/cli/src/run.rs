//! The one way in and out of a tool.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::{Error, Result, interrupt, manual, messages, progress};

/// How a tool ends when it has done its work. Trouble is an [`Error`], and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Exits with 0.
    Success,
    /// A check said no. Exits with 1.
    No,
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Success
    }
}

const TROUBLE: u8 = 2;

/// Parses the flags, runs the tool, reports its error and gives the exit status.
///
/// `manual` is the hand-written part of the tool's man page, in roff. `TOOL --generate KIND`
/// prints the whole page, or a shell's completions.
pub fn main<Args: Parser, Done: Into<Status>>(
    manual: &str,
    run: fn(Args) -> Result<Done>,
) -> ExitCode {
    let command = Args::command().version(env!("CARGO_PKG_VERSION")).max_term_width(100);
    let _ = messages::TOOL.set(command.get_name().to_owned());
    std::panic::set_hook(Box::new(|panic| {
        messages::report(
            &Error::new(format!("internal error: {panic}")).remedy("please report it"),
        );
        interrupt::remove_unfinished_files();
        std::process::exit(TROUBLE.into());
    }));

    let words: Vec<OsString> = std::env::args_os().collect();
    let result = match &words[..] {
        [_, flag, kind] if flag == "--generate" => manual::generate(command, manual, kind)
            .and_then(|text| Ok(std::io::stdout().write_all(&text)?))
            .map(Status::from),
        _ => {
            let matches = command.get_matches_from(words);
            let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
            run(args).map(Into::into)
        }
    };
    progress::clear();
    match result {
        Ok(Status::Success) => ExitCode::SUCCESS,
        Ok(Status::No) => ExitCode::FAILURE,
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            messages::report(&error);
            ExitCode::from(TROUBLE)
        }
    }
}
