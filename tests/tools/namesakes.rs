//! Functions that share a name are kept apart, in every report and across the sides of a diff.

use serde_json::json;

use crate::support::{Scratch, rows, says};

/// A V8 profile of leaves under `main`, each with its file, line and column from 1, and milliseconds.
fn cpuprofile(leaves: &[(&str, &str, u32, u32, usize)]) -> String {
    let frame = |name: &str, url: &str, line: u32, column: u32| json!({"functionName": name, "url": url, "scriptId": "1", "lineNumber": line - 1, "columnNumber": column - 1});
    let ids = 3..3 + leaves.len();
    let mut nodes = vec![
        json!({"id": 1, "callFrame": frame("(root)", "", 1, 1), "children": [2]}),
        json!({"id": 2, "callFrame": frame("main", "main.js", 1, 1), "children": ids.clone().collect::<Vec<_>>()}),
    ];
    let mut samples = Vec::new();
    for (id, &(name, url, line, column, millis)) in ids.zip(leaves) {
        nodes.push(json!({"id": id, "callFrame": frame(name, url, line, column)}));
        samples.extend(vec![id; millis]);
    }
    let deltas: Vec<u32> = (0..samples.len()).map(|at| if at == 0 { 0 } else { 1000 }).collect();
    json!({"nodes": nodes, "startTime": 0, "endTime": samples.len() * 1000, "samples": samples, "timeDeltas": deltas}).to_string()
}

fn scratch() -> Scratch {
    let base = [
        ("run", "/old/a.js", 2, 1, 20),
        ("run", "/old/b.js", 2, 1, 21),
        ("run", "/old/b.js", 9, 1, 22),
        ("hot", "/old/a.js", 7, 1, 40),
    ];
    let new = [
        ("run", "/new/a.js", 5, 1, 20),
        ("run", "/new/b.js", 8, 1, 21),
        ("run", "/new/b.js", 15, 1, 32),
        ("hot", "/new/a.js", 10, 1, 40),
    ];
    let s = Scratch::with(&[("base", &cpuprofile(&base)), ("new", &cpuprofile(&new))]);
    s.ok("for side in base new; do v8-import $side | pprof-filter --sample-type samples -o $side.pb; done");
    s
}

#[test]
fn only_names_that_collide_get_a_place() {
    let s = scratch();
    let apart = [
        ("main", 0, 103),
        ("hot", 40, 40),
        ("run /old/a.js:2", 20, 20),
        ("run /old/b.js:2", 21, 21),
        ("run /old/b.js:9", 22, 22),
    ];
    assert_eq!(s.top("pprof-top base.pb"), rows(&apart));
    assert_eq!(s.top("pprof-merge base.pb | demangle | pprof-top"), rows(&apart));
    assert_eq!(s.top("pprof-top --by function base.pb")["run"], (63, 63));
    for report in
        ["pprof-peek '^run$'", "pprof-peek --tree", "pprof-flame", "pprof-list --json '^run$'"]
    {
        says(&s.ok(&format!("{report} < base.pb")), &["run /old/a.js:2", "run /old/b.js:9"]);
    }
}

#[test]
fn the_functions_of_a_minified_line_differ_by_their_columns() {
    let s = Scratch::with(&[(
        "p",
        &cpuprofile(&[("e", "min.js", 1, 10, 3), ("e", "min.js", 1, 90, 1)]),
    )]);
    let found = s.top("v8-import p | pprof-top --sample-type samples");
    assert_eq!(found, rows(&[("main", 0, 4), ("e min.js:1:10", 3, 3), ("e min.js:1:90", 1, 1)]));
}

#[test]
fn the_same_name_in_two_modules_is_two_functions() {
    let sample = |object: &str| format!("app 1 1.0: 1 cycles:\n\t10 init ({object})\n\n");
    let text = ["/lib/liba.so", "/lib/libb.so", "/lib/libb.so"].map(sample).concat();
    let jit = ["/tmp/perf-1.map", "/tmp/perf-2.map"].map(sample).concat();
    let s = Scratch::with(&[("text", &text), ("jit", &jit)]);
    assert_eq!(
        s.top("perf-import text | pprof-top"),
        rows(&[("init [liba.so]", 1, 1), ("init [libb.so]", 2, 2)])
    );
    assert_eq!(s.top("perf-import jit | pprof-top"), rows(&[("init", 2, 2)]));
    let same = s.top("pprof-diff <(perf-import text) <(perf-import text) | pprof-top");
    assert_eq!(same, rows(&[("init [liba.so]", 0, 0), ("init [libb.so]", 0, 0)]));
}

#[test]
fn a_diff_pairs_them_across_checkouts_and_moved_lines() {
    let changes = [
        ("main", 0, 10),
        ("hot", 0, 0),
        ("run /new/a.js:5", 0, 0),
        ("run /new/b.js:8", 0, 0),
        ("run /new/b.js:15", 10, 10),
    ];
    assert_eq!(scratch().top("pprof-diff base.pb new.pb | pprof-top"), rows(&changes));
}

#[test]
fn a_row_that_is_shown_can_be_matched() {
    let s = scratch();
    for by in ["", "--by line", "--by definition"] {
        for (name, (_, cum)) in s.top(&format!("pprof-top {by} base.pb")) {
            for pattern in [name.clone(), format!("^{}$", regex::escape(&name))] {
                let kept =
                    s.json(&format!("pprof-filter --focus '{pattern}' base.pb | pprof-top --json"));
                assert_eq!(kept["total"], cum, "{pattern}");
            }
        }
    }
    assert_eq!(s.json("pprof-peek 'run /old/b.js:9' --json base.pb")["functions"][0]["flat"], 22);
    assert_eq!(
        ["21", "22"].map(|limit| s
            .run(&format!("pprof-check --max 'run /old/b.js:9={limit}' base.pb"))
            .status),
        [1, 0]
    );
    s.fails("pprof-check --max 'old=50%' base.pb", &["matches 'old'"]);
}

/// Two static functions `run`, of which the second has a part of its body in another file.
fn c_program() -> Scratch {
    let unit = |entry: &str, body: &str| {
        format!(
            "#include <stdlib.h>\nstatic void *volatile block;\n__attribute__((noipa)) static void run(void) {{\n{body}\n}}\nvoid {entry}(void) {{ run(); block = 0; }}\n"
        )
    };
    Scratch::with(&[
        ("a.c", &unit("first", "block = malloc(100);")),
        ("b.c", &unit("second", "block = malloc(20);\n#include \"more.h\"")),
        ("more.h", &"block = malloc(3);\n"),
        ("main.c", &"void first(void), second(void);\nint main(void) { first(); second(); }\n"),
    ])
}

#[test]
fn static_functions_of_c_are_apart_and_whole() {
    let s = c_program();
    for (flags, line) in [("-g", ":3"), ("", "")] {
        let found =
            s.top(&format!("cc -O1 {flags} a.c b.c main.c -o app; native-alloc ./app | pprof-top"));
        let flat = |file: &str| {
            found
                .iter()
                .find(|(name, _)| {
                    name.starts_with("run ") && name.ends_with(&format!("{file}{line}"))
                })
                .map(|it| it.1.0)
        };
        assert_eq!([flat("a.c"), flat("b.c")], [Some(100), Some(23)], "{found:?}");
    }
}

#[test]
fn stripped_functions_are_apart_at_the_addresses_of_nm_and_together_across_builds() {
    let s = c_program();
    for flags in ["-pie -fPIE", "-no-pie"] {
        s.ok(&format!(
            "cc -O1 {flags} a.c b.c main.c -o full; strip full -o app; native-alloc -o p ./app"
        ));
        let starts = s.ok("nm -n full | awk '$3 == \"run\" { sub(/^0+/, \"\", $1); print $1 }'");
        let found = s.top("pprof-top p");
        let flats: Vec<i64> =
            starts.lines().map(|start| found[&format!("app+0x{start}")].0).collect();
        assert_eq!(flats, [100, 23]);
        let hottest = s.json("pprof-top --by address --json p")["rows"][0]["name"].take();
        let address = hottest.as_str().unwrap().split(['+', ' ']).nth(1).unwrap();
        says(&s.ok(&format!("addr2line -f -e full {address}")), &["run\n"]);
        assert!(s.top("pprof-diff p p | pprof-top").keys().any(|name| name.starts_with("app+0x")));
    }
    let changes = s.top(
        "cc -O0 -s main.c b.c a.c -o other; native-alloc ./other | pprof-diff p - | pprof-top",
    );
    assert_eq!(changes["[other]"].0, 0, "{changes:?}");
}
