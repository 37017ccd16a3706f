//! Joins the chunks of each thread's profile, and writes the threads as one stream.

use std::io::Cursor;
use std::time::Duration;

use profpipe_convert::{CallTree, Import, Pruning};
use profpipe_io::{Arrival, Input, Result, StreamOut};
use profpipe_json::Json;
use profpipe_process::nanos;
use profpipe_stream::{Header, LocationId, Profile, Program, Thread};
use profpipe_v8::{CallFrames, Document, SelfTime, Stalls};

use crate::Args;
use crate::plan::Measure;

const CPU_COLUMN: usize = 1;

pub struct Collector {
    import: Import,
    pub frames: CallFrames,
    measure: Measure,
    keeps_idle: bool,
    /// The number of samples and the nanoseconds that they cover, for the mean interval.
    sampled: (i64, i64),
    /// The time of the samples that were written, without `(idle)`.
    busy_nanos: i128,
    stalls: Stalls,
}

/// The samples of one thread so far.
pub struct Samples {
    tree: CallTree,
    /// When the last chunk ended, in nanoseconds from the start of the recording.
    end: i64,
}

impl Collector {
    pub fn new(args: &Args, out: StreamOut) -> Result<Self> {
        let measure = Measure::of(args);
        let mut import = Import::new(out).with_timeline(args.timeline.get());
        import.begin(measure.header(args.sample_bytes))?;
        let frames =
            CallFrames::new(if args.lines { SelfTime::ByLine } else { SelfTime::ByFunction });
        let keeps_idle = args.idle || measure != Measure::Cpu;
        let stalls = Stalls::with_interval(args.interval);
        Ok(Self { import, frames, measure, keeps_idle, sampled: (0, 0), busy_nanos: 0, stalls })
    }

    pub fn header(&mut self) -> &mut Header {
        &mut self.import.profile.header
    }

    pub fn no_samples(&self) -> Samples {
        let columns = self.import.profile.header.sample_types.len();
        Samples { tree: CallTree::with_timeline(columns, self.import.timeline()), end: 0 }
    }

    /// Adds a profile in V8's JSON, which began `start` after the recording did.
    pub fn add(&mut self, samples: &mut Samples, chunk: Vec<u8>, start: Duration) -> Result<()> {
        let bytes = Box::new(Cursor::new(chunk));
        let input = Input { name: "V8's profile".to_owned(), arrival: Arrival::Stored, bytes };
        let mut json = Json::new(input.verbatim_text()?);
        let mut document = Document::read(&mut json, &mut self.frames, &mut self.import.profile)?;
        let (count, timeline) = (document.0.sample_count() as i64, self.import.timeline());
        // We learn of a start a little late, so by our clock two chunks may seem to overlap.
        let start = nanos(start).max(samples.end);
        if timeline.is_some() {
            document.0.start = start;
        }
        self.stalls.add(&document.0.deltas);
        let (header, tree) = document.into_tree(&mut self.import.profile, timeline)?;
        if header.sample_types.len() != self.header().sample_types.len() {
            return Err(profpipe_io::Error::new("V8 sent another kind of profile than was asked"));
        }
        if self.measure == Measure::Retained {
            *samples = self.no_samples();
        }
        // A chunk may end before its first sample, and then has only a length.
        if self.measure == Measure::Cpu && count == 0 {
            return Ok(());
        }
        samples.end = start.saturating_add(header.duration_nanos);
        self.sampled.0 += count;
        self.sampled.1 = self.sampled.1.saturating_add(header.duration_nanos);
        samples.tree.absorb(&tree, |location| self.pruning(location))
    }

    fn pruning(&self, location: LocationId) -> Pruning {
        match name_and_file(&self.import.profile, location) {
            // The program's own work runs under these.
            (_, "v8-record:wasm-host.cjs") => Pruning::Keep,
            (_, "v8-record:hooks.cjs") => Pruning::SkipFrame,
            (_, file) if file.starts_with("v8-record:") => Pruning::DropStacks,
            // The second waits for a child, whose work has samples of its own.
            ("(idle)", "") | ("spawnSync", "node:internal/child_process") if !self.keeps_idle => {
                Pruning::DropStacks
            }
            _ => Pruning::Keep,
        }
    }

    pub fn write(
        &mut self,
        Samples { tree, .. }: &Samples,
        thread: &Thread,
        program: &Program,
    ) -> Result<()> {
        if self.measure == Measure::Cpu {
            let profile = &self.import.profile;
            self.busy_nanos +=
                tree.sum(CPU_COLUMN, |leaf| name_and_file(profile, leaf) != ("(idle)", ""));
        }
        let mut labels = thread.labels(&mut self.import.profile);
        labels.extend(program.labels(&mut self.import.profile));
        profpipe_v8::write_tree(tree, &mut self.import, labels)
    }

    /// The time in the `cpu` column so far, if it is meant to be time on a CPU.
    pub fn busy_time(&self) -> Option<Duration> {
        (!self.keeps_idle).then(|| Duration::from_nanos(self.busy_nanos.try_into().unwrap_or(0)))
    }

    pub fn finish(mut self) -> Result<()> {
        if self.measure == Measure::Cpu {
            self.header().period = self.sampled.1 / self.sampled.0.max(1);
            self.stalls.report();
        }
        self.import.finish()
    }
}

fn name_and_file(profile: &Profile, location: LocationId) -> (&str, &str) {
    profile[location].lines.first().map_or(("", ""), |line| {
        let function = &profile[line.function];
        (&profile[function.name], &profile[function.file])
    })
}
