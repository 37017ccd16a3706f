//! callgrind, stack printers and legacy pprof, against their own tools' answers.

use crate::support::{Rows, Scratch, data, says};

#[test]
fn every_reference_file_has_its_total_and_its_top_leaf() {
    let (s, folder) = (Scratch::new(), data().join("more-formats"));
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 40);
    for row in table.lines().skip(1) {
        let [file, column, total, leaf, value] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let tool = file.split('/').next().unwrap().replace("legacy-pprof", "gperftools");
        let report = s.json(&format!(
            "{tool}-import {}/{file} | pprof-top --sample-type {column} --json",
            folder.display()
        ));
        assert_eq!(report["total"].to_string(), total, "{row}");
        if !leaf.is_empty() {
            let top = &report["rows"][0];
            assert_eq!(
                (top["name"].as_str().unwrap(), &*top["flat"].to_string()),
                (leaf, value),
                "{file}"
            );
        }
    }
}

/// By function, as callgrind_annotate gives it, with the levels of a recursion added up.
fn annotated(s: &Scratch, flags: &str) -> Rows {
    let mut rows = Rows::new();
    let text =
        s.ok(&format!("callgrind_annotate --threshold=100 --auto=no --show-percs=no {flags} c"));
    for line in text.lines().skip_while(|line| !line.contains("file:function")).skip(2) {
        let Some((cost, place)) = line.trim_start().split_once(' ') else { continue };
        let name = place
            .split_once(':')
            .unwrap()
            .1
            .split(" [/")
            .next()
            .unwrap()
            .trim_end_matches(" [???]");
        rows.entry(name.trim_end_matches("'2").to_owned()).or_default().0 +=
            cost.replace(',', "").parse::<i64>().unwrap_or(0);
    }
    rows
}

#[test]
fn own_costs_of_real_programs_are_callgrind_annotates() {
    let s = Scratch::new();
    for program in [
        "jq -n '[range(2000)] | map(tostring) | sort | length'",
        "sqlite3 :memory: 'SELECT hex(randomblob(99))'",
    ] {
        s.ok(&format!("valgrind -q --tool=callgrind --callgrind-out-file=c {program}"));
        let (ours, theirs) =
            (s.top("callgrind-import c | pprof-top --by function"), annotated(&s, ""));
        assert!(theirs.len() > 200);
        let total = |rows: &Rows| rows.values().map(|costs| costs.0).sum::<i64>();
        assert_eq!(total(&ours), total(&theirs));
        // A function with no symbol is a part of its object's row here.
        for (name, (own, _)) in
            theirs.iter().filter(|(name, costs)| costs.0 > 0 && !name.starts_with("0x"))
        {
            assert_eq!(ours[name].0, *own, "{name}");
        }
    }
}

#[test]
fn gperftools_and_jemalloc_get_names_through_their_memory_maps() {
    let s = Scratch::new();
    s.ok("cc -O2 -g -DLEAK -DWORK=8000000 $FIXTURES/programs/app.c -o app
        LD_PRELOAD=libprofiler.so.0 CPUPROFILE=cpu ./app; LD_PRELOAD=libtcmalloc.so.4 HEAPPROFILE=tc ./app
        LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:0,prof_prefix:je ./app");
    let named = |file: &str| format!("gperftools-import {file} | pprof-symbolize | pprof-top");
    let cpu = s.top(&named("cpu"));
    assert!(cpu["parse"].0 * 10 > cpu["main"].1 * 9 && cpu["main"].1 >= cpu["parse"].1, "{cpu:?}");
    // The program leaks 100 blocks of 256 bytes.
    for file in ["tc.0001.heap", "je.*.heap"] {
        assert_eq!(s.top(&named(file))["main"], (25_600, 25_600), "{file}");
    }
}

#[test]
fn jemallocs_bytes_go_to_their_caller_however_it_is_linked() {
    let source = "#include <stdlib.h>
        void *volatile block;
        #define CALLS(name, call) extern \"C\" __attribute__((noinline)) void name() { block = call; }
        CALLS(by_malloc, malloc(1024)) CALLS(by_calloc, calloc(1, 2048))
        CALLS(by_realloc, realloc(block, 4096)) CALLS(by_new, new char[8192])
        int main() { for (int i = 0; i < 10; i++) { by_malloc(); by_calloc(); by_realloc(); by_new(); } }";
    let s = Scratch::with(&[("a.cpp", &source)]);
    for library in ["libjemalloc.so.2", "libjemalloc_pic.a"] {
        s.ok(&format!(
            "rm -f je.*; c++ -O2 -pthread a.cpp -l:{library} -o app
            MALLOC_CONF=prof:true,prof_final:true,prof_accum:true,lg_prof_sample:0,prof_prefix:je ./app"
        ));
        let rows =
            s.top("gperftools-import je.* | pprof-symbolize | pprof-top --sample-type alloc_space");
        let own = ["by_malloc", "by_calloc", "by_realloc", "by_new"].map(|name| rows[name].0);
        assert_eq!(own, [10_240, 20_480, 40_960, 81_920], "{library}");
    }
}

#[test]
fn files_that_no_tool_reads_are_named_and_their_conversions_work() {
    let s = Scratch::new();
    s.ok("cc -O2 -g -DLEAK -DWORK=10 $FIXTURES/programs/app.c -o app
        valgrind -q --tool=massif --massif-out-file=massif --xtree-memory=full --xtree-memory-file=tree.kcg ./app
        valgrind -q --tool=dhat --dhat-out-file=dhat ./app; python3 -m cProfile -o python -m this
        heaptrack -o recorded ./app; heaptrack_print recorded.* -F stacks; zstd -dcf recorded.* | gzip -dcf > heaptrack");
    for (file, name) in [
        ("massif", "massif"),
        ("dhat", "DHAT"),
        ("python", "cProfile"),
        ("heaptrack", "heaptrack_print"),
    ] {
        for tool in ["pprof-top", "folded-import"] {
            s.fails(&format!("{tool} {file} > out"), &[name]);
        }
    }
    assert_eq!(s.top("callgrind-import tree.kcg | pprof-top --sample-type curB")["main"].1, 25_600);
    says(&s.ok("folded-import stacks | pprof-top -n 1"), &["100", "main"]);
}

#[test]
fn the_exports_of_instruments_vtune_and_ghc_give_their_answers() {
    let s = Scratch::new();
    let report = |file: &str| {
        s.json(&format!(
            "stacks-import {}/other-profilers/{file} | pprof-top --json",
            data().display()
        ))
    };
    for (file, unit, total, hottest) in [
        (
            "xctrace-time-profile.xml.gz",
            "nanoseconds",
            9_581_000_000_i64,
            Some(("rust_test2::bar", 3_548_000_000_i64)),
        ),
        ("vtune-top-down.csv", "nanoseconds", 168_572_000, None),
        ("ghc-utf8.prof", "count", 19_827, Some(("你好世界", 19_317))),
    ] {
        let report = report(file);
        assert_eq!((&report["unit"], &report["total"]), (&unit.into(), &total.into()), "{file}");
        if let Some((name, flat)) = hottest {
            let rows = report["rows"].as_array().unwrap();
            let row = rows.iter().find(|it| it["name"].as_str().unwrap().ends_with(name)).unwrap();
            assert_eq!(row["flat"], flat, "{file}");
        }
    }
    let folder = data().join("other-profilers").display().to_string();
    s.fails(&format!("gzip -dc {folder}/xc* {folder}/xc* | stacks-import"), &["several tables"]);
    let cut = s.json(&format!("head -c -6 {folder}/ghc* | stacks-import | pprof-top --json"));
    assert!(cut["incomplete"].to_string().contains("cut short"), "{cut}");
}
