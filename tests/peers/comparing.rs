//! Comparisons of real programs.

use crate::support::{Scratch, data, says};

#[test]
fn real_recordings_blame_the_slowed_function_and_no_other() {
    let s = Scratch::new();
    s.ok("cc -O2 -pthread $FIXTURES/programs/spin.c -o old; sed 's/i < 30000000/i < 90000000/' $FIXTURES/programs/spin.c | cc -O2 -pthread -xc - -o new");
    s.ok("for run in 1 2 3 4 5 6; do for side in a:old b:old c:new; do
        perf record -q -N -o data -e cpu-clock -F 4999 ./${side#*:}; perf script -i data | perf-import -o ${side%:*}$run; done; done");
    s.ok("pprof-diff --base a? --new b? | pprof-check --max-increase 20%");
    let ran = s.run("pprof-diff --base a? --new c? | pprof-check --max-increase 20%");
    assert!(
        ran.status == 1 && ran.stdout.contains("light") && !ran.stdout.contains("heavy"),
        "{ran:?}"
    );
}

#[test]
fn moon_bench_runs_real_output_of_all_four_backends() {
    let (s, moonbit) = (
        Scratch::with(&[
            ("app/moon.mod.json", &"{}"),
            ("app/cmd/alloc/moon.pkg", &""),
            ("app/.mooncakes/version", &""),
        ]),
        data().join("moonbit"),
    );
    s.ok(&format!("M={}; mkdir -p moon/bin moon/built; cp $FIXTURES/moonbit/moon moon/bin
        for backend in wasm wasm-gc js; do cp $M/artifacts/alloc.$backend.release.${{backend%-gc}} moon/built/alloc.$backend; done
        cc -O2 -w -fwrapv -fno-strict-aliasing -I$M/rt $M/artifacts/alloc.native.release.c $M/rt/mbt_rt.c -lm -o moon/built/alloc.native", moonbit.display()));
    let table = s.ok("moon-bench app --baseline-moon moon --patched-moon moon --wasm-gc-via-node --warmups 0 --samples 2");
    says(&table, &["wasm-gc", "js", "native"]);
    assert_eq!(table.matches('→').count(), 4, "{table}");
}
