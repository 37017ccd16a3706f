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
        ("prose", &"hello\nworld\n42\n"),
    ]);
    assert_eq!(s.ok("stacks-import talks | folded-export"), "a 5\n");
    s.fails("stacks-import loses | pprof-check --max-total 9", &["Lost 3 events"]);
    s.fails("stacks-import prose > p", &["no stack"]);
}

#[test]
fn a_kernel_stack_is_known_by_any_of_its_frames() {
    let map =
        "@[\n    read+1\n    main+2\n,\n    vfs_read+1\n    do_syscall_64+2\n    stub+3\n]: 5\n";
    let folded = Scratch::with(&[("m", &map)]).ok("stacks-import m | folded-export");
    assert_eq!(folded, "main;read;stub;do_syscall_64;vfs_read 5\n");
}

#[test]
fn what_is_printed_again_and_only_grows_needs_a_flag() {
    let bpftrace = |name: &str, count: u32| format!("@[\n    {name}+1\n    main+2\n]: {count}\n");
    let dtrace =
        |name: &str, count: u32| format!("{0:14}app`{name}\n{0:14}app`main\n{count:17}\n\n", "");
    for entry in [&bpftrace as &dyn Fn(&str, u32) -> String, &dtrace] {
        for gap in ["", "\n"] {
            let printed =
                |a: u32| [entry("a", 2), entry("b", 3), gap.into(), entry("a", a), entry("b", 9)];
            let s = Scratch::with(&[
                ("grows", &printed(4).concat()),
                ("cleared", &printed(1).concat()),
            ]);
            s.fails("stacks-import grows > p", &["printed 2 times", "--last", "--sum"]);
            for (arguments, [a, b]) in
                [("--last grows", [4, 9]), ("--sum grows", [6, 12]), ("cleared", [3, 12])]
            {
                let folded = s.ok(&format!("stacks-import {arguments} | folded-export"));
                assert_eq!(folded, format!("main;a {a}\nmain;b {b}\n"));
            }
        }
    }
}

#[test]
fn frames_with_a_build_id_are_named_from_the_binary() {
    let s = Scratch::new();
    s.ok(r#"cc -O1 -pie -fPIE -pthread -Wl,--build-id $FIXTURES/programs/spin.c -o app
        id=$(readelf -n app | awk '/Build ID/ { print $3 }')
        at() { nm app | awk -v name=$1 '$3 == name { print $1 }'; }
        printf '@[\n%s 0x%s\n%s 0x%x\n]: 9\n' $id $(at heavy) $id $((0x$(at main) + 1)) > map"#);
    let named = "stacks-import map | pprof-symbolize --binary app | folded-export";
    assert_eq!(s.ok(named), "main;heavy 9\n");
}

#[test]
fn every_row_of_vtune_is_in_seconds_or_is_refused() {
    let rows = "Function Stack,CPU Time:Self,Module,Start Address\nTotal,0.0,[Unknown],0\n main,1.5,a,0x10\n  \"f(a,\"\"b\"\");\",2e-3,\"a,b.dll\",0\n";
    let s = Scratch::with(&[("whole", &rows), ("cut", &format!("{rows}  g,12"))]);
    let found = s.top("stacks-import whole | pprof-top");
    assert_eq!(
        [found["main"], found["f(a,\"b\");"]],
        [(1_500_000_000, 1_502_000_000), (2_000_000, 2_000_000)]
    );
    s.fails("stacks-import cut", &["cut", "5", "no row"]);
    s.fails("stacks-import --unit bytes whole", &["leave out"]);
}
