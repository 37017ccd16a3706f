//! Native programs, against their ground truth, valgrind and perf.

use crate::support::{ROOT, Scratch, data};

fn moonbit(s: &Scratch, workload: &str, allocator: &str) {
    let m = data().join("moonbit").display().to_string();
    s.ok(&format!("cc -O2 -g -w -fwrapv -fno-strict-aliasing -I{m}/rt {allocator} {m}/artifacts/{workload}.native.release.c {m}/rt/mbt_rt.c -lm -o app"));
}

fn total(s: &Scratch, column: &str) -> i64 {
    s.json(&format!("pprof-top p --json --sample-type {column}"))["total"].as_i64().unwrap()
}

#[test]
fn the_moonbit_workload_matches_its_ground_truth_on_libc_and_mimalloc() {
    let s = Scratch::new();
    for allocator in [String::new(), format!("{ROOT}/target/peers/bin/mimalloc.o")] {
        moonbit(&s, "alloc", &allocator);
        assert_eq!(s.ok("native-alloc --retained -o p ./app"), "2856\n50488\n499500\n");
        let columns = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"];
        let tables =
            columns.map(|column| s.top(&format!("demangle p | pprof-top --sample-type {column}")));
        for (site, expected) in [
            ("@bench/alloc.churn_points", [10_000_000, 200_000_000, 0, 0]),
            ("@bench/alloc.churn_arrays", [100_000, 40_800_000, 0, 0]),
            ("@bench/alloc.retain_nodes", [1000, 24_000, 1000, 24_000]),
            ("@bench/alloc.retain_blocks", [10, 41_050, 10, 41_050]),
            ("moonbit_init", [2, 112, 2, 112]),
            ("main", [2, 272, 0, 0]),
            ("@moonbitlang/core/int.Int::to_string.inner", [3, 60, 0, 0]),
        ] {
            assert_eq!(
                tables.each_ref().map(|rows| rows.get(site).map_or(0, |row| row.0)),
                expected,
                "{site} {allocator}"
            );
        }
        // The one more is libc's buffer for stdout.
        assert_eq!([total(&s, "alloc_objects"), total(&s, "inuse_objects")], [10_101_018, 1013]);
    }
}

#[test]
fn counts_and_leaks_agree_with_valgrind() {
    let s = Scratch::new();
    for (build, leaked) in [
        ("c++ -O2 -g -pthread $FIXTURES/programs/threads.cpp", 2000),
        ("rustc -O -g $FIXTURES/programs/leak.rs", 7000),
    ] {
        s.ok(&format!("{build} -o app; native-alloc --retained -o p ./app"));
        let text = s.ok("valgrind --run-libc-freeres=no --run-cxx-freeres=no ./app 2>&1 > /dev/null | grep -E 'in use at exit|total heap usage' | cut -d : -f 2 | tr -d ,");
        let numbers: Vec<i64> =
            text.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let [live_bytes, live_objects, objects, _, bytes] = numbers[..] else { panic!("{text}") };
        // Each thread's table of thread-local blocks is 16 bytes longer for our library, and Rust
        // reads /proc/self/maps, which differs.
        let off = |column: &str, theirs: i64| (total(&s, column) - theirs).abs();
        assert!(
            off("alloc_objects", objects) <= 1 && off("inuse_objects", live_objects) == 0,
            "{build}: {text}"
        );
        assert!(
            off("alloc_space", bytes) <= 512 && off("inuse_space", live_bytes) <= 64,
            "{build}: {text}"
        );
        let top = s.top("demangle -p p | pprof-top");
        assert_eq!(top.iter().find(|(name, _)| name.ends_with("lose")).unwrap().1.0, leaked);
    }
}

#[test]
fn python_and_git_run_as_they_do_alone() {
    let script = "import json, subprocess, threading\nt = threading.Thread(target=lambda: print(len(json.dumps(list(range(9999))))))\n\
        t.start(); t.join(); print(subprocess.check_output(['echo', 'hi']))";
    let s = Scratch::with(&[("s.py", &script)]);
    s.ok(
        "git init -q; git add s.py; git -c user.name=a -c user.email=a@example.com commit -qm one",
    );
    for command in ["/usr/bin/python3 s.py", "git log -p --stat", "git fsck --strict"] {
        assert_eq!(s.ok(&format!("native-alloc --retained -o p {command}")), s.ok(command));
        assert!(total(&s, "alloc_objects") > 100);
    }
}

#[test]
fn sampled_totals_are_within_5_percent() {
    let s = Scratch::new();
    for workload in ["alloc", "json"] {
        moonbit(&s, workload, "");
        let totals = |flags: &str| {
            s.ok(&format!("native-alloc {flags} -o p ./app"));
            ["alloc_objects", "alloc_space"].map(|column| total(&s, column) as f64)
        };
        let (exact, runs) = (totals(""), [(); 20].map(|()| totals("--sample-bytes 512k")));
        for column in 0..2 {
            let error =
                runs.iter().map(|run| run[column]).sum::<f64>() / 20.0 / exact[column] - 1.0;
            println!("{workload}, column {column}: {:+.2}%", error * 100.0);
            assert!(error.abs() < 0.05, "{workload}: {error}");
        }
    }
}

#[test]
fn perfs_unknown_frames_are_mended() {
    let s = Scratch::new();
    for (link, graph, script) in
        [("", "-g", ""), ("-no-pie", "-g", ""), ("", "", "--show-mmap-events")]
    {
        s.ok(&format!("cc -O2 -g {link} -fno-omit-frame-pointer -pthread $FIXTURES/programs/spin.c -o full; strip full -o spin"));
        s.ok(&format!("perf record -q -N -o perf.data -e cpu-clock:u -F 499 {graph} ./spin; perf script {script} | perf-import -o p"));
        assert!(!s.top("pprof-top p").contains_key("heavy"));
        s.ok("pprof-symbolize --binary full p -o named; cp full spin");
        let (ours, theirs) =
            (s.top("pprof-top named"), s.top("perf script | perf-import | pprof-top"));
        assert_eq!(
            [ours["heavy"].1, ours["light"].1],
            [theirs["heavy"].1, theirs["light"].1],
            "{link} {graph}"
        );
        assert!(ours["mix"].0 > 0);
    }
}
