//! `stacks-import`: the stacks that bpftrace, DTrace and macOS's `sample` print, as a stream.

mod bpftrace;
mod dtrace;
mod frames;
mod sample_report;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, CountFlags, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::{Block, Error, Format, Place, Result, Text};
use profpipe_stream::{Header, lossy};

/// Turn the stacks of bpftrace, DTrace or macOS's sample into a profile.
#[derive(Parser)]
#[command(
    name = "stacks-import",
    after_help = "Example:\n  bpftrace -e 'profile:hz:99 { @[ustack] = count(); }' | stacks-import | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    counts: CountFlags,
    /// The bpftrace map to read, such as @bytes, if several have stacks
    #[arg(long, value_name = "NAME")]
    map: Option<String>,
    #[command(flatten)]
    output: StreamOutput,
}

/// A parser for the output of one program.
trait Dialect {
    /// Takes a line, which has no white space at its end.
    fn line(&mut self, line: &str, import: &mut Import) -> Result<()>;

    /// Writes what is left. `file` is for warnings.
    fn finish(self: Box<Self>, file: &str, import: &mut Import) -> Result<()>;
}

/// The dialect that `line` shows. Any amount of other output may come before such a line.
fn dialect_of(line: &str, map: Option<&str>) -> Option<Box<dyn Dialect>> {
    if sample_report::opens_report(line) {
        Some(Box::new(sample_report::Report::default()))
    } else if bpftrace::is_own_line(line) {
        Some(Box::new(bpftrace::Maps::new(map)))
    } else {
        None
    }
}

fn read(mut text: Text, map: Option<&str>, import: &mut Import) -> Result<()> {
    let name = text.name.clone();
    if let Some(format) = Format::certain(text.head()).filter(|&it| it != Format::Stacks) {
        return Err(format.misplaced().in_file(&name));
    }
    let other = Format::detect(text.head()).filter(|&format| format != Format::Stacks);
    // DTrace's output has no sign of its own, so it is assumed until another dialect shows.
    let (mut dtrace, mut shown) = (Box::new(dtrace::Aggregation::default()), None);
    let mut block = Block::default();
    while let Some(lines) = text.read_block(&mut block)? {
        for (number, line) in lines.lines() {
            let line = lossy(line);
            let line = line.trim_start_matches('\u{feff}');
            shown = shown.or_else(|| dialect_of(line, map));
            let dialect: &mut dyn Dialect = shown.as_deref_mut().unwrap_or(&mut *dtrace);
            dialect.line(line, import).map_err(|it| it.in_file(&name).at(Place::Line(number)))?;
        }
    }
    if shown.is_none() && map.is_some() {
        return Err(Error::new("--map is for bpftrace, and this has no map").in_file(&name));
    }
    (shown.unwrap_or(dtrace).finish(&name, import))
        .map_err(|error| other.map_or(error, Format::misplaced).in_file(&name))
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    import.begin(Header::new([args.counts.column()]))?;
    for input in args.inputs.open() {
        read(input?.text()?, args.map.as_deref(), &mut import)?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/stacks-import.md"), run)
}
