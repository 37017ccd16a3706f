//! The tests that start thousands of processes or read gigabytes: `make test-slow`.

#[path = "../support/mod.rs"]
mod support;

mod bombs;
mod mutations;
