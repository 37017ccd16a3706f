//! pprof-symbolize on the text of each kind of perf. The lines are those of llvm-symbolizer.

use crate::support::{Scratch, says};

fn recordings() -> Scratch {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/perf/text/* .; gunzip *.gz");
    s
}

/// The samples under the rows of `pprof-top --by line` that open with `function` and end in `line`.
fn at_line(s: &Scratch, profile: &str, function: &str, line: &str) -> i64 {
    let rows = s.top(&format!("pprof-top {profile} --by line --sample-type samples"));
    let is_it = |name: &str| name.split(' ').next() == Some(function) && name.ends_with(line);
    rows.iter().filter(|(name, _)| is_it(name)).map(|(_, &(_, cum))| cum).sum()
}

#[test]
fn each_kind_of_address_gets_its_line_and_a_second_pass_changes_nothing() {
    let s = recordings();
    for (text, binary, function, line, samples) in [
        ("addresses", "app", "mix", "app.c:7", 11),
        ("addresses", "app", "outer", "app.c:20", 12),
        ("dsoff", "app", "mix", "app.c:7", 10),
        ("mmap-events", "app", "outer", "app.c:20", 18),
        ("mmap-events", "app", "outer", "app.c:21", 0),
        ("big", "big", "hot", "", 20),
        ("lldapp", "lldapp.debug", "hot", "", 21),
        ("pf", "pf", "touch", "pf.c:6", 20),
    ] {
        let symbolize = format!("pprof-symbolize --binary {binary}");
        s.ok(&format!("perf-import {text}.perf -o before; {symbolize} before -o once"));
        assert_eq!(at_line(&s, "once", function, line), samples, "{text} {function}");
        let by_line = "pprof-top --by line";
        assert_eq!(
            s.top(&format!("pprof-symbolize --symfs . once | {by_line}")),
            s.top(&format!("{by_line} once"))
        );
        let after = s.top("pprof-top once");
        for (name, (_, cum)) in s.top("pprof-top before") {
            assert!(name.starts_with('[') || after[&name].1 == cum, "{text} {name}");
        }
    }
    let stacks = s.ok("perf-import dsoff.perf | pprof-symbolize --binary app | folded-export --sample-type samples");
    says(&stacks, &[";main;outer;hot;mix 10\n"]);
}

#[test]
fn without_evidence_a_frame_is_left_alone() {
    let s = recordings();
    // In `big`, this is both a file offset in `never_called` and an address in `hot`.
    for (frames, binary, folded) in [
        ("401120 [unknown] (/x/big)", "big", "[big]"),
        (
            "401120 [unknown] (/x/big)\n\t2724a [unknown] (/x/libc.so.6)",
            "big",
            "[libc.so.6];never_called",
        ),
        ("559ec29dc154 [unknown] (/x/app)", "app", "[app]"),
        ("559ec29dc154 [unknown] (/x/app)\n\t559ec29dc1d5 main (/x/app)", "app", "main;hot;mix"),
        ("1154 other+0x1b (/x/app)", "app", "other"),
    ] {
        s.write("t", format!("app 1 1.000000: 1 cycles:\n\t{frames}\n"));
        let ran = s.succeeds(&format!(
            "perf-import t | pprof-symbolize --binary {binary} | folded-export"
        ));
        assert_eq!(ran.stdout, format!("{folded} 1\n"));
        assert_eq!(
            ran.stderr.contains(&format!("1 frame of /x/{binary} is not symbolized")),
            !folded.contains(';'),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn deferred_frames_are_joined_with_their_samples() {
    let rows = recordings().top("perf-import deferred.perf | pprof-top --sample-type samples");
    assert_eq!((rows["main"].1, rows["hot"].0), (20, 6));
    assert!(!rows.contains_key("(cookie)"));
}

/// A text with one sample, which has no name, at the instruction of `app` that `awk` chooses.
fn sample_at(s: &Scratch, awk: &str) {
    let address = s.ok(&format!("objdump -d app | awk '{awk}'"));
    let address = address.lines().next().unwrap().trim_matches(':');
    s.write(
        "t",
        format!("app 1 1.000000: 1 cycles:\n\t{address} [unknown] ({})\n", s.path("app").display()),
    );
}

const IN_MIX: &str = "/<hot>:/ { hot = 1 } hot && /<sink>/ { print $1 }";

#[test]
fn split_dwarf_and_stubs_are_read() {
    let s = recordings();
    let folded = "perf-import t | pprof-symbolize | folded-export";
    s.ok("cc -g -O1 -gsplit-dwarf -fPIE -c app.c; cc -pie app.o -o app");
    sample_at(&s, IN_MIX);
    assert_eq!(s.ok(folded), "hot;mix 1\n");
    let ran = s.succeeds(&format!("rm app.dwo; {folded}"));
    assert_eq!(ran.stdout, "hot 1\n");
    says(&ran.stderr, &["app.dwo is missing"]);
    sample_at(&s, "/<getppid@plt>:/ { print $1 }");
    assert_eq!(s.ok(folded), "getppid@plt 1\n");
}

#[test]
fn stripped_code_is_split_by_its_unwind_tables() {
    let s = recordings();
    sample_at(&s, IN_MIX);
    let start = s.ok("nm app | awk '$3 == \"hot\" { sub(/^0+/, \"\", $1); printf \"%s\", $1 }'; cp app full; strip app");
    says(&s.succeeds("perf-import t | pprof-top").stderr, &["[app]", "`pprof-symbolize`"]);
    assert_eq!(s.succeeds("perf-import t | pprof-symbolize | tee split | pprof-top").stderr, "");
    s.ok("perf-import t | pprof-symbolize --split-unnamed | cmp - split");
    assert_eq!(s.ok("folded-export split"), format!("app+0x{start} 1\n"));
    assert_eq!(s.ok("pprof-symbolize split --binary full | folded-export"), "hot;mix 1\n");
}

#[test]
fn a_frame_above_a_signal_handler_is_a_return_address_only_after_a_call() {
    let s = Scratch::with(&[("a.c", &"void f(void) {}\nint main(void) {\nf();\nreturn 0;\n}\n")]);
    let after_call = s.ok("cc -g -pie -fPIE a.c -o app
        objdump -d --no-show-raw-insn app | grep -A2 '<f>$' | cut -d: -f1 | tail -n 2");
    // Frame pointers lead to the first. The second is where a signal has come, in the closing brace.
    for (address, line) in after_call.split_whitespace().zip(["a.c:3", "a.c:5"]) {
        let app = s.path("app").display().to_string();
        let frames =
            format!("\t3c050 __restore_rt+0x0 (/gone/libc.so.6)\n\t{address} [unknown] ({app})");
        s.write("t", format!("app 1 1.000000: 1 cycles:\n{frames}\n"));
        s.ok("perf-import t | pprof-symbolize -o p");
        assert_eq!(at_line(&s, "p", "main", line), 1, "{line}");
    }
}
