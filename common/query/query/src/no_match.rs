//! The error of a question whose pattern finds nothing.

use profpipe_io::Error;
use profpipe_stream::Pattern;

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
