//! Input that is made to exhaust memory or time.

use crate::support::Scratch;
use crate::support::proto::{Pprof, gzip, number};

/// A gigabyte of address space, and ten seconds of CPU.
const CAPPED: &str = "ulimit -v 1048576 -t 10";

#[test]
fn endless_input_and_gzip_bombs_are_refused() {
    let s = Scratch::new();
    for (tool, opening, filler, words) in [
        ("perf-import", "", "a", "limit of 16 MiB"),
        ("folded-import", "", "a", "limit of 16 MiB"),
        ("callgrind-import", "", "a", "limit of 16 MiB"),
        ("stacks-import", "@[\n", "a\n", "limit of 1048576 frames"),
        ("gperftools-import", "", "a", "limit of 16 MiB"),
        ("span-import", "", "a", "limit of 16 MiB"),
        ("demangle --text", "", "a", "limit of 16 MiB"),
        ("pprof-top", "", "\x32\x01a", "limit"),
        ("v8-import", r#"{"nodes":[{"callFrame":{"url":""#, "a", "limit of 16 MiB"),
        ("v8-import", r#"{"head":"#, r#"{"children":["#, "deeper than the limit"),
        ("trace-import", r#"[{"cat":""#, "a", "limit of 256 MiB"),
        ("trace-import", r#"[{"ts":"#, "1", "a shorter number"),
        ("speedscope-import", "{", " ", "limit of 256 MiB"),
        ("speedscope-import", r#"{"profiles":[{"samples":[["#, "0,", "deeper than the limit"),
        ("firefox-import", r#"{"x":"#, "[", "deeper than the limit"),
        ("firefox-import", r#"{"shared":{"stackTable":{"frame":["#, "0,", "more memory"),
        ("heapsnap-stats", r#"{"trace_tree":"#, "[", "deeper than the limit"),
        ("heapsnap-import", r#"{"nodes":["#, "0,", "more memory"),
        ("moarvm-import", r#"[{},{"call_graph":"#, r#"{"callees":["#, "deeper than the limit"),
        ("moarvm-stats", "BEGIN;", " ", "limit of 64 MiB"),
        ("moarvm-stats", "<html>", "a", "no `rawData`"),
        ("bench-pair --load -", "", " ", "limit of 64 MiB"),
    ] {
        let member = gzip(filler.repeat((4 << 20) / filler.len()).as_bytes());
        s.write("bomb", [gzip(opening.as_bytes()), member.repeat(1000)].concat());
        s.fails(&format!("{CAPPED}; RUST_BACKTRACE=1 {tool} -o kept < bomb"), &[words]);
        assert_eq!(s.ok("ls -A"), "bomb\n", "{tool}");
    }
}

#[test]
fn sizes_that_input_declares_are_not_trusted() {
    let chain = r#"{"selfSize":1,"callFrame":{"functionName":"f"},"children":["#.repeat(100_000)
        + &"]}".repeat(100_000);
    let s = Scratch::with(&[
        ("long", &[&[0x12][..], &number(0, 1 << 60)[1..], &[0; 8]].concat()),
        ("chain", &format!(r#"{{"head":{chain}}}"#)),
    ]);
    s.write(
        "runs",
        Pprof::new("samples/count")
            .text(13, "profpipe diff: base_runs=4000000000 new_runs=2")
            .sample("a", &[1], "run=1")
            .finish(),
    );
    for (command, words) in [
        ("pprof-top long", "limit"),
        ("v8-import chain > out", "frames together"),
        ("pprof-top runs", "limit of 1000"),
    ] {
        s.fails(&format!("{CAPPED}; {command}"), &[words]);
    }
}

#[test]
fn ten_thousand_profiles_merge_in_the_memory_of_their_stacks() {
    let s = Scratch::new();
    for run in 0..10_000 {
        let stack = |profile: Pprof, stack: i64| {
            profile.sample(&format!("main;f{}", (run + stack) % 100), &[1], &format!("pid={run}"))
        };
        s.write(&format!("runs/{run}"), (0..30).fold(Pprof::new("samples/count"), stack).finish());
    }
    let peak = |count: u32| {
        let merge = format!(
            "find runs -type f | head -n {count} | pprof-merge --no-labels --files-from - -o all"
        );
        s.json(&format!("bench-pair --json --warmups 0 --samples 1 '{merge}'"))["cases"][0]["base"]
            ["peak_memory_bytes"]
            .as_u64()
            .unwrap()
    };
    let (few, all) = (peak(100), peak(10_000));
    assert!(all < few + (4 << 20), "{few} bytes for 100, and {all} for all");
    assert_eq!(s.top("pprof-top all")["f7"], (3000, 3000));
}
