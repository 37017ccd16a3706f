//! Refuses a profile that cannot show any budget to be kept.

use profpipe_cli::Marks;
use profpipe_io::{Error, Result};
use profpipe_stream::{Header, Runs, ValueType};

/// Columns that only accompany another one.
const COMPANIONS: [&str; 3] =
    ["samples", profpipe_spans::stream::INCLUSIVE, profpipe_spans::stream::OMITTED];

/// Fails if another column than the default has as good a claim to a budget. Every heap has its
/// allocations, so those have no claim against what a recorder was asked for.
pub fn check_column(header: &Header, column: usize) -> Result<()> {
    let chosen = &header.sample_types[column];
    let is_rival = |other: &&ValueType| {
        let is_plain_heap = other.name.starts_with("alloc_")
            && ["_space", "_objects"].iter().any(|it| chosen.name.ends_with(it));
        // Whatever the peak keeps, the end keeps too. Each call is among the instructions.
        let is_covered = chosen.name == "peak_resident_space" && other.name == "resident_space";
        let is_covered = is_covered || (chosen.name == "instructions" && other.name == "calls");
        other.unit == chosen.unit
            && (*other == chosen
                || !(is_plain_heap || is_covered || COMPANIONS.contains(&&*other.name)))
    };
    let rivals: Vec<&str> =
        header.sample_types.iter().filter(is_rival).map(|it| &*it.name).collect();
    match &rivals[..] {
        [] | [_] => Ok(()),
        [others @ .., last] => {
            Err(Error::new(format!("the budget could be for {} or {last}", others.join(", ")))
                .remedy(format!("name one, as in --sample-type {}", chosen.name)))
        }
    }
}

/// Fails if the profile misses a part of the work.
pub fn check_whole(header: &Header, marks: &Marks) -> Result<()> {
    marks.check_whole()?;
    if header.comments.iter().any(|comment| comment == Runs::EMPTY_RUN) {
        return Err(Error::new("a run of the diff was empty, which could hide any increase")
            .remedy("record it again, filter after pprof-diff, or use --allow-failed"));
    }
    Ok(())
}

/// A profile with nothing in it keeps any budget, which is more often a broken recording.
/// `samples` counts those of the base and those of the new side.
pub fn check_not_empty(header: &Header, samples: [u64; 2]) -> Result<()> {
    let empty = match samples {
        [0, 0] => "the profile",
        [_, 0] => "the new side of the diff",
        [0, _] if header.diff.is_some() => "the base of the diff",
        _ => return Ok(()),
    };
    Err(Error::new(format!("{empty} has no samples, so there is nothing to check"))
        .remedy("see that the recording worked, and that no filter took everything"))
}
