//! What limits a profile, as every report shows it.

use std::collections::BTreeMap;

use profpipe_io::{Error, Result};
use profpipe_stream::{Header, Measured, StackFlaw};
use serde::{Serialize, Serializer};

/// The marks of a profile. They are also keys of every report's JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Marks {
    /// How the recorded program failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why a part of the work is missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<String>,
    /// What is wrong with the stacks.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "by_name")]
    pub stacks: Vec<StackFlaw>,
    /// Whether the new side of a diff is scaled to the base's total.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    normalized: bool,
    /// The system's own figures for the recording, which the total can be held against.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    measured: BTreeMap<&'static str, u64>,
}

fn by_name<S: Serializer>(flaws: &[StackFlaw], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(flaws.iter().map(|flaw| flaw.name()))
}

impl Marks {
    /// The marks in the header of a profile that has been read to its end.
    pub fn of(header: &Header) -> Self {
        let Measured { cpu, peak_resident, peak_linear } = header.measured;
        let figures =
            [("cpu", cpu), ("peak_resident", peak_resident), ("peak_linear", peak_linear)];
        Self {
            measured: figures.into_iter().filter_map(|(key, it)| Some((key, it?))).collect(),
            failure: header.outcome.as_ref().filter(|it| it.failed()).map(ToString::to_string),
            incomplete: header.incomplete_reasons().map(str::to_owned).collect(),
            stacks: header.stack_flaws().collect(),
            normalized: header.is_normalized(),
        }
    }

    /// What a gate asks first.
    ///
    /// # Errors
    /// When the profile misses a part of the work.
    pub fn check_whole(&self) -> Result<()> {
        let why = match (&self.failure, self.incomplete.first()) {
            (Some(failure), _) => {
                format!("the recorded program {failure}, so its profile proves nothing")
            }
            (_, Some(reason)) => {
                format!("the profile is incomplete, so it proves nothing: {reason}")
            }
            _ => return Ok(()),
        };
        Err(Error::new(why).remedy("--allow-failed checks it all the same"))
    }

    /// The line that says how the program failed.
    pub fn failure_line(&self) -> Option<String> {
        let failure = self.failure.as_ref()?;
        Some(format!("the recorded program {failure}; the profile covers it up to then"))
    }

    /// A line for each of the other marks.
    pub fn gap_lines(&self) -> impl Iterator<Item = String> {
        let explain = |flaw: &StackFlaw| match flaw {
            StackFlaw::Cut => "many stacks are cut, so the cum values of outer callers are too low",
            StackFlaw::Absent => "stacks were not recorded, so cum values leave out the callees",
            StackFlaw::Estimated => {
                "stacks are estimated from single calls, so only flat values and direct callers are exact"
            }
            StackFlaw::Filtered => {
                "samples were kept or dropped by stacks that are unsure or unknown, so the total is unsure too"
            }
        };
        let incomplete = self.incomplete.iter().map(|reason| format!("incomplete: {reason}"));
        let scaled = self
            .normalized
            .then_some("the new side is scaled to the base's total, so a change is one of share");
        incomplete.chain(self.stacks.iter().map(explain).chain(scaled).map(str::to_owned))
    }

    /// A line for each mark.
    pub fn lines(&self) -> Vec<String> {
        self.failure_line().into_iter().chain(self.gap_lines()).collect()
    }
}
