//! `pprof-peek`: who calls a function, and what it calls.

mod neighbours;
mod tree;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Layout, Rendering, Report};
use profpipe_io::{Error, Format, Input, Result, Text, note};
use profpipe_stream::Pattern;
use profpipe_totals::Direction;

use tree::TreeView;

/// Show the callers and callees of functions, or the call tree.
#[derive(Parser)]
#[command(name = "pprof-peek", after_help = "Example:\n  pprof-peek '^parse' app.pb.gz")]
struct Args {
    /// The functions to show; with --tree, where it starts
    #[arg(value_name = "REGEX", required_unless_present = "tree")]
    pattern: Option<OsString>,
    #[command(flatten)]
    report: Report,
    /// Print the call tree, from the roots down
    #[arg(long)]
    tree: bool,
    /// With --tree, grow it from the leaves up to their callers
    #[arg(long, visible_alias = "reverse", requires = "tree")]
    inverted: bool,
    /// With --tree, leave out branches under this share [default: 0.5%, or 0% with --json]
    #[arg(long, requires = "tree", value_name = "PERCENT", value_parser = profpipe_stream::parse::percentage)]
    min_percent: Option<f64>,
    /// With --tree, print N levels at most
    #[arg(long, requires = "tree", value_name = "N")]
    depth: Option<usize>,
    /// Write JSON, with raw integers
    #[arg(long)]
    json: bool,
}

/// A tree needs no pattern, so its first argument may be a profile instead.
fn is_profile(word: &OsString) -> bool {
    let path = Path::new(word);
    let holds_profile =
        |text: Text| Format::detect(text.head()).is_some_and(|format| format != Format::Executable);
    match path.metadata() {
        Ok(found) if found.is_file() => {
            Input::open(path).and_then(Input::text).is_ok_and(holds_profile)
        }
        Ok(found) => !found.is_dir(),
        Err(_) => word == "-" || path.extension().is_some_and(|end| end == "pb" || end == "gz"),
    }
}

fn run(mut args: Args) -> Result<()> {
    if let Some(file) = args.pattern.take_if(|word| args.tree && is_profile(word)) {
        args.report.inputs.files.insert(0, file.into());
    }
    if let Some(file) = args.pattern.as_ref().filter(|word| {
        args.report.inputs.files.is_empty() && Path::new(word).is_file() && is_profile(word)
    }) {
        note(format!(
            "'{}' is taken for the pattern; put a pattern before it, or use --tree",
            file.display()
        ));
    }
    let pattern = args.pattern.map(|word| word.to_string_lossy().parse::<Pattern>());
    let pattern = pattern.transpose().map_err(Error::new)?;
    let reading = args.report.open()?;
    let rendering =
        if args.json { Rendering::Json } else { Rendering::Table(Layout::Text(reading.screen())) };
    match pattern {
        Some(pattern) if !args.tree => neighbours::report(reading, pattern, rendering),
        pattern => {
            let view = TreeView {
                pattern,
                direction: if args.inverted { Direction::BottomUp } else { Direction::TopDown },
                min_percent: args.min_percent.unwrap_or(if args.json { 0.0 } else { 0.5 }),
                max_depth: args.depth.unwrap_or(usize::MAX),
            };
            tree::report(reading, &view, rendering)
        }
    }
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-peek.1"), run)
}
