//! The questions that reports and viewers ask of a profile. Nothing here knows how an answer is
//! drawn, so that every front end gets the same numbers.

mod advice;
pub mod callers;
pub mod filter;
pub mod flame;
pub mod listing;
pub mod phases;
mod profiles;
mod rakudo_sources;
pub mod ranking;
mod run_totals;
pub mod sources;
#[cfg(test)]
mod testing;
pub mod tracks;

pub use advice::{hint_mangled, no_function_matches, warn_of_failure, warn_of_outcome};
pub use profiles::{Fate, ProfileInput, Profiles};
pub use run_totals::RunTotals;
