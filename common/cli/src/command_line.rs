//! What can be told from any tool's command line before the tool runs.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Arg, ArgMatches, Command, ValueHint};
use profpipe_io::protect_input;

/// The hint of a flag whose value is a file to write. Every other file on a command line is an input.
pub const FILE_TO_WRITE: ValueHint = ValueHint::AnyPath;
const NAMES_OF_STDOUT: [&str; 2] = ["-", "/dev/stdout"];

fn protect(word: &OsStr) {
    // Names for descriptors, such as /dev/stdout, may mean other files to a recorded program.
    let path = Path::new(word);
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|name| path.starts_with(name));
    if !is_descriptor && let Ok(metadata) = path.metadata() {
        protect_input(&metadata);
    }
}

/// Tells the outputs which files they must not destroy. It cannot wait until the files are opened,
/// since a stream's start is written before that, and a recorded program opens its own files.
pub(crate) fn protect_inputs(command: &Command, matches: &ArgMatches) {
    for arg in command.get_arguments() {
        let values =
            matches.try_get_raw(arg.get_id().as_str()).ok().flatten().into_iter().flatten();
        match arg.get_value_hint() {
            ValueHint::FilePath | ValueHint::CommandWithArguments => values.for_each(protect),
            ValueHint::CommandString => {
                for script in values.filter_map(OsStr::to_str) {
                    // A first word with no slash is looked up on the PATH, and is no file here.
                    let words = script.split_whitespace().enumerate();
                    for (_, word) in words.filter(|(at, word)| *at > 0 || word.contains('/')) {
                        protect(word.trim_matches(['\'', '"', '<', ';']).as_ref());
                    }
                }
            }
            _ => {}
        }
    }
    // This is the file behind `<`. A pipe or a terminal is not affected.
    protect("/dev/stdin".as_ref());
}

/// Whether the command line, which could not be parsed, would have sent a stream to standard
/// output. Only the tool's own flags count, and not those of a program that it runs.
pub(crate) fn would_write_stream(command: &Command, words: &[OsString]) -> bool {
    let is_gzip_flag = |arg: &Arg| arg.get_id() == "no_gzip";
    let has_trailing_command = command.get_arguments().any(Arg::is_trailing_var_arg_set);
    let mut words = words.iter().skip(1).map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        if word == "--" || (has_trailing_command && !word.starts_with('-')) {
            break;
        }
        let Some((flag, attached)) = find_flag(command, &word) else { continue };
        let takes_next = flag.get_action().takes_values() && !flag.is_require_equals_set();
        let value = match attached {
            None if takes_next => words.next(),
            attached => attached.map(Into::into),
        };
        let redirects = flag.get_long() == Some("output")
            && value.is_some_and(|path| !NAMES_OF_STDOUT.contains(&&*path));
        // A flag that cannot be used with `--no-gzip` makes its tool write something else.
        if redirects || command.get_arg_conflicts_with(flag).into_iter().any(is_gzip_flag) {
            return false;
        }
    }
    command.get_arguments().any(is_gzip_flag)
}

/// Whether a `--` stands before `words`, which are the last ones of our command line.
fn follow_separator(words: usize) -> bool {
    std::env::args_os().rev().nth(words).is_some_and(|word| word == "--")
}

/// A script or a module, and its arguments, from the last `words` of our command line. One `--` is
/// ours, whether it stands right before the program or right after it.
pub fn split_program(words: &[OsString]) -> Option<(&Path, &[OsString])> {
    let (program, args) = words.split_first()?;
    let has_ours = args.first().is_some_and(|word| word == "--") && !follow_separator(words.len());
    Some((program.as_ref(), &args[usize::from(has_ours)..]))
}

/// What to add if the tool fails, where a word of the program may have been meant for the tool.
pub(crate) fn misplaced_flag_hint(command: &Command, matches: &ArgMatches) -> Option<String> {
    let program = command.get_arguments().find(|arg| arg.is_trailing_var_arg_set())?;
    let words = matches.get_raw(program.get_id().as_str())?;
    if follow_separator(words.len()) {
        return None;
    }
    let mut words = words.filter_map(OsStr::to_str).take_while(|&word| word != "--");
    let flag = words.find(|word| find_flag(command, word).is_some())?;
    Some(format!(
        "{flag} comes after the program, so it is the program's; our own flags go before it"
    ))
}

/// The flag that `word` is, and the value in the same word, as in `--output=FILE` or `-oFILE`.
fn find_flag<'a>(command: &'a Command, word: &'a str) -> Option<(&'a Arg, Option<&'a str>)> {
    let mut flags = command.get_arguments();
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) =
            long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
        return Some((flags.find(|flag| flag.get_long() == Some(name))?, value));
    }
    let mut letters = word.strip_prefix('-')?.chars();
    let letter = letters.next()?;
    let value = Some(letters.as_str()).filter(|value| !value.is_empty());
    Some((flags.find(|flag| flag.get_short() == Some(letter))?, value))
}
