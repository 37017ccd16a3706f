//! The released name of an item that was renamed.

#[doc(hidden)]
pub type Tally = crate::Allocations;
