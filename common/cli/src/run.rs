//! A tool's `main`: it parses the flags, calls `run`, and turns the result into an exit status.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_io::{Error, Launch, Result, Status, interrupt};
use profpipe_stream::Outcome;

use crate::{StreamOutput, abort, command_line, manual, messages, progress};

const TROUBLE: u8 = 2;
const INCONCLUSIVE: u8 = 3;
/// A recorder leaves the low statuses to its program, as `timeout` does.
const RECORDER_TROUBLE: u8 = 125;
const PROGRAM_CANNOT_RUN: u8 = 126;
const PROGRAM_NOT_FOUND: u8 = 127;

/// Parses the flags, runs the tool, reports its error and gives the exit status.
///
/// `manual` is the tool's page in roff, from `man/`.
/// `TOOL --generate KIND` prints the whole man page, or a shell's completions.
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

/// Prints the help or a usage error. After an error, a tool that was to write a stream leaves a
/// start with no end, so that the next tool of the pipeline fails too.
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
    if command_line::would_write_stream(command, words) {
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
    profpipe_io::set_sink(messages::Terminal { tool: command.get_name().to_owned() });
    std::panic::set_hook(Box::new(move |panic| {
        interrupt::remove_unfinished_files();
        messages::report(
            &Error::new(format!("internal error: {panic}")).remedy("please report it"),
        );
        std::process::exit(trouble.into());
    }));
    abort::explain(trouble);
    interrupt::survive_file_size_limit();

    let words: Vec<OsString> = std::env::args_os().collect();
    let mut hint: Option<String> = None;
    let result = match &words[..] {
        [_, flag, kind] if flag == "--generate" => manual::generate(command, manual, kind)
            .and_then(|text| Ok(std::io::stdout().write_all(&text)?))
            .map(Status::from),
        _ => match command
            .try_get_matches_from_mut(&words)
            .inspect(|found| command_line::protect_inputs(&command, found))
            .inspect(|found| hint = command_line::misplaced_flag_hint(&command, found))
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
        Ok(Status::Inconclusive) => ExitCode::from(INCONCLUSIVE),
        Ok(Status::OfProgram(status)) => ExitCode::from(status),
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            messages::report(&error);
            hint.into_iter().for_each(profpipe_io::note);
            ExitCode::from(match error.launch_failure() {
                None => trouble,
                Some(Launch::Impossible) => PROGRAM_CANNOT_RUN,
                Some(Launch::NotFound) => PROGRAM_NOT_FOUND,
            })
        }
    }
}
