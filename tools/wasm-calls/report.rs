//! Writes a call tree as a profile.

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::cut_stacks::UNKNOWN_CALLERS;
use profpipe_io::{Result, note, plural, warn_of_mark};
use profpipe_spans::stream;
use profpipe_stream::units::{percent, share};
use profpipe_stream::{Header, Id, LocationId, Profile, Sample, StackFlaw, ValueType};

use crate::counting::Counted;
use crate::recorder::cost_of_timing;
use crate::tree::{Durations, Key, Tree};

/// The user is told when timing itself takes more than this percentage of the time.
const NOTABLE_OVERHEAD: f64 = 10.0;

/// What is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// `--count-only`: the number of calls.
    Counts,
    /// The default: that, and the CPU time from samples.
    CountsAndSamples,
    /// `--instructions`: the number of calls, and of the instructions that they ran.
    Instructions,
    /// `--timed`: the number of calls and their total time.
    Times,
    /// `--only`: a histogram of how long the calls took.
    Durations,
    /// `--spans`: the same for the spans that the program marks.
    Spans,
}

impl Measure {
    pub fn header(self) -> Header {
        let with_calls = |first: ValueType| Header {
            default_sample_type: first.name.clone(),
            ..Header::new([first, ValueType::calls()])
        };
        match self {
            Self::Counts => Header::new([ValueType::calls()]),
            Self::CountsAndSamples => with_calls(ValueType::cpu()),
            Self::Instructions => with_calls(ValueType::new("instructions", "count")),
            Self::Times => with_calls(ValueType::wall()),
            Self::Durations | Self::Spans => stream::header(),
        }
    }

    pub fn counted(self) -> Counted {
        if self == Self::Instructions { Counted::CallsAndInstructions } else { Counted::Calls }
    }

    pub fn new_tree(self) -> Tree {
        Tree::new(if matches!(self, Self::Durations | Self::Spans) {
            Durations::Kept
        } else {
            Durations::Dropped
        })
    }
}

/// `locate` gives the location of a key.
pub fn write(
    tree: &Tree,
    measure: Measure,
    import: &mut Import,
    mut locate: impl FnMut(&mut Profile, Key) -> LocationId,
) -> Result<()> {
    let mut stacks = CallTree::new(0);
    // The id in `stacks` of each node so far. The first two have no function and no counts.
    let root = CallId::default();
    let unknown_callers = stacks.push(root, import.profile.frame(UNKNOWN_CALLERS, "", 0))?;
    let mut calls = vec![root, unknown_callers];
    let mut sample = Sample::default();
    for node in &tree.nodes[calls.len()..] {
        let call =
            stacks.push(calls[node.parent.index()], locate(&mut import.profile, node.key))?;
        calls.push(call);
        stacks.stack(call, &mut sample.stack);
        sample.labels = profpipe_wasm::span_labels(&mut import.profile, node.spans);
        sample.values = match measure {
            // A script's function is only a caller.
            _ if node.calls == 0 && node.self_nanos == 0 && node.instructions == 0 => continue,
            Measure::Counts => vec![node.calls.cast_signed()],
            Measure::Instructions => {
                vec![node.instructions.cast_signed(), node.calls.cast_signed()]
            }
            Measure::Times | Measure::CountsAndSamples => {
                vec![node.self_nanos.cast_signed(), node.calls.cast_signed()]
            }
            Measure::Durations | Measure::Spans => {
                for point in node.durations.iter().flat_map(|durations| durations.points()) {
                    stream::describe(&mut sample, point);
                    import.sample(&sample)?;
                }
                continue;
            }
        };
        import.sample(&sample)?;
    }
    profpipe_wasm::mark_lost_spans(&mut import.profile.header);
    if tree.has_lost_callers() {
        import.profile.header.mark_stacks(StackFlaw::Cut);
        warn_of_mark(
            "a limit on stacks was reached; each function's own figures are exact, and some stacks have (unknown callers)",
        );
    }
    if matches!(measure, Measure::Times | Measure::Durations) {
        note_overhead(tree);
    }
    Ok(())
}

fn note_overhead(tree: &Tree) {
    let calls: u64 = tree.nodes.iter().map(|node| node.calls).sum();
    let nanos: u64 = tree.nodes.iter().map(|node| node.self_nanos).sum();
    let each = cost_of_timing();
    let part = share(calls * each, nanos.cast_signed()).min(100.0);
    if part > NOTABLE_OVERHEAD {
        let (calls, part) = (plural(calls, "call"), percent(part));
        note(format!(
            "timing {calls} took at least {each}ns each, which is {part} of wall; choose fewer functions with --only, or sample the time with plain wasm-calls"
        ));
    }
}
