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
            &s.ok(&format!("pprof-symbolize p {flags} | pprof-top --by line")),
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
fn another_build_is_refused() {
    let s = scratch();
    s.ok("cc -O1 -g -Wl,--build-id $FIXTURES/programs/leak.c -o app");
    s.fails("pprof-symbolize p --binary app | pprof-top", &["pprof-symbolize: app: its build id"]);
    s.fails("cp app other; pprof-symbolize p --binary other | pprof-top", &["other: its build id"]);
    let ran = s.succeeds("pprof-symbolize p | folded-export");
    assert_eq!(ran.stdout, s.ok("folded-export p"));
    says(&ran.stderr, &["another build id"]);
}
