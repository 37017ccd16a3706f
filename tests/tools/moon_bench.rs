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
