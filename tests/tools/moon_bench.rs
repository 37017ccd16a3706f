use crate::support::{Scratch, says};

const BENCH: &str = "moon-bench --warmups 0 --samples 1 --baseline-moon old app";

fn scratch() -> Scratch {
    let s = Scratch::with(&[
        ("app/moon.mod.json", &"{}"),
        ("app/cmd/alloc/moon.pkg.json", &"{}"),
        ("app/cmd/main/moon.pkg.json", &"{}"),
        ("app/_build/stale", &""),
        ("app/.mooncakes/version", &"own"),
        ("cakes1/version", &"1"),
        ("cakes2/version", &"2"),
    ]);
    s.ok("mkdir -p old/bin old/built; cp $FIXTURES/moonbit/moon old/bin
        for backend in wasm wasm-gc; do cp $FIXTURES/moonbit/alloc.$backend.release.wasm old/built/alloc.$backend; done; cp -r old new");
    s
}

#[test]
fn each_side_builds_clean_in_its_own_copy() {
    let s = scratch();
    let tree = || s.ok("find app -printf '%p %T@\\n' | sort");
    let before = tree();
    let table = s.ok(&format!("{BENCH} --patched-moon new --backends wasm,wasm-gc"));
    let rows: Vec<Vec<&str>> =
        table.lines().map(|line| line.split('|').map(str::trim).collect()).collect();
    assert_eq!(
        (rows.len(), &rows[0][1..4], rows[2][1]),
        (3, &["workload", "wasm", "wasm-gc"][..], "alloc")
    );
    assert_eq!(s.read("new/calls"), b"build --release --no-strip --target wasm cmd/alloc own\nbuild --release --no-strip --target wasm-gc cmd/alloc own\n");
    s.ok(&format!("rm old/calls; {BENCH} --mooncakes-baseline cakes1 --mooncakes-patched cakes2 --backends wasm"));
    says(&s.ok("cat old/calls"), &["--frozen --target wasm cmd/alloc 1\n", "cmd/alloc 2\n"]);
    assert_eq!(tree(), before);
}

#[test]
fn it_builds_and_times_where_sigchld_is_ignored() {
    let table = scratch()
        .ok(&format!("env --ignore-signal=CHLD {BENCH} --backends wasm --patched-moon new"));
    says(&table, &["| alloc "]);
}

#[test]
fn what_cannot_be_compared_is_an_error() {
    let s = scratch();
    s.fails(&format!("{BENCH} --patched-moon gone"), &["gone: the patched toolchain is missing"]);
    s.fails(
        &format!("{BENCH} --patched-moon new --workloads fib"),
        &["no workload 'fib'", "alloc"],
    );
    s.fails(
        &format!("{BENCH} --patched-moon new --backends native"),
        &["moon: cp:", "the baseline build of alloc for native failed"],
    );
    s.ok("cp /bin/echo old/built/alloc.native; cp /bin/echo new/built/alloc.native");
    s.fails(
        &format!("{BENCH} --patched-moon new --backends wasm,native"),
        &["alloc on wasm and alloc on native do not print the same"],
    );
    s.ok("cp /bin/true new/built/alloc.native");
    s.fails(&format!("{BENCH} --patched-moon new --backends native"), &["differs"]);
}

#[test]
fn a_workspace_is_copied_whole_and_workloads_reach_files() {
    let moon = r#"#!/bin/sh
        set -e; test -f ../../lib/moon.mod; test "$MOON_WORK" = "$(dirname "$PWD")/moon.work"; test "$6" = code/cmd/read
        mkdir -p ../_build/wasm/release/build/me/app/cmd/read; cp "$MOON_TOOLCHAIN_ROOT/read.wat" "../_build/wasm/release/build/me/app/cmd/read/read.wasm""#;
    let opens_data = r#"(module
        (import "wasi_snapshot_preview1" "path_filestat_get" (func $stat (param i32 i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 0) "data")
        (func (export "_start") (if (call $stat (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 4) (i32.const 8)) (then unreachable))))"#;
    let s = Scratch::with(&[
        ("work/moon.work", &"members = [\n  \"./app\",\n  \"../lib\",\n]"),
        ("work/app/moon.mod", &"name = \"me/app\"\n// source = \"old\"\noptions(source: \"code\")"),
        ("work/app/code/cmd/read/moon.pkg", &r#"options("is-main": true)"#),
        ("work/app/code/cmd/shared/moon.pkg", &""),
        ("work/app/data", &""),
        ("lib/moon.mod", &"name = \"me/lib\""),
        ("tools/bin/moon", &moon),
        ("tools/read.wat", &opens_data),
    ]);
    let bench = "moon-bench --warmups 0 --samples 1 --backends wasm --baseline-moon tools --patched-moon tools";
    says(&s.ok(&format!("chmod +x tools/bin/moon; {bench} work/app")), &["| read"]);
}

#[test]
fn built_programs_are_compared_without_a_toolchain() {
    let s = scratch();
    s.ok(r"for build in app/_build kept; do mkdir -p $build/js/release/build/cmd/alloc; echo 'echo 1' > $build/js/release/build/cmd/alloc/alloc.js; done
        mkdir bin; ln -s /bin/sh bin/node");
    let bench = "moon-bench --warmups 0 --samples 1 --no-build app --backends";
    says(&s.ok(&format!("{bench} js --baseline-build kept --node bin/node")), &["| alloc"]);
    says(&s.succeeds(&format!("PATH=bin:$PATH {bench} js")).stderr, &["the same programs"]);
    s.fails(&format!("{bench} native"), &["alloc.exe: it has not been built"]);
}

#[test]
fn a_build_is_not_judged_against_itself() {
    let s = scratch();
    s.ok("ln -s old alias");
    s.fails(&format!("{BENCH} --patched-moon alias --max-increase 5%"), &["the same build"]);
    s.fails(
        "moon-bench --no-build --baseline-build ./app/_build/. --max-increase 5% app",
        &["the same build"],
    );
}

#[test]
fn the_copies_and_the_environment_stay_private() {
    let s = scratch();
    s.ok(r#"mkdir tmp; sed -i '1a stat -c %a "$TMPDIR"/moon-bench-* > "$TMPDIR/../modes"' new/bin/moon"#);
    let results = s.ok(&format!(
        "umask 022; TMPDIR=$PWD/tmp SECRET_NAME=1 {BENCH} --patched-moon new --backends wasm --json"
    ));
    assert!(!results.contains("SECRET_NAME"));
    assert_eq!(s.read("modes"), b"700\n700\n");
}

#[test]
fn a_count_takes_one_run_and_names_what_changed() {
    let s = scratch();
    let module = |bytes: u32| {
        format!(
            r#"(module (memory 1) (func $malloc (param i32) (result i32) (i32.const 8))
            (func $grab (drop (call $malloc (i32.const {bytes}))) (memory.fill (i32.const 0) (i32.const 0) (i32.const {bytes})))
            (func $main (export "_start") (call $grab)))"#
        )
    };
    s.write("old/built/alloc.wasm", wat::parse_str(module(1000)).unwrap());
    s.write("new/built/alloc.wasm", wat::parse_str(module(1010)).unwrap());
    for metric in ["instructions", "allocations"] {
        let command = format!("{BENCH} --patched-moon new --backends wasm --metric {metric}");
        let report = s.json(&format!("{command} --json --max-increase 2%"));
        let changed = &report["cases"][0]["functions"][0];
        assert_eq!(changed["name"], "grab");
        assert_eq!(changed["new"].as_i64().unwrap() - changed["base"].as_i64().unwrap(), 10);
        let ran = s.run(&format!("{command} --max-increase 0.5%"));
        assert_eq!(ran.status, 1);
        says(&ran.stdout, &["| grab ", "**Fail:** alloc on wasm"]);
    }
    s.write("new/built/alloc.wasm", wat::parse_str(module(1 << 14)).unwrap());
    let report =
        s.json(&format!("{BENCH} --patched-moon new --backends wasm --metric size --json"));
    assert_eq!(report["unit"], "bytes");
    assert_eq!(report["cases"][0]["functions"][0]["name"], "grab");
    s.fails(
        &format!("{BENCH} --patched-moon new --backends js --metric instructions"),
        &["cannot be counted on js"],
    );
}
