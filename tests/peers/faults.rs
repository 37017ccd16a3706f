//! The areas of the reference data's `faults` folder: inputs with a known right answer.

use std::sync::{Mutex, PoisonError};

use crate::support::{Scratch, data};

/// The areas take turns, since some checks spin by the wall clock and count on a core for it.
static TURN: Mutex<()> = Mutex::new(());

fn passes(area: &str) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let faults = data().join("faults");
    let ran = Scratch::new().run(&format!(
        "PROFPIPE_DATA={} {}/run {area}",
        data().display(),
        faults.display()
    ));
    assert_eq!(ran.status, 0, "{}", ran.stdout);
}

#[test]
fn common() {
    passes("common");
}

#[test]
fn symbols() {
    passes("symbols");
}

#[test]
fn wasm() {
    passes("wasm");
}

#[test]
fn gates() {
    passes("gates");
}

#[test]
fn files() {
    passes("files");
}

#[test]
fn reports() {
    passes("reports");
}

#[test]
fn formats() {
    passes("formats");
}

#[test]
fn sample() {
    passes("sample");
}

#[test]
fn memory() {
    passes("memory");
}

#[test]
fn js() {
    passes("js");
}

#[test]
fn spans() {
    passes("spans");
}

#[test]
fn seeds() {
    passes("seeds");
}

#[test]
fn modules() {
    passes("modules");
}
