use crate::support::{Scratch, rows, says};

fn scratch() -> Scratch {
    let s = Scratch::new();
    s.ok("for name in bpftrace dtrace sample; do cp $FIXTURES/formats/$name.stacks $name; done");
    s
}

#[test]
fn each_dialect_gives_its_stacks_and_threads() {
    let s = scratch();
    for (file, stacks, threads) in [
        (
            "bpftrace",
            &[
                "main;load(char const*, int);read;entry_SYSCALL_64_after_hwframe;vfs_read 5",
                "main;operator+ 7",
            ][..],
            &[("oven timer", 5, 5), ("bakery", 7, 7), ("idle", 9, 9)][..],
        ),
        (
            "dtrace",
            &["main;read;sys_syscall;vfs_read 5", "main;[bakery] 7"],
            &[("oven timer", 5, 5), ("bakery", 7, 7)],
        ),
        (
            "sample",
            &["main 3\n", "main;knead 7", "main;knead;[bakery] 2", "__semwait_signal 4"],
            &[("oven timer", 4, 4), ("bakery", 12, 12)],
        ),
    ] {
        says(&s.ok(&format!("stacks-import {file} | folded-export")), stacks);
        assert_eq!(
            s.top(&format!("stacks-import {file} | pprof-top --by label:comm")),
            rows(threads)
        );
        s.fails(&format!("pprof-top {file}"), &["stacks-import"]);
    }
    assert_eq!(s.top("stacks-import sample | pprof-top --by line")["knead bakery.c:8"], (4, 6));
    says(&s.ok("stacks-import --off-cpu dtrace | pprof-top"), &["delay: 12us"]);
}

#[test]
fn maps_of_different_things_are_never_added_up() {
    let s = scratch();
    s.ok(r"printf '@bytes[\n  write+1\n]: 4096\n' | cat bpftrace - > two");
    s.fails("stacks-import two > p", &["several maps have stacks: @, @bytes", "--map"]);
    assert_eq!(s.top("stacks-import --map bytes two | pprof-top"), rows(&[("write", 4096, 4096)]));
    says(
        &s.succeeds("cat bpftrace bpftrace | stacks-import > p").stderr,
        &["printed more than once"],
    );
}

#[test]
fn what_is_cut_or_is_no_count_is_refused() {
    let s = scratch();
    for (source, words) in [
        ("head -n 5 bpftrace", "cut short"),
        ("head -n 13 dtrace", "cut short"),
        (r"printf '@[\n  f+1\n]: \n[0, 1)  3 |@@@|\n'", "a histogram"),
        ("sed 's/6 knead/60 knead/' sample", "line 8: the callees have more samples"),
        ("echo 'a;b 1'", "folded-import"),
    ] {
        s.fails(&format!("{source} | stacks-import | pprof-top"), &[words]);
    }
    s.fails("head -n 9 sample | stacks-import | pprof-check --max-total 99", &["cut short"]);
}

#[test]
fn what_bpftrace_prints_before_its_maps_is_no_sample_and_its_losses_count() {
    let map = "@[\n    a+1\n]: 5\n";
    let s = Scratch::with(&[
        ("talks", &format!("start time\n 1234\n{map}")),
        ("loses", &format!("Attaching 2 probes...\nLost 3 events\n{map}")),
        ("grows", &format!("{map}{}", map.replace('5', "10"))),
        ("prose", &"hello\nworld\n42\n"),
    ]);
    assert_eq!(s.ok("stacks-import talks | folded-export"), "a 5\n");
    s.fails("stacks-import loses | pprof-check --max-total 9", &["Lost 3 events"]);
    says(&s.succeeds("stacks-import grows > p").stderr, &["more than once"]);
    s.fails("stacks-import prose > p", &["no stack"]);
}

#[test]
fn a_kernel_stack_is_known_by_any_of_its_frames() {
    let map =
        "@[\n    read+1\n    main+2\n,\n    vfs_read+1\n    do_syscall_64+2\n    stub+3\n]: 5\n";
    let folded = Scratch::with(&[("m", &map)]).ok("stacks-import m | folded-export");
    assert_eq!(folded, "main;read;stub;do_syscall_64;vfs_read 5\n");
}
