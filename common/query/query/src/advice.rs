//! Warnings and remedies that every report gives in the same words.

use profpipe_io::{Error, note, warn};
use profpipe_stream::Header;
use profpipe_stream::Pattern;

/// Warns that the recorded program ended with `failure`.
pub fn warn_of_failure(failure: impl std::fmt::Display) {
    warn(format!("the recorded program {failure}; the profile covers it up to then"));
}

/// Warns if the recorded program failed, and of each reason why the profile is incomplete.
pub fn warn_of_outcome(header: &Header) {
    header.outcome.iter().filter(|outcome| outcome.failed()).for_each(warn_of_failure);
    for reason in header.incomplete_reasons() {
        warn(format!("the profile is incomplete: {reason}"));
    }
}

/// The error of a report whose pattern finds nothing to show.
pub fn no_function_matches<'a>(
    pattern: &Pattern,
    mut names: impl Iterator<Item = &'a str>,
) -> Error {
    Error::new(format!("no function with samples matches '{pattern}'")).remedy(
        if names.any(profpipe_demangle::looks_mangled) {
            "some names look mangled; put `demangle` before this in the pipeline"
        } else {
            "`pprof-top -n 0` lists the functions"
        },
    )
}

/// Suggests `demangle` if one of `names` needs it.
pub fn hint_mangled<'a>(mut names: impl Iterator<Item = &'a str>) {
    if names.any(|name| profpipe_demangle::looks_mangled(name.split(' ').next().unwrap_or(name))) {
        note("some names look mangled; put `demangle` before this in the pipeline");
    }
}
