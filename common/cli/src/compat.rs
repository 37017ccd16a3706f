//! The released names of items that now live in lower crates.

#[doc(hidden)]
pub use profpipe_io::{
    Arrival, Block, Error, Format, Input, Launch, Output, Place, Result, Screen, Status, StreamOut,
    Text, despite_closed_pipe, escape, interrupt, note, plural, warn,
};
#[doc(hidden)]
pub use profpipe_process::{Stopwatch, nanos};
#[doc(hidden)]
pub use profpipe_query::{
    Fate, ProfileInput, Profiles, hint_mangled, no_function_matches, warn_of_outcome,
};
