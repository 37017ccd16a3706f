//! What every reader and writer must survive. The commands are the fuzz targets.

use crate::support::proto::{Pprof, gzip, number};
use crate::support::{Job, Scratch, wait_until};

/// Each target's command with `@@` for its input, and its seeds.
fn targets() -> Vec<(String, Vec<Vec<u8>>)> {
    let s = Scratch::new();
    let target = |line: &str| {
        let [_, command, seeds] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let seed = |path: &str| {
            s.ok(&format!("gzip -dcf $FIXTURES/{path} > seed"));
            s.read("seed")
        };
        (
            command.replace(" formats/", " $FIXTURES/formats/"),
            s.ok(&format!("cd $FIXTURES; ls {seeds}")).lines().map(seed).collect(),
        )
    };
    include_str!("../fuzz/targets.tsv").lines().map(target).collect()
}

fn mutated(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const PIECES: [&[u8]; 10] = [
        b"-1",
        b"0",
        b"9223372036854775807",
        b"1e400",
        b"4294967296",
        b"null",
        b"[",
        b"\"",
        b"\\",
        b"\xff\xff\xff\xff\x7f",
    ];
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, from) = (random.usize(..=bytes.len()), random.usize(..seed.len()));
        let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let end = bytes.len().min(at + random.usize(..20));
        match random.u8(..4) {
            0 => {
                _ = bytes
                    .splice(at..at + digits, PIECES[random.usize(..PIECES.len())].iter().copied())
            }
            1 => _ = bytes.splice(at..at, seed[from..].iter().copied().take(end - at)),
            2 => _ = bytes.drain(at..end),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}

#[test]
fn damaged_input_is_read_or_refused() {
    let (s, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let named_input = regex::Regex::new(r"@@/(\S+)").unwrap();
    for (command, seeds) in targets() {
        let in_folder = "$$(mkdir -p folder; cp $$input folder/$1; echo folder)";
        let command = named_input.replace(&command, in_folder).replace("@@", "$input");
        for seed in &seeds {
            s.write("seed", seed);
            s.ok(&format!("input=seed; {command} > out"));
        }
        (0..100).for_each(|trial| {
            s.write(&format!("in/{trial}"), mutated(&seeds[trial % seeds.len()], &mut random))
        });
        let trials = format!("for input in in/*; do timeout 10 {command} > out 2> said; status=$?
            if [ $status -gt 2 ] || grep -qE 'internal error|aborted' said || {{ [ $status = 2 ] && [ ! -s said ]; }}; then echo $input $status; cat said; fi; done");
        assert_eq!(s.run(&trials).stdout, "", "{command}");
    }
}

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
fn a_full_disk_loses_nothing_and_a_closed_pipe_is_no_trouble() {
    let s = Scratch::new();
    for (command, seeds) in targets() {
        let command = command.replace("@@", "in");
        s.write("in", &seeds[0]);
        s.write("stored", "precious");
        s.fails(&format!("{command} > /dev/full"), &["No space left"]);
        s.fails(
            &format!("trap '' XFSZ; ulimit -f 0; {command} -o stored"),
            &["stored: File too large"],
        );
        assert_eq!(
            (s.read("stored"), s.ok("ls -A")),
            (b"precious".to_vec(), "in\nstored\n".to_owned()),
            "{command}"
        );
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            s.command(&command).stdout(writer).output().unwrap().status.code(),
            Some(0),
            "{command}"
        );
    }
    s.fails(
        "trap '' XFSZ; ulimit -f 0; moarvm-stats --db stored $FIXTURES/formats/moarvm.sql",
        &[],
    );
    assert_eq!(s.read("stored"), b"precious");
}

#[test]
fn a_producer_that_is_killed_midway_fails_every_consumer() {
    let s = Scratch::with(&[("stored", &"precious")]);
    let mut producer =
        Job::start(&s, "(echo 'main;a 1'; sleep 600) | folded-import --no-gzip | cat > cut");
    wait_until(|| {
        std::fs::read(s.path("cut")).is_ok_and(|bytes| bytes.windows(4).any(|part| part == b"main"))
    });
    producer.signal(libc::SIGKILL);
    producer.status();
    for tool in [
        "pprof-top",
        "pprof-flame",
        "pprof-check --max-total 9",
        "pprof-merge",
        "demangle",
        "folded-export",
        "speedscope-export",
        "firefox-export",
        "trace-export",
    ] {
        s.fails(&format!("cat cut | {tool} -o stored"), &["truncated"]);
        assert_eq!(s.read("stored"), b"precious", "{tool}");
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
