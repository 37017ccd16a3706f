//! The rules of `pprof-stream(5)`, case by case.

use crate::support::proto::{Pprof, bytes, gzip, number};
use crate::support::{Scratch, rows, says};

fn foreign() -> Vec<u8> {
    Pprof::folded("main;a 3\nmain;b 4")
}

/// A stream made from the manual alone.
fn by_the_manual(version: i64, end: &[u8]) -> Vec<u8> {
    [
        bytes(1000, &number(1, version)),
        bytes(6, b""),
        bytes(6, b"samples"),
        bytes(6, b"count"),
        bytes(1, &[number(1, 1), number(2, 2)].concat()),
        bytes(6, b"main"),
        bytes(5, &[number(1, 1), number(2, 3)].concat()),
        bytes(4, &[number(1, 1), bytes(4, &number(1, 1))].concat()),
        bytes(2, &[number(1, 1), number(2, 7)].concat()),
        bytes(1001, end),
    ]
    .concat()
}

#[test]
fn another_producer_can_write_a_stream() {
    let s = Scratch::with(&[("p", &by_the_manual(1, &number(1, 1)))]);
    assert_eq!(s.ok("folded-export p"), "main 7\n");
}

#[test]
fn a_newer_version_and_a_wrong_count_are_refused() {
    let s = Scratch::with(&[
        ("v2", &by_the_manual(2, &number(1, 1))),
        ("n", &by_the_manual(1, &number(1, 5))),
    ]);
    s.fails("pprof-top v2", &["pprof-top: v2: ", "version 2", "upgrade"]);
    s.fails("pprof-top n", &["counts 5 samples"]);
}

#[test]
fn a_failed_program_is_passed_on_and_reported() {
    let end = [number(1, 1), bytes(2, &[number(1, 2), number(2, 11)].concat())].concat();
    let s = Scratch::with(&[("p", &by_the_manual(1, &end))]);
    says(&s.succeeds("demangle p | demangle | pprof-top").stderr, &["warning", "signal 11"]);
}

#[test]
fn a_failure_reaches_the_last_command_without_pipefail() {
    let s = Scratch::with(&[("good", &foreign())]);
    s.fails(
        "perf-import missing | demangle | pprof-top",
        &["perf-import: missing: ", "pprof-top: stdin: "],
    );
    s.fails("(demangle missing; demangle good) | pprof-top", &["truncated"]);
    s.fails("demangle missing > bad; cat good bad | pprof-top", &["truncated"]);
    s.fails("demangle missing --no-gzip > bad; cat good bad | pprof-top", &["truncated"]);
    s.fails("true | pprof-top", &["stdin: the input is empty"]);
}

#[test]
fn start_and_end_records_mean_nothing_in_a_foreign_profile() {
    let extra = [bytes(1001, &number(1, 99)), bytes(1000, &number(1, 9))].concat();
    let s = Scratch::with(&[("p", &[foreign(), extra].concat())]);
    assert_eq!(s.ok("folded-export p"), "main;a 3\nmain;b 4\n");
}

#[test]
fn a_gzip_member_that_continues_a_profile_does_not_start_one() {
    let more = bytes(2, &[number(1, 1), number(2, 10)].concat());
    for size in 1..foreign().len() {
        let members: Vec<u8> = foreign().chunks(size).flat_map(gzip).collect();
        let whole = [members, gzip(&more), gzip(&foreign())].concat();
        let (_, samples) = profpipe_stream::read_all(std::io::Cursor::new(whole)).unwrap();
        assert_eq!(samples.iter().map(|s| s.values[0]).collect::<Vec<_>>(), [3, 4, 10, 3, 4]);
    }
}

#[test]
fn profiles_that_cannot_be_added_are_refused() {
    let cpu = Pprof::new("cpu/nanoseconds").sample("a", &[1], "").finish();
    let diff = Pprof::new("samples/count").sample("a", &[-1], "pprof::base=true").finish();
    let huge = Pprof::folded(&format!("a {}", i64::MAX));
    let s = Scratch::with(&[("a", &foreign()), ("cpu", &cpu), ("diff", &diff), ("huge", &huge)]);
    s.fails("pprof-top a cpu", &["cpu: ", "cpu/nanoseconds", "pprof-merge"]);
    s.fails("cat a a | pprof-top", &["duplicate", "separate arguments"]);
    s.fails("pprof-top a diff", &["diff", "plain profile"]);
    s.fails("pprof-top huge a", &["overflows"]);
    s.fails("folded-export huge a", &["overflows"]);
}

#[test]
fn invalid_profiles_are_refused_with_their_place() {
    for (record, cause) in [
        (bytes(2, &[number(1, 99), number(2, 1)].concat()), "location 99"),
        (bytes(2, &number(1, 1)), "0 values for 1 sample types"),
        (bytes(5, &[number(1, 77), number(2, 99)].concat()), "string 99"),
        (bytes(4, &number(3, 1)), "id 0"),
        ([number(9, 1), number(9, 2)].concat(), "time_nanos"),
        (vec![0x12, 0xff, 0xff, 0xff, 0xff, 0x7f], "limit"),
    ] {
        let s = Scratch::with(&[("p", &[foreign(), record].concat())]);
        s.fails("pprof-top p", &["pprof-top: p: byte ", cause]);
    }
}

#[test]
fn drop_frames_cut_only_their_own_profile() {
    let profile = || {
        Pprof::new("samples/count")
            .sample("new;main;new(int);brk", &[1], "")
            .sample("main;main^new^x;y", &[2], "")
            .sample("main;newer", &[4], "")
    };
    let s = Scratch::with(&[
        ("drop", &profile().text(7, "new.*").text(8, "newer").finish()),
        ("plain", &Pprof::folded("main;new 8")),
    ]);
    assert_eq!(s.ok("folded-export drop"), "main;main 2\nmain;newer 4\nnew;main 1\n");
    let sum = s.top("demangle drop plain | demangle | pprof-top");
    assert_eq!(sum, rows(&[("main", 3, 15), ("new", 8, 9), ("newer", 4, 4)]));
}

#[test]
fn drop_frames_apply_to_names_that_demangling_reveals() {
    let profile =
        Pprof::new("samples/count").sample("main;_Znwm;brk", &[1], "").text(7, "operator new");
    let s = Scratch::with(&[("p", &profile.finish())]);
    assert_eq!(s.ok("demangle p | folded-export"), "main 1\n");
}

#[test]
fn bytes_that_are_not_utf8_pass_through() {
    let mut profile = Pprof::folded("caf? 1");
    *profile.last_mut().unwrap() = 0xe9;
    let s = Scratch::with(&[("p", &profile)]);
    assert_eq!(s.ok("demangle p --no-gzip -o q; folded-export q"), "caf\\xe9 1\n");
    assert!(s.read("q").windows(4).any(|bytes| bytes == b"caf\xe9"));
}
