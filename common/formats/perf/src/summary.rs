//! What a recording has lost, and how to record better.

use indexmap::IndexMap;
use profpipe_classify::Runtime;
use profpipe_io::{note, plural, warn};
use profpipe_stream::Header;

use crate::naming_report::{NamingReport, Recorder};
use crate::walk::Ending;

/// For each way in which a stack can be broken: the share of the stacks, in percent, from which it
/// is mentioned, and what is said. A few per cent are always in code without frame pointers.
const BROKEN_STACKS: [(Ending, u64, &str); 8] = [
    (
        Ending::NoFramePointers,
        50,
        "lack callers, since their code keeps no frame pointers; record with --call-graph dwarf",
    ),
    (
        Ending::TooDeep,
        5,
        "are cut at the kernel's limit on frames; raise kernel.perf_event_max_stack, \
         or record with --call-graph dwarf,65528",
    ),
    (
        Ending::CopyTooSmall,
        5,
        "are cut, since too little of them was copied; record with --call-graph dwarf,65528",
    ),
    (
        Ending::UntouchedPage,
        5,
        "are cut at a page of the stack that the program had never touched; build with -fstack-clash-protection",
    ),
    (
        Ending::OtherStack,
        5,
        "go on in another stack, which was not copied; record Go programs with -g",
    ),
    (Ending::InGeneratedCode, 5, "end early, in generated code that keeps no frame pointers"),
    (Ending::NoTables, 5, "end early, in code whose file or unwind tables are not at hand"),
    (
        Ending::OtherArchitecture,
        0,
        "have no user frames, since only stack copies of x86-64 and aarch64 can be unwound; \
         use perf script | perf-import, or record with --call-graph fp",
    ),
];

/// A sampler may catch a few stacks of any program in the middle of an exec or an exit.
const LEAST_BROKEN_SAMPLES: u64 = 5;
/// A runtime with fewer samples has hardly done more than start.
const LEAST_RUNTIME_SAMPLES: u64 = 100;

#[derive(Default)]
pub(crate) struct Counts {
    samples: u64,
    broken: [u64; BROKEN_STACKS.len()],
    /// The samples of the processes that run a language's runtime, by that runtime's file.
    pub in_runtimes: IndexMap<(Runtime, String), u64>,
    pub lost_records: u64,
    pub lost_samples: u64,
    pub unknown_samples: u64,
    pub throttles: u64,
    /// The times of the first and the last sample or context switch.
    pub times: Option<(u64, u64)>,
}

impl Counts {
    /// perf counts the same loss in two kinds of record.
    pub fn lost(&self) -> u64 {
        self.lost_records.max(self.lost_samples)
    }

    #[inline]
    pub fn add(&mut self, ending: Ending) {
        self.samples += 1;
        if let Some(index) = BROKEN_STACKS.iter().position(|(broken, ..)| *broken == ending) {
            self.broken[index] += 1;
        }
    }
}

/// What is known of a recording at its end.
pub struct Summary {
    pub(crate) counts: Counts,
    pub(crate) naming: NamingReport,
}

impl Summary {
    /// How many samples were read.
    pub fn samples(&self) -> u64 {
        self.counts.samples
    }

    /// How many samples were lost.
    pub fn lost(&self) -> u64 {
        self.counts.lost()
    }

    /// The nanoseconds from the first sample or context switch to the last.
    pub fn duration(&self) -> u64 {
        self.counts.times.map_or(0, |(first, last)| last - first)
    }

    /// Tells of broken stacks and missing names. Call it when all frames have been named.
    pub fn tell(&self, recorder: Recorder, header: &mut Header) {
        let (name, counts) = (&self.naming.name, &self.counts);
        let main_runtime = (counts.in_runtimes.iter()).find(|&(_, &samples)| {
            samples >= LEAST_RUNTIME_SAMPLES && samples * 2 > counts.samples
        });
        self.naming.tell(recorder, main_runtime.map(|((runtime, path), _)| (*runtime, &**path)));
        for ((ending, least_percent, what), count) in BROKEN_STACKS.iter().zip(counts.broken) {
            let is_by_chance = match recorder {
                Recorder::Perf => *ending == Ending::NoTables && count == 1 && counts.samples > 1,
                Recorder::Sampler | Recorder::FaultSampler => count < LEAST_BROKEN_SAMPLES,
            };
            if count * 100 > counts.samples * least_percent && !is_by_chance {
                let percent = (count * 100).div_ceil(counts.samples);
                // The report shows the mark, and only we know the cause and the remedy.
                warn(format!("{name}: {percent}% of the stacks {}", recorder.advise(what)));
                header.mark_stacks(profpipe_stream::StackFlaw::Cut);
            }
        }
        if counts.unknown_samples > 0 {
            let samples = plural(counts.unknown_samples, "sample");
            warn(format!(
                "{name}: skipped {samples} of events that the recording does not declare"
            ));
        }
        if counts.throttles > 0 {
            let times = plural(counts.throttles, "time");
            note(recorder.advise(&format!(
                "{name}: the kernel paused sampling {times}; record with a lower -F"
            )));
        }
    }
}
