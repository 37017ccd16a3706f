//! One recording. The recorder and `preload.cjs` talk through files in a private folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use profpipe_cli::OutputPath;
use profpipe_convert::Import;
use profpipe_io::{Error, Input, Launch, Result, StreamOut, note, warn, warn_incomplete};
use profpipe_json::Json;
use profpipe_process::{Program, Stopwatch};
use profpipe_stream::{Header, Outcome};
use profpipe_v8::{CallFrames, Document, SelfTime, WASM_HOST, cpu_header, heap_header};

use crate::Args;

/// The status with which the WebAssembly host says that it cannot run a module.
const CANNOT_RUN: i32 = 126;
/// How long a program gets to begin writing its profile.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// The user is told when the program was idle for more of the time than this.
const NOTABLE_IDLE_PERCENT: i128 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    JavaScript,
    Wasm,
}

fn language_of(program: &Path) -> io::Result<Language> {
    let mut magic = Vec::new();
    File::open(program)?.take(4).read_to_end(&mut magic)?;
    Ok(if magic == b"\0asm" { Language::Wasm } else { Language::JavaScript })
}

fn command(args: &Args, folder: &Path, language: Language) -> io::Result<Command> {
    let plan = serde_json::json!({
        "interval": args.interval.as_micros().clamp(1, i32::MAX as u128) as u32,
        "sampleBytes": args.alloc.then_some(args.sample_bytes),
        "snapshot": args.heap_snapshot.is_some(),
    });
    fs::write(folder.join("plan"), plan.to_string())?;
    fs::write(folder.join("preload.cjs"), include_str!("preload.cjs"))?;
    let mut node = Command::new(&args.node);
    node.args(&args.node_arg).arg("--require").arg(folder.join("preload.cjs"));
    if language == Language::Wasm {
        fs::write(folder.join("wasm-host.cjs"), WASM_HOST)?;
        node.arg("--no-warnings").arg(folder.join("wasm-host.cjs"));
    } else {
        node.arg("--");
    }
    node.arg(&args.program).args(&args.args);
    Ok(node)
}

fn wait(program: &mut Program, stopwatch: &Stopwatch, folder: &Path) -> io::Result<Outcome> {
    let reason = loop {
        match (program.wait(stopwatch.pause(None))?, stopwatch.reason_to_stop()) {
            // Ctrl-C reaches the program too, and may end it before we hear of it.
            (Some(_), Some(Outcome::Interrupted)) => return Ok(Outcome::Interrupted),
            (Some(outcome), _) => return Ok(outcome),
            (None, Some(reason)) => break reason,
            (None, None) => {}
        }
    };
    fs::write(folder.join("stop"), "")?;
    let asked = Instant::now();
    // A program that is blocked in a system call does not notice the request.
    while !folder.join("done").exists()
        && (folder.join("ending").exists() || asked.elapsed() < STOP_TIMEOUT)
    {
        if program.wait(stopwatch.pause(None))?.is_some() {
            return Ok(reason);
        }
    }
    // A program with no handler of its own has not noticed Ctrl-C, so it gets no time to act on it.
    let told = if folder.join("handles-interrupts").exists() { &reason } else { &Outcome::Stopped };
    program.stop(told).map(|()| reason)
}

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    let in_program = |error: Error| error.in_file(args.program.display());
    let language = language_of(&args.program).map_err(|error| {
        in_program(Error::of_launch(error))
            .remedy("name the script or module itself, as in: v8-record app.js")
    })?;
    let snapshot = args
        .heap_snapshot
        .clone()
        .map(|path| OutputPath { path: Some(path) }.open())
        .transpose()?;
    let private = tempfile::Builder::new()
        .prefix("v8-record-")
        .tempdir()
        .map_err(Error::of_temporary_file)?;
    // Node names scripts by their real paths.
    let folder: PathBuf = private.path().canonicalize()?;

    let stopwatch = Stopwatch::start(args.duration);
    let mut program = Program::start(&mut command(args, &folder, language)?).map_err(|error| {
        error.in_file(args.node.display()).remedy("install Node.js, or name it with --node")
    })?;
    let mut outcome = wait(&mut program, &stopwatch, &folder)?;
    if let Ok(why) = fs::read_to_string(folder.join("failure")) {
        if outcome == Outcome::Exited(CANNOT_RUN) {
            return Err(in_program(Error::new(why).launch(Launch::Impossible)));
        }
        outcome = Outcome::Trapped(why);
    }
    let mut run_header = Header::default();
    stopwatch.close(&mut run_header, outcome.clone());

    let mut import = Import::new(out);
    if folder.join("done").exists() || (snapshot.is_some() && folder.join("snapshot").exists()) {
        write_profile(args, &folder, language, &mut import)?;
    } else if outcome != Outcome::Exited(0) {
        import.begin(if args.alloc { heap_header() } else { cpu_header() })?;
        let reason = format!("Node {outcome} before it wrote a profile, so there are no samples");
        warn_incomplete(&mut import.profile.header, reason);
    } else {
        return Err(Error::new("it ended without writing a profile")
            .in_file(args.node.display())
            .remedy("it needs Node 18 or later, and a program that leaves the listeners of `exit` in place"));
    }
    let header = &mut import.profile.header;
    header.time_nanos = run_header.time_nanos;
    header.duration_nanos = run_header.duration_nanos;
    header.outcome = run_header.outcome;
    match snapshot {
        Some(mut file) if folder.join("done").exists() => {
            io::copy(&mut File::open(folder.join("snapshot"))?, &mut file)?;
            file.finish()?;
        }
        Some(_) => warn(format!("Node {outcome} before it wrote a heap snapshot")),
        None => {}
    }
    import.finish().map(|()| outcome)
}

fn write_profile(
    args: &Args,
    folder: &Path,
    language: Language,
    import: &mut Import,
) -> Result<()> {
    let mut frames =
        CallFrames::new(if args.lines { SelfTime::ByLine } else { SelfTime::ByFunction });
    frames.module = (language == Language::Wasm).then(|| args.program.display().to_string());
    frames.hidden = Some(folder.display().to_string());
    let mut json = Json::new(Input::open(&folder.join("profile"))?.verbatim_text()?);
    let document = Document::read(&mut json, &mut frames, &mut import.profile)?;
    let (mut header, tree) = document.into_timed_tree(&mut import.profile, args.timeline.get())?;
    if args.alloc {
        header.period_type = Some(profpipe_stream::ValueType::new("space", "bytes"));
        header.period = args.sample_bytes.cast_signed();
    }
    let idle = import.profile.frame("(idle)", "", 0);
    let (all, waiting) = (tree.sum(0, |_| true), tree.sum(0, |leaf| leaf == idle));
    if waiting * 100 > all * NOTABLE_IDLE_PERCENT && !args.alloc {
        note(format!(
            "{}% of the time is (idle); leave that out with: pprof-filter --ignore '^\\(idle'",
            waiting * 100 / all
        ));
    }
    import.begin(header)?;
    tree.write(import, Vec::new())
}
