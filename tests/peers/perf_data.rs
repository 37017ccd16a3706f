//! perf.data and its text, from an old and a new perf, against `perf report` and llvm-symbolizer.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::raw_pprof::{Frame, real_functions, stacks};
use crate::support::{Job, Scratch, data, says, wait_until};

/// The system's, and one that prints run-time addresses.
const PERFS: [&str; 2] = ["perf", "perf-6.12"];

#[test]
fn every_reference_recording_has_its_figures() {
    let (s, folder) = (Scratch::new(), data().join("perf-data"));
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 50);
    for row in table.lines().skip(1) {
        let [file, event, samples, period, object, in_object, _] =
            row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        let only = format!("--tag-focus 'event=^{}$'", regex::escape(event));
        s.ok(&format!(
            "perf-import {} --event '{event}' | pprof-filter {only} -o p",
            folder.join(file).display()
        ));
        assert_eq!(s.json("pprof-top p --json")["total"].to_string(), period, "{row}");
        let report = s.json("pprof-top p --json --by mapping --sample-type samples");
        let top = report["rows"][0]["name"].as_str().unwrap().replace("<unknown>", "[unknown]");
        let found = (report["total"].to_string(), top, report["rows"][0]["flat"].to_string());
        assert_eq!(found, (samples.to_owned(), object.to_owned(), in_object.to_owned()), "{row}");
    }
}

#[test]
fn the_known_faults_of_symbols_stay_mended() {
    says(&Scratch::new().ok(&format!("{}/faults/run symbols", data().display())), &[", 0 wrong"]);
}

/// The functions of `program` by address, since two tools may choose different aliases.
fn by_address<T: std::ops::AddAssign + Default>(
    s: &Scratch,
    program: &str,
    values: impl IntoIterator<Item = (String, T)>,
) -> BTreeMap<String, T> {
    let symbols = s.ok(&format!(
        "nm --defined-only {program}; nm -D --without-symbol-versions --defined-only {program}"
    ));
    let fields = |line| Some((str::get(line, 19..)?, str::get(line, ..16)?));
    let addresses: BTreeMap<&str, &str> = symbols.lines().filter_map(fields).collect();
    let mut sums: BTreeMap<String, T> = BTreeMap::new();
    for (name, value) in values {
        if let Some(&address) = addresses.get(&*name) {
            *sums.entry(address.to_owned()).or_default() += value;
        }
    }
    sums
}

/// Flat must be equal. So must cum, but for the few stacks that perf fails to unwind.
fn check_functions(s: &Scratch, perf: &str, program: &str, profile: &str) {
    let report = s.ok(&format!(
        "{perf} report --stdio --no-inline --no-demangle --children -g none -s dso,sym -F overhead_children,sample,dso,sym -t '|'"
    ));
    let name = program.rsplit('/').next().unwrap();
    let rows: Vec<(String, i64, f64)> = (report.lines().filter(|line| !line.starts_with('#')))
        .filter_map(|line| {
            let [cum, flat, object, symbol] =
                line.splitn(4, '|').map(str::trim).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let share: f64 = cum.trim_end_matches('%').parse().unwrap();
            // `_init` has no size, so perf stretches it over the PLT stubs that follow it.
            (object == name && &symbol[4..] != "_init")
                .then(|| (symbol[4..].to_owned(), flat.parse().unwrap(), share))
        })
        .collect();
    let stacks = stacks(s, profile);
    let mut ours = real_functions(&stacks, |frame| frame.object.ends_with(&format!("/{name}")));
    ours.remove("_init");
    let nonzero =
        |sums: BTreeMap<String, i64>| sums.into_iter().filter(|sum| sum.1 > 0).collect::<Vec<_>>();
    let flat = nonzero(by_address(s, program, rows.iter().map(|row| (row.0.clone(), row.1))));
    assert!(flat.len() >= 5, "{perf} {program}");
    assert_eq!(
        nonzero(by_address(s, program, ours.iter().map(|(name, row)| (name.clone(), row.0)))),
        flat
    );
    let share = |cum: i64| cum as f64 * 100.0 / stacks.len() as f64;
    let cum = by_address(s, program, ours.iter().map(|(name, row)| (name.clone(), share(row.1))));
    let unwinds = s.ok(&format!("{perf} evlist -v")).contains("STACK_USER");
    for (address, theirs) in by_address(s, program, rows.iter().map(|row| (row.0.clone(), row.2))) {
        let excess = cum.get(&address).unwrap_or(&0.0) - theirs;
        let allowed = if unwinds { -0.5..10.0 } else { -0.5..0.5 };
        assert!(allowed.contains(&excess), "{perf} {program} {profile} {address}: {excess}");
    }
}

/// The files and lines of a frame, without its function names, which perf may have demangled.
fn positions(frame: &Frame) -> Vec<(String, i64)> {
    let position = |(_, file, line): &(String, String, i64)| {
        (file.rsplit('/').next().unwrap().to_owned(), *line)
    };
    frame
        .lines
        .iter()
        .filter(|line| line.2 != 0 && !line.1.ends_with("<autogenerated>"))
        .map(position)
        .collect()
}

fn frames_in(s: &Scratch, profile: &str, program: &str) -> BTreeSet<Frame> {
    let frames = stacks(s, profile).into_iter().flat_map(|(stack, _)| stack);
    // A signal handler returns to the first byte of a trampoline, so the byte before is no call.
    let is_called = |frame: &Frame| !frame.lines.iter().any(|line| line.0.contains("sigreturn"));
    frames
        .filter(|frame| frame.object.ends_with(&format!("/{program}")) && is_called(frame))
        .collect()
}

fn check_lines(s: &Scratch, program: &str, frames: &BTreeSet<Frame>) {
    let number = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
    let code = s.ok(&format!("readelf -lW {program} | grep 'LOAD.* E '"));
    let code: Vec<&str> = code.split_whitespace().collect();
    let address =
        |frame: &Frame| format!("{:#x}\n", frame.address - number(code[1]) + number(code[2]));
    s.write("addresses", frames.iter().map(address).collect::<String>());
    let answers = s.ok(&format!("llvm-symbolizer --output-style=JSON -e {program} < addresses"));
    assert!(frames.iter().filter(|frame| positions(frame).len() > 1).count() > 10, "{program}");
    for (frame, answer) in frames.iter().zip(answers.lines()) {
        let answer: serde_json::Value = serde_json::from_str(answer).unwrap();
        let line = |it: &serde_json::Value| {
            (
                String::new(),
                it["FileName"].as_str().unwrap().to_owned(),
                it["Line"].as_i64().unwrap(),
            )
        };
        let lines = answer["Symbol"].as_array().unwrap().iter().map(line).collect();
        assert_eq!(
            positions(frame),
            positions(&Frame { lines, ..frame.clone() }),
            "{program} {frame:?}"
        );
    }
}

/// In some recordings, perf cannot unwind out of libc, and its answer is nothing to compare with.
fn has_unwound_to_main(s: &Scratch, perf: &str) -> bool {
    let text = s.ok(&format!("{perf} script --no-inline --no-demangle -F ip,sym"));
    let unwound = text.lines().filter(|frame| frame.ends_with(" main")).count();
    unwound * 100 > text.split_terminator("\n\n").count() * 92
}

/// Records `program` with each perf, and checks both ways of importing it.
fn check_program(s: &Scratch, program: &str, arguments: &str, call_graph: &str) {
    for perf in PERFS {
        let record = format!(
            "{perf} record -q -N -o perf.data -e cpu-clock -F 1999 --call-graph {call_graph} ./{program} {arguments} > printed"
        );
        let is_usable = |_| {
            s.ok(&record);
            call_graph != "dwarf" || has_unwound_to_main(s, perf)
        };
        assert!((0..20).any(is_usable), "{perf} cannot unwind {program}");
        s.ok(&format!("perf-import perf.data -o data; {perf} script --no-inline --no-demangle | perf-import | pprof-symbolize -o text"));
        check_functions(s, perf, program, "data");
        check_functions(s, perf, program, "text");
        let frames = frames_in(s, "data", program);
        check_lines(s, program, &frames);
        // The text has other addresses, so it is held against the lines that have just been checked.
        let checked: BTreeSet<_> = frames.iter().map(positions).collect();
        let from_text: BTreeSet<_> = frames_in(s, "text", program).iter().map(positions).collect();
        assert!(from_text.len() * 10 > checked.len() * 9, "{perf} {program}");
        assert_eq!(
            from_text.difference(&checked).find(|lines| !lines.is_empty()),
            None,
            "{perf} {program}"
        );
    }
}

#[test]
fn a_cpp_program_agrees_with_perf_report_and_llvm_symbolizer() {
    let s = Scratch::new();
    s.ok("c++ -O2 -g -fno-omit-frame-pointer -fPIE -c $FIXTURES/programs/json.cpp; c++ -pie json.o -o pie; c++ -no-pie json.o -o fixed");
    for (program, call_graph) in
        [("pie", "fp"), ("pie", "dwarf"), ("fixed", "fp"), ("fixed", "dwarf")]
    {
        check_program(&s, program, "60", call_graph);
    }
}

#[test]
fn a_rust_program_agrees_with_perf_report_and_llvm_symbolizer() {
    let s = Scratch::new();
    for (program, model) in [("pie", "pic"), ("fixed", "static")] {
        s.ok(&format!("rustc -O -g -C relocation-model={model} -C force-frame-pointers=yes $FIXTURES/programs/words.rs -o {program}"));
        check_program(&s, program, "", "fp");
    }
}

#[test]
fn a_go_program_agrees_with_perf_report_and_llvm_symbolizer_and_needs_no_symbols() {
    let s = Scratch::new();
    s.ok("export CGO_ENABLED=0; go build -o fixed cmd/gofmt; go build -buildmode=pie -o pie cmd/gofmt");
    for program in ["pie", "fixed"] {
        check_program(&s, program, "-l $(go env GOROOT)/src/go/types", "fp");
    }
    s.ok("mkdir stripped; strip fixed -o stripped/fixed; perf-import perf.data --symfs stripped -o bare");
    let lines =
        |profile: &str| frames_in(&s, profile, "fixed").iter().map(positions).collect::<Vec<_>>();
    let (bare, whole) = (lines("bare"), lines("data"));
    assert_eq!(bare.iter().zip(&whole).find(|(bare, whole)| bare != whole), None);
    assert_eq!(bare.len(), whole.len());
}

#[test]
fn the_signal_trampoline_of_a_stripped_go_program_is_named() {
    let s = Scratch::new();
    s.ok("CGO_ENABLED=0 go build -o whole cmd/gofmt; strip whole -o stripped");
    let frame = |name: &str| {
        s.ok(&format!(
            r#"address=$(nm whole | awk '$3 == "runtime.{name}" {{ print $1 }}')
            start=$(readelf -lW whole | awk '$1 == "LOAD" && !seen++ {{ print $3 }}')
            printf '\t%x [unknown] (%s)\n' $((0x$address - start)) "$PWD/stripped""#
        ))
    };
    // The signal has interrupted the first instruction of `runtime.main`.
    let stack = ["sigtramp.abi0", "sigreturn__sigaction.abi0", "main"].map(frame).concat();
    s.write("text", format!("stripped 1 1.000000: 1000 cpu-clock:\n{stack}\n"));
    let folded = s.ok("perf-import text | pprof-symbolize | folded-export");
    says(&folded, &["runtime.main;runtime.sigreturn__sigaction;runtime.sigtramp "]);
}

#[test]
fn node_agrees_with_perf_report() {
    let s = Scratch::new();
    let script = "const ts = require('typescript'), text = fs.readFileSync(require.resolve('typescript/lib/lib.dom.d.ts'), 'utf8');
        fs.writeFileSync('pid', `${process.pid}`); for (let i = 0; i < 3; i++) ts.createSourceFile('a.ts', text, 99);";
    s.write("a.cjs", format!("const fs = require('fs'); {script}"));
    let node = s.ok("node=$(realpath $(command -v node)); realpath $(ldd $node | grep -o '/[^ ]*libnode[^ ]*' || echo $node)");
    for perf in PERFS {
        s.ok(&format!("{perf} record -q -N -o perf.data -e cpu-clock -k mono -g node --perf-basic-prof --perf-prof a.cjs"));
        s.ok(&format!("perf-import perf.data -o dumped; rm jit-*.dump; perf-import perf.data -o data; {perf} script --no-demangle | perf-import -o text"));
        check_functions(&s, perf, node.trim(), "data");
        s.ok("rm /tmp/perf-$(cat pid).map");
        let generated = |profile: &str| {
            real_functions(&stacks(&s, profile), |frame| frame.object.ends_with(".map"))
        };
        let perfs = generated("text");
        assert!(perfs.len() > 30);
        // Where V8 has reused an address, perf takes any of its names.
        for ours in [generated("data"), generated("dumped")] {
            let same: i64 = perfs
                .iter()
                .map(|(name, row)| row.1.min(ours.get(name).map_or(0, |row| row.1)))
                .sum();
            assert!(same * 10 > perfs.values().map(|row| row.1).sum::<i64>() * 9, "{perf}");
        }
    }
}

#[test]
fn signal_handlers_and_code_without_frame_pointers_are_unwound() {
    let s = Scratch::new();
    for linking in ["-pie -fPIE", "-static"] {
        s.ok(&format!(
            "cc -O2 -g -fomit-frame-pointer {linking} $FIXTURES/programs/handler.c -o app"
        ));
        s.ok("perf record -q -N -o - -e cpu-clock:u --call-graph dwarf,32768 ./app | perf-import -o p");
        let rows = s.top("pprof-filter --focus '^in_handler$' p | pprof-top --sample-type samples");
        assert!(rows["in_handler"].1 > 20);
        for caller in ["__restore_rt", "interrupted", "main", "_start"] {
            assert_eq!(rows[caller].1, rows["in_handler"].1, "{linking} {caller}");
        }
    }
    let stderr = |flags: &str| {
        s.succeeds(&format!("perf record -q -N -o perf.data -e cpu-clock:u {flags} ./app; perf-import perf.data -o p")).stderr
    };
    says(&stderr("-g"), &["--call-graph dwarf"]);
    says(&stderr("--call-graph dwarf,64"), &["--call-graph dwarf,65528"]);
}

const BUILD: &str = "cc -g -O1 -Wl,--build-id $FIXTURES/programs/inlined.c";
const RECORD: &str = "perf record -q -o perf.data -e cpu-clock:u";

fn has_inlined_frames(s: &Scratch, environment: &str) -> bool {
    s.ok(&format!("{environment} perf-import perf.data | folded-export")).contains("hot;mix ")
}

#[test]
fn a_rebuilt_program_is_found_in_perfs_cache_or_left_unnamed() {
    let s = Scratch::new();
    s.ok(&format!("{BUILD} -o app; perf --buildid-dir $PWD/cache record -q -o perf.data -e cpu-clock:u ./app; {RECORD} -N -z -o packed ./app"));
    says(&s.ok("perf-import packed | folded-export"), &["hot;mix "]);
    s.ok(&format!("{BUILD} -O0 -o app"));
    assert!(!has_inlined_frames(&s, "") && has_inlined_frames(&s, "PERF_BUILDID_DIR=cache"));
    for import in ["perf-import packed", "cat packed | perf-import"] {
        let ran = s.succeeds(&format!("{import} | pprof-symbolize | folded-export"));
        assert!(!ran.stdout.contains("hot"));
        says(&ran.stderr, &["has changed since it was recorded"]);
    }
}

#[test]
fn a_recording_made_beside_a_profiler_that_asks_for_build_ids_is_read() {
    let s = Scratch::new();
    s.ok(&format!("{BUILD} -o app; {RECORD} -N -B -- native-sample -o ours -- ./app"));
    assert!(has_inlined_frames(&s, ""));
    // Only the recorded inode can tell that the program was replaced by a file of the same age.
    s.ok(&format!("{BUILD} -O0 -o other; touch -r app other; mv other app"));
    let ran = s.succeeds("perf-import perf.data | folded-export");
    says(&ran.stderr, &["has changed since it was recorded"]);
}

#[test]
fn a_package_of_split_dwarf_is_read() {
    let s = Scratch::new();
    s.ok(&format!("clang -g -O1 -gsplit-dwarf -c $FIXTURES/programs/inlined.c; cc inlined.o -o app; llvm-dwp -e app -o app.dwp; rm inlined.dwo; {RECORD} -N ./app"));
    assert!(has_inlined_frames(&s, ""));
}

#[test]
fn debug_files_come_from_debuginfod_and_then_from_its_cache() {
    let s = Scratch::new();
    s.ok(&format!("mkdir served; {BUILD} -o app; objcopy --only-keep-debug app served/app.debug; strip app; {RECORD} -N ./app"));
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = Job::start(&s, &format!("exec debuginfod -p {port} -d index -F served 2> log"));
    let url = format!("http://127.0.0.1:{port}");
    let id = s.ok("readelf -n app | sed -n 's/.*Build ID: //p'");
    wait_until(|| {
        s.run(&format!("curl -sf --noproxy '*' {url}/buildid/{}/debuginfo -o probe", id.trim()))
            .status
            == 0
    });
    let environment = format!("no_proxy='*' DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS={url}");
    assert!(!has_inlined_frames(&s, "") && has_inlined_frames(&s, &environment));
    drop(server);
    assert!(has_inlined_frames(&s, &environment));
    let ran = s.succeeds(&format!("rm -r cache; {environment} perf-import perf.data -o p"));
    says(&ran.stderr, &["debuginfod server", "is not used"]);
}
