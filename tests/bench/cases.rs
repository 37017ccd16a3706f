//! What is measured.

/// How a ratio is put.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Speedup,
    /// The "peer" is a baseline, such as the same work on less input.
    Cost,
}

/// What bench-pair demands of the outputs.
#[derive(Clone, Copy)]
pub enum Outputs {
    Equal,
    /// Each side's is the same in every run.
    Steady,
    Varying,
}

pub struct Case {
    pub title: String,
    /// Commands that make the inputs. Each runs once, with `$DATA` set.
    pub prepare: &'static [&'static str],
    pub ours: String,
    pub peer: String,
    pub reading: Reading,
    pub target: &'static str,
    pub outputs: Outputs,
}

pub const TEXT: &str = "zstd -qd $DATA/bench/go-build.perf.zst -o go.perf";
pub const SAVED: &str = "perf-import go.perf -o go.pb.gz";
const INFERNO: &str = "inferno-collapse-perf go.perf";

fn case(
    title: &str,
    prepare: &'static [&'static str],
    ours: &str,
    peer: &str,
    target: &'static str,
) -> Case {
    let (title, ours, peer) = (title.to_owned(), ours.to_owned(), peer.to_owned());
    Case { title, prepare, ours, peer, reading: Reading::Speedup, target, outputs: Outputs::Steady }
}

impl Case {
    fn cost(self) -> Self {
        Self { reading: Reading::Cost, ..self }
    }

    fn equal(self) -> Self {
        Self { outputs: Outputs::Equal, ..self }
    }
}

const MODULES: &str = "cp $DATA/moonbit/artifacts/*.release.wasm .";

/// A module of several megabytes, which has nothing to do when its input is empty.
const GO_MODULE: &str = "CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -o gofmt.wasm cmd/gofmt";

/// Each recorder against its own plain run, so that two versions of wasmtime are not compared.
fn wasm() -> Vec<Case> {
    let against = |tool: &str, module: &str, target: &'static str| {
        let file = format!("{module}.release.wasm");
        let (ours, plain) =
            (format!("{tool} -o out {file}"), format!("wasm-sample --no-profile {file}"));
        case(&format!("{tool} {module}"), &[MODULES], &ours, &plain, target).cost().equal()
    };
    let mut cases = vec![
        against("wasm-sample", "json.wasm", "1.05x"),
        against("wasm-sample", "alloc.wasm-gc", "1.05x"),
        against("wasm-alloc", "alloc.wasm", "1.3x"),
        against("wasm-alloc", "alloc.wasm-gc", ""),
        against("wasm-alloc --retained", "alloc.wasm", "2x"),
        against("wasm-alloc --peak", "alloc.wasm", "1.5x"),
        against("wasm-calls", "json.wasm", "2x"),
        against("wasm-calls --instructions", "json.wasm", "2.5x"),
        against("wasm-calls --timed", "alloc.wasm", ""),
    ];
    for (ours, theirs) in [("wasm-sample", "profile"), ("wasm-alloc", "memprofile")] {
        let file = "alloc.wasm-gc.release.wasm";
        let (title, peer) = (format!("moon-pprof {theirs}"), format!("moon-pprof {theirs} {file}"));
        let ours = case(&title, &[MODULES], &format!("{ours} -o out {file}"), &peer, "");
        cases.push(Case { outputs: Outputs::Varying, ..ours });
    }
    let [cached, fresh] =
        ["", "--no-cache"].map(|it| format!("wasm-sample {it} -o out gofmt.wasm"));
    cases.push(case("start of wasm-sample, cached", &[GO_MODULE], &cached, &fresh, "10x"));
    cases
}

const NATIVE: &str = "cd $DATA/moonbit; cc -O2 -g -w -fwrapv -fno-strict-aliasing -Irt \
    artifacts/json.native.release.c rt/mbt_rt.c -lm -o $OLDPWD/json";

/// A list of 8 million blocks of 24 bytes.
const SMALL_OBJECTS: &str =
    "cc -O2 -include stdlib.h -o list -x c - <<< 'void *volatile list; int main(void) {
    for (int i = 0; i < 8000000; i++) { void **link = malloc(24); *link = list; list = link; } }'";

fn native() -> Vec<Case> {
    let against = |flags: &str, name: &str, peer: &str, target: &'static str| {
        case(
            &format!("native-alloc{flags}, {name}"),
            &[NATIVE],
            &format!("native-alloc{flags} -o out ./json"),
            peer,
            target,
        )
    };
    vec![
        against("", "heaptrack", "heaptrack ./json > log", "5x"),
        against("", "plain", "./json", "1.7x").cost().equal(),
        against(" --peak", "plain", "./json", "2x").cost().equal(),
        case(
            "native-alloc --leaks, valgrind",
            &[JSON_CPP],
            "native-alloc --leaks -o out ./cpp 20",
            "valgrind -q --leak-check=full ./cpp 20",
            "8x",
        ),
        against(" --sample-bytes 512k", "plain", "./json", "1.25x").cost().equal(),
        case(
            "native-sample --resident",
            &[SMALL_OBJECTS],
            "native-sample --resident -o out ./list",
            "./list",
            "",
        )
        .cost(),
        case(
            "native-alloc --retained, small objects",
            &[SMALL_OBJECTS],
            "native-alloc --retained -o out ./list",
            "./list",
            "1.5x the memory",
        )
        .cost(),
    ]
}

fn sizes() -> Vec<Case> {
    let against = |title: &str, ours: &str, theirs: &str| {
        let ours = format!("size-import {ours} gofmt.wasm | demangle | pprof-top");
        case(title, &[GO_MODULE], &ours, &format!("twiggy top -n 20 {theirs} gofmt.wasm"), "2x")
    };
    vec![
        against("size-import, twiggy", "", ""),
        against("size-import --retained, twiggy", "--retained", "--retained"),
    ]
}

const JSON_CPP: &str = "c++ -O2 -g -fno-omit-frame-pointer $FIXTURES/programs/json.cpp -o cpp";
const THREADS_CPP: &str = "c++ -O2 -g -pthread $FIXTURES/programs/json_threads.cpp -o threads";

/// perf.data against its text, for a build of many processes and for one C++ program.
fn perf_data() -> Vec<Case> {
    const RECORD: &str = "record() { perf record -q -N -e cpu-clock \"$@\" > printed; }
        build='GOCACHE=$(mktemp -d -p $PWD) CGO_ENABLED=0 go build -o /dev/null cmd/gofmt
            c++ -O2 -c $FIXTURES/programs/threads.cpp; clang -O2 -c $FIXTURES/programs/app.c'
        record -F 4999 -g -o build.fp.data sh -c \"$build\"
        record -F 1499 --call-graph dwarf -o build.dwarf.data sh -c \"$build\"
        record -F 9999 -g -o cpp.fp.data ./cpp 1000
        record -F 1999 --call-graph dwarf -o cpp.dwarf.data ./cpp 1000
        ls -l *.data >&2";
    let against = |recording: &str, script: &str, target: &'static str| {
        case(
            &format!("perf.data, {recording}, {script}"),
            &[JSON_CPP, RECORD],
            &format!("perf-import {recording}.data -o out"),
            &format!("{script} -i {recording}.data | perf-import -o out"),
            target,
        )
    };
    vec![
        against("build.fp", "perf script", "3x"),
        against("cpp.fp", "perf script", "5x"),
        against("build.dwarf", "perf script --no-inline", "4x, 300 MB"),
        against("cpp.dwarf", "perf script --no-inline", "4.5x"),
        against("cpp.dwarf", "perf script", ""),
    ]
}

const SCRIPTS: &str = "cp $DATA/moonbit/artifacts/json.js.release.js .; : > empty.js
    echo 'for (const n of [1, 2]) new (require(\"worker_threads\").Worker)(\"./json.js.release.js\")' > workers.js";

fn v8_record() -> Vec<Case> {
    let against = |script: &str, target: &'static str| {
        let ours = format!("v8-record -o out -- {script}");
        let peer = format!("node --cpu-prof --cpu-prof-dir profiles {script}");
        let title = format!("v8-record {}, node --cpu-prof", script.replace(".js.release", ""));
        case(&title, &[SCRIPTS], &ours, &peer, target).cost().equal()
    };
    vec![
        against("json.js.release.js", "1.05x"),
        against("workers.js", "1.05x"),
        against("empty.js", "20 ms more"),
    ]
}

fn native_sample() -> Vec<Case> {
    let against = |title: &str, flags: &str, command: &str, target: &'static str| {
        let (title, ours) =
            (format!("native-sample {title}"), format!("native-sample {flags} -o out {command}"));
        case(&title, &[NATIVE, THREADS_CPP], &ours, command, target).cost().equal()
    };
    let perf = "perf record -q -N -F 1000 --call-graph dwarf -o run.data ./json > printed && perf report -i run.data --stdio > report";
    let to_report = "native-sample ./json | demangle | pprof-top > report";
    vec![
        against("json", "--method perf", "./json", "1.04x, and 1.12x in CPU time"),
        against("json, by ptrace", "--method ptrace", "./json", ""),
        against("on both cores", "--method perf", "./threads 700", "1.03x"),
        case("native-sample to a report, perf", &[NATIVE], to_report, perf, "faster"),
    ]
}

const CPUPROFILE: &str = "node $TESTS/bench/record-large.cjs cpuprofile large.cpuprofile 40";
const TRACE: &str = "node $TESTS/bench/record-large.cjs trace large.trace 40";

const SHALLOW: &str =
    "node --max-old-space-size=8000 $DATA/heapsnapshot/make-large.mjs 200 shallow shallow";
const DEEP: &str = "node --max-old-space-size=8000 $DATA/heapsnapshot/make-large.mjs 200 deep";
const SMALL: &str = "node $DATA/heapsnapshot/make-large.mjs 20 small shallow";

fn javascript() -> Vec<Case> {
    let target = "3x, under 100 MB";
    vec![
        case(
            "v8-import, moon-pprof",
            &[CPUPROFILE],
            "v8-import large.cpuprofile -o out",
            "moon-pprof cpuprofile2pprof large.cpuprofile out",
            target,
        ),
        case(
            "trace-import, moon-pprof",
            &[TRACE],
            "trace-import large.trace -o out",
            "moon-pprof chrometrace2pprof large.trace out",
            target,
        ),
        case(
            "heapsnap-stats, v8-heap-parser",
            &[SHALLOW],
            "heapsnap-stats shallow",
            "v8-heap-parser shallow",
            "4x, 400 MB",
        ),
        case(
            "heapsnap-stats, deep and shallow",
            &[SHALLOW, DEEP],
            "heapsnap-stats deep",
            "heapsnap-stats shallow",
            "about 1x",
        )
        .cost(),
        case(
            "heapsnap-stats, 10x the input",
            &[SHALLOW, SMALL],
            "heapsnap-stats shallow",
            "heapsnap-stats small",
            "about 10x",
        )
        .cost(),
    ]
}

/// Ten times as much of one thing, in the files that `generated.rs` writes.
fn growth() -> Vec<Case> {
    let pipeline = |file: &str| format!("folded-import {file}.folded | pprof-merge | pprof-top");
    let grown = |name: &str| {
        case(&format!("growth, 10x the {name}"), &[], &pipeline(name), &pipeline("plain"), "")
            .cost()
    };
    crate::generated::DIMENSIONS.map(grown).into()
}

pub fn all() -> Vec<Case> {
    pipelines()
        .into_iter()
        .chain(callgrind())
        .chain(perf_data())
        .chain(sizes())
        .chain(native_sample())
        .chain(v8_record())
        .chain(wasm())
        .chain(native())
        .chain(javascript())
        .chain(growth())
        .collect()
}

/// GCC's C++ compiler at work, with the cost of each instruction.
const CALLGRIND: &str = "echo '#include <regex>' | c++ -E -x c++ - > regex.ii
    valgrind -q --tool=callgrind --dump-instr=yes --callgrind-out-file=compiler.callgrind \
    $(c++ -print-prog-name=cc1plus) -quiet -fpreprocessed regex.ii";

/// The simulation of caches adds eight events.
const CACHES: &str = "valgrind -q --tool=callgrind --cache-sim=yes --callgrind-out-file=caches.callgrind \
    $(c++ -print-prog-name=cc1plus) -quiet -fpreprocessed regex.ii";

fn callgrind() -> [Case; 2] {
    let against = |name: &str, prepare: &'static [&'static str], target: &'static str| {
        let ours = format!("callgrind-import {name}.callgrind -o out");
        let peer = format!("callgrind_annotate --auto=no {name}.callgrind");
        let title = format!("callgrind-import, {name}");
        Case { outputs: Outputs::Varying, ..case(&title, prepare, &ours, &peer, target) }
    };
    [against("compiler", &[CALLGRIND], "10x"), against("caches", &[CALLGRIND, CACHES], "8x")]
}

fn pipelines() -> Vec<Case> {
    let pipeline = "perf-import go.perf | demangle | pprof-top";
    let tenfold = format!("cat {}| perf-import | demangle | pprof-top", "go.perf ".repeat(10));
    let copies = |count: usize| "go.pb.gz ".repeat(count);
    let merge = |count: usize| format!("pprof-merge --no-gzip {}", copies(count));
    vec![
        case(
            "perf-import, inferno",
            &[TEXT],
            "perf-import --no-gzip go.perf",
            INFERNO,
            "4x, 64 MB",
        ),
        case("main pipeline, inferno", &[TEXT], pipeline, INFERNO, "5.5x"),
        case("pprof-top, Go", &[TEXT, SAVED], "pprof-top go.pb.gz", "pprof -top go.pb.gz", "40x"),
        case("main pipeline, 10x the input", &[TEXT], &tenfold, pipeline, "same memory").cost(),
        case("pprof-graph, Go", &[TEXT, SAVED], "pprof-graph go.pb.gz", "pprof -dot go.pb.gz", ""),
        case(
            "pprof-html, pprof-top",
            &[TEXT, SAVED],
            "pprof-html go.pb.gz",
            "pprof-top go.pb.gz",
            "",
        )
        .cost(),
        case(
            "flame graph, inferno",
            &[TEXT],
            "perf-import go.perf | pprof-flame",
            &format!("{INFERNO} | inferno-flamegraph"),
            "2x",
        ),
        case(
            "pprof-merge of 3, Go",
            &[TEXT, SAVED],
            &merge(3),
            &format!("pprof -proto -output out {}", copies(3)),
            "5x, 150 MB",
        ),
        case("pprof-merge of 30, of 3", &[TEXT, SAVED], &merge(30), &merge(3), "same memory")
            .cost(),
    ]
}
