//! `v8-import`: a `.cpuprofile` or `.heapprofile` as a stream.

mod objects;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::{CallTree, Import};
use profpipe_io::{Error, Format, Result};
use profpipe_stream::{Header, ValueType};
use profpipe_v8::{CallFrames, Document, Idle, Stalls, heap_header, live_heap_header};

use objects::Estimator;

/// Turn a .cpuprofile or .heapprofile from Node, Chrome, Deno or Bun into a profile.
#[derive(Parser)]
#[command(name = "v8-import", after_help = "Example:\n  v8-import app.cpuprofile | pprof-top")]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Share each function's own time among its lines; this is the default without --timeline
    #[arg(long, conflicts_with = "timeline")]
    lines: bool,
    /// Keep the samples in which a thread was idle
    #[arg(long)]
    idle: bool,
    /// A heap profile was recorded with its collected objects too; name its column alloc_space
    #[arg(long, conflicts_with_all = ["live", "lines", "timeline"])]
    allocated: bool,
    /// A heap profile has only the objects that were still alive, as is the default
    #[arg(long, visible_alias = "retained", conflicts_with_all = ["lines", "timeline"])]
    live: bool,
    /// Give a heap profile a column with the estimated number of objects too
    #[arg(long, conflicts_with_all = ["lines", "timeline"])]
    objects: bool,
    /// With --objects, the interval that the profile was recorded with [default: inferred]
    #[arg(long, value_name = "SIZE", value_parser = profpipe_stream::parse::size, requires = "objects")]
    sample_bytes: Option<u64>,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

/// A heap profile's tree, with a column of objects.
fn count_objects(document: Document, sample_bytes: Option<u64>) -> Result<CallTree> {
    let samples = document.heap_samples().unwrap_or_default();
    let has_samples = !samples.is_empty();
    let given = sample_bytes.map(|bytes| Ok(bytes.cast_signed()));
    let mut estimator = Estimator::new(given.unwrap_or_else(|| objects::infer_interval(samples))?);
    let tree = document.into_counted_tree(|bytes, samples| estimator.count(bytes, samples))?;
    if !has_samples && tree.sum(1, |_| true) > 0 {
        return Err(Error::new("it has no list of samples, so its objects cannot be counted")
            .remedy("leave out --objects"));
    }
    Ok(tree)
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    let mut frames = CallFrames::for_timeline(args.timeline.get());
    let (bytes, objects) = match args.allocated {
        true => (heap_header(), ValueType::new("alloc_objects", "count")),
        false => (live_heap_header(), ValueType::new("inuse_objects", "count")),
    };
    let idle = if args.idle { Idle::Kept } else { Idle::Dropped };
    let mut stalls = Stalls::default();
    profpipe_json::each_document(args.inputs, Format::V8Profile, |json| {
        let document = Document::read(json, &mut frames, &mut import.profile)?;
        let is_heap_profile = document.heap_samples().is_some();
        if (args.live || args.allocated || args.objects) && !is_heap_profile {
            return Err(Error::new("it is no heap profile")
                .remedy("leave out --allocated, --live and --objects"));
        }
        stalls.add(&document.0.deltas);
        let (header, mut tree) = if args.objects {
            let header = Header::new([objects.clone(), bytes.sample_types[0].clone()]);
            (header, count_objects(document, args.sample_bytes)?)
        } else {
            document.into_tree(&mut import.profile, args.timeline.get())?
        };
        if !is_heap_profile {
            idle.apply(&mut tree, &import.profile);
        }
        import.begin(if is_heap_profile && !args.objects { bytes.clone() } else { header })?;
        profpipe_v8::write_tree(&tree, &mut import, Vec::new())
    })?;
    stalls.report();
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/v8-import.1"), run)
}
