use crate::support::{Scratch, rows};

fn file(profiles: &str) -> String {
    format!(
        r#"{{"profiles":[{profiles}],"shared":{{"frames":[{{"name":"a","file":null,"line":null}},{{"name":"b","file":"b.py","line":3}}]}}}}"#
    )
}

#[test]
fn every_profile_counts_in_its_own_unit() {
    let profiles = r#"{"type":"sampled","name":"one","weights":[0.005,5e-3,0.0000000015,0.0000000015],"samples":[[0,1],[0,1],[],[]],"unit":"seconds"},
        {"type":"evented","name":"two","unit":"milliseconds","events":[{"type":"O","frame":0,"at":1},{"type":"C","frame":0,"at":2.5},
            {"type":"O","frame":1,"at":10},{"type":"C","frame":1,"at":11}]},
        {"type":"sampled","name":"heap","unit":"bytes","samples":[[1]],"weights":[64]}"#;
    let s = Scratch::with(&[("f", &file(profiles))]);
    let by_thread = rows(&[("one", 10_000_003, 10_000_003), ("two", 2_500_000, 2_500_000)]);
    assert_eq!(
        s.top("speedscope-import f | pprof-top --by label:comm --sample-type wall"),
        by_thread
    );
    assert_eq!(
        s.top("speedscope-import f | pprof-top --by line --sample-type space"),
        rows(&[("b b.py:3", 64, 64)])
    );
}

#[test]
fn bad_input_is_named() {
    for (profile, words) in [
        (r#"{"samples":[[0]],"weights":[]}"#, "1 samples and 0 weights"),
        (r#"{"samples":[[2]],"weights":[1]}"#, "uses frame 2"),
        (r#"{"samples":[[0]],"weights":[1e30]}"#, "overflows"),
        (r#"{"events":[{"type":"C","frame":0,"at":0}]}"#, "not the innermost"),
        (r#"{"events":[{"type":"O","frame":0,"at":2},{"type":"C","frame":0,"at":1}]}"#, "earlier"),
        (r#"{"unit":"parsecs"}"#, "parsecs"),
    ] {
        Scratch::with(&[("f", &file(profile))]).fails("speedscope-import f > out", &["f: ", words]);
    }
}

#[test]
fn the_events_of_one_instant_may_come_in_any_order() {
    let evented = |events: &str| {
        let event = |it: &str| {
            format!(r#"{{"type":"{}","frame":{},"at":{}}}"#, &it[..1], &it[1..2], &it[2..])
        };
        let events: Vec<String> = events.split(' ').map(event).collect();
        Scratch::with(&[("f", &file(&format!(r#"{{"events":[{}]}}"#, events.join(","))))])
    };
    for (events, stacks) in [("O00 O11 C05 C15", "a 1\na;b 4\n"), ("O00 O11 C01 C15", "a 1\nb 4\n")]
    {
        assert_eq!(evented(events).ok("speedscope-import f | folded-export"), stacks);
    }
    evented("O00 O11 C05 C16").fails("speedscope-import f > p", &["frame 1 is still open"]);
    let cut = evented("O00 O11 C15").json("speedscope-import f | pprof-top --json");
    assert!(cut["incomplete"].is_array());
}
