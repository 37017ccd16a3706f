//! `stacks-import`: the stacks that other profilers print or export, as a stream.

mod bpftrace;
mod dtrace;
mod entries;
mod exports;
mod frames;
mod sample_report;

use std::io::Read;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{
    self as cli, CountFlags, Inputs, LineParser, SeriesFlags, SeriesReading, StreamOutput, Syntax,
};
use profpipe_convert::Import;
use profpipe_io::{Error, Export, Format, Result};
use profpipe_stream::{Header, ValueType, lossy};

/// Turn the stacks of bpftrace, DTrace, sample, Instruments, VTune or GHC into a profile.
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
    series: SeriesFlags,
    #[command(flatten)]
    output: StreamOutput,
}

/// A parser for the output of one program.
trait Dialect {
    /// Takes a line, which has no white space at its end.
    fn line(&mut self, line: &str, import: &mut Import) -> Result<()>;

    /// Writes what is left.
    fn finish(self: Box<Self>, reading: Option<SeriesReading>, import: &mut Import) -> Result<()>;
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

/// One file, in whichever dialect it turns out to be.
struct AnyDialect<'a> {
    import: &'a mut Import,
    map: Option<&'a str>,
    reading: Option<SeriesReading>,
    /// DTrace's output has no sign of its own, so it is assumed until another dialect shows.
    dtrace: Box<dyn Dialect>,
    shown: Option<Box<dyn Dialect>>,
}

impl LineParser for AnyDialect<'_> {
    const FORMAT: Format = Format::Stacks;
    const SYNTAX: Syntax = Syntax::Loose;
    type Output = ();

    /// DTrace's own indent tells its keys from its frames, so only what exceeds that is a margin.
    fn margin(head: &[u8]) -> usize {
        let (text, common) = (lossy(head), cli::common_indent(head));
        match text.lines().any(|line| sample_report::opens_report(line.trim())) {
            true => common,
            false => text.lines().find_map(dtrace::excess_indent).map_or(0, |it| it.min(common)),
        }
    }

    fn line(&mut self, _: u64, line: &[u8]) -> Result<()> {
        let line = lossy(line);
        self.shown = self.shown.take().or_else(|| dialect_of(&line, self.map));
        self.shown.as_mut().unwrap_or(&mut self.dtrace).line(&line, self.import)
    }

    fn finish(self, _: &str) -> Result<()> {
        if self.shown.is_none() && self.map.is_some() {
            return Err(Error::new("--map is for bpftrace, and this has no map"));
        }
        self.shown.unwrap_or(self.dtrace).finish(self.reading, self.import)
    }
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    for input in args.inputs.open() {
        let mut text = input?.text()?;
        let name = text.name.clone();
        if let Some(export) = Export::of(text.head()) {
            if args.map.is_some() || args.counts.column() != ValueType::samples() {
                let error = Error::new("this export says itself what it counts");
                return Err(error
                    .remedy("leave out --type, --unit, --off-cpu and --map")
                    .in_file(&name));
            }
            let mut bytes = Vec::new();
            let read = text.read_to_end(&mut bytes).map_err(Error::from);
            read.and_then(|_| exports::read(export, &lossy(&bytes), &mut import))
                .map_err(|error| error.in_file(&name))?;
            continue;
        }
        import.begin(Header::new([args.counts.column()])).map_err(|error| error.in_file(&name))?;
        let (map, dtrace) = (args.map.as_deref(), Box::new(dtrace::Aggregation::default()));
        cli::read_lines(
            text,
            AnyDialect {
                import: &mut import,
                map,
                reading: args.series.get(),
                dtrace,
                shown: None,
            },
        )?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/stacks-import.1"), run)
}
