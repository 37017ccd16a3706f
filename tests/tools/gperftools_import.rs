use crate::support::{Scratch, rows, says};

fn scratch() -> Scratch {
    let s = Scratch::new();
    s.ok("for file in $FIXTURES/formats/*.legacy; do cp $file $(basename $file .legacy); done");
    s
}

/// A block of 1 MiB is sampled at a rate of 512 KiB with a chance of 1 - exp(-2), which is 0.8647.
#[test]
fn each_form_has_its_columns_and_its_scale() {
    let s = scratch();
    for (file, column, row, value) in [
        ("cpu", "cpu", "bakery+0x1120", 70_000_000),
        ("heap", "inuse_space", "my bakery+0x1120", 1_212_696),
        ("heap", "alloc_objects", "my bakery+0x1140", 2305),
        ("jemalloc", "inuse_space", "bakery+0x1120", 1_212_696),
        ("mutex", "delay", "main.bake", 10_000),
        ("mutex", "contentions", "main.bake", 15),
        ("goroutine", "goroutine", "main.wait", 6),
    ] {
        let top = s.top(&format!(
            "gperftools-import {file} | pprof-top --by address --sample-type {column}"
        ));
        let found = top.iter().find(|(name, _)| name.contains(row)).map(|(_, values)| values.0);
        assert_eq!(found, Some(value), "{file} {top:?}");
        s.fails(&format!("pprof-top {file}"), &["gperftools-import"]);
    }
    assert_eq!(
        s.top("gperftools-import goroutine | pprof-top --by label:shift"),
        rows(&[("night", 6, 6)])
    );
}

#[test]
fn words_of_any_size_and_order_are_read_and_only_a_handlers_frame_is_dropped() {
    let stacks = |words: &[u32]| {
        let all = [&[0, 3, 0, 1000, 0], words, &[0, 1, 0]].concat();
        let file: Vec<u8> = all.into_iter().flat_map(u32::to_be_bytes).collect();
        let top =
            Scratch::with(&[("p", &file)]).top("gperftools-import p | pprof-top --by address");
        top.into_keys().collect::<Vec<String>>().join(" ")
    };
    assert_eq!(stacks(&[1, 2, 0x10, 0x51, 1, 2, 0x20, 0x51]), "0x10 0x20 0x50");
    assert_eq!(
        stacks(&[1, 3, 0x10, 0x91, 0x51, 1, 3, 0x900000, 0x91, 0x61]),
        "0x10 0x50 0x60 0x900000"
    );
}

#[test]
fn a_dispatcher_of_the_program_is_not_taken_for_a_handler() {
    let words = [0_u32, 3, 0, 1000, 0, 1, 3, 0x10, 0x91, 0x51, 1, 3, 0x900000, 0x91, 0x61, 0, 1, 0];
    let mut file: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    file.extend(b"00000000-00001000 r-xp 00000000 fe:00 7 /srv/app\n");
    let s = Scratch::with(&[("p", &file)]);
    assert_eq!(s.top("gperftools-import p | pprof-top --by address").len(), 5);
}

#[test]
fn a_dump_from_before_the_first_free_has_the_columns_of_later_ones() {
    let dump = "heap profile: 1: 64 [1: 64] @ heapprofile\n1: 64 [1: 64] @ 0x10\n";
    let s = Scratch::with(&[("p", &dump)]);
    assert_eq!(
        s.json("gperftools-import p | pprof-top --sample-type alloc_space --json")["total"],
        64
    );
}

#[test]
fn a_cut_profile_never_passes_as_whole() {
    let s = scratch();
    for (source, words) in [
        ("head -c 60 cpu", "inside a record"),
        ("head -c 72 cpu", "no trailer"),
        ("head -n 2 heap", "less than the first line"),
        ("head -n 4 jemalloc", "has no counts"),
        ("grep -v cycles mutex", "cycles/second"),
        ("cat heap heap", "line 8: a second profile"),
    ] {
        s.fails(&format!("{source} | gperftools-import | pprof-check --max-total 0"), &[words]);
    }
    says(&s.run("echo '--- threadz 1 ---' | gperftools-import > p").stderr, &["go tool pprof"]);
}

#[test]
fn a_memory_map_that_is_cut_short_is_told() {
    let dump = "heap profile: 2: 96 [2: 96] @ heapprofile\n1: 64 [1: 64] @ 0x10\n1: 32 [1: 32] @ 0x7010 0x20\n\
        MAPPED_LIBRARIES:\n0000-1000 r-xp 00000000 fe:00 7 /srv/app\n7000-8000 r-xp 00000000 fe:00 8 /lib/libz.so\n";
    let s = Scratch::with(&[("p", &dump)]);
    assert_eq!(s.run("gperftools-import p > whole").stderr, "");
    says(
        &s.run("head -n 5 p | gperftools-import > cut").stderr,
        &["the code of 1 stack,", "cut short"],
    );
    says(&s.run("head -n 3 p | gperftools-import > cut").stderr, &["before its memory map"]);
    let lost_caller = "sed 's/0x7010 0x20/0x20 0x7010/' p | head -n 5";
    says(&s.run(&format!("{lost_caller} | gperftools-import > cut")).stderr, &["cut short"]);
    // An unwinder may end on any word, and that says nothing against a whole map.
    let stack = "echo 'e000-f000 rw-p 00000000 00:00 0 [stack]'";
    let whole = format!("{{ {lost_caller}; {stack}; }} | gperftools-import > whole");
    assert_eq!(s.run(&whole).stderr, "");
}

#[test]
fn dumps_of_one_process_need_a_flag_and_those_of_two_add_up() {
    let dump = |bytes: u32, start: &str| {
        format!(
            "heap profile: 1: {bytes} [1: {bytes}] @ heapprofile\n1: {bytes} [1: {bytes}] @ 0x{start}10\n\
             MAPPED_LIBRARIES:\n{start}00-{start}ff r-xp 00000000 fe:00 7 /srv/app\n"
        )
    };
    let s = Scratch::with(&[
        ("a.9", &dump(10, "5")),
        ("a.10", &dump(30, "5")),
        ("b.1", &dump(100, "6")),
    ]);
    s.fails("gperftools-import a.* > p", &["dumps of one heap", "--last", "--sum"]);
    for (arguments, total) in [("--last a.10 a.9 b.1", 130), ("--sum a.*", 40), ("a.9 b.1", 110)] {
        let report = s.json(&format!("gperftools-import {arguments} | pprof-top --json"));
        assert_eq!(report["total"], total, "{arguments}");
    }
}

#[test]
fn the_names_before_a_raw_profile_are_used() {
    let text = "--- symbol\nbinary=shop\n0x1100 stock--It::operator--\n0x11ff main<0000000000001050>\n---\n--- heap\n\
        heap_v2/1\n  t*: 2: 8192 [0: 0]\n@ 0x1100 0x1200\n  t*: 2: 8192 [0: 0]\nMAPPED_LIBRARIES:\n";
    let s = Scratch::with(&[("p", &text)]);
    assert_eq!(s.ok("gperftools-import p | folded-export"), "main;stock;It::operator-- 8192\n");
    s.fails("head -n 4 p | gperftools-import > out", &["cut short"]);
}

#[test]
#[cfg(target_os = "linux")]
fn only_the_file_that_was_mapped_lends_its_names() {
    let s = Scratch::with(&[("app.c", &"void WORK(void) {} int main(void) { WORK(); }")]);
    let build = |name: &str| format!("cc -no-pie -Wl,--build-id -DWORK={name} app.c -o {name}");
    s.ok(&format!("{}; {}; cp recorded app", build("recorded"), build("never_ran")));
    s.ok(r#"at=$(nm app | sed -n 's/ T recorded//p'); printf '%s\n' 'heap profile: 1: 64 [1: 64] @ heapprofile' \
        "1: 64 [1: 64] @ $(printf %#x $((0x$at + 2)))" MAPPED_LIBRARIES: \
        "00400000-00500000 r-xp 00000000 00:00 $(stat -c %i app) $PWD/app" > p; gperftools-import p > saved"#);
    let names = |command: &str| s.succeeds(&format!("{command} | folded-export")).stdout;
    let import = "gperftools-import p | pprof-symbolize";
    says(&names(import), &["recorded"]);
    for rebuild in
        ["cat never_ran > app; touch -d '1 minute' app", "touch -r p never_ran; mv never_ran app"]
    {
        s.ok(rebuild);
        for command in [import, "gperftools-import < p | pprof-symbolize", "pprof-symbolize saved"]
        {
            assert!(!names(command).contains("never_ran"), "{rebuild}: {command}");
        }
        says(&names(&format!("{import} --binary recorded")), &["recorded"]);
    }
}
