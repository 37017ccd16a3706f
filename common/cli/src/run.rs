//! The one way in and out of a tool.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_stream::Outcome;

use crate::{Error, Launch, Result, StreamOutput, interrupt, manual, messages, progress};

/// How a tool ends when it has done its work. Trouble is an [`Error`], and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Exits with 0.
    Success,
    /// A check said no. Exits with 1.
    No,
    /// A recorder exits as its program did.
    OfProgram(u8),
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Success
    }
}

const TROUBLE: u8 = 2;
/// A recorder leaves the low statuses to its program, as `timeout` does.
const RECORDER_TROUBLE: u8 = 125;

/// Parses the flags, runs the tool, reports its error and gives the exit status.
///
/// `manual` is the hand-written part of the tool's man page, in roff. `TOOL --generate KIND`
/// prints the whole page, or a shell's completions.
pub fn main<Args: Parser, Done: Into<Status>>(
    manual: &str,
    run: fn(Args) -> Result<Done>,
) -> ExitCode {
    launch(manual, run, TROUBLE)
}

/// As [`main`], for a tool that runs a program.
pub fn recorder_main<Args: Parser>(manual: &str, run: fn(Args) -> Result<Outcome>) -> ExitCode {
    launch(manual, run, RECORDER_TROUBLE)
}

/// A tool that was to write a stream leaves a start with no end, so that the next one fails too.
fn refuse(
    error: &clap::Error,
    command: &clap::Command,
    words: &[OsString],
    trouble: u8,
) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    let writes_streams = command.get_arguments().any(|arg| arg.get_id() == "no_gzip");
    let elsewhere = |word: &OsString| {
        ["-o", "--output", "--text", "--no-profile"]
            .iter()
            .any(|flag| word.to_string_lossy().starts_with(flag))
    };
    if writes_streams && !words.iter().any(elsewhere) {
        let _ = StreamOutput::default().start();
    }
    ExitCode::from(trouble)
}

fn launch<Args: Parser, Done: Into<Status>>(
    manual: &str,
    run: fn(Args) -> Result<Done>,
    trouble: u8,
) -> ExitCode {
    #[cfg(fuzzing)]
    if std::env::var_os("PROFPIPE_FUZZ").is_some() {
        return crate::fuzz::drive(&|args| drop(run(args)));
    }
    let mut command = Args::command().version(env!("CARGO_PKG_VERSION")).max_term_width(100);
    let _ = messages::TOOL.set(command.get_name().to_owned());
    std::panic::set_hook(Box::new(move |panic| {
        messages::report(
            &Error::new(format!("internal error: {panic}")).remedy("please report it"),
        );
        interrupt::remove_unfinished_files();
        std::process::exit(trouble.into());
    }));
    interrupt::explain_exhaustion(trouble);

    let words: Vec<OsString> = std::env::args_os().collect();
    let result = match &words[..] {
        [_, flag, kind] if flag == "--generate" => manual::generate(command, manual, kind)
            .and_then(|text| Ok(std::io::stdout().write_all(&text)?))
            .map(Status::from),
        _ => match command
            .try_get_matches_from_mut(&words)
            .and_then(|found| Args::from_arg_matches(&found))
        {
            Ok(args) => run(args).map(Into::into),
            Err(error) => return refuse(&error, &command, &words, trouble),
        },
    };
    progress::clear();
    match result {
        Ok(Status::Success) => ExitCode::SUCCESS,
        Ok(Status::No) => ExitCode::FAILURE,
        Ok(Status::OfProgram(status)) => ExitCode::from(status),
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            messages::report(&error);
            ExitCode::from(match error.launch_failure() {
                None => trouble,
                Some(Launch::Impossible) => 126,
                Some(Launch::NotFound) => 127,
            })
        }
    }
}
