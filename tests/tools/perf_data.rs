//! perf-import on perf's own files. The figures of the real recordings are those of `perf report`.

use std::io::Write;

use crate::support::perf_data::{Endian, PID, Recording, jitdump};
use crate::support::{Job, Scratch, rows, says, wait_until};

const FOLDED: &str = "folded-export --sample-type samples";

/// The recordings, and their programs in `root/`.
fn recordings() -> Scratch {
    let s = Scratch::new();
    s.ok("cp -r $FIXTURES/perf/data/* .; gunzip *.gz; mkdir root; mv app app-nofp root");
    s
}

fn total(s: &Scratch, import: &str, column: &str) -> i64 {
    s.json(&format!("{import} | pprof-top --json --sample-type {column}"))["total"]
        .as_i64()
        .unwrap()
}

#[test]
fn every_form_of_recording_has_the_figures_of_perf_report() {
    let s = recordings();
    for (import, samples, cpu, in_app) in [
        ("perf-import normal.data", 162, 162_162_162, 161),
        ("cat normal.data | perf-import", 162, 162_162_162, 161),
        ("perf-import $FIXTURES/perf/data/normal.data.gz", 162, 162_162_162, 161),
        ("perf-import normal.data normal.data", 324, 324_324_324, 322),
        ("perf-import zstd.data", 167, 167_167_167, 165),
        ("perf-import threads.data", 159, 159_159_159, 157),
        ("perf-import killed.data", 260, 260_260_260, 259),
        ("perf-import group-read.data", 85, 82_243_011, 81),
    ] {
        assert_eq!(
            (total(&s, import, "samples"), total(&s, import, "cpu")),
            (samples, cpu),
            "{import}"
        );
        let objects = s.top(&format!("{import} | pprof-top --by mapping --sample-type samples"));
        let app = objects.iter().find(|(path, _)| path.ends_with("/app")).unwrap();
        assert_eq!(app.1.0, in_app, "{import}");
    }
    assert_eq!(total(&s, "perf-import group-read.data", "page-faults"), 62);
}

#[test]
fn frames_get_names_lines_and_inlined_functions_now_or_later() {
    let s = recordings();
    let named = s.top("perf-import --symfs root normal.data | pprof-top --sample-type samples");
    // `perf report --symfs` has these in `leaf`, and llvm-symbolizer has `step` inlined there.
    assert_eq!(named["leaf"].1, 161);
    assert!(named["step"].0 > 100);
    let by_line = "pprof-filter --show /app | pprof-top --by line";
    let now = s.top(&format!("perf-import --symfs root normal.data | {by_line}"));
    let later = "perf-import --no-symbolize --symfs root normal.data";
    assert!(!s.ok(&format!("{later} | {FOLDED}")).contains("leaf"));
    assert_eq!(s.top(&format!("{later} | pprof-symbolize --symfs root | {by_line}")), now);
}

#[test]
fn stack_copies_are_unwound_and_deferred_frames_are_joined() {
    let s = recordings();
    // In the program, only `middle` calls `leaf`.
    for file in ["dwarf.data", "deferred-pipe.data"] {
        let folded = s.ok(&format!("perf-import --symfs root {file} | {FOLDED}"));
        let in_leaf: Vec<&str> = folded.lines().filter(|line| line.contains("leaf")).collect();
        assert!(
            in_leaf.len() >= 3 && in_leaf.iter().all(|line| line.contains("middle;leaf")),
            "{folded}"
        );
    }
    assert_eq!(total(&s, "perf-import deferred-pipe.data", "samples"), 96);
    says(
        &s.succeeds("perf-import dwarf.data > out").stderr,
        &["app-nofp", "not symbolized: the file was not found", "--symfs", "end early"],
    );
}

#[test]
fn recordings_of_aarch64_are_unwound_on_any_machine() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/perf/aarch64/* .; gunzip *.gz");
    let under = |file: &str, callers: &[&str]| -> Vec<i64> {
        let filter = format!("perf-import --symfs . {file} | pprof-filter --focus '^leaf$'");
        let rows = s.top(&format!("{filter} | pprof-top --sample-type samples"));
        callers.iter().map(|&caller| rows[caller].1).collect()
    };
    // These are from perf script. The call chain lacks `middle`, which is in the link register.
    assert_eq!(under("fp.data", &["middle", "main", "in_child", "in_thread"]), [75, 58, 15, 17]);
    // perf report has 91 samples in `leaf`, and cannot get past the signed return address of `middle`.
    let [middle, main, in_thread] = under("signed.data", &["middle", "main", "in_thread"])[..]
    else {
        panic!()
    };
    assert_eq!((middle, main + in_thread), (91, 91));
}

#[test]
fn another_build_gives_no_names() {
    let s = recordings();
    s.ok("mv root/app-nofp root/app");
    let ran = s.succeeds(&format!("perf-import --symfs root normal.data | {FOLDED}"));
    assert!(!ran.stdout.contains("leaf"));
    says(&ran.stderr, &["another build id"]);

    // Without a build id, a file at the recorded path is not known to be the recorded one.
    let mut recording = Recording::new(Endian::Little);
    recording.mmap(1, 0x5000_1000, 0x1000, 0x1000, s.path("root/app").to_str().unwrap());
    s.write("r", &recording.sample(2, &[0x5000_1200]).bytes);
    let ran = s.succeeds(&format!("perf-import r | pprof-symbolize | {FOLDED}"));
    assert_eq!(ran.stdout, "[app] 1\n");
    says(&ran.stderr, &["may be another", "--symfs"]);
    assert_ne!(s.ok(&format!("perf-import --symfs / r | {FOLDED}")), "[app] 1\n");
}

#[test]
fn an_inode_that_the_kernel_has_flagged_as_a_build_id_is_still_an_inode() {
    let s = recordings();
    let import = |identity: [u64; 3], flags: &str| {
        let mut recording = Recording::new(Endian::Little);
        let path = s.path("root/app");
        recording.mmap_flagged_as_build_id(0x5000_1000, 0x1000, identity, path.to_str().unwrap());
        s.write("r", &recording.sample(2, &[0x5000_1200]).bytes);
        s.succeeds(&format!("perf-import {flags} r | {FOLDED}"))
    };
    let on_trust = import([0; 3], "--symfs /").stdout;
    assert_ne!(on_trust, "[app] 1\n");
    let inode = s.ok("stat -c %i root/app").trim().parse().unwrap();
    // These are the major numbers of tmpfs, and of SCSI, virtio and NVMe disks.
    for major in [0, 8, 254, 259] {
        assert_eq!(import([major | 1 << 32, inode, 0], "").stdout, on_trust, "{major}");
    }

    // `perf inject` writes true build ids, here one of 20 bytes, though no event asked for them.
    let other_build = import([0x1234_5678_0000_0014, u64::MAX, u64::MAX], "");
    assert_eq!(other_build.stdout, "[app] 1\n");
    says(&other_build.stderr, &["another build id"]);
}

#[test]
fn records_are_put_in_order_of_time_in_either_byte_order() {
    for endian in [Endian::Little, Endian::Big] {
        let mut recording = Recording::new(endian);
        recording.sample(20, &[0x1010, 0x2010]).sample(40, &[0x1010, 0x2010]).end_round();
        recording.mmap(10, 0x1000, 0x2000, 0, "/none/first").mmap(
            30,
            0x1000,
            0x1000,
            0,
            "/none/second",
        );
        let s = Scratch::with(&[("r", &recording.end_round().bytes)]);
        assert_eq!(
            s.ok("perf-import r | folded-export"),
            "[first];[first] 1000\n[first];[second] 1000\n"
        );
        let addresses =
            rows(&[("first+0x10", 1, 1), ("second+0x10", 1, 1), ("first+0x100f", 0, 2)]);
        assert_eq!(
            s.top("perf-import r | pprof-top --by address --sample-type samples"),
            addresses
        );
    }
}

#[test]
fn generated_code_is_named_from_a_map_or_by_time_from_a_jitdump() {
    let mut recording = Recording::new(Endian::Little);
    recording.mmap(1, 0x7000, 0x1000, 0, "//anon").mmap(
        2,
        0x9000,
        0x1000,
        0,
        &format!("/gone/jit-{PID}.dump"),
    );
    recording.sample(20, &[0x7004]).sample(40, &[0x7004]).sample(41, &[0x7004]);
    let s = Scratch::with(&[("r", &recording.bytes)]);
    let import = format!("perf-import --symfs . r | {FOLDED}");
    says(&s.succeeds(&import).stderr, &["no perf map or jitdump"]);
    s.write(&format!("perf-{PID}.map"), "7000 10 early\n0x7000 10 JS:*late a.js:1\n");
    let ran = s.succeeds(&import);
    assert_eq!(ran.stdout, "JS:*late a.js:1 3\n");
    says(&ran.stderr, &["reused the addresses of 3 frames"]);
    s.write(&format!("jit-{PID}.dump"), jitdump(&[(10, 0x7000, "early"), (30, 0x7000, "late")]));
    let ran = s.succeeds(&import);
    assert_eq!(ran.stdout, "early 1\nlate 2\n");
    assert!(!ran.stderr.contains("reused"));
}

#[test]
fn what_is_lost_or_cut_is_said_and_marked() {
    let s = recordings();
    let is_marked = || s.ok("gzip -dc out").contains("profpipe incomplete: ");
    for (lost, marked) in [(1, false), (2, true)] {
        let mut recording = Recording::new(Endian::Little);
        (1..=20).for_each(|time| _ = recording.sample(time, &[0x1010]));
        s.write("r", &recording.lost(21, lost).bytes);
        says(&s.succeeds("perf-import r -o out").stderr, &[&format!("lost {lost} event")]);
        assert_eq!(is_marked(), marked);
    }
    for (input, why) in [
        ("cat killed.data", "did not finish"),
        ("head -c 9000 normal.data", "cut short"),
        ("head -c 9001 deferred-pipe.data", "cut short"),
    ] {
        says(&s.succeeds(&format!("{input} > cut; perf-import cut -o out")).stderr, &[why]);
        assert!(is_marked(), "{input}");
    }
    let ran = s.succeeds(
        "(cat deferred-pipe.data; echo '[ perf record: Woken up 1 times ]') | perf-import -o out",
    );
    assert!(!ran.stderr.contains("cut") && !is_marked());
}

#[test]
fn damage_is_an_error_with_its_place() {
    let s = recordings();
    s.fails("head -c 50 normal.data > r; perf-import r | pprof-top", &["r: byte 0: the header"]);
    s.fails("cat deferred-pipe.data{,} | perf-import > out", &["byte 16792: a second recording"]);
    s.fails(
        "(cat deferred-pipe.data; head -c 64 /dev/zero) | perf-import > out",
        &["byte 16792: ", "damaged"],
    );
    s.fails("perf-import < threads.data/data > out", &["--threads", "folder"]);
    s.write("r", Recording::new(Endian::Little).bytes);
    s.fails("perf-import r > out", &["r: no samples"]);
    s.fails("pprof-top normal.data", &["perf.data", "perf-import"]);
}

#[test]
fn the_bytes_do_not_depend_on_threads() {
    let s = recordings();
    s.ok("for n in 1 7; do perf-import --symfs root dwarf.data normal.data --threads $n -o $n; done; cmp 1 7");
}

#[test]
fn samples_of_a_live_recording_flow_before_it_ends() {
    let s = Scratch::new();
    let mut job = Job::start(&s, "perf-import | pprof-top --live --json > out");
    let mut recording = Recording::new(Endian::Little);
    recording.sample(1, &[0x10]).end_round().end_round();
    job.0.stdin.as_mut().unwrap().write_all(&recording.bytes).unwrap();
    wait_until(|| {
        std::fs::read_to_string(s.path("out")).is_ok_and(|text| text.contains("\"total\":1000"))
    });
    job.0.stdin = None;
    assert_eq!(job.status(), Some(0));
}

#[test]
fn frames_outside_any_mapping_are_counted_once_they_are_many() {
    for (frames, is_told) in [(3, false), (30, true)] {
        let mut recording = Recording::new(Endian::Little);
        for index in 0..frames {
            recording.sample(index + 1, &[0x7000 + index]);
        }
        let told = Scratch::with(&[("r", &recording.bytes)]).succeeds("perf-import r -o p").stderr;
        let message = format!("{frames} frames are not symbolized: no code is mapped there");
        assert_eq!(told.contains(&message), is_told, "{told}");
    }
}
