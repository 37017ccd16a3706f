//! `heapsnap-import`: a V8 heap snapshot as a stream.

mod allocations;
mod holders;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, SeriesFlags, SeriesReading, StreamOutput};
use profpipe_convert::Import;
use profpipe_heapsnap::{Classes, Snapshot, wasm_type_names};
use profpipe_io::{Format, Result};

/// Turn a V8 heap snapshot into a profile, in which flat is self size and cum is retained size.
#[derive(Parser)]
#[command(
    name = "heapsnap-import",
    after_help = "Example:\n  heapsnap-import app.heapsnapshot | pprof-flame > heap.svg"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Use the stacks that allocated the objects, instead of the classes that hold them
    #[arg(long)]
    allocation_stacks: bool,
    /// Name $typeN types from MODULE, a build of the same module that has its names
    #[arg(long, value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    wasm: Option<std::path::PathBuf>,
    #[command(flatten)]
    series: SeriesFlags,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    let type_names = wasm_type_names(args.wasm.as_deref())?;
    let write = if args.allocation_stacks { allocations::write } else { holders::write };
    let mut write =
        |snapshot: &Snapshot| write(snapshot, &Classes::new(snapshot, &type_names), &mut import);
    let (reading, mut count, mut last) = (args.series.get(), 0, None);
    profpipe_json::each_document(args.inputs, Format::HeapSnapshot, |json| {
        count += 1;
        if count > 1 && reading.is_none() {
            return Err(SeriesFlags::refusal(
                "this snapshot and the one before may be of one heap",
            ));
        }
        // Two snapshots may not fit in memory together.
        last = None;
        let snapshot = Snapshot::read(json)?;
        if reading != Some(SeriesReading::Last) {
            return write(&snapshot);
        }
        last = Some(snapshot);
        Ok(())
    })?;
    last.map_or(Ok(()), |last| write(&last).map_err(|error| error.in_file(&last.file)))?;
    import.finish()
}

#[global_allocator]
static ALLOCATOR: profpipe_heapsnap::HugePages = profpipe_heapsnap::HugePages;

fn main() -> ExitCode {
    cli::main(include_str!("../../man/heapsnap-import.1"), run)
}
