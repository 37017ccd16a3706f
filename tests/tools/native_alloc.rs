use crate::support::{Job, Scratch, says, wait_until};

pub fn built(flags: &str) -> Scratch {
    let s = Scratch::new();
    s.ok(&format!("P=$FIXTURES/programs; cc -O2 -g -pthread {flags} -ldl -o app"));
    s
}

/// Objects and bytes allocated, and then retained, in `function` itself.
fn counts(s: &Scratch, function: &str) -> [i64; 4] {
    ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"].map(|column| {
        s.top(&format!("pprof-top p --sample-type {column}")).get(function).map_or(0, |row| row.0)
    })
}

#[test]
fn the_whole_family_counts_once_in_libc_and_in_the_executable() {
    // These put another instruction at the start of each function.
    let guard = if cfg!(target_arch = "aarch64") {
        "-mbranch-protection=standard"
    } else {
        "-fcf-protection"
    };
    let guarded = format!("$P/own_malloc.c -fno-builtin -no-pie {guard}");
    for flags in ["", "$P/own_malloc.c -fno-builtin", &guarded] {
        let s = built(&format!("$P/leak.c {flags}"));
        assert_eq!(
            s.ok("native-alloc --retained -o p -- sh -c './app hello'"),
            s.ok("./app hello")
        );
        assert_eq!(counts(&s, "tidy"), [6, 300 + 5 + 90_000 + 128 + 64 + 6, 0, 0], "{flags}");
        assert_eq!(counts(&s, "lose"), [7, 7000, 7, 7000], "{flags}");
        says(
            &s.ok("folded-export p; pprof-top p --by line"),
            &["main;leak;lose 7000", "leak.c:13 (inline)"],
        );
    }
}

#[test]
fn the_profile_survives_any_end() {
    let s = built("$P/endings.c");
    for (how, status, warning) in
        [("crash", 139, "signal 11"), ("kill", 137, "signal 9"), ("exit", 3, "status 3")]
    {
        assert_eq!(
            s.run(&format!("ulimit -c 0; native-alloc --retained -o p ./app {how}")).status,
            status
        );
        assert_eq!(counts(&s, "before"), [100, 1000, 100, 1000]);
        says(&s.succeeds("pprof-top p").stderr, &[warning]);
    }
}

#[test]
fn threads_forks_execs_and_libraries_are_followed() {
    let s = built("$P/endings.c");
    s.ok("native-alloc --retained -o p ./app threads");
    assert_eq!(counts(&s, "churn"), [400_000, 9_600_000, 0, 0]);
    assert_eq!(
        [counts(&s, "in_child"), counts(&s, "before")],
        [[20, 140, 20, 140], [100, 1000, 100, 1000]]
    );
    s.ok("native-alloc --retained -o p ./app exec");
    assert_eq!(counts(&s, "before")[0], 200);

    // The second library is loaded where the first was.
    s.write("l.c", "#include <stdlib.h>\n__attribute__((noipa)) void *F(void) { return (char *)malloc(5) + 1; }\nvoid *make(void) { return (char *)F() + 1; }");
    s.ok("for f in one two; do cc -O2 -shared -fPIC -DF=$f l.c -o $f.so; done; native-alloc -o p ./app load ./one.so ./two.so");
    says(&s.ok("folded-export p"), &["main;make;one 5\n", "main;make;two 5\n"]);
    s.ok("native-alloc -o p sh -c 'for f in one two; do cp $f.so l.so; ./app load ./l.so; sleep 0.05; done; : > l.so'");
    says(&s.ok("folded-export p"), &["main;make;one 5\n", "main;make;two 5\n"]);
}

#[test]
fn sampling_keeps_a_rare_large_block_and_scales_the_small_ones() {
    let s = built("$P/endings.c");
    s.ok("native-alloc --retained --sample-bytes 1k -o p ./app mixed");
    assert_eq!(counts(&s, "large"), [1, 8 << 20, 0, 0]);
    // Some 31,000 samples: 4% is seven standard deviations.
    let [objects, bytes, live_objects, live_bytes] = counts(&s, "small");
    assert!(
        (objects - 2_000_000).abs() < 80_000 && (bytes - 32_000_000).abs() < 1_280_000,
        "{objects} {bytes}"
    );
    assert_eq!([live_objects, live_bytes], [0, 0]);
}

#[test]
fn a_server_is_stopped_by_duration_or_ctrl_c() {
    let s = built("$P/endings.c");
    s.ok("timeout -s KILL 60 native-alloc --retained --duration 500ms --timeline 100ms -o p -- sh -c './app serve & wait' &> log");
    assert_eq!(counts(&s, "before"), [100, 1000, 100, 1000]);
    assert_eq!(s.ok("cat log"), "ready\n");
    assert!(!s.top("pprof-top p --by label:time").contains_key("(none)"));

    let mut job = Job::start(&s, "native-alloc ./app serve 2> printed | pprof-top > out 2> err");
    wait_until(|| std::fs::read(s.path("printed")).is_ok_and(|text| !text.is_empty()));
    job.signal(libc::SIGINT);
    assert_eq!(job.status(), Some(0));
    says(&s.ok("cat out err"), &["before", "was interrupted"]);
}

#[test]
fn what_cannot_be_hooked_is_refused_with_the_remedy() {
    let s = built("-static $P/leak.c");
    s.write("script", "#!./app\n");
    s.ok("chmod +x script; cc -Os -fno-builtin -fcf-protection=none $FIXTURES/programs/{own_malloc,leak}.c -o tight");
    let mut cases = vec![
        ("./app", 125, "linked statically"),
        ("./script", 125, "never loaded"),
        ("./missing", 127, "No such file"),
    ];
    // On aarch64, a jump fits into the shortest function.
    if cfg!(target_arch = "x86_64") {
        cases.push(("--retained ./tight", 125, "MOON_CC=cc"));
    }
    for (program, status, words) in cases {
        let ran = s.run(&format!("native-alloc {program} > p"));
        assert_eq!(ran.status, status, "{program}: {ran:?}");
        says(&ran.stderr, &[words]);
        s.fails("pprof-top p", &["p: "]);
    }
}

#[test]
fn a_pending_dlerror_and_a_caught_exception_change_nothing() {
    let source = r#"#include <cstdlib>
        #include <dlfcn.h>
        #include <new>
        void *volatile sink;
        extern "C" __attribute__((noipa)) void after() { sink = new char[1000]; }
        int main(int argc, char **) {
            dlopen("missing.so", RTLD_NOW);
            sink = aligned_alloc(64, 64);
            if (!dlerror()) return 1;
            try { sink = operator new(argc * (1UL << 60)); } catch (std::bad_alloc &) {}
            after();
        }"#;
    let own = "#include <stddef.h>\nvoid *__libc_malloc(size_t);\nvoid *malloc(size_t n) { void *volatile p = __libc_malloc(n); return p; }";
    let s = Scratch::with(&[("a.cpp", &source), ("own.c", &own)]);
    for flags in ["", "own.o -static-libstdc++"] {
        s.ok(&format!(
            "cc -O2 -c own.c; c++ -O2 a.cpp {flags} -ldl -o app; native-alloc --retained -o p ./app"
        ));
        assert_eq!(counts(&s, "after"), [1, 1000, 1, 1000], "{flags}");
    }
}

#[test]
fn the_stack_of_a_librarys_constructor_is_whole() {
    let library = "#include <stdlib.h>
        void *volatile kept; __attribute__((constructor)) void prepare(void) { kept = malloc(700); }";
    let s = Scratch::with(&[("l.c", &library), ("a.c", &"int main(void) {}")]);
    s.ok("cc -shared -fPIC l.c -o l.so; cc a.c -Wl,--no-as-needed $PWD/l.so -o app");
    assert_eq!(s.succeeds("native-alloc -o p ./app").stderr, "");
    let folded = s.ok("folded-export p");
    assert!(folded.ends_with(";prepare 700\n") && !folded.contains("unknown callers"), "{folded}");
}
