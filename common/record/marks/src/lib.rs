//! The spans that a recorded program has open.
//!
//! A [`table`] gives a number to each list of open spans, so that a sample needs only that number.
//!
//! # Native programs
//!
//! A recorder sets [`table::VARIABLE`]. A program that marks spans then looks for the function
//! `profpipe_mark_v1`, in the library whose path that variable has, or else in those that are loaded:
//!
//! ```c
//! uint32_t profpipe_mark_v1(uint32_t spans, const char *name, size_t len);
//! ```
//!
//! It makes `spans` the open spans of the thread, with `name` inside them unless that is null, and
//! returns those that were open. Programs have this protocol compiled in, so it never changes.
//!
//! native-alloc's library has that function, and counts by the number. For native-sample, the build
//! script compiles this crate again with `--cfg preloaded`, into a library that writes a [`log`].
#![cfg_attr(preloaded, no_std)]

#[cfg(preloaded)]
mod library;
pub mod log;
pub mod table;

#[cfg(not(preloaded))]
pub use labels::{TOO_MANY_SPANS, labels};

#[cfg(not(preloaded))]
mod labels {
    use std::sync::atomic::{AtomicU8, Ordering};

    use profpipe_stream::{Label, Profile, keys};

    /// Why a profile is incomplete if its table has filled up.
    pub const TOO_MANY_SPANS: &str = "there were too many distinct spans, or more than 128 at once, so some have no label; keep ids out of their names";

    /// The labels of the `names` that a table gives, with the innermost span last.
    pub fn labels<'a>(
        profile: &mut Profile,
        names: impl Iterator<Item = &'a [AtomicU8]>,
    ) -> Vec<Label> {
        let label = |name: &[AtomicU8]| {
            let bytes: Vec<u8> = name.iter().map(|byte| byte.load(Ordering::Relaxed)).collect();
            Label::text(keys::SPAN, profile.string_from_bytes(&bytes))
        };
        let mut labels: Vec<Label> = names.map(label).collect();
        labels.reverse();
        labels
    }
}
