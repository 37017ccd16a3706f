//! What happens before a module runs: the checks, the cache of compiled code, and names from elsewhere.

use crate::support::{Scratch, says};

const RUN: &str =
    "XDG_CACHE_HOME=$PWD/cache wasm-sample --no-profile $FIXTURES/moonbit/alloc.wasm.release.wasm";

#[test]
fn compiled_code_is_kept_in_private_and_damage_to_it_does_no_harm() {
    let s = Scratch::new();
    let expected = s.ok(&RUN.replace("--no-profile", "--no-profile --no-cache"));
    assert!(!s.path("cache").exists());
    assert_eq!(s.ok(&format!("{RUN} > a & {RUN} > b; wait $!; cat a b")), expected.repeat(2));
    let entry = || s.ok("stat -c '%i %a' cache/profpipe/wasm/*");
    let first = entry();
    assert_eq!(
        (first.lines().count(), s.ok("stat -c %a cache/profpipe/wasm")),
        (1, "700\n".to_owned())
    );
    // The file is kept open below, so that a new one cannot get its number.
    let _held = std::fs::File::open(s.path(s.ok("ls cache/profpipe/wasm/*").trim())).unwrap();
    assert_eq!((s.ok(RUN), entry()), (expected.clone(), first.clone()));

    s.ok("dd if=/dev/urandom of=$(ls cache/profpipe/wasm/*) bs=64 seek=64 count=8 conv=notrunc");
    assert_eq!(s.ok(RUN), expected);
    assert_ne!(entry(), first);

    let ran = s.succeeds(&format!("chmod 777 cache/profpipe/wasm; {RUN}"));
    assert_eq!(ran.stdout, expected);
    says(&ran.stderr, &["another user can write there"]);
}

#[test]
fn what_cannot_run_is_refused_before_it_is_compiled() {
    let s = Scratch::new();
    // The code of each is not valid, which only compiling would find.
    for (fields, words) in [
        (r#"(func (export "f") i32.add)"#, "--invoke; it has: f"),
        (r#"(import "wbg" "f" (func)) (func (export "f") i32.add)"#, "--node"),
        (r#"(import "env" "memory" (memory 1)) (func (export "_start") i32.add)"#, "env.memory"),
    ] {
        s.write("m", format!("(module {fields})"));
        for tool in ["wasm-sample", "wasm-alloc", "wasm-calls"] {
            let ran = s.run(&format!("{tool} -o p m"));
            assert_eq!(ran.status, 126);
            says(&ran.stderr, &[words]);
        }
    }
    s.write(
        "m",
        r#"(module (import "moonbitlang/async" "f" (func)) (func (export "_start") call 0))"#,
    );
    says(&s.run("wasm-sample -o p m").stderr, &["only moonrun supplies", "native build"]);
}

#[test]
fn a_small_module_runs_in_little_address_space_and_no_room_is_our_own_trouble() {
    let s = Scratch::new();
    let limit = "ulimit -v 2000000; export MALLOC_ARENA_MAX=1 RAYON_NUM_THREADS=2";
    let leaks = |before: &str| {
        s.top(&format!(
            "{before}; wasm-alloc --retained $FIXTURES/moonbit/alloc.wasm.release.wasm | pprof-top"
        ))
    };
    assert_eq!(leaks(limit), leaks(":"));
    s.write("m", r#"(module (memory 60000) (func (export "_start")))"#);
    let ran = s.run(&format!("{limit}; wasm-sample -o p m"));
    assert!(ran.status == 125 && !ran.stderr.contains("trap"), "{ran:?}");
}

#[test]
fn a_trap_shows_its_backtrace() {
    for tool in ["wasm-sample", "wasm-alloc", "wasm-calls"] {
        let ran =
            Scratch::new().run(&format!("{tool} --invoke trap -o p $FIXTURES/wasm/control.wat"));
        says(&ran.stderr, &["trapped: ", "in trap\n"]);
    }
}

#[test]
fn the_rarer_imports_of_moonrun_are_supplied() {
    use rand::{Rng, SeedableRng};
    let mut random = rand::rngs::StdRng::seed_from_u64(-7_i64 as u64);
    let draws = (1..=200).map(|i: i32| (i, random.gen_range(0..if i % 25 == 0 { 10 } else { i })));
    let digits: String =
        draws.filter(|(i, _)| i % 25 == 0).map(|(_, digit)| digit.to_string()).collect();
    let printed = Scratch::new().ok("wasm-sample --no-profile $FIXTURES/wasm/moonrun.wat a b");
    assert_eq!(printed, format!("{digits}390123\n"));
}

const NAMED: &str = r#"(module (memory 1)
    (func $malloc (param i32) (result i32) i32.const 64)
    (func $leak (drop (call 0 (i32.const 40))))
    (func $main (export "_start") call 1))"#;

#[test]
fn a_stripped_module_is_named_from_its_full_build_or_a_symbol_map() {
    let stripped = regex::Regex::new(r"\$\w+").unwrap().replace_all(NAMED, "");
    let s = Scratch::with(&[
        ("full.wasm", &wat::parse_str(NAMED).unwrap()),
        ("other.wasm", &wat::parse_str(NAMED.replace("40", "41")).unwrap()),
        ("app.wasm", &wat::parse_str(&stripped).unwrap()),
        ("map", &"0:malloc\r\n1:leak\r\n2:main\r\n"),
        ("short", &"0:malloc\n"),
    ]);
    says(&s.succeeds("wasm-calls --count-only -o p app.wasm").stderr, &["stripped"]);
    for names in ["full.wasm", "map"] {
        let named = s.ok(&format!("pprof-symbolize --binary {names} p | folded-export"));
        assert_eq!(named, "main 1\nmain;leak 1\nmain;leak;malloc 1\n");
    }
    s.fails(
        "pprof-symbolize --binary other.wasm p -o q",
        &["other.wasm: ", "not that of any module"],
    );
    s.fails("pprof-symbolize --binary short p -o q", &["short: ", "as many functions"]);
    assert_eq!(s.ok("wasm-alloc --symbol-map map app.wasm | folded-export"), "main;leak 40\n");
    assert_eq!(s.run("wasm-alloc --symbol-map short -o q app.wasm").status, 125);
}

#[test]
fn sampled_time_goes_with_exact_calls() {
    let s = Scratch::new();
    s.ok("cp $FIXTURES/moonbit/fib.wasm-gc.release.wasm m; wasm-calls --sampled -o p m");
    assert_eq!(
        s.top("pprof-top --sample-type calls p"),
        s.top("wasm-calls --count-only m | pprof-top")
    );
    let hottest =
        |script: &str| s.json(&format!("{script} | pprof-top --json"))["rows"][0]["name"].clone();
    assert_eq!(hottest("cat p"), hottest("wasm-sample m"));
}
