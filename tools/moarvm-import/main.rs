//! `moarvm-import`: a Raku profile as a stream.

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_convert::{CallTree, Import};
use profpipe_io::{Result, warn_incomplete};
use profpipe_moarvm::{Routine, Run, Tables};
use profpipe_stream::{
    Function, Header, Id, Label, Line, Location, LocationId, Profile, Sample, ValueType, keys,
};

/// Turn the profile of a Raku program into one of calls, time and allocations.
#[derive(Parser)]
#[command(
    name = "moarvm-import",
    after_help = "Example:\n  moarvm-record app.raku | moarvm-import | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: StreamOutput,
}

fn frame(profile: &mut Profile, routine: &Routine) -> LocationId {
    let (name, file, start_line) =
        (profile.string(&routine.label()), profile.string(routine.path()), routine.line.max(0));
    let function = profile.function(Function { name, file, start_line, ..Function::default() });
    profile.location(Location {
        lines: [Line::new(function, start_line)].into(),
        ..Location::default()
    })
}

fn write(run: &Run, import: &mut Import) -> Result<()> {
    let columns = [ValueType::calls(), ValueType::wall(), ValueType::new("alloc_objects", "count")];
    let duration_nanos = run.tables.profile[0].total_time.max(0) * 1000;
    let mut header = Header {
        default_sample_type: "wall".to_owned(),
        duration_nanos,
        outcome: run.notes().outcome.clone(),
        ..Header::new(columns)
    };
    // The optimizer saves allocations from whenever its thread is ready.
    header.mark_varying("alloc_objects");
    run.notes().code.iter().for_each(|code| header.embed_source("-e", code));
    run.gaps().into_iter().for_each(|reason| warn_incomplete(&mut header, reason));
    import.begin(header)?;
    let frames: Vec<LocationId> =
        run.tables.routines.iter().map(|routine| frame(&mut import.profile, routine)).collect();
    let (mut tree, mut nodes) = (CallTree::new(0), Vec::new());
    for (_, _, parent, routine) in run.calls() {
        nodes.push(tree.push(
            parent.map(|parent| nodes[parent.index()]).unwrap_or_default(),
            frames[routine.index()],
        )?);
    }
    let calls = || {
        run.calls()
            .map(|(row, call, ..)| (row, [call.entries, call.exclusive_time * 1000, 0], None))
    };
    let allocations =
        || run.allocations().map(|(row, call, kind)| (call, [0, 0, row.count], Some(kind)));
    tree.check_size(calls().chain(allocations()).map(|(call, ..)| nodes[call.index()]))?;
    let (threads, mut sample) = (run.threads_of_calls(), Sample::default());
    for (call, values, kind) in
        calls().chain(allocations()).filter(|(_, values, _)| *values != [0; 3])
    {
        sample.clear();
        tree.stack(nodes[call.index()], &mut sample.stack);
        sample.values.extend(values);
        sample.labels.extend(
            threads[call.index()]
                .map(|id| Label::text(keys::TID, import.profile.string(&id.to_string()))),
        );
        sample.labels.extend(
            kind.map(|kind| Label::text(keys::TYPE, import.profile.string(&run.kind(kind).name))),
        );
        import.sample(&sample)?;
    }
    Ok(())
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    for input in args.inputs.open() {
        let input = input?;
        let name = input.name.clone();
        write(&Tables::read(input)?, &mut import).map_err(|error| error.in_file(name))?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/moarvm-import.1"), run)
}
