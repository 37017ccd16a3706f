//! `moarvm-record`: runs a Raku program under MoarVM's profiler, and writes the profile.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, OutputPath};
use profpipe_io::{Error, Result, interrupt, warn};
use profpipe_moarvm::Notes;
use profpipe_process::{LaunchOptions, Leftovers, NextTick, Recording};
use profpipe_stream::Outcome;

/// Run a Raku program, and write MoarVM's profile of it.
#[derive(Parser)]
#[command(
    name = "moarvm-record",
    after_help = "Example:\n  moarvm-record app.raku input.txt | moarvm-stats --user"
)]
struct Args {
    /// The script, and its arguments; with -e, only the arguments
    #[arg(value_name = "SCRIPT", required_unless_present = "code", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
    /// Run this code instead of a script
    #[arg(short = 'e', value_name = "CODE", allow_hyphen_values = true)]
    code: Option<String>,
    /// Profile Rakudo while it compiles the program, instead of the program
    #[arg(long)]
    compile: bool,
    /// Look for modules in DIR
    #[arg(short = 'I', value_name = "DIR", value_hint = ValueHint::DirPath)]
    include: Vec<OsString>,
    /// Load MODULE first
    #[arg(short = 'M', value_name = "MODULE")]
    module: Vec<OsString>,
    /// The Rakudo to use
    #[arg(long, value_name = "FILE", default_value = "raku", value_hint = ValueHint::CommandName)]
    raku: PathBuf,
    #[command(flatten)]
    output: OutputPath,
}

fn command(args: &Args, profile: &Path) -> Result<Command> {
    let mut flag = OsString::from(if args.compile { "--profile-compile=" } else { "--profile=" });
    flag.push(profile);
    let mut raku = Command::new(&args.raku);
    raku.arg(flag);
    for (flag, values) in [("-I", &args.include), ("-M", &args.module)] {
        raku.args(values.iter().flat_map(|value| [flag.as_ref(), value.as_os_str()]));
    }
    match (&args.code, args.words.first()) {
        (Some(code), _) => raku.args(["-e", code]),
        (None, Some(script)) if script != "-" => {
            let script = Path::new(script);
            let missing = |error: std::io::Error| Error::of_launch(error).in_file(script.display());
            profpipe_io::protect_input(&script.metadata().map_err(missing)?);
            raku.arg("--")
        }
        (None, _) => &mut raku,
    };
    raku.args(&args.words);
    Ok(raku)
}

fn run(args: Args) -> Result<Outcome> {
    let folder = profpipe_process::private_folder()?;
    let path = folder.path().join("profile.sql");
    [&path, folder.path()].into_iter().for_each(interrupt::remove_if_killed);
    let mut raku = command(&args, &path)?;
    let mut out = args.output.open_for_recording(profpipe_io::Format::MoarVm)?;
    if out.screen().is_some() {
        return Err(Error::new("a profile is long SQL, and the output is a terminal")
            .remedy("add `| moarvm-stats` to read it, or `-o FILE` to save it"));
    }
    // Rakudo profiles only its own process.
    let options = LaunchOptions { leftovers: Leftovers::Spared, ..LaunchOptions::default() };
    let recording =
        Recording::launch(&mut raku, options).map_err(|error| match error.launch_failure() {
            Some(_) => error.remedy("install Rakudo, or name it with --raku"),
            None => error,
        })?;
    let outcome = recording.run(|_| Ok(NextTick::NEVER))?.outcome;
    let notes = Notes { outcome: Some(outcome.clone()), code: args.code };
    match File::open(&path).ok().filter(profpipe_moarvm::is_whole_sql) {
        Some(sql) => {
            notes.write_into(sql, &mut out)?;
            out.finish()?;
        }
        None if outcome.failed() => warn(format!(
            "there is no profile: the program {outcome}, and Rakudo writes one only when it has \
             compiled a program and that exits"
        )),
        None => {
            return Err(Error::new("Rakudo wrote no whole profile")
                .remedy("it must run on MoarVM, and the folder for temporary files needs room"));
        }
    }
    Ok(outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/moarvm-record.1"), run)
}
