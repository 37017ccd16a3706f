//! The questions that reports and viewers ask of a profile. Nothing here knows how an answer is
//! drawn, so that every front end gets the same numbers.

pub mod assembly;
pub mod callers;
pub mod filter;
pub mod flame;
pub mod growth;
pub mod listing;
mod means;
mod no_match;
pub mod pairing;
pub mod phases;
mod profiles;
mod rakudo_sources;
pub mod ranking;
mod run_totals;
pub mod sources;
#[cfg(test)]
mod testing;
pub mod tracks;

pub use means::RunWeights;
pub use no_match::no_function_matches;
pub use profiles::{FilterResult, ProfileInput, Profiles};
pub use run_totals::RunTotals;
