//! Real compilers' modules, and perf's view of the same run.

use crate::support::{Rows, Scratch, data, files_in, says};

#[test]
fn every_artifact_prints_the_same_instrumented_as_plain() {
    let s = Scratch::new();
    let modules: Vec<String> = files_in(data().join("moonbit/artifacts"))
        .into_iter()
        .filter(|f| f.ends_with(".wasm"))
        .collect();
    assert!(modules.len() > 30);
    for module in modules.iter().filter(|module| !module.ends_with(".wasm.strip.wasm")) {
        let flag = if module.contains("wasm-gc") { "" } else { "--retained" };
        s.ok(&format!("wasm-sample --no-profile {module} > plain & wasm-alloc {flag} -o p {module} > counted; wait $!"));
        assert!(!s.read("plain").is_empty() && s.read("plain") == s.read("counted"), "{module}");
    }
}

#[test]
fn self_shares_agree_with_perf() {
    let s = Scratch::new();
    let module = data().join("moonbit/artifacts/json.wasm.release.wasm").display().to_string();
    s.ok(&format!("perf record -q -N -o perf.data -e cpu-clock:u -F 2999 -- wasm-sample --perf-map --interval 400us -o p {module}"));
    let theirs = s.top("perf script | perf-import | pprof-filter --focus '/perf-.*map' --rename '^wasm.*?::function.[0-9]+.::=' | pprof-top");
    s.ok("rm /tmp/perf-$(perf script -F pid | head -n 1 | tr -d ' ').map || true");
    let share = |rows: &Rows, name: &str| {
        rows.get(name).map_or(0, |row| row.0) as f64 * 100.0
            / rows.values().map(|row| row.0).sum::<i64>() as f64
    };
    let ours = s.top("pprof-top p");
    let mut worst = 0.0_f64;
    for name in s.top("pprof-top p -n 10").keys() {
        assert!(theirs.contains_key(name), "{name} {theirs:?}");
        worst = worst.max((share(&ours, name) - share(&theirs, name)).abs());
    }
    println!("the largest difference is {worst:.2} points");
    assert!(worst < 3.0, "{worst}");
}

fn has_its_hot_spot_and_leak(s: &Scratch, file: &str, leak: &str) {
    let plain = s.ok("wasm-sample -o cpu m.wasm");
    assert_eq!(s.ok("wasm-alloc --retained -o heap m.wasm"), plain);
    let cpu = s.json("demangle cpu | pprof-top --json");
    let hot = cpu["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"].as_str().unwrap().ends_with("hot"))
        .unwrap();
    assert!(hot["cum"].as_f64().unwrap() > 0.8 * cpu["total"].as_f64().unwrap(), "{cpu}");
    says(&s.ok("demangle cpu | pprof-list 'hot$'"), &[file, "x = x"]);
    let top = &s.json("demangle heap | pprof-top --by line --json")["rows"][0];
    assert!(top["name"].as_str().unwrap().ends_with(leak) && top["flat"] == 7000, "{top}");
}

#[test]
fn a_c_program_is_profiled_with_lines() {
    let s = Scratch::new();
    // With an optimizing link, clang would run wasm-opt if it is installed.
    s.ok("clang --target=wasm32-wasi -O2 -g -c $FIXTURES/programs/leak.c; clang --target=wasm32-wasi leak.o -o m.wasm");
    has_its_hot_spot_and_leak(&s, "leak.c", "leak.c:13");
    let tidy = |column: &str| {
        s.top(&format!("pprof-top heap --sample-type {column}")).get("tidy").map_or(0, |row| row.0)
    };
    assert_eq!(
        [tidy("alloc_objects"), tidy("alloc_space"), tidy("inuse_space")],
        [6, 300 + 5 + 90_000 + 128 + 64 + 3, 0]
    );
}

#[test]
fn a_c_program_has_its_peak_and_its_temporary_blocks() {
    let s = Scratch::new();
    s.ok("clang --target=wasm32-wasi -O2 -c $FIXTURES/programs/peak.c; clang --target=wasm32-wasi peak.o -o m.wasm");
    s.ok("wasm-alloc --peak --temporary -o p m.wasm");
    let peak = s.top("pprof-top p");
    assert_eq!([peak["spike"].0, peak["cache"].0], [2_000_000, 100_000]);
    assert_eq!(s.top("pprof-top p --sample-type temp_space")["churn"].0, 100_000_000);
}

#[test]
fn a_rust_program_is_profiled_with_lines() {
    let s = Scratch::new();
    // Debian's rustc has the WASI target. Its age is why `black_box` needs a feature.
    s.ok("RUSTC_BOOTSTRAP=1 /usr/bin/rustc --edition 2021 -Z 'crate-attr=feature(bench_black_box)' --target wasm32-wasi -O -g $FIXTURES/programs/leak.rs -o m.wasm");
    has_its_hot_spot_and_leak(&s, "leak.rs", "leak.rs:15");
}
