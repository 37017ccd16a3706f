//! Files that their writers leave a little odd, and that a peer reads all the same.

use crate::support::proto::{Pprof, bytes, number};
use crate::support::{Scratch, rows, says};

#[test]
fn a_semicolon_at_the_end_of_a_folded_stack_opens_no_frame() {
    assert_eq!(
        Scratch::new().ok("echo 'main;spike (m.c); 9' | folded-import | folded-export"),
        "main;spike (m.c) 9\n"
    );
}

#[test]
fn drop_frames_is_in_gos_dialect_and_a_bad_one_drops_nothing() {
    const DROP_FRAMES: u64 = 7;
    let run = |pattern: &str| {
        let profile = Pprof::new("samples/count").text(DROP_FRAMES, pattern).sample(
            "main;f::{lambda()}",
            &[5],
            "",
        );
        Scratch::with(&[("p", &profile.finish())]).succeeds("folded-export p")
    };
    assert_eq!(run(".*{lambda.*").stdout, "main 5\n");
    let ran = run("(f");
    assert_eq!(ran.stdout, "main;f::{lambda()} 5\n");
    says(&ran.stderr, &["p: no frame is dropped", "(f"]);
}

#[test]
fn a_location_may_name_a_mapping_that_is_not_there() {
    let location = bytes(4, &[number(1, 77), number(2, 5), number(3, 0x10)].concat());
    let s = Scratch::with(&[("p", &[Pprof::folded("main 5"), location].concat())]);
    assert_eq!(s.ok("folded-export p"), "main 5\n");
}

#[test]
fn a_bad_event_costs_a_warning_and_not_the_trace() {
    let span =
        |name: &str, time: &str| format!(r#"{{"ph":"X","name":"{name}","ts":{time},"dur":3}}"#);
    let bad = [
        span("a", "null"),
        span("b", r#""soon""#),
        span("c", "{}"),
        span("d", "NaN"),
        "null".to_owned(),
    ];
    let s = Scratch::with(&[
        ("t", &format!(r#"{{"traceEvents":[{},{},]}}"#, bad.join(","), span("glaze", "0"))),
        ("all-bad", &format!("[{}]", bad[0])),
    ]);
    says(&s.succeeds("trace-import t > p").stderr, &["t: byte", "5 bad events"]);
    assert_eq!(s.top("pprof-top p"), rows(&[("glaze", 3000, 3000)]));
    s.fails("trace-import all-bad > p", &["no `ts`"]);
}

#[test]
fn ids_that_nothing_refers_to_may_repeat() {
    let tree = r#"{"startTime":0,"endTime":1,"head":{"functionName":"main","id":0,"hitCount":1,
        "children":[{"functionName":"knead","id":0,"hitCount":7}]}}"#;
    let top = Scratch::with(&[("c", &tree)]).top("v8-import c | pprof-top --sample-type samples");
    assert_eq!(top, rows(&[("main", 1, 8), ("knead", 7, 7)]));
}
