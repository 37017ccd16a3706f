use crate::support::{Scratch, says};

/// `p` is a profile of the stripped `app`, and `full` the same build with its symbols.
fn scratch() -> Scratch {
    let s = Scratch::new();
    s.ok("cc -O2 -g -Wl,--build-id $FIXTURES/programs/leak.c -o full; strip full -o app; native-alloc --retained -o p ./app");
    assert!(!s.ok("folded-export p").contains("lose"));
    s
}

#[test]
fn symbols_are_found_by_flag_by_build_id_and_by_debug_link() {
    let s = scratch();
    let named = |flags: &str| {
        says(
            &s.ok(&format!("pprof-symbolize p {flags} | pprof-top -n 0 --by line")),
            &["lose", "leak.c:13", "leak.c:16"],
        )
    };
    named("--binary full");
    s.ok(
        "objcopy --only-keep-debug full other.debug; native-alloc --retained -o p sh -c './app; :'",
    );
    named("--binary other.debug");
    s.ok("mkdir -p root$PWD; cp full root$PWD/app");
    named("--symfs root");
    s.ok("id=$(readelf -n app | sed -n 's/.*Build ID: //p'); mkdir -p ids/.build-id/${id:0:2}; objcopy --only-keep-debug full ids/.build-id/${id:0:2}/${id:2}.debug");
    named("--symfs ids");
    s.ok("objcopy --only-keep-debug --compress-debug-sections full app.debug; objcopy --add-gnu-debuglink=app.debug app");
    named("");
}

#[test]
fn a_damaged_unit_is_reported_and_the_others_keep_their_lines() {
    let s = Scratch::with(&[
        (
            "a.c",
            &"#include <stdlib.h>\nvoid *volatile sink; void b(void);\nint main(void) {\nsink = malloc(9); b(); }",
        ),
        (
            "b.c",
            &"#include <stdlib.h>\nextern void *volatile sink;\nvoid b(void) { sink = malloc(7); }",
        ),
    ]);
    s.ok("cc -g -Wl,--build-id b.c a.c -o full; strip full -o app; native-alloc -o p ./app");
    // The first table of lines is that of b.c. It gets a version that does not exist.
    s.ok("objcopy --dump-section .debug_line=lines full
        printf '\\x63' | dd of=lines bs=1 seek=4 conv=notrunc status=none
        objcopy --update-section .debug_line=lines full");
    let ran = s.succeeds("pprof-symbolize p --binary full | pprof-top --by line");
    says(&ran.stderr, &["full: its debug information is damaged"]);
    says(&ran.stdout, &["a.c:4"]);
}

#[test]
fn another_build_is_refused() {
    let s = scratch();
    s.ok("cc -O1 -g -Wl,--build-id $FIXTURES/programs/leak.c -o app");
    s.fails("pprof-symbolize p --binary app | pprof-top", &["pprof-symbolize: app: its build id"]);
    s.fails("cp app other; pprof-symbolize p --binary other | pprof-top", &["other: its build id"]);
    let ran = s.succeeds("pprof-symbolize p | folded-export");
    assert_eq!(ran.stdout, s.ok("folded-export p"));
    says(&ran.stderr, &["another build id"]);
}

/// A `.cpuprofile` with one sample in each function: a name, a line and a column from 0.
fn cpuprofile(url: &str, functions: &[(&str, usize, usize)]) -> String {
    let node = |(id, (name, line, column)): (usize, &(&str, usize, usize))| {
        format!(
            r#"{{"id":{id},"hitCount":1,"callFrame":{{"functionName":"{name}","url":"{url}","lineNumber":{line},"columnNumber":{column}}}}}"#
        )
    };
    format!(
        r#"{{"nodes":[{}]}}"#,
        functions.iter().enumerate().map(node).collect::<Vec<_>>().join(",")
    )
}

fn mapped(s: &Scratch, flags: &str) -> Vec<String> {
    s.top(&format!(
        "v8-import p | pprof-symbolize {flags} | pprof-top --by line --sample-type samples"
    ))
    .into_keys()
    .collect()
}

#[test]
fn moonbit_frames_get_their_lines_from_source_maps() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/moonbit/fib.* .; mkdir src; cp fib.mbt src");
    let source = s.path("src/fib.mbt").canonicalize().unwrap().display().to_string();
    let line_of = |file: &str, text: &str| {
        String::from_utf8(s.read(file))
            .unwrap()
            .lines()
            .position(|line| line.contains(text))
            .unwrap()
    };
    let (name, source_head) = ("_M0FP25bench3fib3fib", line_of("fib.mbt", "fn fib") + 1);
    let head = line_of("fib.js.release.js", &format!("function {name}("));
    let expected = [format!("{name} {source}:{source_head}")];
    s.write("p", cpuprofile("fib.js.release.js", &[(name, head, 9 + name.len())]));
    assert_eq!(mapped(&s, ""), expected);
    s.write("p", cpuprofile("https://example.test/x.js?v=2", &[(name, head, 9 + name.len())]));
    assert_eq!(mapped(&s, "--source-map x.js=fib.js.release.js.map"), expected);
    crate::support::says(
        &s.succeeds("v8-import p | pprof-symbolize --source-map fib.js.release.js.map > out")
            .stderr,
        &["no frame of the profile needs this map"],
    );

    // The offset is the one that Node 26 gives for this function.
    s.write("p", cpuprofile("wasm://wasm/0000abcd", &[(name, 0, 333), ("other", 0, 333)]));
    assert_eq!(mapped(&s, "--source-map fib.wasm-gc.release.wasm.map"), [&*expected[0], "other"]);
    // The maps have no entries for heads, and the first statement must not stand in.
    s.ok("rm -r src");
    assert_eq!(
        mapped(&s, "--source-map fib.wasm-gc.release.wasm.map")[0],
        format!("{name} src/fib.mbt")
    );
    s.fails(
        "v8-import p | pprof-symbolize --source-map fib.mbt > out",
        &["fib.mbt: it is no source map"],
    );
}

#[test]
fn minified_functions_get_their_names_back() {
    // Column 9 is `parse` at a.ts:3:10, and column 20 is at a.ts:7:5.
    let map = r#"{"version":3,"sources":["a.ts"],"names":["parse"],"mappings":"SAESA,WAIL"}"#;
    let s = Scratch::with(&[
        ("a.js.map", &map),
        ("p", &cpuprofile("/gone/a.js", &[("t", 0, 10), ("", 0, 20)])),
    ]);
    assert_eq!(
        mapped(&s, "--source-map a.js.map"),
        ["(anonymous a.ts:7:5) a.ts:7", "parse a.ts:3"]
    );
}

#[test]
fn mach_o_gives_functions_and_its_dsym_gives_lines() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/mach-o/* .; gunzip *.gz; stacks-import arm64.txt -o p
        sed 's/4C4C4487[^>]*/4C4C447E-5555-3144-A19C-6C9C3B14A6F4/; s/3c0/409/g; s/39c/3e0/g' arm64.txt | stacks-import -o x86");
    for profile in ["p", "x86"] {
        assert_eq!(
            s.ok(&format!("pprof-symbolize --binary app {profile} | folded-export")),
            "main;hot 9\n"
        );
    }
    assert_eq!(s.ok("pprof-symbolize --binary stripped p | folded-export"), "[app];[app] 9\n");
    s.fails("pprof-symbolize --binary stripped x86 | pprof-top", &["build id"]);

    s.ok("mkdir -p app.dSYM/Contents/Resources/DWARF; mv dwarf app.dSYM/Contents/Resources/DWARF/app");
    for arguments in ["--symfs . p", "--binary app p", "--binary app.dSYM p", "--binary app x86"] {
        let lines = s.ok(&format!("pprof-symbolize {arguments} | pprof-top --by line"));
        // These are llvm-symbolizer's.
        says(&lines, &["mix ./inlined.c:6", "hot ./inlined.c:9", "main ./inlined.c:11"]);
    }
}
